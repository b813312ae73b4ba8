"""Concepts of any kind as the columns of one study."""

from collections.abc import Sequence

import numpy as np

from pij._engine.feeding import Matrix
from pij._reliance import directions
from pij._reliance.assess import Concept
from pij._reliance.cells import Cells
from pij._reliance.columns import Column
from pij._reliance.grid import Codes, Grid

_NARROW = 4  # A vector of so few numbers is searched in its own coordinates, interactions and all.
_ROWS_A_CONTEXT = 100


def with_vector(
    grid: Grid, codes: Codes, x: Matrix, rows: np.ndarray
) -> tuple[Grid, Concept, np.ndarray]:
    """Adds a vector's columns to a grid.

    Args:
        grid: Of all the rows.
        codes: What is known to matter among its columns.
        x: Shape [n, width].
        rows: Those for which the new columns are sound.

    Returns:
        The wider grid, the new concept, and the direction [width, columns] of each new column.
    """
    if x.shape[1] <= _NARROW:
        scores, weights = x[np.arange(len(x))].T, np.eye(x.shape[1])
    else:
        found = directions.find(x, grid.outcome, _context(grid, codes), rows)
        scores, weights = np.zeros((len(found.scores), len(x))), found.weights
        scores[:] = np.resize(found.scores.T, scores.T.shape).T  # Keeps the other rows typical.
        scores[:, rows] = found.scores
    places = tuple(range(len(grid.columns), len(grid.columns) + len(scores)))
    columns = [*grid.columns, *map(Column.of_numbers, scores)]
    return Grid(columns, grid.outcome), Concept(places, partial=True), weights


def _context(grid: Grid, codes: Codes) -> Cells:
    """The codes' cells, crossed with other small columns, one of which an XOR may involve."""
    cells, most = Cells.one(grid.outcome.rows), min(grid.outcome.rows // _ROWS_A_CONTEXT, 64)
    parts: Sequence[Cells] = [grid.columns[i].coded(code) for i, code in codes.items()]
    for part in parts:
        cells = cells.cross(part) if cells.size * part.size <= most else cells
    for place, column in enumerate(grid.columns):
        part = column.binned(2)
        if place not in codes and cells.size * part.size <= min(
            most, max(12, part.size * (cells.size == 1))
        ):
            cells = cells.cross(part)
    return cells
