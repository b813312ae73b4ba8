"""Distributed alignment search (Geiger et al. 2024), with a control task (Arora et al. 2024).

Some directions of a layer are trained so that patching them alone moves the score as the whole edit
does. Such a search can succeed where nothing is represented. So it is scored on pairs with other
words, and repeated for arbitrary answers, which are the last linear layer's under random signs.
"""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import jax
import numpy as np
import optax
import pandas as pd

from pij._base.estimate import UNKNOWN, Estimate
from pij._interventions import edits, sites
from pij._interventions.pairing import Batch, Pairs
from pij._interventions.positions import Pair, Position
from pij._interventions.sites import Subspace
from pij._models.outputs import SMALL
from pij._models.parts import Part
from pij._models.rows import Tokenised
from pij._stats import pca, uncertainty
from pij._stats.splits import halves

if TYPE_CHECKING:
    from pij._models.pytorch import PyTorch

STEPS, BATCH = 20, 16  # The control takes as many steps again.
_ANGLE = 0.25  # About how far a step turns a direction at first, in radians.
_OVERSHOOT = 0.25  # The weight of going too far, where falling short has 1.
_LEAST_GROUPS = 6
_MOST_BATCHES = 10  # That are kept for training.


def find(pairs: Pairs, part: Part, tokens: int, rank: int, rng: np.random.Generator) -> Subspace:
    from pij._models.reruns import arbitrary_answers  # Late, as it brings PyTorch.

    groups, other_words = _groups(pairs, tokens)
    if len(np.unique(groups)) < _LEAST_GROUPS:
        raise ValueError(
            f"rank= needs pairs in at least {_LEAST_GROUPS} groups, and is best with 100."
        )
    fitting, model = halves(groups), cast("PyTorch", pairs.study.passes.model)
    positions: list[Position] = [*pairs.given] if pairs.given else [None]

    def batch(places: np.ndarray) -> Batch:
        found = pairs.batch(places, [part], positions, tokens)
        every = [np.maximum.reduce([pair[side] for pair in found.sources]) for side in (0, 1)]
        return found._replace(sources=[(every[0], every[1])])

    def control() -> contextlib.AbstractContextManager[None]:
        return arbitrary_answers(model, pairs.study.passes.x, pairs.before[0], seed)

    seed, size = (
        int(rng.integers(2**31)),
        min(BATCH, model.options.batch or BATCH),
    )
    taught = [*map(batch, _chunks(rng.permutation(np.flatnonzero(fitting)), size)[:_MOST_BATCHES])]
    weights, typical = _aims(pairs, taught)
    start = _start(taught, part, rank)
    wanted = [np.sum(pairs.change(one) * weights[one.places], axis=1) for one in taught]
    basis = _trained(pairs, taught, part, start, weights, wanted)
    with control():
        arbitrary = _trained(
            pairs, taught, part, start, weights, [typical[b.places] for b in taught]
        )
    del taught
    moved, agrees = np.zeros((3, len(groups))), np.zeros((2, len(groups)))
    for one in map(batch, _chunks(np.flatnonzero(~fitting), size)):
        own, head = weights[one.places], pairs.study.head
        outputs = _patched(one, part, basis)
        with control():
            plain, patched = (_patched(one, part, each) for each in (0 * basis, arbitrary))
        moved[0, one.places] = np.sum(pairs.change(one) * own, axis=1)
        moved[1, one.places] = pairs.moved(one, outputs, own)
        moved[2, one.places] = pairs.moved(one, patched, own) - pairs.moved(one, plain, own)
        old, new = ([*map(head.answers, each)] for each in (one.reruns.outputs, outputs))
        hits = np.mean([~head.flips(new[side], old[1 - side]) for side in (0, 1)], axis=0)
        agrees[:, one.places] = hits, head.flips(*old)
    return _judged(basis, moved[:, ~fitting], agrees[:, ~fitting], groups[~fitting], other_words)


