"""A fitted decoder, and its uses: rules, flags, counterfactuals and a guarantee."""

import dataclasses
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pij._base.seeds import as_seeds
from pij._base.types import Data
from pij._inputs import intake
from pij._inputs.examples import check_rows
from pij.infoexplain._decoding import guarantee, learners
from pij.infoexplain._decoding.columns import Columns, check_kinds
from pij.infoexplain._decoding.counterfactuals import Counterfactuals, CounterfactualSearch
from pij.infoexplain._decoding.guarantee import Guarantee
from pij.infoexplain._decoding.learners import as_decisions, numbered_classes
from pij.infoexplain._decoding.rules import Rules


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Decoder:
    """Recovers a model's decisions from explanations. It prints as its rules.

    Each method takes rows [n, ...] in the form that it was fitted to.

    Attributes:
        classes: The decisions that it has seen.
    """

    classes: np.ndarray
    _columns: Columns
    _model: Rules | learners.Opaque
    _training: np.ndarray
    _y: np.ndarray

    def predict(self, explanation: Data) -> np.ndarray:
        """The decision that each explanation stands for."""
        return self.classes[self._model.predict(self._columns.encode(explanation))]

    def rules(self) -> str:
        """The whole decoder as text, a rule a line, in the explanation's own units."""
        if not isinstance(self._model, Rules):
            raise ValueError(
                f"The rules of {type(self._model.classifier).__name__} cannot be printed. Use one "
                f"of {', '.join(learners.BY_NAME)}, a DecisionTreeClassifier, or MultinomialNB on "
                "categories."
            )
        return self._model.text(self._columns.names, self._columns.one_hot, self.classes.tolist())

    def disagrees(self, explanation: Data, decisions: ArrayLike) -> np.ndarray:
        """Flags each explanation whose decoding is not the model's decision."""
        intake.check_aligned(explanation=explanation, decisions=decisions)
        decoded, given = self.predict(explanation), as_decisions(decisions)
        check_rows("'explanation'", len(decoded), "'decisions'", len(given))
        if (given.dtype.kind == "U") != (decoded.dtype.kind == "U"):
            raise ValueError(
                f"'decisions' must be like the decoder's: {self.classes[:5].tolist()}."
            )
        return decoded != given

    def counterfactual(self, explanation: Data, to: Any = None) -> Counterfactuals:
        """Finds the nearest explanation to each row that is decoded as another class.

        No input to the model need have that explanation.

        Args:
            explanation: Rows [n, ...].
            to: The class to reach. A row that has it already stays as it is.
        """
        if to is not None and to not in self.classes.tolist():
            raise ValueError(f"to must be one of the classes {self.classes.tolist()}, not {to!r}.")
        columns, table = self._columns, self._columns.encode(explanation)
        search, points = CounterfactualSearch(self._model, columns, self._training), []
        for row, now in zip(table, self._model.predict(table), strict=True):
            wanted = self.classes != self.classes[now] if to is None else self.classes == to
            points.append(search.nearest(row, wanted))
            if points[-1] is None:
                goal = f"anything but {self.classes[now].item()!r}" if to is None else repr(to)
                raise ValueError(f"No explanation was found that the decoder reads as {goal}.")
        found, names = np.array(points), columns.names
        moved = columns.moved(columns.arrays(explanation), table, found)
        changes = [
            {names[c]: (old[c].item(), new[c].item()) for c in np.flatnonzero(old != new)}
            for old, new in zip(table, found, strict=True)
        ]
        distance = search.distance(table, found)
        return Counterfactuals(moved, self.predict(moved), distance, changes, search.exact)

    def certify(
        self,
        explanation: Data,
        decisions: ArrayLike,
        *,
        risk: float = 0.05,
        confidence: float = 0.95,
    ) -> Guarantee:
        """Finds cases on which the decoder's disagreement with the model is bounded by `risk`.

        Args:
            explanation: Calibration rows: independent, drawn as new cases will be, and used neither
                to fit this decoder nor to choose it.
            decisions: The model's, on those rows.
            risk: The most disagreement to allow among the accepted cases.
            confidence: The probability with which that must hold.
        """
        for name, value in (("risk", risk), ("confidence", confidence)):
            if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
                raise ValueError(f"{name} must be a share between 0 and 1, not {value!r}.")
        wrong, table = self.disagrees(explanation, decisions), self._columns.encode(explanation)
        guarantee.check_fresh(self._training, table)
        sureness = guarantee.sureness(self._model, self._training, self._y)
        least, bound = guarantee.choose(
            sureness(self._training), sureness(table), wrong, risk, confidence
        )

        def accepts(cases: Data) -> np.ndarray:
            sure = sureness(self._columns.encode(cases))
            return np.zeros(len(sure), bool) if least is None else sure >= least

        coverage = float(accepts(explanation).mean())
        stated = float(risk), float(confidence)
        return Guarantee(least is not None, *stated, bound, coverage, len(table), accepts)

    def __repr__(self) -> str:
        model = self._model
        return self.rules() if isinstance(model, Rules) else f"Decoder({model.classifier!r})"


def fit_decoder(
    explanation: Data,
    decisions: ArrayLike,
    decoder: Any = "tree",
    *,
    features: Sequence[str] | None = None,
    regions: Any = None,
    seed: int = 0,
    kinds: Mapping[str, str] | None = None,
) -> Decoder:
    """Fits a decoder to all of these rows. Keep others back to test it or to certify it.

    Args:
        explanation: An array [n, ...], a mapping of named arrays, or a table.
        decisions: The class that the model chose for each row.
        decoder: One of `DECODERS`, or a scikit-learn classifier, which is copied.
        features: A name for each column of a plain array.
        regions, kinds: As for `compare`.
        seed: The seed of the decoder's random choices.

    Returns:
        A `Decoder`, which prints as its rules.

    Example:
        >>> dose = [[1.0], [2.0], [4.0], [5.0]]
        >>> pij.infoexplain.fit_decoder(dose, ["no", "no", "yes", "yes"], features=["dose"])
        if dose <= 3: no
        if dose > 3: yes
    """
    learners.check(decoder)
    intake.check_aligned(explanation=explanation, decisions=decisions)
    columns = Columns.of("explanation", explanation, features, regions, kinds=kinds)
    check_kinds(kinds, [columns])
    for doubt in columns.doubts:
        warnings.warn(doubt.message, stacklevel=2)
    table, given = columns.encode(explanation), as_decisions(decisions)
    check_rows("'explanation'", len(table), "'decisions'", len(given))
    classes, y = numbered_classes(given)
    model = learners.fit(decoder, table, y, as_seeds([seed])[0], columns.rounding)
    model = model.shortened(table) if isinstance(model, Rules) else model
    return Decoder(classes, columns, model, table, y)
