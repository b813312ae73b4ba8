"""The counting solver's fitted models: smoothed contingency tables, and regressions."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pij._base.types import Stored
from pij._counting.cells import Cells, crossed
from pij._counting.columns import Ruler, single_numbers
from pij._counting.grid import Grid
from pij._counting.outcome import Outcome
from pij._counting.regression import Regression, Term, indicators
from pij._partitions.rest import ConceptEncoder
from pij._readings.solution import Answers, Code, Predictions, Row, TaskRecord
from pij._readings.task import Task
from pij.information import entropy

Sets = Sequence[tuple[int, ...]]  # The columns that each term of a regression joins.

_REGRESSED_ROWS = 30_000
_WIDEST_TERM = 256
_MOST_SYMBOLS = 1000  # The total over all the codes in a regression.
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Saved tables hold hashes made with it, so it is fixed.


@dataclasses.dataclass(frozen=True, eq=False)
class LookupTable:
    """A smoothed mean of the target for each observed combination of some columns' symbols.

    This is the m-estimate (Cestnik 1990), (cell sum + m × overall mean) / (cell count + m), with m
    from `Outcome.prior`. It assumes that the cells' means are drawn from one prior.

    Attributes:
        keys: A hash of each combination, in order.
        predictions: One for each key, then one for unseen combinations, [keys + 1, width].
    """

    places: tuple[int, ...]
    keys: np.ndarray
    predictions: np.ndarray

    @classmethod
    def fit(
        cls, places: Sequence[int], symbols: Sequence[np.ndarray], outcome: Outcome
    ) -> "LookupTable":
        cells = crossed([Cells.of(symbols[i]) for i in places], outcome.rows).compact()
        table = outcome.table(cells)
        spread = outcome.prior(table).spread
        if outcome.classes:
            guess = (table.sum(axis=0) + 0.1) / (outcome.rows + 0.1 * outcome.classes)
            sums, weight = table, spread * outcome.classes
        else:
            guess = outcome.values.mean(axis=0)
            sums, weight = cells.sums(outcome.values.T).T, spread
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
class CountingHead:
    """A table or regression, with each column's map from levels to symbols (None for identity)."""

    codes: tuple[np.ndarray, ...] | None
    model: LookupTable | Regression

    @classmethod
    def fit(cls, grid: Grid, codes: Sequence[np.ndarray], sets: Sets | None) -> "CountingHead":
        """Fits a table to the codes, or a regression with the interactions in `sets`."""
        places = [i for i, code in enumerate(codes) if code.any()]
        tabled = len(places) < 2 or sum(code.max() for code in codes) > _MOST_SYMBOLS
        grid = grid if sets is None or tabled else grid.sample(_REGRESSED_ROWS)
        symbols = [code[column.levels] for code, column in zip(codes, grid.columns, strict=True)]
        if sets is None or tabled:
            return cls(tuple(codes), LookupTable.fit(places, symbols, grid.outcome))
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


@dataclasses.dataclass(frozen=True, eq=False)
class CountingPredictor:
    """The counting solver's `Predictor`. It is deterministic, so all seeds share it.

    Attributes:
        rulers: The quantile binner of each partition in `names`; None for a category.
        chosen, ceiling: The heads behind those fields of `Answers`.
    """

    names: tuple[str, ...]
    rulers: tuple[Ruler | None, ...]
    chosen: CountingHead
    ceiling: CountingHead

    def answer(self, task: Task, codes: Mapping[str, np.ndarray]) -> Answers:
        levels = []
        for name, ruler in zip(self.names, self.rulers, strict=True):
            values = task.examples.values[name]
            levels.append(values if ruler is None else ruler.levels(single_numbers(values)))
        return self.answers(task, levels, self.chosen)

    def answers(self, task: Task, levels: Sequence[np.ndarray], scored: CountingHead) -> Answers:
        """`Answers` from each partition's levels, with `scored` making the chosen predictions."""

        def each_seed(array: np.ndarray) -> np.ndarray:
            return np.broadcast_to(array, (len(task.seeds), *array.shape))

        def on_held_out(predict: Callable[[list[np.ndarray]], np.ndarray]) -> Predictions:
            rows = np.concatenate([task.validation, task.test])
            both = each_seed(predict([each[rows] for each in levels]))
            return Predictions(*np.split(both, [len(task.validation)], axis=1))

        sent = [
            Code(each_seed(symbols), each_seed(np.full(2, entropy(np.bincount(symbols)))).copy())
            for symbols in self.chosen.symbols(levels)
        ]
        return Answers(
            dict(zip(self.names, sent, strict=True)),
            chosen=on_held_out(scored.predict),
            closed=on_held_out(lambda some: np.tile(task.guess, (len(some[0]), 1))),
            ceiling=on_held_out(self.ceiling.predict),
        )

    def replacer(
        self, record: TaskRecord, place: int, row: Row
    ) -> Callable[[int, str | None], np.ndarray]:
        def predicted(slot: int, name: str | None) -> np.ndarray:
            symbols = [(row.typical if n == name else row.codes)[n] for n in self.names]
            predictions = self.chosen.model.predict(np.broadcast_arrays(*symbols))
            return predictions.mean(axis=0, dtype=np.float64)

        return predicted

    def concept(self, name: str) -> ConceptEncoder:
        raise ValueError("A counted reading has no 'else', and so nothing to promote.")


# Part of the format of a saved reading. See `_storage.tags`.
TAGS = {
    "CountingPredictor": Stored(CountingPredictor, "names rulers chosen ceiling"),
    "Ruler": Stored(Ruler, "edges marks gaps"),
    "CountingHead": Stored(CountingHead, "codes model"),
    "Lookup": Stored(LookupTable, "places keys predictions"),
    "Regression": Stored(Regression, "terms weights stray"),
    "Term": Stored(Term, "places tables"),
}