def _chunks(places: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(places, -(-len(places) // size))


def _groups(pairs: Pairs, tokens: int) -> tuple[np.ndarray, bool | None]:
    """Joined where pairs change one same word, or else all the same, if that leaves enough."""
    groups = pd.factorize(pairs.groups)[0]
    if not isinstance(pairs.study.passes.x, Tokenised):
        return groups, None
    changed = [*map(pairs.alignment(slice(None), tokens).changed, range(len(groups)))]
    keys: list[Any] = [changed, [[frozenset(words)] for words in changed]]
    for each in keys:
        first: dict[Any, int] = {}
        links = [(row, first.setdefault(key, row)) for row, own in enumerate(each) for key in own]
        joined = edits.join_groups(groups, np.array(links, int).reshape(-1, 2))
        if joined.max() + 1 >= _LEAST_GROUPS:
            return joined, True
    return groups, False


def _aims(pairs: Pairs, taught: Sequence[Batch]) -> tuple[np.ndarray, np.ndarray]:
    """The weights of each pair's score, and its usual change, by the values that it is between.

    A pair's own sign would let the output's direction pass for the concept's.
    """
    head = pairs.study.head
    signs = np.where(pairs.values[:, 0] < pairs.values[:, 1], 1.0, -1.0)[:, None]
    kinds = np.unique(np.sort(pairs.values, axis=1), axis=0, return_inverse=True)[1]
    kinds = kinds if np.bincount(kinds).mean() >= _LEAST_GROUPS else 0 * kinds  # As for a number.
    sums, counts = np.zeros((kinds.max() + 1, len(head.names))), np.zeros((kinds.max() + 1, 1))
    for one in taught:
        np.add.at(sums, kinds[one.places], pairs.change(one) * signs[one.places])
        np.add.at(counts, kinds[one.places], 1)
    means = (sums / counts.clip(1))[kinds] * signs
    weights = sites.directions(head, means)
    return weights, np.sum(weights * means, axis=1)


def _start(taught: Sequence[Batch], part: Part, rank: int) -> np.ndarray:
    """The directions in which the layer's edits differ most."""
    each = [
        one.reruns.difference(0, part, one.sources[0]).sum(dim=1).cpu().numpy() for one in taught
    ]
    if rank > each[0].shape[1]:
        raise ValueError(
            f"rank is {rank}, and the layer '{part.layer}' is {each[0].shape[1]} wide."
        )
    return pca.principal(np.concatenate(each), rank).basis


def _patched(batch: Batch, part: Part, basis: np.ndarray) -> Pair:
    there, back = (
        batch.reruns.projected(s, part, batch.sources[0], basis, False)[0] for s in (0, 1)
    )
    return there, back


_adam = jax.jit(optax.scale_by_adam(b1=0.0, eps=1e-30).update)


def _trained(
    pairs: Pairs,
    taught: Sequence[Batch],
    part: Part,
    basis: np.ndarray,
    weights: np.ndarray,
    wanted: Sequence[np.ndarray],
) -> np.ndarray:
    """RMSProp on the orthonormal bases. Each step patches one batch in one direction."""
    moments = optax.ScaleByAdamState(np.int32(0), np.zeros_like(basis), np.zeros_like(basis))
    plain: dict[tuple[int, int], np.ndarray] = {}
    for step in range(STEPS):
        number, side = step % len(taught), step // len(taught) % 2
        batch, way = taught[number], weights[taught[number].places] * (1 - 2 * side)
        if (number, side) not in plain:
            own = batch.reruns.projected(side, part, batch.sources[0], 0 * basis, False)[0]
            plain[number, side] = pairs.logits(own)
        outputs, pull = batch.reruns.projected(side, part, batch.sources[0], basis, True)
        excess = (
            np.sum((pairs.logits(outputs) - plain[number, side]) * way, axis=1) - wanted[number]
        )
        slopes = excess * np.where(excess * wanted[number] > 0, _OVERSHOOT, 1)
        gradient = pull(sites.for_outputs(slopes[:, None] * way, outputs))
        gradient -= basis @ (basis.T @ gradient)
        update, moments = _adam(gradient, moments)
        update = np.asarray(update) - basis @ (basis.T @ update)
        # No further than would take the loss to zero (Polyak 1969), or the last steps are noise.
        enough = slopes @ excess / max(np.sum(gradient * update), 1e-30)
        rate = min(_ANGLE / np.sqrt(len(basis)) * (1 - step / STEPS), enough)
        left, _, right = np.linalg.svd(basis - rate * update, full_matrices=False)
        basis = (left @ right).astype(np.float32)
        pairs.study.passes.bar.update(len(way))
    return basis


def _judged(
    basis: np.ndarray,
    moved: np.ndarray,
    agrees: np.ndarray,
    groups: np.ndarray,
    other_words: bool | None,
) -> Subspace:
    """`moved` is by the edit, the patch and the control. `agrees` has hits, and which count."""
    whole, real, control = moved
    each = np.stack([real, control, real - control, whole - control])
    share, arbitrary, *leads = sites.shares(each, whole, groups)
    moves = uncertainty.estimate(whole, groups).interval()[0] > 0
    found = (
        other_words is not False
        and moves
        and share.low > SMALL
        and all(lead.low > SMALL for lead in leads)
    )
    agreement, counted = UNKNOWN, agrees[1] > 0
    if counted.any():
        mean = uncertainty.estimate(agrees[0, counted], groups[counted])
        agreement = Estimate(float(mean.mean), *mean.proportion_interval().tolist())
    return Subspace(basis, share, arbitrary, agreement, bool(found), other_words)
