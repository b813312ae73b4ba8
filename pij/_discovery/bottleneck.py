"""A bottleneck of binary codes z, each linear in the vectors x, trained beside named concepts c.

    p(y | x, c) = Σ_z Π_k σ(±(w_k·x + b_k)) Π_tasks p(y_task | z, c)

This is the reading of "else" of He and Toyoizumi (2023), fitted by EM (Dempster et al. 1977) with
an exact posterior over z. A task's head is linear in products of codes and named concepts. Each
row's score comes from a reader that was fitted to the other folds, so no row can explain itself.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pij._engine import devices

CODES, TERMS = 6, 24  # That one start trains, and that a task's head has.
FLOOR = 0.005  # No class is less likely, so a few misread rows do not pay for a code.
# Of ridge regression, over the total variance: for broad concepts, and for faint but clean ones.
PENALTIES = (7.0, 1e-6)
_CONFIGURATIONS = np.arange(2**CODES)
_BITS = (_CONFIGURATIONS[:, None] >> np.arange(CODES) & 1).astype(np.float32)


class Folds(NamedTuple):
    """Centred vectors of total variance 1, in folds that are padded with zeros.

    Attributes:
        x, real: [folds, rows, width], and 1 for each of [folds × rows] that is no padding.
        spectra, axes: For each fold, the eigenvalues and (as rows) eigenvectors of the others' X'X.
        turned: Each fold's x along its axes.
    """

    x: Any
    real: Any
    spectra: Any
    axes: Any
    turned: Any

    def read(self, aims: Any) -> list[tuple[Any, Any]]:
        """For each penalty, cross-fitted scores [rows, k] and each fold's weights on its axes."""
        folded = aims.reshape(*self.x.shape[:2], -1)
        total = self.x.reshape(len(aims), -1).T @ aims
        moments = (self.axes.reshape(-1, len(total)) @ total).reshape(*self.spectra.shape, -1)
        moments -= self.turned.mT @ folded
        weights = [moments / (self.spectra[..., None] + penalty) for penalty in PENALTIES]
        return [((self.turned @ w).reshape(aims.shape), w) for w in weights]


class Start(NamedTuple):
    """Each term of a head is its context, [tasks, rows, terms], times the codes in its mask."""

    posterior: Any
    contexts: Any
    masks: Any


class Fit(NamedTuple):
    """Each has the codes last. `weights` and `offsets` read new rows; `logits` are cross-fitted."""

    logits: Any
    posterior: Any
    weights: Any
    offsets: Any
    has_gap: Any


def discriminant(scores: Any, codes: Any, share: Any) -> tuple[Any, Any, Any, Any]:
    """Two Gaussians of one variance for each centred score, with the rows weighed by `share`.

    Returns:
        The slope and offset of their log-odds; the share of the score's variance that lies between
        them; and whether they are 5 deviations apart, with the middle 30% of the way all but empty.
    """
    prior = (share @ codes).clip(1e-4, 1 - 1e-4)
    apart = share @ (scores * codes) / (prior * (1 - prior))
    between, total = apart**2 * prior * (1 - prior), share @ scores**2 + 1e-12
    slope, middle = apart / (total - between).clip(1e-3 * total), apart * (0.5 - prior)
    has_gap = share @ (abs(scores - middle) < 0.15 * apart) < 0.15 * (0.5 - abs(prior - 0.5))
    odds = prior.__array_namespace__().log(prior / (1 - prior))
    return slope, odds - slope * middle, between / total, has_gap & (slope * apart > 25)


def _platt(scores: Any, codes: Any, share: Any, start: Any) -> Any:
    """The slope and offset [2, k] of a logistic fit (Platt 1999), by Newton's method."""
    x = jnp.stack([scores, jnp.ones_like(scores)])

    def step(_: int, fit: Any) -> Any:
        p = jax.nn.sigmoid(scores * fit[0] + fit[1])
        (a, b), (_, c) = share @ (x[:, None] * x * (p * (1 - p) + 1e-3))
        g = share @ (x * (codes - p))
        return fit + jnp.stack([c * g[0] - b * g[1], a * g[1] - b * g[0]]) / (a * c - b * b + 1e-20)

    return jax.lax.fori_loop(0, 6, step, start)


