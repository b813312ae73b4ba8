"""Rows as numbers, some of which can be put into words, and how a concept is read from them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

WORD, CATEGORY, NUMBER, REGION, COORDINATE = "word", "category", "number", "region", "coordinate"
ABSENT = -100.0  # A missing number. No standardised one is below half of it.


class Term(NamedTuple):
    """One feature that has a name.

    Attributes:
        place: Among the features.
        kind: A word or a category is 0 or 1. The others are standardised.
        column: The user's, from which it comes.
        label: The word, the category, or what the number is.
        centre, scale: Take a standardised value back to the user's units.
        gaps: Whether a number may be `ABSENT`.
    """

    place: int
    kind: str
    column: str
    label: str
    centre: float = 0.0
    scale: float = 1.0
    gaps: bool = False

    @property
    def is_flag(self) -> bool:
        return self.kind in (WORD, CATEGORY)


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """Of some rows.

    Attributes:
        values: [rows, features], in single precision.
        dense: The places of those in which directions are sought.
        terms: Those that have names.
    """

    values: np.ndarray
    dense: np.ndarray
    terms: Sequence[Term]

    def take(self, rows: np.ndarray) -> "Features":
        return Features(self.values[rows], self.dense, self.terms)

    def at(self, places: Sequence[int] | np.ndarray) -> np.ndarray:
        """Some of the features, with no copy if that is all of them."""
        whole = np.array_equal(places, np.arange(self.values.shape[1]))
        return self.values if whole else self.values[:, places]

    @functools.cached_property
    def vectors(self) -> np.ndarray:
        return self.at(self.dense)

    @functools.cached_property
    def probed(self) -> np.ndarray:
        """The dense features and the categories, or else all. It is never of no width."""
        flags = [term.place for term in self.terms if term.kind == CATEGORY]
        places = np.union1d(self.dense, flags).astype(int)
        if not self.values.size:
            return np.zeros((len(self.values), 1), np.float32)
        return self.at(places) if len(places) else self.values

    @functools.cached_property
    def named(self) -> np.ndarray:
        return self.at([term.place for term in self.terms])


@dataclasses.dataclass(frozen=True, eq=False)
class Reader:
    """Linear scores, and then the highest of several, or the interval in which a single one lies.

    Attributes:
        places: Of the features that it reads.
        weights, offsets: [those features, scores] and [scores].
        edges: Where a single score's intervals meet. None for several scores.
        symbols: The concept's value for each score or interval.
    """

    places: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    edges: np.ndarray | None
    symbols: np.ndarray

    @property
    def size(self) -> int:
        return int(self.symbols.max()) + 1

    def scores(self, features: np.ndarray) -> np.ndarray:
        return features[:, self.places] @ self.weights + self.offsets

    def read(self, features: np.ndarray) -> np.ndarray:
        scores = self.scores(features)
        if self.edges is None:
            return self.symbols[scores.argmax(axis=1)]
        return self.symbols[np.searchsorted(self.edges, scores[:, 0])]

    def margins(self, features: np.ndarray) -> np.ndarray:
        """How far each row is from having another value."""
        scores = self.scores(features)
        if self.edges is None:
            return np.diff(np.sort(scores)[:, -2:])[:, 0]
        return np.abs(scores - self.edges).min(axis=1)
