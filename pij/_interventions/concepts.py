"""A concept, and its values as weights that a regression can take."""

import dataclasses
from collections.abc import Sequence

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Concept:
    """A value is a place among `labels`, or else a number. NaN is a missing one.

    Attributes:
        labels: Of a category.
        knots: Of a number, which is encoded by how near it lies to each. Between them a
            regression is linear.
        spellings: How the user has written a category's values -> their places, or -1 if missing.
    """

    name: str
    labels: tuple[str, ...] | None
    knots: np.ndarray | None
    spellings: dict[str, int]

    @property
    def width(self) -> int:
        return len(self.labels or ()) if self.knots is None else len(self.knots)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """[rows, width]. A row sums to 1, or is zero if its value is missing."""
        if self.knots is None:
            return (values[:, None] == np.arange(self.width)).astype(float)
        hats = [np.interp(values, self.knots, peak) for peak in np.eye(self.width)]
        return np.nan_to_num(np.stack(hats, axis=1))

    def say(self, value: float) -> str:
        return f"{value:.4g}" if self.labels is None else self.labels[int(value)]

    def other_values(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each of a category's other values is as likely. A number becomes that of a random row."""
        if self.labels is None:
            return rng.choice(values[~np.isnan(values)], len(values))
        return (np.nan_to_num(values) + rng.integers(1, self.width, len(values))) % self.width


def encode(concepts: Sequence[Concept], values: np.ndarray) -> list[np.ndarray]:
    """For values [rows, concepts]."""
    return [concept.encode(column) for concept, column in zip(concepts, values.T, strict=True)]


def with_one(blocks: Sequence[np.ndarray], place: int, block: np.ndarray) -> list[np.ndarray]:
    return [*blocks[:place], block, *blocks[place + 1 :]]