def _log_likelihoods(targets: Any, start: Start, drawn: Any) -> Any:
    """[rows, configurations], with each head fitted by least squares to the drawn codes.

    The targets are each task's y and known, as in `heads.Task`, and whether it has classes.
    """

    def add(total: Any, task: Any) -> tuple[Any, None]:
        (y, known, is_class), context, masks = task
        known *= context[:, 0]  # The constant term is zero where a start may not see the targets.
        design, y = context * (drawn[:, None] & masks == masks) * known[:, None], y * known[:, None]
        beta = jnp.linalg.solve(design.T @ design + 1e-2 * jnp.eye(TERMS), design.T @ y)
        variance = jnp.sum((y - design @ beta) ** 2) / (known.sum() + 1e-3) + 1e-3
        own = jnp.where(is_class, y @ beta.T, beta[:, 0])
        mean = (context * own) @ (_CONFIGURATIONS & masks[:, None] == masks[:, None])
        found = jax.lax.cond(
            is_class,
            lambda: jnp.log(mean.clip(FLOOR, 1 - FLOOR)),
            lambda: (1 - (y[:, :1] - mean) ** 2 / variance - jnp.log(variance)) / 2,
        )
        return total + found * known[:, None], None

    total = jnp.zeros((len(drawn), 2**CODES))
    return jax.lax.scan(add, total, (targets, start.contexts, start.masks))[0]


def _train(folds: Folds, targets: Any, noise: Any, start: Start, steps: int) -> tuple[Fit, Any]:
    """Heads are fitted to a posterior draw, by Gumbel `noise` (Celeux and Diebolt 1985)."""
    share = folds.real / folds.real.sum()

    def step(_: Any, state: Any) -> Any:
        codes, aims, drawn = state[0].posterior, state[1], state[2]
        read = folds.read((aims - share @ aims) * folds.real[:, None])
        both = [(s - share @ s, w, *discriminant(s - share @ s, codes, share)) for s, w in read]
        broad, fine = (one[4] / (1.001 - one[4]) for one in both)
        is_fine = fine > 2 * broad
        scores, weights, slope, offset, _, has_gap = (
            jnp.where(is_fine, b, a) for a, b in zip(*both, strict=True)
        )
        # Real concepts have heavy tails, which make a discriminant too sure of itself.
        clean, line = is_fine | has_gap, jnp.stack([slope, offset])
        slope, offset = jnp.where(clean, line, _platt(scores, codes, share, line / 2))
        logits = (scores * slope + offset).clip(-12, 12)
        joint = logits @ _BITS.T + _log_likelihoods(targets, start, drawn)
        evidence = jax.nn.logsumexp(joint, axis=1)
        codes, p = jnp.exp(joint - evidence[:, None]) @ _BITS, jax.nn.sigmoid(logits)
        # Halfway from the posterior to the working response of a logistic fit (Fisher scoring).
        working = scores / 2 + (2 * codes - p) / (1 + jnp.abs(slope) * (share @ (codes - p) ** 2))
        # Less what a posterior owes to its own score, which would otherwise come back as evidence.
        extrinsic = codes - (slope * (share @ (codes * (1 - codes)))).clip(0, 0.6) * scores
        aims = jnp.where(clean, extrinsic, (aims + working) / 2)
        likelihood = folds.real @ (evidence - jax.nn.softplus(logits).sum(1))
        fit = Fit(logits, codes, weights * slope, offset, has_gap)
        return fit, aims, jnp.argmax(joint + noise, axis=1), likelihood

    odds = jax.scipy.special.logit(start.posterior.clip(1e-5, 1 - 1e-5))
    each, weights = jnp.zeros(CODES), jnp.zeros((*folds.spectra.shape, CODES))
    fit = Fit(odds, start.posterior, weights, each, each > 0)
    first = fit, start.posterior, jnp.argmax(odds @ _BITS.T + noise, axis=1), 0.0
    fit, *_, likelihood = jax.lax.fori_loop(0, steps, step, first)
    return fit._replace(weights=jnp.mean(folds.axes.mT @ fit.weights, axis=0)), likelihood


train = devices.jit(jax.vmap(_train, (None, None, None, 0, None)), devices.Effort.USUAL)
