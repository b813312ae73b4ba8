"""One answer explained: the codes that were sent, and what each did (He and Toyoizumi, Fig. 6)."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from pij._base import constants
from pij._inputs.fields import Category
from pij._inputs.targets import Target
from pij._readings.solution import Predictor, Row, TaskRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, eq=False)
class Example:
    """How one seed answers one row. Arrays are [shown, objects, ...], or [shown] without a mask.

    Attributes:
        shown: The rows of x that it shows: itself, or the options of a question.
        truth, prediction: A class, the place of an option, or numbers.
        probabilities: Of each class or option; None for numbers.
        mask: Which slots hold an object.
        codes: Name -> what each object sent, as in `Reading.codes`.
        effects: Name -> what that object's code did for the prediction. The code is replaced by
            those of typical objects, and the predictions averaged. For classes, this is the fall in
            the log-probability of the predicted one, in nats. For numbers, it is how far they move.
    """

    seed: int
    row: int
    shown: np.ndarray
    truth: Category | np.ndarray
    prediction: Category | np.ndarray
    probabilities: np.ndarray | None
    mask: np.ndarray
    codes: dict[str, np.ndarray]
    effects: dict[str, np.ndarray]

    def figure(
        self,
        pictures: Sequence[ArrayLike] | None = None,
        objects: Sequence[Sequence[ArrayLike] | np.ndarray] | None = None,
        marks: Mapping[str, ArrayLike] | None = None,
    ) -> "Figure":
        """Draws a table of each shown row's objects' codes, shaded by their effects.

        Args:
            pictures: An image of each row in `shown`.
            objects: For each of those rows, an image of each of its real objects.
            marks: Name -> a mask like `mask` of the codes to frame, such as those that are wrong.
        """
        from pij._plots import examples  # Late, so that `import pij` loads no plotting code.

        titles = [self._title(index) for index in range(len(self.shown))]
        label = "effect" if self.probabilities is None else "effect, nats"
        return examples.effects(
            self.codes, self.effects, self.mask, titles, label, pictures, objects, marks or {}
        )

    def _title(self, index: int) -> str:
        if self.probabilities is None:
            prediction, truth = np.array([self.prediction, self.truth]).round(3)
            return f"predicted {prediction}; true {truth}"
        if len(self.shown) == 1:
            return f"predicted {self.prediction}; true {self.truth}"
        places = {"chosen": self.prediction, "right": self.truth}
        notes = [note for note, place in places.items() if place == index]
        return ", ".join([f"p = {self.probabilities[index]:.2f}", *notes])


def explain(
    predictor: Predictor,
    record: TaskRecord,
    codes: Mapping[str, np.ndarray],
    row: int,
    place: int,
    seed: int,
) -> Example:
    """`Reading.example`, for the seed at that place."""
    layout, target = record.layout, record.target
    if not (isinstance(row, numbers.Integral) and 0 <= int(row) < len(layout.members)):
        raise ValueError(f"row must be from 0 to {len(layout.members) - 1:,}, not {row!r}.")
    shown = layout.members[row]
    mask = layout.real[shown]
    sent = {name: code[place][shown] for name, code in codes.items()}
    typical = {name: code[place][layout.real][record.typical] for name, code in codes.items()}
    predicted = predictor.replacer(record, place, Row(sent, layout.for_head(mask), typical))
    own = predicted(0, None)
    effects = {name: np.zeros(mask.shape) for name in codes}
    for name, effect in effects.items():
        for slot in np.flatnonzero(mask).tolist():
            effect.flat[slot] = _effect(target, own, predicted(slot, name))
    if target.scaling is None:
        classes = target.field.categories or ()
        truth, prediction = classes[target.values[row]], classes[own.argmax()]
    else:
        both = target.scaling.undo(np.stack([target.values[row], own]))
        truth, prediction = target.field.decode(both)
    probabilities = own if target.categorical else None
    return Example(seed, int(row), shown, truth, prediction, probabilities, mask, sent, effects)


def _effect(target: Target, own: np.ndarray, other: np.ndarray) -> float:
    if target.scaling is None:
        return float(np.log(own.max() / max(other[own.argmax()], constants.LEAST_PROBABILITY)))
    return float(np.linalg.norm((own - other) * target.scaling.scale))
