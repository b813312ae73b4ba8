"""Rows sorted into the cells of a table."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_SMALL = 64  # A table of so few cells, or of many rows to each, keeps its empty ones.
_COUNTABLE = 2_000_000  # Beyond this, sorting the rows is quicker than listing the cells.


class Cells(NamedTuple):
    """The cell of each row, shape [n], and how many cells there are. Some may be empty."""

    of_row: np.ndarray
    size: int

    @classmethod
    def one(cls, rows: int) -> "Cells":
        return cls(np.zeros(rows, np.intp), 1)

    @classmethod
    def of(cls, labels: np.ndarray) -> "Cells":
        """From whole numbers, 0 or more."""
        return cls(labels.astype(np.intp, copy=False), int(labels.max()) + 1).compact()

    def compact(self) -> "Cells":
        """The same cells in the same order, with none empty."""
        if self.size > max(_COUNTABLE, 4 * len(self.of_row)):
            present, of_row = np.unique(self.of_row, return_inverse=True)
            return Cells(of_row, len(present))
        present = np.zeros(self.size, bool)
        present[self.of_row] = True
        if present.all():
            return self
        places = np.flatnonzero(present)
        numbers = np.empty(self.size, np.intp)
        numbers[places] = np.arange(len(places))
        return Cells(numbers.take(self.of_row), len(places))

    def cross(self, other: "Cells") -> "Cells":
        """A cell for each pair of cells."""
        if min(self.size, other.size) == 1:
            return self if other.size == 1 else other
        both = Cells(self.of_row * other.size, self.size * other.size)
        np.add(both.of_row, other.of_row, out=both.of_row)
        return both.compact() if both.size > max(_SMALL, len(both.of_row) / 20) else both

    def take(self, rows: np.ndarray) -> "Cells":
        return Cells(self.of_row[rows], self.size)

    def counts(self) -> np.ndarray:
        return np.bincount(self.of_row, minlength=self.size)

    def sums(self, vectors: np.ndarray) -> np.ndarray:
        """From [dims, n] to [dims, cells]."""
        return np.array([np.bincount(self.of_row, one, self.size) for one in vectors])

    def centred(self, vectors: np.ndarray) -> np.ndarray:
        """[dims, n], less the mean of each row's cell."""
        means = self.sums(vectors) / np.maximum(self.counts(), 1)
        return vectors - means.take(self.of_row, axis=1)

    def members(self) -> np.ndarray:
        """One row of each cell."""
        return self.within(Cells(np.arange(len(self.of_row)), len(self.of_row))).of_row

    def within(self, coarser: "Cells") -> "Cells":
        """The coarser cell that each of these lies in."""
        owners = np.zeros(self.size, np.intp)
        owners[self.of_row] = coarser.of_row
        return Cells(owners, coarser.size)


def crossed(parts: Iterable[Cells], rows: int) -> Cells:
    whole = Cells.one(rows)
    for part in parts:
        whole = whole.cross(part)
    return whole
