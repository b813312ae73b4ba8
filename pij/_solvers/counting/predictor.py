"""The tables and regressions behind a reading, which can be asked about other rows."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pij._base.types import Stored
from pij._partitions.promoted import Concept
from pij._readings.solution import Answers, Code, Predictions, Record, Row
from pij._readings.task import Task
from pij._reliance.columns import Ruler, single_numbers
from pij._reliance.regression import Regression, Term
from pij._solvers.counting.heads import Head, Lookup
from pij.information import entropy


@dataclasses.dataclass(frozen=True, eq=False)
class CountingPredictor:
    """A `Predictor`. Nothing in it is random, so every seed has the same.

    Attributes:
        rulers: For each partition in `names`; None for a category.
        chosen, ceiling: The heads behind those fields of `Answers`.
    """

    names: tuple[str, ...]
    rulers: tuple[Ruler | None, ...]
    chosen: Head
    ceiling: Head

    def answer(self, task: Task, codes: Mapping[str, np.ndarray]) -> Answers:
        levels = []
        for name, ruler in zip(self.names, self.rulers, strict=True):
            values = task.examples.values[name]
            levels.append(values if ruler is None else ruler.levels(single_numbers(values)))
        return self.answers(task, levels, self.chosen)

    def answers(self, task: Task, levels: Sequence[np.ndarray], scored: Head) -> Answers:
        """Given each partition's levels, and the head whose predictions stand for the codes'."""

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
        self, record: Record, place: int, row: Row
    ) -> Callable[[int, str | None], np.ndarray]:
        def predicted(slot: int, name: str | None) -> np.ndarray:
            symbols = [(row.typical if n == name else row.codes)[n] for n in self.names]
            predictions = self.chosen.model.predict(np.broadcast_arrays(*symbols))
            return predictions.mean(axis=0, dtype=np.float64)

        return predicted

    def concept(self, name: str) -> Concept:
        raise ValueError("A counted reading has no 'else', and so nothing to promote.")


# Part of the format of a saved reading. See `_storage.tags`.
TAGS = {
    "CountingPredictor": Stored(CountingPredictor, "names rulers chosen ceiling"),
    "Ruler": Stored(Ruler, "edges marks gaps"),
    "CountingHead": Stored(Head, "codes model"),
    "Lookup": Stored(Lookup, "places keys predictions"),
    "Regression": Stored(Regression, "terms weights stray"),
    "Term": Stored(Term, "places tables"),
}
