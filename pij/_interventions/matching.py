"""Counterfactuals from real rows: matched donors, bounds on an effect, and quantile mapping.

None of these runs the model. They assume no unmeasured confounding: given the other named concepts,
rows with the new value show how the outputs would be distributed after the change.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import special

from pij._base.constants import STANDARD_ERRORS
from pij._interventions.concepts import with_one
from pij._interventions.study import Study
from pij._models.outputs import CLASSES, SCORE
from pij._stats.linear import ridge
from pij._stats.uncertainty import Mean, estimate

_MOST_CHANGES = 5000
_LEAST_OVERLAP = 5
_DONORS_AT_ONCE = 250_000  # Distances, so that they stay in the cache.
_LEAST_WEIGHT = 0.25  # Of a concept that seems to move nothing, as it may do so with another.
_LEVELS = np.linspace(-2.5, 2.5, 41)  # Of the quantiles, as normal scores.
_GRID = 25
_BANDWIDTH = 0.25  # In deviations of the fitted values.


class Change(NamedTuple):
    """Some rows' old and new values of a concept, and their rows of the design for each."""

    source: np.ndarray
    target: np.ndarray
    before: np.ndarray
    after: np.ndarray

    def take(self, places: np.ndarray | slice) -> "Change":
        return Change(*(part[places] for part in self))


@dataclasses.dataclass(frozen=True, eq=False)
class Changes:
    """Changes of one concept in held-out rows, each with a nearest-neighbour match.

    Attributes:
        place: The concept's index.
        rows: Indices into the study.
        donors: For each, another such row with the new value, and as nearly as possible the same
            other labels.
        seen: Whether real rows `support` the change, and the donor's labels can be believed.
    """

    study: Study
    place: int
    rows: np.ndarray
    change: Change
    donors: np.ndarray
    seen: np.ndarray

    def first(self, count: int) -> "Changes":
        some = slice(count)
        parts = self.rows[some], self.change.take(some), self.donors[some], self.seen[some]
        return Changes(self.study, self.place, *parts)

    @property
    def groups(self) -> np.ndarray:
        return self.study.groups[self.rows]

    def mean(self, values: np.ndarray, among: np.ndarray | None = None) -> Mean:
        """The mean of a value of row and donor. The variances clustered by each are added."""
        kept = slice(None) if among is None else among
        by_row = estimate(values[kept], self.groups[kept])
        by_donor = estimate(values[kept], self.study.groups[self.donors[kept]])
        fewer = min(by_row.groups, by_donor.groups)
        return Mean(by_row.mean, np.hypot(by_row.error, by_donor.error), fewer)


