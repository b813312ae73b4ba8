"""Models with no layers that can be reached: functions, and estimators as scikit-learn has them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pij._inputs import containers
from pij._models.model import MAX_CLASSES, Hooks, Model, as_array
from pij._models.options import DECISIONS, LABELS, LOGITS, NUMBERS, PROBABILITIES, Options
from pij._models.outputs import CLASSES, Declared, class_key
from pij._models.rows import Rows

_SETTLING_ROWS = 5000


class Function(Model):
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        super().__init__(options)
        self._function = function

    def _call(self, batch: Any, mask: np.ndarray | None, hooks: Hooks) -> Any:
        output = self._function(*batch) if isinstance(batch, tuple) else self._function(batch)
        if not containers.is_table(output) or self.options.next_tokens:
            return output
        columns = {str(name): cells for name, cells in containers.columns_of(output)}
        if self.declared.names is None:  # A table names its outputs. A yes comes after its no.
            yes_first = [*map(class_key, columns)] == ["1", "0"]
            self.declared = self.declared._replace(names=[*columns][:: -1 if yes_first else 1])
        if {*columns} != {*(names := self.declared.names or [])}:
            raise ValueError(f"The model gives the columns {[*columns]}, and before gave {names}.")
        return np.stack([containers.to_numpy(name, columns[name]) for name in names], axis=1)

    def _signature(self) -> Callable[..., Any]:
        return self._function


class Scorer(Function):
    """A classifier that gives probabilities, and leaves the decision to `threshold`."""

    def __init__(self, model: Any, options: Options) -> None:
        super().__init__(model.predict_proba, options)
        self.declared = Declared([*map(str, getattr(model, "classes_", ()))], form=PROBABILITIES)


class Estimator(Model):
    """Its `predict` gives the decisions or the numbers. Any other method gives only the scores."""

    def __init__(self, model: Any, options: Options) -> None:
        super().__init__(options)
        self._model, self._classes = model, pd.Index([])
        self._predict = getattr(model, "inplace_predict", None) or model.predict  # XGBoost's own.
        self._scores: Callable[[Any], Any] | None = None
        self._settled = False
        each = inspect.signature(self._predict).parameters.values()
        if named := [p.name for p in each if p.kind is p.KEYWORD_ONLY and p.default is p.empty]:
            raise ValueError(
                f"This {containers.type_of(model)} needs {named[0]}= to predict. Pass a function "
                "that takes it from the batch, and gives scores, or decisions with "
                'outputs="decisions".'
            )

    def rows(self, x: Any, mask: Any = None) -> Rows:
        """Whole numbers are features here, and never tokens."""
        whole = isinstance(x, np.ndarray) and x.dtype.kind in "iub"
        return super().rows(x.astype(float) if whole else x, mask)

    def settle(self, x: Rows, rows: np.ndarray, classes: Sequence[str] | None = None) -> None:
        super().settle(x, rows)
        if self._settled:
            return
        some = rows[: 64 if x.streams else _SETTLING_ROWS]
        batch, self._settled = x.batch(some)[0], True
        decided = self._decided(batch, len(some))
        again = self._decided(x.batch(some[::-1])[0], len(some))[::-1]
        fractions = decided.dtype.kind == "f" and bool((decided % 1).any())
        if not fractions and (share := np.mean(decided != again)):
            raise ValueError(
                f"Twice on the same rows, the model differs in {share:.1%} of its predictions. If "
                "it decides at random, pass a function that gives the probabilities, with "
                'outputs="probabilities".'
            )
        scorers = [n for n in ("predict_proba", "decision_function") if hasattr(self._model, n)]
        if self.options.outputs == NUMBERS or _is_regressor(self._model):
            self.declared = Declared(kind=NUMBERS)
        elif scorers or self.options.outputs == DECISIONS or not fractions:
            self._as_classifier(batch, decided, scorers[:1], classes)

    def _decided(self, batch: Any, count: int) -> np.ndarray:
        decided = as_array(self._predict(batch)).reshape(count, -1)
        return decided[:, 0] if decided.shape[1] == 1 else decided

    def _as_classifier(
        self, batch: Any, decided: np.ndarray, scorers: list[str], earlier: Sequence[str] | None
    ) -> None:
        own = getattr(self._model, "classes_", None)
        if decided.ndim > 1:
            if not np.isin(decided, (0, 1)).all():
                raise ValueError(
                    "The model predicts several targets, and not each is a yes-or-no label. Pass a "
                    "function that gives the scores of one."
                )
            self._classes, kind = pd.RangeIndex(decided.shape[1]), LABELS
        else:
            self._classes, kind = pd.Index(_classes(decided) if own is None else own), CLASSES
            if own is None and earlier is not None:
                self._classes = pd.Index(earlier)
        form = PROBABILITIES
        if scorers and not (scorers == ["decision_function"] and _is_pairwise(self._model)):
            self._scores = getattr(self._model, scorers[0])
            form = PROBABILITIES if scorers == ["predict_proba"] else LOGITS
            width = _scores(self._scores(batch), kind, form).shape[1]
            if width != len(self._classes) and own is None and np.isin(decided, range(width)).all():
                self._classes = pd.RangeIndex(width)
            if width != len(self._classes):
                raise ValueError(
                    f"The model's {scorers[0]} has {width} columns, and it is known to have the "
                    f"classes {[*self._classes][:5]}. Give it classes_, or pass a function."
                )
        names = [*map(str, self._classes)]
        self._classes = pd.Index([*map(class_key, self._classes)])
        decides = self.options.threshold is None
        self.declared = Declared(names, kind, form, decides, self._scores is not None)

    def _call(self, batch: Any, mask: np.ndarray | None, hooks: Hooks) -> Any:
        predicted, (_, kind, form, decides, _) = self._predict(batch), self.declared
        if kind in (None, NUMBERS):
            return as_array(predicted).astype(float)
        decided = as_array(predicted)
        if kind == CLASSES:
            codes, distinct = pd.factorize(decided.ravel())
            places = self._classes.get_indexer([*map(class_key, distinct)])
            if places.min() < 0:
                raise ValueError(
                    f"The model decides '{distinct[places.argmin()]}' for some rows, and for none "
                    "of those that pij first ran. Give it classes_, or let it give scores."
                )
            decided = places[codes, None] == np.arange(len(self._classes))
        scores = decided if self._scores is None else _scores(self._scores(batch), kind, form)
        return np.hstack([scores, decided] if decides else [scores], dtype=float)


class Decider:
    """A function that gives only decisions, as an estimator."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def predict(self, batch: Any) -> Any:
        return self._function(batch)


