"""Swaps for a layer of tokens.

Early in a model a concept sits in a few tokens, and a shift of them all does not replace it: the
model still reads the old word. Later it is in many, and in each in a direction of its own.
"""

import dataclasses
from typing import ClassVar

import numpy as np

from pij._interventions.changes import Change
from pij._models.forms import real_tokens

_SHARPNESS = 3  # The power of a token's reading that is its share of a change.
_LIKE_ROWS, _LIKE_TOKENS = 12, 3


@dataclasses.dataclass(frozen=True, eq=False)
class Focus:
    """Moves a row's mean as a shift does, through the tokens that lie furthest on the old side."""

    name: ClassVar[str] = "focus"
    means: np.ndarray

    def __call__(self, values: np.ndarray, mask: np.ndarray | None, change: Change) -> np.ndarray:
        step = (change.after - change.before) @ self.means
        middle = (change.after + change.before) @ self.means / 2
        depth = (middle * step).sum(axis=1, keepdims=True) - (values @ step[..., None])[..., 0]
        real = real_tokens(values, mask)
        depth = np.maximum(depth, 0) * real
        weights = ((depth / (depth.max(axis=1, keepdims=True) + 1e-30)) ** _SHARPNESS + 1e-6) * real
        weights /= weights.mean(axis=1, keepdims=True, where=real)
        return values + weights[..., None] * step[:, None]


@dataclasses.dataclass(frozen=True, eq=False)
class Match:
    """Moves each token by the difference between its like in real rows with each set of labels.

    Attributes:
        focus: Says what to look for among the rows with the new labels.
        tokens: Of some fitting rows, [tokens, width]. Even rows stand for the old labels and odd
            ones for the new, so that a match to the same labels shows the noise of the method.
        starts: Of each of those rows, and the end.
        labels: Their columns of the design, [rows, columns].
        scales: How much each column counts in the likeness of labels.
    """

    name: ClassVar[str] = "match"
    focus: Focus
    tokens: np.ndarray
    starts: np.ndarray
    labels: np.ndarray
    scales: np.ndarray

    def __call__(self, values: np.ndarray, mask: np.ndarray | None, change: Change) -> np.ndarray:
        return self._toward(values, mask, self.focus(values, mask, change), change)

    def placebo(self, values: np.ndarray, mask: np.ndarray | None, change: Change) -> np.ndarray:
        return self._toward(values, mask, values, change._replace(after=change.before), True)

    def _toward(
        self,
        values: np.ndarray,
        mask: np.ndarray | None,
        sought: np.ndarray,
        change: Change,
        even_if_same: bool = False,
    ) -> np.ndarray:
        moved = values.copy()
        for row, real in enumerate(real_tokens(values, mask)):
            if even_if_same or change.source[row] != change.target[row]:
                new = self._like(sought[row, real], change.after[row], 1)
                moved[row, real] += new - self._like(values[row, real], change.before[row], 0)
        return moved

    def _like(self, tokens: np.ndarray, labels: np.ndarray, half: int) -> np.ndarray:
        apart = (self.labels[half::2] - labels[None, : len(self.scales)]) * self.scales[None]
        rows = half + 2 * np.argsort(np.square(apart).sum(axis=1), kind="stable")[:_LIKE_ROWS]
        bank = np.concatenate(
            [self.tokens[self.starts[row] : self.starts[row + 1]] for row in rows]
        )
        count = min(_LIKE_TOKENS, len(bank))
        distances = np.einsum("td,td->t", bank, bank)[None] / 2 - tokens @ bank.T
        return bank[np.argpartition(distances, count - 1, axis=1)[:, :count]].mean(axis=1)
