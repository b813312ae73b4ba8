"""From levels to predictions: through a table of counts, or a regression."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from pij._reliance.cells import Cells, crossed
from pij._reliance.grid import Grid
from pij._reliance.outcome import Outcome
from pij._reliance.regression import Regression, Term, indicators

Sets = Sequence[tuple[int, ...]]  # The columns that each term of a regression joins.

_REGRESSED_ROWS = 30_000
_WIDEST_TERM = 256
_MOST_SYMBOLS = 1000  # Of all the codes in a regression.
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Of the hash in a saved `Lookup`, so it must not change.


@dataclasses.dataclass(frozen=True, eq=False)
class Lookup:
    """A prediction for each combination of some columns' symbols that was seen.

    Attributes:
        keys: A hash of each combination, in order.
        predictions: For each, and last for any other, [keys + 1, width].
    """

    places: tuple[int, ...]
    keys: np.ndarray
    predictions: np.ndarray

    @classmethod
    def fit(
        cls, places: Sequence[int], symbols: Sequence[np.ndarray], outcome: Outcome
    ) -> "Lookup":
        cells = crossed([Cells.of(symbols[i]) for i in places], outcome.rows).compact()
        table = outcome.table(cells)
        spread = outcome.prior(table).spread
        if outcome.classes:
            guess = (table.sum(axis=0) + 0.1) / (outcome.rows + 0.1 * outcome.classes)
            sums, weight = table, spread * outcome.classes
        else:
            guess, sums, weight = (
                outcome.values.mean(axis=0),
                cells.sums(outcome.values.T).T,
                spread,
            )
        predictions = (sums + weight * guess) / (cells.counts() + weight)[:, None]
        members = cells.members()
        keys = _keys(places, [each[members] for each in symbols])
        order = np.argsort(keys)
        return cls(
            tuple(places), keys[order], np.vstack([predictions[order], guess], dtype=np.float32)
        )

    def predict(self, symbols: Sequence[np.ndarray]) -> np.ndarray:
        keys = _keys(self.places, symbols)
        at = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return self.predictions.take(np.where(self.keys[at] == keys, at, -1), axis=0)


def _keys(places: Sequence[int], symbols: Sequence[np.ndarray]) -> np.ndarray:
    keys = np.zeros(len(symbols[0]), np.uint64)
    for place in places:
        keys = (keys + symbols[place].astype(np.uint64)) * _MIXER
    return keys


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
    """A model, and the code through which it sees each column. Without codes it sees the levels."""

    codes: tuple[np.ndarray, ...] | None
    model: Lookup | Regression

    @classmethod
    def fit(cls, grid: Grid, codes: Sequence[np.ndarray], sets: Sets | None) -> "Head":
        """A table of the codes, or with `sets` a regression on each code and each of those sets."""
        places = [i for i, code in enumerate(codes) if code.any()]
        if sets is None or len(places) < 2 or sum(code.max() for code in codes) > _MOST_SYMBOLS:
            symbols = [
                code[column.levels] for code, column in zip(codes, grid.columns, strict=True)
            ]
            return cls(tuple(codes), Lookup.fit(places, symbols, grid.outcome))
        grid = grid.sample(_REGRESSED_ROWS)
        symbols = [code[column.levels] for code, column in zip(codes, grid.columns, strict=True)]
        tables = {i: indicators(np.arange(codes[i].max() + 1)) for i in places}
        joint = {tuple(sorted(i for i in some if i in tables)) for some in sets}
        # A term with too many weights for the rows would only learn their noise.
        widest = min(_WIDEST_TERM, grid.outcome.rows / 10)
        joint = {s for s in joint if len(s) > 1 and math.prod(len(tables[i]) for i in s) <= widest}
        terms = [
            Term(s, tuple(tables[i] for i in s)) for s in [*((i,) for i in places), *sorted(joint)]
        ]
        return cls(tuple(codes), Regression.fit(terms, symbols, grid.outcome))

    def symbols(self, levels: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self.codes is None:
            return list(levels)
        return [code[each] for code, each in zip(self.codes, levels, strict=True)]

    def predict(self, levels: Sequence[np.ndarray]) -> np.ndarray:
        """Class probabilities or standardised numbers, [n, width]."""
        return self.model.predict(self.symbols(levels))