def _is_regressor(model: Any) -> bool:
    from sklearn import base  # Late, as it is slow to import.

    return hasattr(model, "__sklearn_tags__") and base.is_regressor(model)


def _is_pairwise(model: Any) -> bool:
    """Whether its scores are for pairs of classes, as those of SVC can be."""
    model = getattr(model, "best_estimator_", model)
    settings = model.get_params() if hasattr(model, "get_params") else {}
    shapes = [value for name, value in settings.items() if name.endswith("decision_function_shape")]
    return "ovo" in shapes and len(getattr(model, "classes_", ())) > 2


def _classes(decided: np.ndarray) -> np.ndarray:
    """Those that occur. Of a yes or a no, the other can occur too."""
    found = np.unique(decided)
    if len(found) > MAX_CLASSES // 20:
        raise ValueError(
            f"The model predicts {len(found):,} different values, and has no classes_. If they are "
            'amounts, pass outputs="numbers".'
        )
    if decided.dtype.kind in "biuf" and np.isin(found, (0, 1)).all():
        return np.array([0, 1], decided.dtype)
    if len(found) == 1:
        raise ValueError(
            f"The model decides '{found[0]}' for every row, and has no classes_. Let it give 0 or "
            "1, or scores."
        )
    return found


def _scores(given: Any, kind: str | None, form: str | None) -> np.ndarray:
    """A column for each class or label."""
    if isinstance(given, list) and kind == LABELS:
        return np.stack([one[:, 1:].sum(axis=1) for one in given], axis=1)
    scores = as_array(given)
    scores = scores.reshape(len(scores), -1)
    if kind == CLASSES and scores.shape[1] == 1:
        return np.hstack([1 - scores if form == PROBABILITIES else 0 * scores, scores])
    return scores
