"""Rows as numbers, conditions on those that have names, and how a concept is read from them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._inputs.column import MISSING

WORD, CATEGORY, NUMBER, REGION, COORDINATE = "word", "category", "number", "region", "axis"
ABSENT = -100.0  # A missing number. No standardised one is below half of it.
WORTH = 0.02  # The share by which a condition must do better, to be worth its words.
_TRIED = 30


class Term(NamedTuple):
    """The feature at `place`, from the user's `column`. A word or a category is 0 or 1.

    Attributes:
        centre, scale: Take any other back to the user's units.
        gap: The value that it has where a number is missing.
        pixels: Of a region.
        dates: Whether a number counts the days since 1970.
    """

    place: int
    kind: str
    column: str
    label: str
    centre: float = 0.0
    scale: float = 1.0
    gap: float | None = None
    pixels: int = 1
    dates: bool = False


def correlations(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The size of each column's correlation with y, to four decimals; 0 for a constant one."""
    spread = len(y) * x.std(axis=0) * y.std()
    return np.round(
        abs((y - y.mean()).astype("f") @ x) / np.where(spread > 1e-2, spread, np.inf), 4
    )


class Features(NamedTuple):
    """Values [rows, features], the places of those that codes are linear in, and the named ones."""

    values: np.ndarray
    dense: np.ndarray
    terms: Sequence[Term]

    def take(self, rows: np.ndarray) -> "Features":
        return self._replace(values=self.values[rows])


class Condition(NamedTuple):
    """`threshold` is in the user's units, exactly as it is printed."""

    term: Term
    threshold: float
    above: bool = True

    @classmethod
    def between(cls, term: Term, low: float, high: float) -> "Condition":
        """With the threshold of the fewest digits that parts two standardised values."""
        low, high = float(low), (ABSENT / 2 if low == ABSENT else float(high))
        middle = (low + high) / 2 * term.scale + term.centre
        tried = (cls(term, round(middle, digits) + 0.0) for digits in range(-18, 19))
        return next((one for one in tried if low < one.border < high), cls(term, middle))

    @classmethod
    def best(cls, term: Term, values: np.ndarray, aims: np.ndarray) -> tuple[float, "Condition"]:
        """The cut that explains the most variance of any column of centred aims, and how much."""
        order, below = np.argsort(values[:, term.place]), np.arange(1.0, len(values))
        x, sums = values[order, term.place], np.cumsum(aims[order], axis=0)[:-1]
        gains = np.max(sums**2, axis=1) / below / below[::-1] * (np.diff(x) > 0)
        at = np.argmax(gains)
        return gains[at], cls.between(term, x[at], x[at + 1])

    @classmethod
    def likest(cls, x: np.ndarray, terms: Sequence[Term], wanted: np.ndarray) -> "Condition":
        """The one that is most like some flags.

        Regions overlap. Of those that do about as well it is, as by a matched filter, the one that
        best fits the shape of what is present.
        """
        alike, aim = correlations(x, wanted)[[t.place for t in terms]], wanted - wanted.mean()
        found = []
        for term in (terms[i] for i in np.argsort(-alike, kind="stable")[:_TRIED]):
            gain, one = cls.best(term, x, aim[:, None])
            found.append((round(gain, 6), one if aim @ one.holds(x) > 0 else one.opposite(terms)))
        most, best = max(found, key=lambda one: one[0])
        if best.term.kind != REGION:
            return best
        close = (c for gain, c in found if c.term.kind == REGION and gain >= most * (1 - WORTH))
        return max(close, key=lambda one: aim @ x[:, one.term.place] * one.term.pixels**0.5)

    def opposite(self, terms: Sequence[Term]) -> "Condition":
        """Of two categories it is the other one, as "is this" reads better than "is not that"."""
        sides = [one for one in terms if one.kind == CATEGORY and one.column == self.term.column]
        if len(sides) == 2:
            return Condition(sides[sides[0] == self.term], 0.5)
        return self._replace(above=not self.above)

    @property
    def border(self) -> float:
        """Just above the standardised threshold, so that no row lies on it."""
        value = float(np.float32((self.threshold - self.term.centre) / self.term.scale))
        return value + abs(value) * 1e-9 + 1e-30

    def holds(self, values: np.ndarray) -> np.ndarray:
        return (values[:, self.term.place] > np.float64(self.border)) == self.above

    def __str__(self) -> str:
        term, (no, side) = self.term, ("", "over") if self.above else ("not ", "at most")
        if term.kind == WORD:
            subject = "the text" if term.column in ("rest", "describe") else term.column
            return f"{subject} {'has' if self.above else 'lacks'} “{term.label}”"
        if term.kind == CATEGORY:
            return (
                f"{term.column} is {no}{'missing' if term.label == MISSING else f'“{term.label}”'}"
            )
        if self.border < ABSENT / 2:
            return f"{term.label} is {'not ' if self.above else ''}missing"
        gap = (
            "missing or " if term.gap is not None and (term.gap > self.border) == self.above else ""
        )
        if term.dates:
            time = np.datetime_as_string(np.datetime64(round(self.threshold * 86_400), "s"), "auto")
            return f"{term.label} is {gap}{'after' if self.above else 'not after'} {time}"
        return f"{term.label} is {gap}{side} {self.threshold:.15g}"


@dataclasses.dataclass(frozen=True, eq=False)
class Reader:
    """Linear scores, and then the highest of several, or the interval in which a single one lies.

    Attributes:
        weights, offsets: [the features at `places`, scores] and [scores].
        edges: Where a single score's intervals meet. None for several scores.
        symbols: The concept's value for each score or interval.
    """

    places: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    edges: np.ndarray | None
    symbols: np.ndarray

    def scores(self, features: np.ndarray) -> np.ndarray:
        return features[:, self.places] @ self.weights + self.offsets

    def read(self, scores: np.ndarray) -> np.ndarray:
        if self.edges is None:
            return self.symbols[scores.argmax(axis=1)]
        return self.symbols[np.searchsorted(self.edges, scores[:, 0])]
