"""The counting solver: finds the finest codes that the data support, and coarsens them.

It runs twice. Without the test rows, it gives the predictions that are scored on them. It then goes
on with all the rows, and those give the codes.
"""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from pij._base import constants
from pij._base.progress import progress
from pij._base.sampling import spread_over
from pij._counting.cells import Cells
from pij._counting.columns import column_of, is_single
from pij._counting.grid import Codes, Grid, completed, recode
from pij._counting.outcome import Outcome
from pij._counting.regression import Regression
from pij._counting.terms import best_fit, only_counts, regressed_rows
from pij._inputs.examples import Examples
from pij._inputs.holdout import TEST
from pij._partitions.knowledge import Knowledge
from pij._partitions.probes import Dependence
from pij._readings import merging
from pij._readings.solution import Curve, Solution
from pij._readings.task import Task
from pij._solvers.counting.predictor import CountingHead, CountingPredictor, Sets
from pij._solvers.settings import Settings
from pij.information import entropy

_MERGING_ROWS = 600  # Merges are scored on the head's predictions, which have no label noise.
_MOST_WORK = 200_000  # Symbols² × outputs. A code beyond this passes whole or not at all.
_SCORED_ROWS = 5000
_CURVE_ROWS = 50_000

_Path = tuple[merging.Evidence | None, list[merging.Stage]]


@dataclasses.dataclass(frozen=True, eq=False)
class CountingSweep:
    """The codes at each γ, merged from the `finest` codes by `merging`."""

    grid: Grid
    finest: Sequence[np.ndarray]
    sets: Sets | None
    settings: Settings
    _paths: dict[int, _Path] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def head(self) -> CountingHead:
        return CountingHead.fit(self.grid, self.finest, self.sets)

    @functools.cached_property
    def gain(self) -> float:
        nothing = CountingHead.fit(self._scored, [0 * code for code in self.finest], None)
        null_loss = self._loss(nothing)
        return max(null_loss - self._loss(self.head), constants.LEAST_GAIN * null_loss, 1e-6)

    @functools.cached_property
    def gammas(self) -> np.ndarray:
        """The values of γ. By default the first is too low to merge any of the finest symbols."""
        if self.settings.gamma is not None:
            return np.unique(np.asarray(self.settings.gamma, float))
        categorical = self.grid.outcome.classes
        relative = constants.GAMMAS_FOR_CLASSES if categorical else constants.GAMMAS_FOR_NUMBERS
        return self.gain * np.append(min(1 / self.grid.outcome.rows, 1e-4), relative)

    @functools.cached_property
    def _scored(self) -> Grid:
        return self.grid.sample(_SCORED_ROWS)

    def _loss(self, head: CountingHead) -> float:
        grid = self._scored
        predictions, y = head.predict([c.levels for c in grid.columns]), grid.outcome.values
        if not grid.outcome.classes:
            return float(np.mean((predictions - y) ** 2) / 2)
        return float(-np.log(predictions[np.arange(len(y)), y]).mean())

    def _path(self, place: int) -> _Path:
        if place in self._paths:
            return self._paths[place]
        outcome, cells = self.grid.outcome, self.grid.columns[place].coded(self.finest[place])
        if cells.size**2 * outcome.width > _MOST_WORK:
            whole = merging.Stage(np.arange(cells.size), 0.0, float(entropy(cells.counts())))
            return None, [whole, merging.Stage(0 * whole.groups, self.gain, 0.0)]
        rows = np.union1d(spread_over(np.arange(outcome.rows), _MERGING_ROWS), cells.members())
        symbols = self.head.symbols([column.levels[rows] for column in self.grid.columns])
        tried = [np.repeat(each, cells.size) for each in symbols]
        tried[place] = np.tile(np.arange(cells.size), len(rows))
        predictions = self.head.model.predict(tried).reshape(len(rows), cells.size, -1)
        own = predictions[np.arange(len(rows)), symbols[place]]
        evidence = merging.Evidence(symbols[place], predictions, own, bool(outcome.classes))
        return self._paths.setdefault(place, (evidence, merging.path(evidence)))

    def codes(self, point: int) -> list[np.ndarray]:
        """Each column's map from levels to symbols at `gammas[point]`."""
        as_found = point == 0 and self.settings.gamma is None
        codes = list(self.finest)
        for place, code in enumerate(self.finest):
            numeric = self.grid.columns[place].ruler is not None
            sharpen = (
                self.settings.sharpen and numeric and self.grid.outcome.classes and code.max() > 1
            )
            if code.any() and (sharpen or not as_found):
                evidence, stages = self._path(place)
                stage = stages[0] if as_found else merging.best(stages, self.gammas[point])
                if sharpen and evidence is not None:
                    stage = merging.sharpen(evidence, stage, stages[-1].loss)
                codes[place] = np.unique(stage.groups, return_inverse=True)[1][code]
        return codes

    def chosen(self) -> int:
        """The last point whose loss is within the tolerance of the first's."""
        tolerance = self.settings.tolerance
        if tolerance is None:  # Each further symbol always gains a number a little.
            tolerance = 0.0 if self.grid.outcome.classes else constants.TOLERANCE_FOR_NUMBERS
        if not tolerance:
            return 0

        def loss(point: int) -> float:
            return self._loss(CountingHead.fit(self._scored, self.codes(point), self.sets))

        allowed = loss(0) + tolerance * min(self.gain, 1.0)
        return bisect.bisect(range(1, len(self.gammas)), allowed, key=loss)


def vectors_among(examples: Examples) -> list[str]:
    """The names of the fields that are vectors, which this solver cannot take."""
    return [name for name, values in examples.values.items() if not is_single(values)]


