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
LABEL_NOISE = 0.005  # No class is less likely, so a few misread rows do not pay for a code.
_CONFIGURATIONS = np.arange(2**CODES)[:, None]
_BITS = (_CONFIGURATIONS >> np.arange(CODES) & 1).astype(np.float32)


class Folds(NamedTuple):
    """Ridge regression without each of many small folds, for the cost of one fit.

    With the hat matrix H, a fold's residuals in a fit without it are (I - H_ff)⁻¹ times those in
    the fit to all the rows.

    Attributes:
        x: Centred and orthogonal columns [rows, width] of total variance 1, padded with zeros.
        real: 1 for each row that is no padding.
        gains: [2, 1, width], the diagonal of (X'X + penalty)⁻¹ for broad concepts, and with next to
            no penalty for faint but clean ones.
        inflations: [2, folds, rows of a fold, rows of a fold], each (I - H_ff)⁻¹.
    """

    x: Any
    real: Any
    gains: Any
    inflations: Any

    def read(self, aims: Any) -> tuple[Any, Any]:
        """From centred [k, rows], cross-fitted scores [2, k, rows] and the weights."""
        weights = aims @ self.x * self.gains
        left = (aims - weights @ self.x.T).reshape(*weights.shape[:2], *self.inflations.shape[1:3])
        left = (left.swapaxes(1, 2) @ self.inflations).swapaxes(1, 2)
        return aims - left.reshape(-1, *aims.shape), weights


class Start(NamedTuple):
    """Each term of a head is its context, [tasks, terms, rows], times the codes in its mask."""

    posterior: Any
    contexts: Any
    masks: Any


class Fit(NamedTuple):
    """The codes come first. `weights` and `offsets` read new rows; `logits` are cross-fitted."""

    logits: Any
    posterior: Any
    weights: Any
    offsets: Any
    has_gap: Any


def discriminant(scores: Any, codes: Any, share: Any) -> tuple[Any, Any, Any, Any]:
    """Two Gaussians of one variance for centred scores [..., rows], weighed by `share` [rows, 1].

    Returns:
        The slope and offset of their log-odds; the share of the score's variance that lies between
        them; and whether they are 5 deviations apart, with the middle 30% of the way all but empty.
    """
    prior = (codes @ share).clip(1e-4, 1 - 1e-4)
    apart = (scores * codes) @ share / (prior * (1 - prior))
    between, total = apart**2 * prior * (1 - prior), scores**2 @ share + 1e-12
    slope, middle = apart / (total - between).clip(1e-3 * total), apart * (0.5 - prior)
    has_gap = (abs(scores - middle) < 0.15 * apart) @ share < 0.15 * (0.5 - abs(prior - 0.5))
    odds = prior.__array_namespace__().log(prior / (1 - prior))
    return slope, odds - slope * middle, between / total, has_gap & (slope * apart > 25)


def _platt(scores: Any, codes: Any, share: Any, start: Any) -> Any:
    """The slopes and offsets [2, k, 1] of logistic fits (Platt 1999), by Newton's method."""

    def step(_: int, fit: Any) -> Any:
        p = jax.nn.sigmoid(scores * fit[0] + fit[1])
        bend, left = p * (1 - p) + 1e-3, codes - p
        a, b, c = (one @ share for one in (bend * scores**2, bend * scores, bend))
        g, h = left * scores @ share, left @ share
        return fit + jnp.stack([c * g - b * h, a * h - b * g]) / (a * c - b * b + 1e-20)

    return jax.lax.fori_loop(0, 6, step, start)


def _log_likelihoods(targets: Any, start: Start, drawn: Any) -> Any:
    """[configurations, rows], with each head fitted by least squares to the drawn codes.

    The targets are each task's y [columns, rows] and known, and whether it has classes.
    """

    def add(total: Any, task: Any) -> tuple[Any, None]:
        (y, known, is_class), context, masks = task
        known *= context[0]  # The constant term is zero where a start may not see the targets.
        design, y = context * (drawn & masks[:, None] == masks[:, None]) * known, y * known
        beta = jnp.linalg.solve(design @ design.T + 1e-2 * jnp.eye(TERMS), design @ y.T)
        variance = jnp.sum((y - beta.T @ design) ** 2) / (known.sum() + 1e-3) + 1e-3
        own = jnp.where(is_class, beta @ y, beta[:, :1])
        mean = (_CONFIGURATIONS & masks == masks) @ (context * own)
        found = jax.lax.cond(
            is_class,
            lambda: jnp.log(mean.clip(LABEL_NOISE, 1 - LABEL_NOISE)),
            lambda: (1 - (y[0] - mean) ** 2 / variance - jnp.log(variance)) / 2,
        )
        return total + found * known, None

    total = jnp.zeros((2**CODES, len(drawn)))
    return jax.lax.scan(add, total, (targets, start.contexts, start.masks))[0]


def _train(folds: Folds, targets: Any, noise: Any, start: Start, steps: int) -> tuple[Fit, Any]:
    """Heads are fitted to a draw from the posterior (Celeux and Diebolt 1985), by uniform noise."""
    share = folds.real[:, None] / folds.real.sum()

    def step(_: Any, state: Any) -> Any:
        codes, aims, drawn = state[0].posterior, state[1], state[2]
        scores, weights = folds.read((aims - aims @ share) * folds.real)
        scores -= scores @ share
        slope, offset, clarity, has_gap = discriminant(scores, codes, share)
        broad, fine = clarity / (1.001 - clarity)
        is_fine = fine > 2 * broad
        scores, weights, slope, offset, has_gap = (
            jnp.where(is_fine, both[1], both[0])
            for both in (scores, weights, slope, offset, has_gap)
        )
        # Real concepts have heavy tails, which make a discriminant too sure of itself.
        clean, line = is_fine | has_gap, jnp.stack([slope, offset])
        slope, offset = jnp.where(clean, line, _platt(scores, codes, share, line / 2))
        logits = (scores * slope + offset).clip(-12, 12)
        joint = _BITS @ logits + _log_likelihoods(targets, start, drawn)
        peak = joint.max(axis=0)
        joint = jnp.exp((joint - peak).clip(-30))
        total, p = joint.sum(axis=0), jax.nn.sigmoid(logits)
        codes = _BITS.T @ joint / total
        # Halfway from the posterior to the working response of a logistic fit (Fisher scoring).
        working = scores / 2 + (2 * codes - p) / (1 + jnp.abs(slope) * ((codes - p) ** 2 @ share))
        # Less what a posterior owes to its own score, which would otherwise come back as evidence.
        extrinsic = codes - (slope * (codes * (1 - codes) @ share)).clip(0, 0.6) * scores
        aims = jnp.where(clean, extrinsic, (aims + working) / 2)
        likelihood = folds.real @ (peak + jnp.log(total) - jax.nn.softplus(logits).sum(axis=0))
        drawn = jnp.sum(np.tri(2**CODES, dtype="f") @ joint < noise[0] * total, axis=0)
        return Fit(logits, codes, weights * slope, offset, has_gap), aims, drawn, likelihood

    each, weights = jnp.zeros((CODES, 1)), jnp.zeros((CODES, folds.x.shape[1]))
    fit = Fit(start.posterior, start.posterior, weights, each, each > 0)
    drawn = 2 ** jnp.arange(CODES) @ (start.posterior > noise)
    fit, *_, likelihood = jax.lax.fori_loop(0, steps, step, (fit, start.posterior, drawn, 0.0))
    return fit, likelihood


train = devices.jit(jax.vmap(_train, (None, None, None, 0, None)), devices.Effort.USUAL)
