"""The stages of the counting solver, in order.

It runs twice. Without the test rows, it gives the predictions that are scored on them. It then goes
on with all the rows, and those give the codes.
"""

from collections.abc import Sequence

import numpy as np

from pij._inputs.examples import Examples
from pij._inputs.holdout import TEST
from pij._partitions.knowledge import Knowledge
from pij._partitions.probes import Dependence
from pij._readings.curve import Curve
from pij._readings.solution import Solution
from pij._readings.task import Task
from pij._reliance.columns import column_of, is_single
from pij._reliance.grid import Codes, Grid
from pij._reliance.regression import Regression
from pij._reliance.study import Study, only_counts, regressed_rows
from pij._solvers.counting import additive
from pij._solvers.counting.heads import Head
from pij._solvers.counting.predictor import CountingPredictor
from pij._solvers.counting.sweep import Sweep
from pij._solvers.settings import Settings
from pij.information import entropy

_CURVE_ROWS = 50_000


def vectors_among(examples: Examples) -> list[str]:
    """The fields that it cannot take."""
    return [name for name, values in examples.values.items() if not is_single(values)]


def solve(
    tasks: Sequence[Task], known: Knowledge, codes: dict[str, np.ndarray], settings: Settings
) -> list[Solution]:
    """A `Solver` for given partitions. It goes by rank, and so reads the values as they came."""
    return [_solve(task, known.names, settings) for task in tasks]


def _solve(task: Task, names: tuple[str, ...], settings: Settings) -> Solution:
    examples = task.examples
    columns = [column_of(examples.values[name], examples.fields[name].width) for name in names]
    whole = Grid(columns, task.outcome)
    unscored = whole.take(np.flatnonzero(task.rows.roles != TEST))
    found = unscored.search()
    regression = _regression(unscored, found)
    first = _sweep(unscored, found, regression, settings)
    scored = Head.fit(unscored, first.codes(first.chosen()), first.sets)
    ceiling = first.head if regression is None else Head(None, regression)

    found = whole.search(start=found)
    final = first if task.keeps_test_out else _sweep(whole, found, regression, settings)
    point = final.chosen()
    codes = [
        _ordered(task, c.levels, code) for c, code in zip(columns, final.codes(point), strict=True)
    ]
    rulers = tuple(column.ruler for column in columns)
    predictor = CountingPredictor(names, rulers, Head.fit(unscored, codes, final.sets), ceiling)
    answers = predictor.answers(task, [column.levels for column in columns], scored)
    gamma = final.gammas[point] if any(code.any() for code in final.finest) else np.inf
    curve = _curve(task, names, whole, final)
    return Solution(
        answers,
        np.full(len(task.seeds), gamma),
        curve,
        Dependence({}, {}),
        predictor,
        search=(whole, found),
    )


def _regression(grid: Grid, found: Codes) -> Regression | None:
    """A regression on the levels, if it predicts better than the table of the codes does."""
    if only_counts(grid):
        return None
    grid = grid.sample(regressed_rows(grid) // 2)
    study, every = Study(grid, found), range(len(grid.columns))
    if study.pool is None or study.fit(every).base is not None:
        return None
    chosen = study.pool.choose(every)
    return Regression.of([study.pool.terms[t] for t in chosen.terms], chosen.fit, grid.outcome)


def _sweep(grid: Grid, found: Codes, regression: Regression | None, settings: Settings) -> Sweep:
    codes = [found.get(i, np.zeros(column.size, np.intp)) for i, column in enumerate(grid.columns)]
    if regression is None:
        return Sweep(grid, codes, None, settings)
    codes = additive.refined(grid, codes, regression)
    return Sweep(grid, codes, [term.places for term in regression.terms], settings)


def _ordered(task: Task, levels: np.ndarray, code: np.ndarray) -> np.ndarray:
    """With its symbols numbered in the order of the target's mean."""
    symbols, size = code[levels[task.training]], code.max() + 1
    counts = np.maximum(np.bincount(symbols, minlength=size), 1)
    means = np.bincount(symbols, task.outcomes[task.training], size) / counts
    return np.argsort(np.argsort(means, kind="stable")).astype(np.int32)[code]


def _curve(task: Task, names: tuple[str, ...], whole: Grid, sweep: Sweep) -> Curve:
    """Each point's head is fitted to the training rows, and scored on the validation rows."""
    training = whole.take(task.training).sample(_CURVE_ROWS)
    levels = [column.levels[task.validation] for column in whole.columns]
    points = [*map(sweep.codes, range(len(sweep.gammas))), [0 * code for code in sweep.finest]]
    fitted: dict[bytes, np.ndarray] = {}
    predictions, nats = [], []
    for codes in points:
        key = np.concatenate(codes).tobytes()
        if key not in fitted:
            fitted[key] = Head.fit(training, codes, sweep.sets).predict(levels)
        predictions.append(fitted[key])
        nats.append(
            [
                entropy(np.bincount(code, c.counts))
                for code, c in zip(codes, whole.columns, strict=True)
            ]
        )

    def each_seed(values: np.ndarray) -> np.ndarray:
        return np.tile(values, (len(task.seeds), 1))

    stacked = np.stack(predictions)
    return Curve(
        each_seed(np.append(sweep.gammas, np.inf)),
        dict(zip(names, map(each_seed, np.transpose(nats)), strict=True)),
        each_seed(task.target.credits(stacked, task.validation).mean(axis=-1)),
        each_seed(task.target.losses(stacked, task.validation).mean(axis=-1)),
    )
