"""What the tasks still need, given the named concepts and any further columns."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._counting.cells import Cells, crossed
from pij._counting.columns import Column
from pij._counting.grid import Codes, Grid
from pij._reliance.study import Study

Columns = tuple[Column, ...]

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
        loss: In nats, summed over the rows.
        residuals: [dims, rows].
    """

    grid: Grid
    codes: Codes
    loss: float
    residuals: np.ndarray


class Judge:
    """Fits the tasks as reliance does, and keeps each fit."""

    def __init__(self, tasks: Sequence[Task], rows: int) -> None:
        self.tasks, self.rows = tasks, rows
        self.fits = functools.lru_cache(64)(self._fits)

    def _fits(self, columns: Columns) -> list[Fit]:
        return [_fit(task.beside(columns)) for task in self.tasks]

    def gains(self, before: Columns, after: Columns) -> np.ndarray:
        """For each task, in nats over all its rows."""
        pairs = zip(self.fits(before), self.fits(after), strict=True)
        return np.array([one.loss - other.loss for one, other in pairs])

    def contrasts(self, columns: Columns) -> np.ndarray:
        """[rows, m], each of unit length: the residuals in all rows, and in each context.

        A factor under an XOR goes with no residual over all rows, but does within a context.
        """
        found = [np.zeros((self.rows, 0), np.float32)]
        for task, fit in zip(self.tasks, self.fits(columns), strict=True):
            most = max(_ALL_CONTRASTS // len(self.tasks) // len(fit.residuals), 3)
            for weights in _contexts(fit)[:most]:
                live = weights != 0
                own = fit.residuals[:, live] * weights[live]
                own = own - own.mean(axis=1, keepdims=True)
                lengths = np.linalg.norm(own, axis=1)
                whole = np.zeros((self.rows, len(own)), np.float32)
                whole[task.rows[live]] = own.T / np.maximum(lengths, 1e-9)
                found.append(whole[:, lengths > 1])
        return np.hstack(found)


def _fit(grid: Grid) -> Fit:
    outcome, codes = grid.outcome, grid.search()
    fitted = Study(grid, codes).fit(range(len(grid.columns)))
    loss = fitted.loss.value
    if not outcome.classes:
        loss = float(np.log(np.mean(fitted.residuals**2, axis=1) + _EXACT).sum() / 2)
    return Fit(grid, codes, loss * outcome.rows, fitted.residuals)


def _contexts(fit: Fit) -> list[np.ndarray]:
    """Weights on the rows, the likeliest to matter first."""
    grid, rows = fit.grid, fit.grid.outcome.rows
    coded = [grid.columns[i].coded(code) for i, code in fit.codes.items()]
    others = [column.binned(2) for i, column in enumerate(grid.columns) if i not in fit.codes]
    small = [cells for cells in others if cells.size == 2]
    joint = [crossed(coded, rows).compact()] * (len(coded) > 1)
    joint += [crossed([*coded, cells], rows).compact() for cells in small[:4] if coded]
    found = [np.ones(rows)]
    parts: list[Cells] = [*coded, *others, *joint]
    for cells in (cells for cells in parts if 1 < cells.size <= _MOST_CONTEXTS):
        masks = [cells.of_row == cell for cell in np.flatnonzero(cells.counts() >= _LEAST_ROWS)]
        found += [mask.astype(float) for mask in masks]
        if cells.size == 2:
            found.append(2.0 * cells.of_row - 1)
    return found


def screened(contrasts: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """[contrasts, probes]: by how many standard errors each of [rows, probes] goes with each."""
    centred = probes - probes.mean(axis=0)
    return contrasts.T @ centred / np.sqrt(contrasts.T**2 @ centred**2 + 1e-12)