def solve(
    tasks: Sequence[Task], known: Knowledge, codes: dict[str, np.ndarray], settings: Settings
) -> list[Solution]:
    """A `Solver` for given partitions. It bins by rank, so it needs no standardised `codes`."""
    with progress("Finding the codes", "stages") as step:
        return [_solve(task, known.names, settings, step) for task in tasks]


def _solve(
    task: Task, names: tuple[str, ...], settings: Settings, step: Callable[[], None]
) -> Solution:
    examples = task.examples
    columns = [column_of(examples.values[name], examples.fields[name].width) for name in names]
    whole = Grid(columns, task.outcome)
    unscored = whole.take(np.flatnonzero(task.rows.roles != TEST))
    found = unscored.search()
    step()
    regression = _regression(unscored, found)
    step()
    first = _sweep(unscored, found, regression, settings)
    scored = CountingHead.fit(unscored, first.codes(first.chosen()), first.sets)
    ceiling = first.head if regression is None else CountingHead(None, regression)
    step()

    found = whole.search(start=found)
    step()
    final = first if task.keeps_test_out else _sweep(whole, found, regression, settings)
    point = final.chosen()
    codes = [
        _ordered(task, c.levels, code) for c, code in zip(columns, final.codes(point), strict=True)
    ]
    rulers = tuple(column.ruler for column in columns)
    chosen = CountingHead.fit(unscored, codes, final.sets)
    predictor = CountingPredictor(names, rulers, chosen, ceiling)
    answers = predictor.answers(task, [column.levels for column in columns], scored)
    gamma = final.gammas[point] if any(code.any() for code in final.finest) else np.inf
    step()
    curve = _curve(task, names, whole, final)
    gammas = np.full(len(task.seeds), gamma)
    return Solution(answers, gammas, curve, Dependence({}, {}), predictor, search=(whole, found))


def _regression(grid: Grid, found: Codes) -> Regression | None:
    """A regression on the levels, if it predicts better than the table of the codes does."""
    if only_counts(grid):
        return None
    return best_fit(grid.sample(regressed_rows(grid)), found).regression


def _sweep(
    grid: Grid, found: Codes, regression: Regression | None, settings: Settings
) -> CountingSweep:
    codes = [found.get(i, np.zeros(column.size, np.intp)) for i, column in enumerate(grid.columns)]
    if regression is None:
        return CountingSweep(grid, codes, None, settings)
    codes = _refined(grid, codes, regression)
    return CountingSweep(grid, codes, [term.places for term in regression.terms], settings)


def _ordered(task: Task, levels: np.ndarray, code: np.ndarray) -> np.ndarray:
    """The code, with its symbols renumbered in the order of the target's mean."""
    symbols, size = code[levels[task.training]], code.max() + 1
    counts = np.maximum(np.bincount(symbols, minlength=size), 1)
    means = np.bincount(symbols, task.outcomes[task.training], size) / counts
    return np.argsort(np.argsort(means, kind="stable")).astype(np.int32)[code]


def _curve(task: Task, names: tuple[str, ...], whole: Grid, sweep: CountingSweep) -> Curve:
    """The rate-distortion curve, fitted to the training rows and scored on the validation rows."""
    training = whole.take(task.training).sample(_CURVE_ROWS)
    levels = [column.levels[task.validation] for column in whole.columns]
    points = [*map(sweep.codes, range(len(sweep.gammas))), [0 * code for code in sweep.finest]]
    fitted: dict[bytes, np.ndarray] = {}
    predictions, nats = [], []
    for codes in points:
        key = np.concatenate(codes).tobytes()
        if key not in fitted:
            fitted[key] = CountingHead.fit(training, codes, sweep.sets).predict(levels)
        predictions.append(fitted[key])
        pairs = zip(codes, whole.columns, strict=True)
        nats.append([entropy(np.bincount(code, column.counts)) for code, column in pairs])

    def each_seed(values: np.ndarray) -> np.ndarray:
        return np.tile(values, (len(task.seeds), 1))

    stacked = np.stack(predictions)
    return Curve(
        each_seed(np.append(sweep.gammas, np.inf)),
        dict(zip(names, map(each_seed, np.transpose(nats)), strict=True)),
        each_seed(task.target.credits(stacked, task.validation).mean(axis=-1)),
        each_seed(task.target.losses(stacked, task.validation).mean(axis=-1)),
    )


def _refined(grid: Grid, codes: list[np.ndarray], regression: Regression) -> list[np.ndarray]:
    """Recodes each column on the regression's partial residuals (Larsen and McCleary 1972).

    A joint table has room for few columns, so it misses distinctions where many effects add up.
    """
    outcome, levels = grid.outcome, [column.levels for column in grid.columns]
    outputs, codes = regression.outputs(levels), list(codes)
    joined = {i for term in regression.terms if len(term.places) > 1 for i in term.places}
    for place, column in enumerate(grid.columns):
        own = regression.outputs(levels, only=place)
        if not own.any():
            continue
        without = regression.link(outputs - own + own.mean(axis=0))
        left = outcome.vectors - outcome.embedding @ without.T
        left -= left.mean(axis=1, keepdims=True)
        partial = Outcome(left.T / (left.std() or 1.0), 0, outcome.groups)
        whole = Cells.one(outcome.rows)
        code = recode(column, 0 * codes[place], whole, partial, grid.dilutions[place]).code
        if place not in joined and (column.ruler or not code.any()):
            codes[place] = code  # The table's code made up for what the table had no room for.
        elif column.ruler is None:
            pairs = Cells.of(codes[place]).cross(Cells.of(code))
            codes[place] = completed(pairs.of_row[column.counts > 0], column.counts)
        elif code.max() > codes[place].max():
            codes[place] = code
    return codes
