"""A category or a single number, as one small whole number for each row: its level."""

import dataclasses
import functools

import numpy as np

from pij._base.sampling import spread_over
from pij._counting.cells import Cells
from pij._inputs.scaling import fences

# So many quantiles keep all but a thirty-thousandth of a Gaussian's variance.
_MOST_LEVELS = 8192
_RULER_ROWS = 100_000


@dataclasses.dataclass(frozen=True, eq=False)
class Ruler:
    """Turns numbers into levels. It goes by rank, so a wild value is only the highest or lowest.

    Attributes:
        edges: Where each level but the first begins.
        marks: Each level's standardised value, with wild ones pulled in.
        gaps: Whether the first level is for missing values.
    """

    edges: np.ndarray
    marks: np.ndarray
    gaps: bool

    @classmethod
    def fit(cls, values: np.ndarray) -> "Ruler":
        """From [n], in which minus infinity is a missing value."""
        gaps = bool(np.isinf(values).any())
        present = values[np.isfinite(values)]
        ordered = np.sort(spread_over(present, _RULER_ROWS)).astype(np.float64)
        starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
        if len(starts) > _MOST_LEVELS:
            quantiles = starts * _MOST_LEVELS // len(ordered)
            starts = starts[np.diff(quantiles, prepend=-1) > 0]
        edges = (ordered[starts[1:]] + ordered[starts[1:] - 1]) / 2
        tame = np.clip(ordered, *fences(ordered))
        tame = (tame - tame.mean()) / (tame.std() or 1.0)
        marks = np.add.reduceat(tame, starts) / np.diff(starts, append=len(tame))
        if gaps:
            edges, marks = np.append(np.finfo(float).min, edges), np.append(0.0, marks)
        return cls(edges, marks, gaps)

    def levels(self, values: np.ndarray) -> np.ndarray:
        levels = np.searchsorted(self.edges, values, side="right")
        # If none was missing before, one that is now counts as typical.
        usual = 0 if self.gaps else len(self.marks) // 2
        return np.where(np.isinf(values), usual, levels).astype(np.int32)


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """The level of each row, shape [n], out of `size`. A category has no ruler."""

    levels: np.ndarray
    size: int
    ruler: Ruler | None = None

    @classmethod
    def of_numbers(cls, values: np.ndarray) -> "Column":
        ruler = Ruler.fit(values)
        return cls(ruler.levels(values), len(ruler.marks), ruler)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.levels, minlength=self.size)

    def take(self, rows: np.ndarray) -> "Column":
        return Column(self.levels[rows], self.size, self.ruler)

    def coded(self, code: np.ndarray) -> Cells:
        """The rows by their symbols, given the symbol of each level."""
        return Cells(code.astype(np.intp, copy=False).take(self.levels), int(code.max()) + 1)

    def bins(self, most: int) -> np.ndarray:
        """A code that keeps each category, and cuts a number into bins of about equal counts."""
        if self.ruler is None or self.size <= most:
            return np.arange(self.size)
        bins = (np.cumsum(self.counts) - self.counts / 2) * most // (len(self.levels) + 1e-9)
        bins[0] -= self.ruler.gaps
        return np.cumsum(np.diff(bins, prepend=bins[0]) > 0)

    def binned(self, most: int = 8) -> Cells:
        return self.coded(self.bins(most))


def is_single(values: np.ndarray) -> bool:
    """Whether a field's values are categories [n] or single numbers, and not a vector.

    A table gives a number that has gaps as two columns: filled values, and a mark on each gap.
    """
    if values.ndim == 1 or values.shape[1] != 2:
        return values.ndim == 1 or values.shape[1] == 1
    value, mark = values.T
    gaps = mark == 1
    is_mark = np.all(gaps | (mark == 0)) and 0 < gaps.sum() < len(gaps)
    return bool(is_mark and len(np.unique(value[gaps])) == 1)


def single_numbers(values: np.ndarray) -> np.ndarray:
    """Such numbers as [n], with minus infinity in the gaps."""
    numbers = values[:, 0].astype(np.float64)
    return numbers if values.shape[1] == 1 else np.where(values[:, 1] == 1, -np.inf, numbers)


def column_of(values: np.ndarray, width: int) -> Column:
    """From a field of that width for which `is_single` holds."""
    return Column(values, width) if values.ndim == 1 else Column.of_numbers(single_numbers(values))
