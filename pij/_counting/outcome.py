"""What is to be predicted, and the evidence that a table of cells gives about it."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy import special

from pij._counting.cells import Cells

_MOST_DIMS = 12  # More classes are projected, which keeps time and memory bounded.
# The Dirichlet prior's count for each class: from cells that are nearly pure to well mixed ones.
_PSEUDO_COUNTS = (0.01, 0.05, 0.2, 0.6, 2.0)
_RARE = 100  # Classes are weighed equally, but for those with fewer rows than this.
LEAST_VARIANCE = 1e-6  # Of a standardised target. With none, an exact fit would be infinite nats.


@dataclasses.dataclass(frozen=True, eq=False)
class Outcome:
    """Classes [n] out of `classes`, or with `classes` 0, standardised numbers [n, width].

    Attributes:
        groups: Rows that are not independent of each other; None if all are.
    """

    values: np.ndarray
    classes: int
    groups: Cells | None = None

    @property
    def rows(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return self.classes or self.values.shape[1]

    def take(self, rows: np.ndarray) -> "Outcome":
        groups = self.groups and self.groups.take(rows).compact()
        return Outcome(self.values[rows], self.classes, groups)

    @functools.cached_property
    def embedding(self) -> np.ndarray:
        """[dims, width]: takes probabilities or numbers to a few directions of unit spread."""
        if not self.classes:
            whole = np.eye(self.width)
        else:
            shares = np.bincount(self.values, minlength=self.classes) / self.rows
            roots = np.sqrt(np.maximum(shares, min(_RARE / self.rows, 1 / self.classes)))
            whole = np.linalg.qr(roots[:, None], "complete").Q[:, 1:].T / roots
        if len(whole) <= _MOST_DIMS:
            return whole if len(whole) else np.zeros((1, 1))
        mixing = np.random.RandomState(0).normal(size=(len(whole), _MOST_DIMS))
        return np.linalg.qr(mixing).Q.T @ whole

    @functools.cached_property
    def vectors(self) -> np.ndarray:
        """Each row in those directions, [dims, n]."""
        if self.classes:
            return self.embedding.take(self.values, axis=1)
        return self.embedding @ self.values.T

    def table(self, cells: Cells) -> np.ndarray:
        """For each cell, the count of each class; or its count and then the sums of `vectors`."""
        if not self.classes:
            return np.column_stack([cells.counts(), cells.sums(self.vectors).T])
        entries = cells.of_row * self.classes + self.values
        return np.bincount(entries, minlength=cells.size * self.classes).reshape(cells.size, -1)

    @property
    def table_width(self) -> int:
        return self.classes or 1 + len(self.embedding)

    def prior(self, table: np.ndarray, dilution: float = 1.0) -> "Prior":
        """The prior that suits a table [..., width], in which `dilution` rows count as one."""
        table = table.reshape(-1, table.shape[-1])
        if not self.classes:
            table = table[table[:, 0] > 0]
            left = np.sum(self.vectors**2) - np.sum(table[:, 1:] ** 2 / table[:, :1])
            # A few rows of unit variance keep a table of single rows from looking exact.
            spare = self.rows - len(table)
            extra = 4.0 * (spare < self.rows / 4)
            variance = (left / len(self.vectors) + extra) / (spare + extra)
            return Prior(0, self.rows, max(variance, LEAST_VARIANCE), dilution)
        entries, cells = np.bincount(table.ravel()), np.bincount(totals(table))
        seen, sizes, a = entries.nonzero()[0], cells.nonzero()[0], np.array(_PSEUDO_COUNTS)[:, None]
        fits = _rising(a, seen) @ entries[seen] - _rising(a * self.classes, sizes) @ cells[sizes]
        return Prior(self.classes, self.rows, _PSEUDO_COUNTS[fits.argmax()], dilution)

    def clustering(self, vectors: np.ndarray) -> float:
        """How many times the groups multiply the variance of a sum of these [dims, n]."""
        if self.groups is None:
            return 1.0
        together = np.sum(self.groups.sums(vectors) ** 2)
        return max(float(together / max(np.sum(vectors**2), 1e-300)), 1.0)


class Prior(NamedTuple):
    """For each cell: a Dirichlet on its classes, or a unit Gaussian on its mean.

    Attributes:
        spread: The Dirichlet's count for each class, or the variance of numbers within a cell.
    """

    classes: int
    rows: int
    spread: float
    dilution: float

    def evidence(self, tables: np.ndarray) -> np.ndarray:
        """The log-probability of the outcomes in tables [..., cells, width], up to a constant."""
        if not self.classes:
            counts, noise = tables[..., 0], self.spread * self.dilution
            squares = np.einsum("...i,...i", tables[..., 1:], tables[..., 1:])
            price = (tables.shape[-1] - 1) * np.log1p(counts / noise)
            return np.sum(squares / (noise * (counts + noise)) - price, axis=-1) / 2
        entry = _rising_to(self.rows, self.spread, self.dilution)
        cell = _rising_to(self.rows, self.spread * self.classes, self.dilution)
        flat = tables.reshape(*tables.shape[:-2], tables.shape[-2] * self.classes)
        return entry.take(flat).sum(axis=-1) - cell.take(totals(tables)).sum(axis=-1)


def totals(table: np.ndarray) -> np.ndarray:
    """The sum over the last axis, which `sum` is slow at when that axis is short."""
    if table.shape[-1] == 2:
        return table[..., 0] + table[..., 1]
    return np.einsum("...i->...", table)


def _rising(start: float | np.ndarray, counts: np.ndarray) -> np.ndarray:
    return special.gammaln(start + counts) - special.gammaln(start)


@functools.lru_cache(16)
def _rising_to(most: int, start: float, dilution: float) -> np.ndarray:
    return _rising(start, np.arange(most + 1) / dilution)
