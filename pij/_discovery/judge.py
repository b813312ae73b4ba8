"""What the tasks still need, given the named concepts and any further columns."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._counting.cells import Cells, crossed
from pij._counting.columns import Column
from pij._counting.grid import Codes, Grid
from pij._counting.terms import best_fit

Columns = tuple[Column, ...]

SIGN = 3.3  # Standard errors, below which a column is not worth a fit.
_KEPT_VALUES = 2_000_000  # Rows, over the fits that are kept.
_ALL_CONTRASTS = 1000  # Over the tasks. They bound the memory of a round of the search.
_MOST_CONTEXTS = 12  # Of one column, or of the table of the codes.
_LEAST_ROWS = 25  # In a context.
# Of a numeric target's variance. Below it, each small repair of a fit would count as many nats.
_EXACT = 0.01


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """One target, for the rows that have it.

    Attributes:
        rows: Their places among the rows of the features.
        grid: The named concepts and the target, of those rows.
    """

    name: str
    rows: np.ndarray
    grid: Grid

    def among(self, rows: np.ndarray) -> "Task":
        """For features that keep only those rows, which are in order."""
        kept = np.flatnonzero(np.isin(self.rows, rows))
        return Task(self.name, np.searchsorted(rows, self.rows[kept]), self.grid.take(kept))

    def beside(self, columns: Sequence[Column]) -> Grid:
        more = [column.take(self.rows) for column in columns]
        return Grid([*self.grid.columns, *more], self.grid.outcome)


class Fit(NamedTuple):
    """Of one task.

    Attributes:
        grid: The named concepts, and then the further columns that are `used`.
        loss: In nats, summed over as many rows as the groups are worth.
        residuals: [dims, rows].
    """

    grid: Grid
    used: Columns
    codes: Codes
    loss: float
    residuals: np.ndarray

    def code_of(self, column: Column) -> np.ndarray | None:
        if column not in self.used:
            return None
        return self.codes.get(len(self.grid.columns) - len(self.used) + self.used.index(column))


class Judge:
    """Fits the tasks as reliance does, each with only the columns that show a sign of mattering."""

    def __init__(self, tasks: Sequence[Task], rows: int) -> None:
        self.tasks, self.rows = tasks, rows
        self.fits = functools.lru_cache(32)(self._fits)
        self._fit = functools.lru_cache(max(_KEPT_VALUES // rows, 4 * len(tasks)))(_fit)
        self.probes = functools.lru_cache(256)(_probes)

    def _fits(self, columns: Columns) -> list[Fit]:
        return [self._of_task(task, columns) for task in self.tasks]

    def _of_task(self, task: Task, columns: Columns) -> Fit:
        fit = self._fit(task, ())
        while unused := [column for column in columns if column not in fit.used]:
            contrasts = self._contrasts(task, fit, unused)
            used = [c for c in columns if c in fit.used or self.sign(contrasts, c) > SIGN]
            if len(used) == len(fit.used):
                break
            fit = self._fit(task, tuple(used))
        return fit

    def sign(self, contrasts: np.ndarray, column: Column) -> float:
        return float(np.abs(screened(contrasts, self.probes(column))).max(initial=0))

    def gains(self, before: Columns, after: Columns) -> np.ndarray:
        """For each task, in nats over all its rows."""
        pairs = zip(self.fits(before), self.fits(after), strict=True)
        return np.array([one.loss - other.loss for one, other in pairs])

    def contrasts(self, columns: Columns, only: int | None = None) -> np.ndarray:
        """[rows, m], each of unit length: the residuals in all rows, and in each context.

        A factor under an XOR goes with no residual over all rows, but does within a context.
        `only` is the place of one task.
        """
        each = []
        for place, (task, fit) in enumerate(zip(self.tasks, self.fits(columns), strict=True)):
            if only in (None, place):
                each.append(self._contrasts(task, fit, [c for c in columns if c not in fit.used]))
        return np.hstack(each)

    def _contrasts(self, task: Task, fit: Fit, unused: Sequence[Column]) -> np.ndarray:
        most = max(_ALL_CONTRASTS // len(self.tasks) // len(fit.residuals), 3)
        weights = _contexts(fit, [column.take(task.rows) for column in unused])[:most, None]
        own, live = weights * fit.residuals.astype(np.float32), weights != 0
        own -= live * (own.sum(axis=2, keepdims=True) / live.sum(axis=2, keepdims=True))
        own = own.reshape(-1, len(task.rows))
        lengths = np.sqrt(np.einsum("ij,ij->i", own, own))
        whole = np.zeros((np.sum(lengths > 1), self.rows), np.float32)
        whole[:, task.rows] = own[lengths > 1] / lengths[lengths > 1, None]
        return whole.T


def _fit(task: Task, used: Columns) -> Fit:
    grid = task.beside(used)
    outcome, codes = grid.outcome, grid.search()
    fitted = best_fit(grid, codes)
    loss = fitted.loss
    if not outcome.classes:
        loss = float(np.log(np.mean(fitted.residuals**2, axis=1) + _EXACT).sum() / 2)
    dilution = outcome.clustering(outcome.vectors - outcome.vectors.mean(axis=1, keepdims=True))
    return Fit(grid, used, codes, loss * outcome.rows / dilution, fitted.residuals)


def _contexts(fit: Fit, unused: Sequence[Column]) -> np.ndarray:
    """Weights [contexts, rows], the likeliest to matter first."""
    grid, rows = fit.grid, fit.grid.outcome.rows
    coded = [grid.columns[i].coded(code) for i, code in fit.codes.items()]
    idle = [*unused[::-1], *(c for i, c in enumerate(grid.columns) if i not in fit.codes)]
    others = [column.binned(2).compact() for column in idle]
    small = [cells for cells in others if cells.size == 2]
    joint = [crossed(coded, rows).compact()] if len(coded) > 1 else []
    joint += [crossed([*coded, cells], rows).compact() for cells in small[:4] if coded]
    found = [np.ones(rows)]
    parts: list[Cells] = [*coded, *others, *joint]
    for cells in (cells for cells in parts if 1 < cells.size <= _MOST_CONTEXTS):
        found += [cells.of_row == cell for cell in np.flatnonzero(cells.counts() >= _LEAST_ROWS)]
        if cells.size == 2:
            found.append(2 * cells.of_row - 1)
    pairs = itertools.combinations(small[:4], 2)
    found += [2 * (one.of_row == other.of_row) - 1 for one, other in pairs]
    return np.array(found, np.float32)


def _probes(column: Column) -> np.ndarray:
    """[rows, a few]: what goes with a target's residuals if the column matters to it."""
    if column.ruler is None:
        common = np.argsort(-column.counts, kind="stable")[: 1 if column.size == 2 else 24]
        return (column.levels[:, None] == common).astype(np.float32)
    ranks = (np.cumsum(column.counts) - column.counts / 2) / len(column.levels)
    forms = [ranks > 0.5, np.abs(ranks - 0.5), ranks > 0.9, ranks < 0.1, column.ruler.marks]
    return np.column_stack(forms).astype(np.float32)[column.levels]


def screened(contrasts: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """[contrasts, probes]: by how many standard errors each of [rows, probes] goes with each."""
    centred = probes - probes.mean(axis=0)
    return contrasts.T @ centred / np.sqrt(contrasts.T**2 @ centred**2 + 1e-12)
