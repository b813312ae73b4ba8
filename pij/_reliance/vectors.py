"""A vector as a few columns of a study: the directions in which it predicts the target.

The search is least squares on whitened components, so a faint direction counts like any other.
Each row's numbers come from a fit that saw neither it nor its group.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._counting.cells import Cells
from pij._counting.columns import Column
from pij._counting.grid import Codes, Grid
from pij._counting.outcome import Outcome
from pij._engine.feeding import Matrix
from pij._inputs.scaling import fences
from pij._reliance.entropy import ranked
from pij._reliance.learners import folds_of
from pij._stats import pca
from pij._stats.linear import RidgePath, ridge

_NARROW = 4  # A vector of so few numbers is searched in its own coordinates, interactions and all.
_ROWS_A_CONTEXT = 100
_FOLDS = 6  # The first has half of the rows.
_MOST_CONTEXTS = 8
_KEPT = 3
_BLOCK_VALUES = 4_000_000


class Concept(NamedTuple):
    """The places of a concept's columns.

    Attributes:
        partial: Whether they stand for a vector, in which more could be found.
        fitted: Whether they are directions that were fitted to the target.
    """

    places: tuple[int, ...]
    partial: bool = False
    fitted: bool = False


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
        found = find(x, ranked(grid.outcome), _context(grid, codes), rows)
        scores, weights = np.zeros((len(found.scores), len(x))), found.weights
        scores[:] = np.resize(found.scores.T, scores.T.shape).T  # Keeps the other rows typical.
        scores[:, rows] = found.scores
    places = tuple(range(len(grid.columns), len(grid.columns) + len(scores)))
    columns = [*grid.columns, *map(Column.of_numbers, scores)]
    return Grid(columns, grid.outcome), Concept(places, True, x.shape[1] > _NARROW), weights


def _folds(outcome: Outcome) -> np.ndarray:
    return np.maximum(folds_of(outcome, 2 * (_FOLDS - 1)) - (_FOLDS - 2), 0)


def testable(outcome: Outcome) -> np.ndarray:
    """The half of the scored rows whose directions owe nothing to any of their targets.

    Two folds that are fitted to each other are not independent, so a test takes only these.
    """
    return np.flatnonzero(_folds(outcome) == 0)


def _context(grid: Grid, codes: Codes) -> Cells:
    """The codes' cells, crossed with other small columns, one of which an XOR may involve."""
    cells, most = Cells.one(grid.outcome.rows), min(grid.outcome.rows // _ROWS_A_CONTEXT, 64)
    parts: Sequence[Cells] = [grid.columns[i].coded(code) for i, code in codes.items()]
    for part in parts:
        cells = cells.cross(part) if cells.size * part.size <= most else cells
    for place, column in enumerate(grid.columns):
        part = column.binned(2)
        room = min(most, max(12, part.size * (cells.size == 1)))
        if place not in codes and cells.size * part.size <= room:
            cells = cells.cross(part)
    return cells


class Directions(NamedTuple):
    """Each row's numbers [kept, n], and the folds' mean directions [width, kept]."""

    scores: np.ndarray
    weights: np.ndarray


def find(x: Matrix, outcome: Outcome, context: Cells, scored: np.ndarray) -> Directions:
    """Looks over all rows, and also within each context, where an XOR is no longer hidden.

    Args:
        x: Shape [n, width].
        outcome: For the same rows.
        context: The cells of what is already known about the outcome.
        scored: The rows that need numbers. The others are only fitted to.
    """
    fitted = pca.rows_to_fit(np.arange(len(x)), x.shape[1])
    low, high = (end.astype(np.float32) for end in fences(x[fitted]))
    sample = np.clip(x[fitted], low, high)
    mean = sample.mean(axis=0)
    found = pca.principal(sample - mean, pca.MOST_COMPONENTS)
    to_white = found.whitening(1e-10 * found.variances[0]).astype(np.float32)
    if not to_white.size:
        return Directions(np.zeros((1, len(scored))), np.zeros((x.shape[1], 1)))
    real = found.variances[: to_white.shape[1]]
    white, variances = (sample - mean) @ to_white, real / real.mean()

    folds = np.full(len(x), -1)
    folds[scored] = _folds(outcome.take(scored))
    context, y = context.take(fitted), outcome.vectors[:, fitted]
    spread = context.sums(np.sum(context.centred(y) ** 2, axis=0)[None])[0]
    fits = [_ridge(white, y, variances, folds[fitted])]
    if context.size > 1:
        within = context.centred(white.T).T.astype(np.float32)
        fits.append(_ridge(within, context.centred(y), variances, folds[fitted]))
        for cell in np.argsort(-spread)[:_MOST_CONTEXTS]:
            rows = context.of_row == cell
            if spread[cell] > 1e-6 and rows.sum() >= 50:
                own = _ridge(within[rows], y[:, rows], variances, folds[fitted][rows])
                fits.append(own * rows.mean() ** 0.5)
    weights = _leading(np.concatenate(fits[1:] or fits, axis=-1), _KEPT)
    if len(fits) > 1:
        weights = np.concatenate([weights, _leading(fits[0], 1)], axis=-1)
    weights = to_white @ weights.astype(np.float32)
    scores = np.zeros((len(scored), weights.shape[-1]))
    count = -(-len(scored) * x.shape[1] // _BLOCK_VALUES)
    for block in np.array_split(np.arange(len(scored)), count):
        each = (np.clip(x[scored[block]], low, high) - mean) @ weights
        scores[block] = each[folds[scored[block]], np.arange(len(block))]
    return Directions(scores.T, weights.mean(axis=0))


def _leading(weights: np.ndarray, count: int) -> np.ndarray:
    """Each fold's own leading directions, turned to match the first fold's.

    Choosing them from all the folds together would let a row's target choose its own direction.
    """
    own = weights @ np.linalg.svd(weights, full_matrices=False).Vh[:, :count].swapaxes(1, 2)
    left, _, right = np.linalg.svd(own.swapaxes(1, 2) @ own[0])
    return own @ left @ right


def _ridge(x: np.ndarray, y: np.ndarray, variances: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Weights [folds, components, dims], each without one fold of the rows.

    The penalty falls hardest on the faintest components, and generalised cross-validation sets its
    size. It goes to zero if a faint component predicts well.
    """
    y = (y - y.mean(axis=1, keepdims=True)).T.astype(np.float32)
    gram, moments = (x.T @ x).astype(np.float64), x.T @ y
    sizes = len(x) * np.geomspace(1e-9, 100, 34)
    size = RidgePath(gram, variances).best(moments, np.sum(y**2), len(x) / 2, sizes)
    penalty = size / variances + 1e-6 * len(x)
    outside = ((x[folds == fold], y[folds == fold]) for fold in range(_FOLDS))
    return np.stack([ridge(gram - a.T @ a, moments - a.T @ b, penalty) for a, b in outside])
