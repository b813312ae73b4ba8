"""A model's answers for some rows under each value of one concept, and the figures that follow.

Every signed effect, subgroup and verdict is a summary of this one table, and needs no further run.
"""

import dataclasses
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from pij._base.estimate import UNKNOWN, Estimate
from pij._models.options import NUMBERS
from pij._models.outputs import DECIDED, SCORE, SMALL, Head
from pij._stats import uncertainty

MOST = np.array([1.0, math.log(2)])  # That flips and nats can be.
FEW_FLIPS, ANY_FLIPS = 0.05, 0.01  # Shares of the decisions.
MOST_KEPT = 20_000_000  # Scores in one table.
_LEAST_GROUPS = 3
_MOST_COMPARED = 60  # Values. Each of more is compared only with the lowest and the highest.


class Effect(NamedTuple):
    flips: Estimate
    nats: Estimate


NO_ANSWER = Effect(UNKNOWN, UNKNOWN)


def mean_intervals(distances: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The means of `Head.distances` with their intervals: value, low and high, [2, 3]."""
    shares = uncertainty.estimate(distances / MOST[:, None], groups)
    return np.c_[shares.mean, shares.proportion_interval()] * MOST[:, None]


def as_effect(figures: np.ndarray) -> Effect:
    """The effect for values and ends [2, 3], clipped, with each value inside its interval."""
    within = np.clip(figures, 0, MOST[:, None]).tolist()
    each = (UNKNOWN if math.isnan(v) else Estimate(v, min(a, v), max(b, v)) for v, a, b in within)
    return Effect(*each)


def mean_effect(distances: np.ndarray, groups: np.ndarray) -> Effect:
    return as_effect(mean_intervals(distances, groups)) if len(groups) else NO_ANSWER


class Compared(NamedTuple):
    """The answers of the same rows under two values, and the rows' groups."""

    before: np.ndarray
    after: np.ndarray
    groups: np.ndarray


class Size(NamedTuple):
    """Whether an effect is shown to be under every limit of "unused", and whether over one."""

    small: bool
    large: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Counterfactuals:
    """Each unit is a row with all of the `values`; or with pairs, a row and one edit of it.

    Attributes:
        values: In rising order, as `Concept` describes them.
        rows, groups: Of x, [units].
        own: The answers as the rows are, [units, 2, outputs].
        edited: Those under each value, [units, values, 2, outputs]; with pairs, under one.
        distances: Each unit's mean flip and divergence, [2, units].
        moves: How far its score moves, as `Head.moves` gives it.
        ends: With pairs, the places among `values` before and after, [units, 2].
        slack: From labels, what the error of the fit adds to each side of a difference's interval,
            [2, outputs].
        reach: From labels, what it adds below and above those of flips and nats, [2, 2].
        supported: From labels, whether real rows support each change, [units, values].
        by_row: False if only the means are estimated, so that no part of the rows has a figure.
    """

    head: Head
    values: np.ndarray
    rows: np.ndarray
    groups: np.ndarray
    own: np.ndarray
    edited: np.ndarray
    distances: np.ndarray
    moves: np.ndarray
    ends: np.ndarray | None = None
    slack: np.ndarray | None = None
    reach: np.ndarray | None = None
    supported: np.ndarray | None = None
    by_row: bool = True

    def take(self, kept: np.ndarray) -> "Counterfactuals":
        """The units of a mask. All of a swap's error may lie in them, so its share grows."""
        kept = kept & self.by_row
        names = "rows", "groups", "own", "edited", "moves", "ends", "supported"
        parts = {n: part[kept] for n in names if (part := getattr(self, n)) is not None}
        if self.slack is not None and self.reach is not None and kept.any():
            parts |= {"slack": self.slack / kept.mean(), "reach": self.reach / kept.mean()}
        return dataclasses.replace(self, distances=self.distances[:, kept], **parts)

    def effect(self) -> Effect:
        if not len(self.rows):
            return NO_ANSWER
        figures = mean_intervals(self.distances, self.groups)
        if self.reach is not None:
            figures[:, 1:] += self.reach * np.array([[-1, 1]])
        return as_effect(figures)

    @functools.cached_property
    def _by_ends(self) -> dict[tuple[int, int], np.ndarray]:
        """The pairs between each two values, in either direction."""
        assert self.ends is not None
        keys, index = np.unique(np.sort(self.ends, axis=1), axis=0, return_inverse=True)
        units = np.split(np.argsort(index, kind="stable"), np.bincount(index).cumsum()[:-1])
        return dict(zip(map(tuple, keys.tolist()), units, strict=False))

    def between(self, first: int, second: int) -> Compared:
        """For two places among `values`."""
        if self.ends is None:
            return Compared(self.edited[:, first], self.edited[:, second], self.groups)
        units = self._by_ends.get((min(first, second), max(first, second)), np.zeros(0, int))
        return self._oriented(units, self.ends[units, 0] == first)

    def _oriented(self, units: np.ndarray, forward: np.ndarray) -> Compared:
        own, other, forward = self.own[units], self.edited[units, 0], forward[:, None, None]
        before, after = np.where(forward, own, other), np.where(forward, other, own)
        return Compared(before, after, self.groups[units])

    def difference(self, compared: Compared, field: int, output: int, tries: int = 1) -> Estimate:
        """The mean paired difference. The interval holds even for the largest of `tries`.

        A difference of shares gets the margin of Wilson's interval, which has a width at 0. One of
        scores likewise allows for an effect that is too rare to be among these rows.
        """
        before, after, groups = compared
        if not len(groups):
            return UNKNOWN
        mean = uncertainty.estimate(after[:, field, output] - before[:, field, output], groups)
        t = uncertainty.student(mean.groups - 1, 0.025 / tries)
        value, half, most = float(mean.mean), t * float(mean.error), math.inf
        if field == DECIDED and self.head.kind != NUMBERS:
            unseen, most = t**2 / (2 * mean.groups), 1.0
            half = math.hypot(half, unseen) + unseen
        else:
            spread = self.head.negligible[output] / SMALL
            half = float(uncertainty.margin(mean.error, mean.groups, spread, 0.025 / tries))
        half += 0 if self.slack is None else float(self.slack[field, output])
        return Estimate(*np.clip([value, value - half, value + half], -most, most).tolist())

    def towards(self, place: int) -> Compared:
        """The rows as they are, and with that value. With pairs, others' rows are brought to it."""
        if self.ends is None:
            return Compared(self.own, self.edited[:, place], self.groups)
        units = np.flatnonzero(self.ends[:, 1] == place)
        own, share = self.own[units], 1 - 1 / len(self.values)  # The rest have it already.
        return Compared(own, own + share * (self.edited[units, 0] - own), self.groups[units])

    def comparisons(self, is_number: bool) -> list[tuple[int, int]]:
        """The pairs of values that can be compared."""
        count = len(self.values)
        if self.ends is not None:
            return [*self._by_ends]
        if count > _MOST_COMPARED:
            means = self.edited[:, :, SCORE].mean(axis=0)
            order = means[:, np.ptp(means, axis=0).argmax()].argsort()
            return [(end, other) for end in order[[0, -1]].tolist() for other in range(count)]
        # A swap to a number's least or greatest value rests on too few rows.
        trim = int(is_number and self.slack is not None and count > 4)
        return [*itertools.combinations(range(trim, count - trim), 2)]

    def size(self, is_number: bool) -> Size:
        """Tests flips, each output's rate and each score, between every two values.

        An effect is large only by the changes that real rows support, and small only by all.
        """
        if len(np.unique(self.groups)) < _LEAST_GROUPS:
            return Size(False, False)
        if is_number and self.ends is not None:  # Few pairs may share both of their numbers.
            rising = self.ends[:, 0] < self.ends[:, 1]
            return self._size(self._oriented(np.arange(len(self.rows)), rising))
        # A swap is run to few of a number's values, and may flip decisions between them.
        small = not (is_number and self.slack is not None and self.effect().flips.low > ANY_FLIPS)
        for pair in self.comparisons(is_number):
            size = self._size(compared := self.between(*pair))
            small, large = small and size.small, size.large
            if large and self.supported is not None:
                real = np.reshape(self.supported[:, pair].all(axis=1), (-1, 1, 1))
                after = np.where(real, compared.after, compared.before)
                large = self._size(compared._replace(after=after)).large
            if large:
                return Size(False, True)
        return Size(small, False)

    def _size(self, compared: Compared) -> Size:
        before, after, groups = compared
        low, high = 0.0, 0.0
        if self.by_row:
            flips = uncertainty.estimate(1.0 * self.head.flips(before, after), groups)
            low, high = flips.proportion_interval()
            below, above = (0, 0) if self.reach is None else self.reach[0]
            low, high = low - below, high + above
        rates = np.minimum(before[:, DECIDED].mean(axis=0), after[:, DECIDED].mean(axis=0))
        scores = self.head.negligible
        limits = np.stack([scores, scores if self.head.kind == NUMBERS else SMALL * rates.clip(0)])
        change = uncertainty.estimate(np.moveaxis(after - before, 0, -1), groups)
        half = uncertainty.student(change.groups - 1) * change.error
        half += 0 if self.slack is None else self.slack
        small = high < FEW_FLIPS and (np.abs(change.mean) + half <= limits + 1e-12).all()
        large = low > FEW_FLIPS or (np.abs(change.mean) - half > limits + 1e-12).any()
        return Size(bool(small), bool(large))


def grid_of(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The numbers at which a curve is drawn: all that occur if they are few, or else quantiles."""
    known = values[~np.isnan(values)]
    distinct = np.unique(known)
    if len(distinct) <= 2 * len(shares):
        return distinct
    return np.unique(np.quantile(known, shares, method="nearest"))
