"""Rows as numbers: some in which directions are sought, and some that can be put into words."""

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
