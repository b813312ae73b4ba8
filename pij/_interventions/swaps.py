"""Ways to give a layer another value of one concept, fitted to labels and never to the output.

Each takes a layer for the mean that its labels give it, plus "else". It changes the first, and
keeps the second.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from pij._interventions import tint
from pij._interventions.changes import Change, importance
from pij._interventions.study import Study
from pij._interventions.tokens import Focus, Match
from pij._models.forms import Form
from pij._models.model import INPUT
from pij._models.rows import numbers

REFITS = 8
_FEW_VALUES = 32
_OWN_WEIGHT = 3.0  # In the likeness of labels, where the weightiest other concept has 1.


@dataclasses.dataclass(frozen=True, eq=False)
class Shift:
    """Adds the difference between the two means.

    Attributes:
        grids: The place and the values of each column of the input that has few. It moves to the
            nearest of them, since the model may take it for a category.
    """

    name: ClassVar[str] = "shift"
    form: Form
    means: np.ndarray
    grids: tuple[tuple[int, np.ndarray], ...] = ()

    def __call__(self, values: np.ndarray, mask: np.ndarray | None, change: Change) -> np.ndarray:
        moved = self.form.moved(values, (change.after - change.before) @ self.means)
        return self.on_grids(values, moved)

    def on_grids(self, values: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """A cell that is empty, or has a value that was never seen, stays as it was."""
        for column, grid in self.grids:
            nearest = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, moved[:, column])]
            seen = np.isin(values[:, column].astype(np.float32), grid.astype(np.float32))
            moved[:, column] = np.where(seen, nearest, values[:, column])
        return moved


Swap = Shift | Focus | Match | tint.Tint


class Fitter:
    """The swaps of one layer. Each is fitted once, and then again to resampled groups."""

    def __init__(self, study: Study, layer: str, rng: np.random.Generator) -> None:
        self._study, self._layer, fitting = study, layer, study.fitting
        drawn = rng.exponential(size=(REFITS, study.groups.max() + 1))
        self._weights = list(drawn[:, study.groups[fitting]])
        summary = study.summaries[layer][fitting]
        self._means = study.design.fit(study.matrix[fitting], summary, self._weights)

    def candidates(self, place: int) -> Iterator[list[Swap]]:
        """In the order in which to try them."""
        study, form = self._study, self._study.layers.forms[self._layer]
        if not form.tokens:
            if self._layer == INPUT:
                yield from tint.candidates(study, place, form, self._weights)
            yield [Shift(form, means, self._grids) for means in self._means]
            return
        yield [Focus(means) for means in self._means]
        weights = importance(study)
        weights[place] = _OWN_WEIGHT
        scales = np.append(0, np.repeat(weights, [concept.width for concept in study.concepts]))
        bank = study.banks[self._layer]
        labels = study.matrix[bank.rows, : len(scales)]
        yield [Match(Focus(m), bank.tokens, bank.starts, labels, scales) for m in self._means]
        yield [Shift(form, means) for means in self._means]

    @functools.cached_property
    def _grids(self) -> tuple[tuple[int, np.ndarray], ...]:
        study = self._study
        shape = study.layers.forms[self._layer].shape
        if self._layer != INPUT or len(shape) > 1 or tint.layouts(shape):
            return ()
        values = numbers(study.passes.x.take(study.rows))
        columns = () if values is None or values.ndim != 2 else values.T
        each = [np.unique(column[~np.isnan(column)]) for column in columns]
        return tuple((i, grid) for i, grid in enumerate(each) if 0 < len(grid) <= _FEW_VALUES)
