"""Ever coarser codes, from those that the evidence supports down to none."""

import bisect
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from pij._base import constants
from pij._base.sampling import spread_over
from pij._readings import merging
from pij._reliance.grid import Grid
from pij._solvers.counting.heads import Head, Sets
from pij._solvers.settings import Settings
from pij.information import entropy

_MERGING_ROWS = 600  # The head's predictions judge a merge, and unlike labels they have no noise.
_MOST_WORK = 200_000  # Symbols² × outputs. A code beyond this passes whole or not at all.
_SCORED_ROWS = 5000


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """The codes at each price of a nat, given the finest codes and a grid to fit heads to."""

    grid: Grid
    finest: Sequence[np.ndarray]
    sets: Sets | None
    settings: Settings

    @functools.cached_property
    def head(self) -> Head:
        return Head.fit(self.grid, self.finest, self.sets)

    @functools.cached_property
    def gain(self) -> float:
        nothing = Head.fit(self._scored, [0 * code for code in self.finest], None)
        ignorant = self._loss(nothing)
        return max(ignorant - self._loss(self.head), constants.LEAST_GAIN * ignorant, 1e-6)

    @functools.cached_property
    def gammas(self) -> np.ndarray:
        """By default the first is too low to merge anything that the evidence keeps apart."""
        if self.settings.gamma is not None:
            return np.unique(np.asarray(self.settings.gamma, float))
        categorical = self.grid.outcome.classes
        relative = constants.GAMMAS_FOR_CLASSES if categorical else constants.GAMMAS_FOR_NUMBERS
        return self.gain * np.append(min(1 / self.grid.outcome.rows, 1e-4), relative)

    @functools.cached_property
    def _scored(self) -> Grid:
        return self.grid.sample(_SCORED_ROWS)

    def _loss(self, head: Head) -> float:
        grid = self._scored
        predictions, y = head.predict([c.levels for c in grid.columns]), grid.outcome.values
        if not grid.outcome.classes:
            return float(np.mean((predictions - y) ** 2) / 2)
        return float(-np.log(predictions[np.arange(len(y)), y]).mean())

    @functools.cached_property
    def _paths(self) -> dict[int, tuple[merging.Evidence | None, list[merging.Stage]]]:
        return {}

    def _path(self, place: int) -> tuple[merging.Evidence | None, list[merging.Stage]]:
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
        """At one of `gammas`."""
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
            return self._loss(Head.fit(self._scored, self.codes(point), self.sets))

        allowed = loss(0) + tolerance * min(self.gain, 1.0)
        return bisect.bisect(range(1, len(self.gammas)), allowed, key=loss)