def _regressed(study: Study, place: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The concept, and its regression on the others, in all rows; those that fit it; its rank."""
    known, concept = ~np.isnan(study.values[:, place]) & ~study.test, study.concepts[place]
    own = study.blocks[place] if concept.knots is None else study.values[:, place, None]
    # At its centre the concept zeroes its own columns, and those of its interactions.
    absent = np.broadcast_to(study.design.centres[place], study.blocks[place].shape)
    others = study.design.matrix(with_one(study.blocks, place, absent)).astype(float)
    gram, moments = others[known].T @ others[known], others[known].T @ own[known]
    coefficients, _, rank, _ = np.linalg.lstsq(gram, moments, rcond=1e-9)
    return own, others @ coefficients, known, int(rank)


def overlap_rows(study: Study, place: int) -> float:
    """About how many rows have a value that a regression on the other concepts does not predict."""
    own, fitted, known, rank = _regressed(study, place)
    own, fitted = own[known], fitted[known]
    if len(own) < 2 or not np.ptp(own, axis=0).any():
        return 0.0
    left = np.square(own - fitted).sum() * len(own) / max(len(own) - rank, 1)
    return float(left / (2 if study.concepts[place].knots is None else 4 * own.var()))


def has_overlap(study: Study, place: int) -> bool:
    return overlap_rows(study, place) >= _LEAST_OVERLAP


def draw(study: Study, place: int, rng: np.random.Generator) -> Changes:
    concept, values = study.concepts[place], study.values[:, place]
    rows = np.flatnonzero(~study.fitting & ~np.isnan(values))[:_MOST_CHANGES]
    scored = np.where(study.test, values, np.nan) if study.test.any() else values
    target = concept.other_values(scored, rng)[rows]
    after = with_one([block[rows] for block in study.blocks], place, concept.encode(target))
    change = Change(values[rows], target, study.matrix[rows], study.design.matrix(after))
    donors = _donors(study, place, _pool(study, place), after, rng)
    seen = support(study, place, rows, [target])[0] & study.agrees[donors]
    return Changes(study, place, rows, change, donors, seen)


def _pool(study: Study, place: int) -> np.ndarray:
    """The rows that may be donors."""
    return np.flatnonzero(~study.fitting & ~np.isnan(study.values[:, place]))


def support(
    study: Study, place: int, rows: np.ndarray, targets: Iterable[np.ndarray]
) -> np.ndarray:
    """Whether real rows support each change of those rows, [targets, rows].

    The layer must not contradict the row's labels. The new value must occur beside each of those,
    and be no further from its regression on them all than a few real values are.
    """
    concept, pool, found = study.concepts[place], _pool(study, place), []
    own, fitted, known, _ = _regressed(study, place)
    furthest = np.sort(np.square(own - fitted)[known & study.agrees].sum(axis=1))[-_LEAST_OVERLAP:]
    codes = [block.argmax(axis=1) for block in study.blocks]
    occurs = [np.zeros((concept.width, block.shape[1]), bool) for block in study.blocks]
    for met, real in zip(occurs, codes, strict=True):
        met[codes[place][pool], real[pool]] = True
    for target in targets:
        encoded = concept.encode(target)
        new = encoded if concept.knots is None else target[:, None]
        seen = np.square(new - fitted[rows]).sum(axis=1) <= furthest[:1].sum() * (1 + 1e-6)
        wanted = with_one([one[rows] for one in codes], place, encoded.argmax(axis=1))
        for met, other in zip(occurs, wanted, strict=True):
            seen &= met[wanted[place], other]
        found.append(seen & study.agrees[rows])
    return np.array(found)


def importance(study: Study) -> np.ndarray:
    """How much each concept counts in matching: as much as it moves the decisions, up to 1."""
    ends = itertools.pairwise(np.cumsum([1, *(concept.width for concept in study.concepts)]))
    moved = np.array([(study.matrix[~study.test, a:b] @ study.shares[a:b]).std() for a, b in ends])
    return np.maximum(moved / (moved.max() + 1e-12), _LEAST_WEIGHT)


def _donors(
    study: Study, place: int, pool: np.ndarray, wanted: list[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """The row of the pool that is nearest to each of the `wanted` labels, in weighted distance."""
    weights = importance(study)
    weights[place], concept = 1.0, study.concepts[place]

    def points(blocks: list[np.ndarray]) -> np.ndarray:
        parts = [
            # Summed up to each knot, a number's encoding is further from that of a further number.
            weight * (block if each.knots is None else block.cumsum(axis=1))
            for each, block, weight in zip(study.concepts, blocks, weights, strict=True)
        ]
        angles = rng.uniform(0, 2 * np.pi, (len(blocks[0]), 1))  # These break the ties.
        return np.hstack([*parts, 1e-2 * np.cos(angles), 1e-2 * np.sin(angles)])

    offered, sought = points([block[pool] for block in study.blocks]), points(wanted)
    nearest = np.empty(len(sought), int)
    for code in range(concept.width) if concept.labels else [None]:
        everyone = np.ones(len(pool), bool)
        has = everyone if code is None else study.values[pool, place] == code
        among = np.flatnonzero(has if has.any() else everyone)
        rows = np.arange(len(sought)) if code is None else np.flatnonzero(wanted[place][:, code])
        # The last column makes one product of the squared distance, less a constant.
        theirs = np.c_[offered[among], -np.square(offered[among]).sum(axis=1) / 2]
        for some in np.array_split(rows, 1 + len(rows) * len(among) // _DONORS_AT_ONCE):
            nearest[some] = among[(np.c_[sought[some], np.ones(len(some))] @ theirs.T).argmax(1)]
    return pool[nearest]


class DonorBounds:
    """Fréchet's (1951) bounds on the share of decisions that flip, from rows and their donors.

    For a set of classes A, and decisions d before and d' after, P(d ≠ d') ≥ P(d' ∈ A) - P(d ∈ A).
    For one class k, P(d ≠ d') ≤ P(d ≠ k) + P(d' ≠ k). The fitting rows choose A and k. An inexact
    match is corrected by regression (Abadie and Imbens 2011).

    Another concept whose labels are partly wrong is only partly held, and what is left of it would
    pass for this one's effect. So the lower bound allows for as much confounding again as holding
    the others has removed (Oster 2019).
    """

    def __init__(self, changes: Changes) -> None:
        study, self._changes = changes.study, changes
        before, after = changes.change.before @ study.shares, changes.change.after @ study.shares
        classes = np.arange(before.shape[1])
        self.favoured = after > before
        self._usual = before.argmax(axis=1)[:, None] == classes
        self._common = (before + after).argmax(axis=1)[:, None] == classes
        self._shared = (before + after).max(axis=1) > 1
        # A donor whose labels are not quite the wanted ones is corrected by the regression.
        self._mismatch = after - study.matrix[changes.donors] @ study.shares
        self._own, self._donors = study.answers[changes.rows], study.answers[changes.donors]

    def _of_donors(self, chosen: np.ndarray, patched: np.ndarray | None = None) -> np.ndarray:
        if patched is not None:
            return self._within(patched, chosen)
        return self._within(self._donors, chosen) + (self._mismatch * chosen).sum(axis=1)

    def _within(self, answers: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return (self._changes.study.sides(answers) * chosen).sum(axis=1)

    def confounding(self) -> float:
        """How much greater `least` would be if the other concepts were not held."""
        changes, study = self._changes, self._changes.study
        coefficients = unadjusted(study, changes.place, study.sides(study.answers))
        concept = study.concepts[changes.place]
        crude = concept.encode(changes.change.target) - concept.encode(changes.change.source)
        held = (changes.change.after - changes.change.before) @ study.shares
        removed = ((crude @ coefficients - held) * self.favoured).sum(axis=1)
        return max(float(np.mean(removed * changes.seen)), 0.0)

    def demanded(self, patched: np.ndarray | None = None) -> float:
        """The lower bound on the flips. Other outputs than classes have none."""
        if self._changes.study.head.kind != CLASSES:
            return 0.0
        return max(lower_bound(self.least(patched)) - self.confounding(), 0.0)

    def least(self, patched: np.ndarray | None = None) -> Mean:
        """The share of decisions that must flip. `patched` stands in for the donors' answers."""
        gain = self._of_donors(self.favoured, patched) - self._within(self._own, self.favoured)
        return self._changes.mean(gain * self._changes.seen)

    def gap(self, swapped: np.ndarray, patched: np.ndarray | None = None) -> Mean:
        """The larger difference between a swap's decisions and the donors', in two sets."""
        sets, changes = (self.favoured, ~self._usual), self._changes
        each = [self._within(swapped, chosen) - self._of_donors(chosen, patched) for chosen in sets]
        gaps = [changes.mean(difference, changes.seen) for difference in each]
        return max(gaps, key=lambda gap: abs(float(gap.mean)) - float(gap.error))

    def ends(self) -> np.ndarray:
        """The least and the most of flips and of nats, [2, 2], with their sampling errors."""
        changes, common = self._changes, self._common
        head, donors = changes.study.head, changes.study.groups[changes.donors]
        if head.kind != CLASSES:
            return np.array([[0, 1], [0, math.log(2)]])
        unseen = 3 / min(len({*changes.groups}), len({*donors}))  # What so few rows can miss.
        low = max(self.demanded() - unseen, 0.0)
        bounded = self._shared & changes.seen
        leaves = 2 - self._within(self._own, common) - self._of_donors(common)
        own, theirs = (head.shown(each[:, SCORE]) for each in (self._own, self._donors))
        apart = 2 - ((own + theirs + self._mismatch) * common).sum(axis=1)
        high, far = (
            min(float(changes.mean(np.where(bounded, each, 1)).interval()[1]) + unseen, 1.0)
            for each in (leaves, apart)
        )
        gain = ((theirs - own + self._mismatch) * self.favoured).sum(axis=1) * changes.seen
        near = max(lower_bound(changes.mean(gain)) - unseen - self.confounding(), 0.0)
        # Outputs at a total variation t diverge by at least this, and by at most t log 2.
        least = math.log(2) - special.entr([(1 - near) / 2, (1 + near) / 2]).sum()
        return np.array([[low, high], [least, math.log(2) * far]])


def lower_bound(share: Mean) -> float:
    """A share less three standard errors, so that chance seldom convicts a concept."""
    return float(np.clip(share.mean - STANDARD_ERRORS * share.error, 0, 1))


def unadjusted(study: Study, place: int, outcomes: np.ndarray) -> np.ndarray:
    """Coefficients [width, outcomes] of a regression on one concept's encoding alone."""
    known = ~np.isnan(study.values[:, place]) & study.fitting & study.agrees
    block, mean = study.blocks[place][known], outcomes[known].mean(axis=0)
    return ridge(block.T @ block, block.T @ (outcomes[known] - mean), 1e-3)


@dataclasses.dataclass(frozen=True, eq=False)
class QuantileMap:
    """Changes the outputs alone, by mapping each one's score between conditional quantiles.

    The scores are regressed on the labels, and a residual goes to the same quantile of those near
    the new fitted value. We assume partial rank preservation: for a shift δ in the mean and a
    residual variance σ², the normal scores before and after correlate by exp(-δ² / 2σ²).

    Attributes:
        coefficients: [columns of the design, classes]. Of two classes only the second is kept.
        grids: Fitted values, [classes, grid].
        quantiles: Of the residuals near each, [classes, grid, levels].
        variances: Of all the residuals, [classes].
    """

    coefficients: np.ndarray
    grids: np.ndarray
    quantiles: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, study: Study) -> "QuantileMap":
        matrix, odds = study.matrix[~study.test], study.answers[~study.test, SCORE]
        odds = odds[:, 1:] if study.head.kind == CLASSES and odds.shape[1] == 2 else odds
        (coefficients,) = study.design.fit(matrix, odds)
        fitted = matrix @ coefficients
        grids = np.linspace(fitted.min(axis=0), fitted.max(axis=0) + 1e-6, _GRID).T
        quantiles = np.stack([*map(_quantiles, fitted.T, (odds - fitted).T, grids)])
        return cls(coefficients, grids, quantiles, (odds - fitted).var(axis=0) + 1e-12)

    def __call__(
        self, scores: np.ndarray, change: Change, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """The median of each row's new scores, or with `rng` a draw of them."""
        odds = scores[:, -len(self.grids) :].copy()
        before, after = change.before @ self.coefficients, change.after @ self.coefficients
        kept = np.exp(-np.square(after - before) / (2 * self.variances))
        noise = np.sqrt(1 - kept**2) * (0 if rng is None else rng.normal(size=kept.shape))
        for k in range(odds.shape[1]):
            old, new = self._near(k, before[:, k]), self._near(k, after[:, k])
            residual = odds[:, k] - before[:, k]
            rank = _rank(old, residual)
            beyond = residual - _at(old, rank)
            level = kept[:, k] * rank + noise[:, k]
            odds[:, k] = after[:, k] + _at(new, level) + kept[:, k] * beyond
        return np.hstack([-odds, odds]) if odds.shape[1] < scores.shape[1] else odds

    def _near(self, k: int, fitted: np.ndarray) -> np.ndarray:
        place = np.interp(fitted, self.grids[k], np.arange(_GRID))
        left = np.minimum(place.astype(int), _GRID - 2)
        share = (place - left)[:, None]
        return (1 - share) * self.quantiles[k, left] + share * self.quantiles[k, left + 1]


def _quantiles(fitted: np.ndarray, residuals: np.ndarray, grid: np.ndarray) -> np.ndarray:
    order = np.argsort(residuals)
    distances = (grid[:, None] - fitted[order]) / (_BANDWIDTH * fitted.std() + 1e-6)
    shares = special.softmax(-np.square(distances) / 2, axis=1).cumsum(axis=1)
    return np.stack([np.interp(special.ndtr(_LEVELS), each, residuals[order]) for each in shares])


def _rank(quantiles: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The middle of the levels whose quantile is nearest."""
    below, through = (quantiles < values[:, None]).sum(1), (quantiles <= values[:, None]).sum(1)
    return np.interp((below + through - 1) / 2, np.arange(len(_LEVELS)), _LEVELS)


def _at(quantiles: np.ndarray, levels: np.ndarray) -> np.ndarray:
    place = np.interp(levels, _LEVELS, np.arange(len(_LEVELS)))
    left, rows = np.minimum(place.astype(int), len(_LEVELS) - 2), np.arange(len(levels))
    return quantiles[rows, left] + (place - left) * np.diff(quantiles, axis=1)[rows, left]
