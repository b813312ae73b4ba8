"""A column given the others: how far it varies apart from them, and its residuals for the tests."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pij._counting.cells import Cells
from pij._counting.columns import Column
from pij._counting.grid import Grid
from pij._counting.outcome import Outcome
from pij._reliance.entropy import normal_scores
from pij._reliance.learners import Effort
from pij._reliance.study import Fit, Study, can_count
from pij._stats.uncertainty import Mean, estimate
from pij.information import entropy

_MOST_LEVELS = 12  # Learners tell so many categories apart, and take the rest in turns.
_MOST_COUNTED = 64
_MOST_GIVEN = 8  # Of the columns that matter to the target, and as many that go with this one.


class Residuals(NamedTuple):
    """What the others leave of a column, and the difference between two learners, [dims, n]."""

    left: np.ndarray
    disagreement: np.ndarray


class Overlap(NamedTuple):
    """Only the part of a column that the others leave can show whether it is used.

    Attributes:
        shared: The nats of it that the others hold.
        own: The nats that they leave, with a number taken in eight bins.
        rows: For a category, the rows in which it is not what the others suggest. For a number, the
            rows times the share of its variance that they leave.
        residuals: Gives them. Not every test needs them.
        trend: Takes them to one dimension, that of the order of its values: shape [1, dims].
    """

    shared: Mean
    own: float
    rows: int
    residuals: Callable[[], Residuals]
    trend: np.ndarray


def overlap(study: Study, place: int, others: frozenset[int], effort: Effort) -> Overlap:
    column, outcome = study.columns[place], study.outcome
    whole = float(entropy(study.binned[place].counts()))
    given = _given(study, place, others)
    if column.ruler is not None:
        found = _regressed(study, column.levels, given, effort)
        z = normal_scores(column.levels)
        before, after = (z - z.mean()) ** 2 + 1e-12, found.left[0] ** 2
        share = min(after.mean() / before.mean(), _linear_share(column, given), 1.0)
        shared = _mean((before / before.mean() - after / (after.mean() + 1e-300)) / 2, outcome)
        nats = -np.log(max(share, 1e-9)) / 2 if whole else 0.0
        rows = int(outcome.rows * share) if whole else 0
        shared = shared._replace(mean=np.array(nats))
        return Overlap(shared, max(whole - nats, 0.0), rows, lambda: found, np.ones((1, 1)))
    counted = can_count(given, outcome)
    own = _folded(column, _MOST_COUNTED if counted else _MOST_LEVELS, outcome)
    model = Study(Grid(given, own), progress=study.progress)
    nothing = model.fit(frozenset())
    if counted:
        cells = model.cells(model.every).compact()
        fit = model.table(model.every, cells)
        linked = nothing.score - fit.score > 1 / outcome.rows**0.5  # Or each cell's mode is luck.
        rows = outcome.rows - int(own.table(cells if linked else model.cells(())).max(axis=1).sum())
    else:
        fit = model.fit(model.every, effort)
        # A row's residuals sum to zero over the classes, which undoes the embedding.
        undo = np.linalg.inv(np.vstack([own.embedding, np.ones(own.classes)]))[:, :-1]
        p = np.eye(own.classes)[own.values] - (undo @ model.residuals(fit)).T
        rows = int(np.sum(p.argmax(axis=1) != own.values))
    shared = _mean(nothing.loss.rows - fit.loss.rows - fit.loss.above, outcome)
    shared = shared._replace(mean=np.maximum(shared.mean, 0.0))
    codes = Cells(own.values, own.classes)
    means = codes.sums(normal_scores(column.levels)[None]) / np.maximum(codes.counts(), 1)
    trend = means @ np.linalg.pinv(np.vstack([own.embedding, np.ones(own.classes)]))[:, :-1]
    left = max(whole - float(shared.mean), 0.0)
    return Overlap(shared, left, rows, lambda: _residuals(model, fit), trend)


def _linear_share(column: Column, given: Sequence[Column]) -> float:
    """1 - R² on the other numbers, or on their ranks. It is 0 for a sum or a copy of them."""
    numbers, rows, shares = [c for c in (*given, column) if c.ruler], len(column.levels), [1.0]
    values = [c.ruler.marks[c.levels] for c in numbers if c.ruler]
    for *x, y in (values, [normal_scores(c.levels) for c in numbers]):
        design = np.column_stack([np.ones(rows), *x])
        if y.std() and rows > 2 * len(numbers):
            left = y - design @ np.linalg.lstsq(design, y)[0]
            shares.append(float(left @ left / (rows - len(numbers)) / y.var()))
    return min(shares)


def curvature(study: Study, place: int, others: frozenset[int], effort: Effort) -> Residuals:
    """What the others leave of a number's distance from its median."""
    distances = np.abs(normal_scores(study.columns[place].levels))
    return _regressed(study, distances, _given(study, place, others), effort)


def _regressed(
    study: Study, values: np.ndarray, given: Sequence[Column], effort: Effort
) -> Residuals:
    own = Outcome(values[:, None], 0, study.outcome.groups)
    model = Study(Grid(given, own), progress=study.progress)
    return _residuals(model, model.fit(model.every, effort))


def _residuals(model: Study, fit: Fit) -> Residuals:
    left = model.residuals(fit)
    return Residuals(left, 0 * left if fit.disagreement is None else fit.disagreement)


def _folded(column: Column, most: int, outcome: Outcome) -> Outcome:
    ranks = np.argsort(np.argsort(-column.counts, kind="stable"))
    count = int(np.clip(np.count_nonzero(column.counts), 2, most))
    return Outcome((ranks % count)[column.levels], count, outcome.groups)


def _given(study: Study, place: int, others: frozenset[int]) -> list[Column]:
    """The other columns; or of many, those that matter most to the target or to this one."""
    if len(others) > 2 * _MOST_GIVEN:
        importance = study.best(study.every).importance
        own = _folded(Column(*study.binned[place]), _MOST_LEVELS, study.outcome)

        def evidence(i: int) -> float:
            table = own.table(study.binned[i])
            return float(own.prior(table).evidence(table))

        orders = (sorted(others, key=key) for key in (evidence, lambda i: importance.get(i, 0.0)))
        others = frozenset(i for order in orders for i in order[-_MOST_GIVEN:])
    return [study.columns[i] for i in sorted(others)]


def _mean(values: np.ndarray, outcome: Outcome) -> Mean:
    groups = outcome.groups
    if groups is not None:
        return estimate(values, groups.of_row)
    return Mean(np.array(values.mean()), np.array(values.std() / len(values) ** 0.5), len(values))
