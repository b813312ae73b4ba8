"""Ways to give a layer another value of one concept, fitted to labels and never to the output.

Each takes a layer for the mean that its labels give it, plus "else". It changes the first, and
keeps the second.
"""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from pij._interventions import tint
from pij._interventions.changes import Change
from pij._interventions.forms import Form
from pij._interventions.study import Study
from pij._models.model import INPUT

REFITS = 8
_SHRINKAGE = 0.03  # Of the tokens' covariance, as a share of its mean variance.


@dataclasses.dataclass(frozen=True, eq=False)
class Shift:
    """Adds the difference between the two means, at every token."""

    name: ClassVar[str] = "shift"
    form: Form
    means: np.ndarray

    def __call__(self, values: np.ndarray, change: Change) -> np.ndarray:
        return self.form.moved(values, (change.after - change.before) @ self.means)


@dataclasses.dataclass(frozen=True, eq=False)
class Mirror:
    """Reflects each token in the plane halfway between the two means.

    Early in a model a concept sits in a few tokens, far out on its own side, and a shift of them
    all does not replace it. The other tokens lie near the plane, and hardly move. Distances are in
    the tokens' own covariance, whose inverse is `precision`.
    """

    name: ClassVar[str] = "mirror"
    means: np.ndarray
    precision: np.ndarray

    def __call__(self, values: np.ndarray, change: Change) -> np.ndarray:
        step = (change.after - change.before) @ self.means
        middle = (change.after + change.before) @ self.means / 2
        normal = step @ self.precision
        normal /= (normal * step).sum(axis=1, keepdims=True) + 1e-30
        height = values @ normal[..., None] - (middle * normal).sum(axis=1)[:, None, None]
        return values - 2 * height * step[:, None]


Swap = Shift | Mirror | tint.Tint


class Fitter:
    """The swaps of one layer. Each is fitted once, and then again to resampled groups."""

    def __init__(self, study: Study, layer: str, rng: np.random.Generator) -> None:
        self._study, self._layer, fitting = study, layer, study.fitting
        self._form, self._summary = study.layers.forms[layer], study.summaries[layer][fitting]
        drawn = rng.exponential(size=(REFITS, study.groups.max() + 1))
        self._weights = list(drawn[:, study.groups[fitting]])
        self._means = study.design.fit(study.matrix[fitting], self._summary, self._weights)
        self._precision = self._inverse_covariance() if layer in study.moments else None

    def candidates(self, place: int) -> Iterator[list[Swap]]:
        """In the order in which to try them."""
        if self._layer == INPUT and not self._form.tokens:
            yield from tint.candidates(self._study, place, self._form, self._weights)
        if self._precision is not None:
            yield [Mirror(means, self._precision) for means in self._means]
        yield [Shift(self._form, means) for means in self._means]

    def _inverse_covariance(self) -> np.ndarray:
        """Of the tokens, around the mean that their row's labels give."""
        fitted = self._study.matrix[self._study.fitting] @ self._means[0]
        cross = fitted.T @ (self._summary - fitted / 2) / len(fitted)
        covariance = (self._study.moments[self._layer] - cross - cross.T).astype(float)
        floor = _SHRINKAGE * np.trace(covariance) / len(covariance) + 1e-12
        return np.linalg.inv(covariance + floor * np.eye(len(covariance))).astype(np.float32)
