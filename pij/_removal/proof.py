"""What the held-out rows say of a fix: its accuracy, its worst group and its verdict."""

import dataclasses
import functools

import numpy as np

from pij._base.estimate import UNKNOWN, Estimate
from pij._interventions import contrasting
from pij._interventions.counterfactuals import FEW_FLIPS
from pij._interventions.effects import LABELS, Effects
from pij._readings.reliance import CANNOT_TELL, UNUSED, USED
from pij._removal.fix import FAILED, REDUCED, REMOVED, WHEN, Group
from pij._removal.truth import Cells
from pij._stats import uncertainty


@dataclasses.dataclass(frozen=True, eq=False)
class Marks:
    """Whether each held-out row is decided rightly, before and after, [2, rows].

    Attributes:
        cells: Of those rows.
        groups: Which of them are not independent.
    """

    right: np.ndarray
    cells: Cells
    groups: np.ndarray

    def _share(self, rows: np.ndarray) -> list[Estimate]:
        mean = uncertainty.estimate(self.right[:, rows], self.groups[rows])
        return [Estimate(*one) for one in np.c_[mean.mean, mean.proportion_interval()].tolist()]

    def accuracy(self) -> dict[str, Estimate]:
        return dict(zip(WHEN, self._share(self.cells.codes[:, 0] >= 0), strict=True))

    @functools.cached_property
    def _members(self) -> dict[tuple[int, ...], np.ndarray]:
        codes = self.cells.codes
        each = np.unique(codes[(codes >= 0).all(axis=1)], axis=0).tolist()
        return {tuple(one): np.flatnonzero((codes == one).all(axis=1)) for one in each}

    def by_group(self) -> dict[str, Group]:
        each = self._members.items()
        return {self.cells.say(cell): Group(len(rows), *self._share(rows)) for cell, rows in each}

    def worst_group(self) -> dict[str, Estimate]:
        """The least of the groups' accuracies, between the least ends of their intervals.

        That is an intersection-union test from below (Berger 1982). From above it takes the
        luckiest of several intervals, so those are widened for their count.
        """
        found, members = dict.fromkeys(WHEN, UNKNOWN), self._members.values()
        for side, when in enumerate(WHEN if members else ()):
            each = [uncertainty.estimate(self.right[side, r], self.groups[r]) for r in members]
            value = min(float(one.mean) for one in each)
            low = min(float(one.proportion_interval()[0]) for one in each)
            high = min(float(one.proportion_interval(0.025 / len(each))[1]) for one in each)
            found[when] = Estimate(value, low, high)
        return found

    def change(self, weights: np.ndarray) -> uncertainty.Mean:
        """After less before, of the sum of the groups' accuracies with those weights."""
        gains, influence, total = self.right[1] - self.right[0], np.zeros(len(self.groups)), 0.0
        for weight, rows in zip(weights, self._members.values(), strict=True):
            total += weight * gains[rows].mean()
            influence[rows] = weight * (gains[rows] - gains[rows].mean()) * len(gains) / len(rows)
        spread = uncertainty.estimate(influence, self.groups)
        return spread._replace(mean=np.asarray(total))

    def loses(self) -> bool:
        """Whether the mean of the groups' accuracies falls significantly, and by over a point."""
        count = len(self._members)
        return bool(count) and self.change(np.full(count, 1 / count)).interval()[1] < -0.01

    def narrows(self, column: int, usual: np.ndarray) -> bool:
        """Whether rows that go against the cue gain significantly, and more than those with it.

        `usual` is the value of that concept with which the model did best in each class, on other
        rows.
        """
        cells = np.array([*self._members]).reshape(-1, self.cells.codes.shape[1])
        along = cells[:, column] == usual[cells[:, 0]]
        if along.all() or not along.any():
            return False
        # Each group counts by its rows, so that a tiny one adds no noise.
        sizes = np.array([len(rows) for rows in self._members.values()])
        against, others = (sizes * side / (sizes * side).sum() for side in (~along, along))
        return all(self.change(one).interval()[0] > 0 for one in (against, against - others))

    def bounds_flips(self) -> bool:
        """Whether few decisions can flip, as a row that flips is wrong on one of its two sides."""
        errors: dict[int, list[float]] = {}
        for cell, rows in self._members.items():
            errors.setdefault(cell[0], []).append(1 - self._share(rows)[1].low)
        whole = np.prod([len(words) for _, words in self.cells.words[1:]])
        each = [sum(sorted(own)[-2:]) if len(own) == whole else 1.0 for own in errors.values()]
        return bool(each) and bool(np.max(each) < FEW_FLIPS)


def verdict(
    name: str, before: Effects, after: Effects, narrows: bool, bounded: bool, edited: bool
) -> str:
    """From labels alone, "unused" does not prove that an edit has worked.

    The edit cancels what the labels show of the concept, and a swap is made of the same thing. So
    the groups' accuracies must have `bounded` the flips too.
    """
    measured = after.evidence[name] != LABELS
    if after.verdicts[name] == UNUSED and (measured or bounded or not edited):
        return REMOVED
    fewer = contrasting.contrast(before, after)[name].low > 0 or _shifts_less(name, before, after)
    if edited and (fewer or narrows):
        return REDUCED
    return FAILED if after.verdicts[name] == USED else CANNOT_TELL


def _shifts_less(name: str, before: Effects, after: Effects) -> bool:
    """Whether the largest signed effect on the decisions has become significantly smaller."""
    if name not in before.directions or name not in after.directions:
        return False
    old, new = (one.directions[name].difference for one in (before, after))
    return max(-new.low, new.high) < max(old.low, -old.high)
