"""The result of `pij.remove`."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._base.types import Json, Stored
from pij._interventions.counterfactuals import FEW_FLIPS
from pij._interventions.effects import LABELS, Effects
from pij._models.editing import LayerEdit, Place
from pij._models.options import NUMBERS
from pij._plots.result import Figures, Quantity, Result
from pij._readings.reliance import CANNOT_TELL

REMOVED, REDUCED, FAILED = "removed", "reduced", "failed"
WHEN = "before", "after"


class Group(NamedTuple):
    """The held-out rows of one class that have one value of each removed concept.

    Attributes:
        rows: How many there are.
        before, after: The accuracy on them.
    """

    rows: int
    before: Estimate
    after: Estimate


class Choice(NamedTuple):
    """One option that was tried.

    Attributes:
        layer: None for doing nothing.
        steps: Of training. With 0 it is conditional erasure alone.
        loss: The Brier score on the validation rows with the groups balanced, plus twice how far an
            edit of the concept moves the probabilities.
    """

    layer: str | None
    rank: int
    steps: int
    loss: float

    @classmethod
    def of(cls, edit: LayerEdit | None, steps: int, loss: float) -> "Choice":
        layer, rank = (None, 0) if edit is None else (edit.place.layer, len(edit.writer))
        return cls(layer, rank, steps, float(loss))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fix(Result):
    """An edit of a model, and its test on rows that neither trained nor chose it.

    Attributes:
        verdicts: Concept -> "removed" if the fixed model is shown not to use it; "reduced" if it
            relies on it significantly less; "failed" if it does not, and uses it; or "cannot tell".
        before, after: What `pij.intervene` finds in the held-out rows.
        accuracy, worst_group: "before" and "after" -> an estimate. None without y, or for numbers.
        groups: Each class with each value of the removed concepts -> a `Group`.
        changed: The share of the decisions that the edit changes.
        folded: Whether the edit lies in the weights of `model`, which then runs without pij.
        choices: What was tried on the validation rows.
        rows: How many were held out.
        columns: Concept -> how its labels were understood.
        warnings: Reasons to doubt it.
        edit: Its `reader`, `writer` and `offset`. None if it was best to do nothing.
    """

    verdicts: dict[str, str]
    before: Effects
    after: Effects
    accuracy: dict[str, Estimate] | None
    worst_group: dict[str, Estimate] | None
    groups: dict[str, Group]
    changed: Estimate
    folded: bool
    choices: list[Choice]
    rows: int
    columns: dict[str, str]
    warnings: list[Doubt]
    edit: LayerEdit | None = dataclasses.field(repr=False)
    _test: np.ndarray
    _digest: str
    _model: Any = None

    @property
    def verdict(self) -> str:
        """The least favourable of `verdicts`."""
        return min(self.verdicts.values(), key=(FAILED, CANNOT_TELL, REDUCED, REMOVED).index)

    @property
    def layer(self) -> str | None:
        """The one that is edited, or None if the model was left as it is."""
        return None if self.edit is None else self.edit.place.layer

    @property
    def test(self) -> np.ndarray:
        """A mask of the held-out rows."""
        return self._test.copy()

    @property
    def model(self) -> Any:
        """A fixed copy of the model, which is called as the original is."""
        if self._model is None:
            raise ValueError("A saved fix holds no model. Call fix.apply(model) on the original.")
        return self._model

    def apply(self, model: Any) -> Any:
        """A fixed copy of the model that this was made for. Any other weights are refused."""
        from pij._models import adapt, options  # Late, as they bring pandas.

        editable = adapt.editable(adapt.adapt(model, options.Options(options.UNREAD)))
        if editable is None or editable.digest() != self._digest:
            raise ValueError(
                "This fix was made for a model with other weights. Give it the original, at the "
                "same precision and with no fix applied, or run pij.remove on this one."
            )
        return editable.edited(self.edit, self.folded)

    @property
    def finding(self) -> str:
        said = [self._sentence(name) for name in self.verdicts]
        worst, overall = self.worst_group, self.accuracy
        if worst and overall and self.edit and not math.isnan(worst["after"].value):
            least, mean = (
                " to ".join(f"{of[w].value:.0%}" for w in WHEN) for of in (worst, overall)
            )
            said.append(
                f"The worst group's accuracy goes from {least}, and the overall from {mean}."
            )
        elif self.edit:
            said.append(f"The edit changes {self.changed.value:.0%} of the model's answers.")
        return " ".join(said)

    def _sentence(self, name: str) -> str:
        verdict, (old, new) = (
            self.verdicts[name],
            (e.flips[name] for e in (self.before, self.after)),
        )
        if self.edit is None:
            return {
                REMOVED: f"The model does not use “{name}”, so it was left as it is.",
                FAILED: f"The model uses “{name}”, and no edit helped. Give more rows, or edits.",
                CANNOT_TELL: f"The rows cannot tell whether “{name}” is used. Nothing was done.",
            }[verdict]
        opening = {
            REMOVED: f"“{name}” is removed",
            REDUCED: f"The model relies less on “{name}”",
            FAILED: f"The edit failed to remove “{name}”",
            CANNOT_TELL: f"The rows cannot tell whether “{name}” is gone",
        }[verdict]
        if self.after.evidence[name] == LABELS and verdict != REMOVED:
            return f"{opening}. To show that it is gone takes edits or pairs."
        what = "outputs move" if self.after.outputs == NUMBERS else "decisions flip"
        was = "" if math.isnan(old.value) else f", where {old.value:.1%} did"
        said = f"{opening}: {new.value:.1%} of the {what} with it{was}."
        if verdict == REMOVED or new.value >= FEW_FLIPS:
            return said
        if new.high >= FEW_FLIPS:
            return f"{said} It takes more held-out rows to show that that is under 5%."
        return f"{said} But it may still shift the scores, a class's rate or a subgroup."

    def _compared(self) -> dict[str, dict[str, Estimate]]:
        found = {
            f"flips with {name}": {when: getattr(self, when).flips[name] for when in WHEN}
            for name in self.verdicts
        }
        if self.accuracy is not None and self.worst_group is not None:
            found |= {"accuracy": self.accuracy, "worst group": self.worst_group}
        return found

    def to_dict(self, *, quotes: bool = True) -> dict[str, Json]:
        named = {
            "groups": {name: one._asdict() for name, one in self.groups.items()},
            "choices": [one._asdict() for one in self.choices],
        }
        effects = {when: getattr(self, when).to_dict(quotes=quotes) for when in WHEN}
        chosen = {"verdict": self.verdict, "layer": self.layer}
        return super().to_dict(quotes=quotes) | formatting.plain(named) | effects | chosen

    def figures(self) -> Figures:
        """The Matplotlib figures "change" and, with y, "groups"."""
        from pij._plots import charts

        drawn = {"change": charts.before_and_after(self._compared(), "share of held-out rows")}
        if self.groups:
            worst = sorted(self.groups.items(), key=lambda each: each[1].before.value)[:20]
            rows = {name: {"before": one.before, "after": one.after} for name, one in worst}
            drawn["groups"] = charts.before_and_after(rows, "accuracy")
        return drawn

    def _quantities(self) -> Iterator[Quantity]:
        for when in WHEN:
            yield "flips", when, getattr(self, when).flips
            yield "accuracy", when, self.accuracy and self.accuracy[when]
            yield "worst_group", when, self.worst_group and self.worst_group[when]
            yield "groups", when, {name: getattr(one, when) for name, one in self.groups.items()}
        yield "changed", "", self.changed

    def _cells(self) -> list[list[str]]:
        verdicts = [*self.verdicts.values(), "", ""]
        rows = zip(self._compared().items(), verdicts, strict=False)
        return [["", *WHEN, "verdict"], *([n, *map(str, e.values()), v] for (n, e), v in rows)]

    def _note(self) -> str:
        note = f"With 95% intervals, on {self.rows:,} held-out rows."
        if self.edit is None:
            return note
        return f"{note} The edit has rank {len(self.edit.writer)}, in layer '{self.layer}'."

    def _lines(self) -> list[str]:
        return [formatting.aligned(self._cells()), self._note()]

    def _page(self) -> dict[str, Any]:
        groups = [[n, f"{g.rows:,}", str(g.before), str(g.after)] for n, g in self.groups.items()]
        effects = [
            [
                name,
                *(
                    str(part[name])
                    for e in (self.before, self.after)
                    for part in (e.verdicts, e.flips)
                ),
            ]
            for name in self.before.flips
        ]
        choices = [
            [one.layer or "(do nothing)", str(one.rank), str(one.steps), f"{one.loss:.4f}"]
            for one in self.choices
        ]
        return {
            "template": "fix.html",
            "title": "Is the concept gone from the model?",
            "table": self._cells(),
            "note": self._note(),
            "groups": [["", "rows", *WHEN], *groups],
            "effects": [["", "before", "flips", "after", "flips"], *effects],
            "choices": [["layer", "rank", "steps", "validation loss"], *choices],
        }


TAGS = {
    "Fix": Stored(
        Fix,
        "verdicts before after accuracy worst_group groups changed folded choices rows columns "
        "warnings edit test=_test digest=_digest",
    ),
    "Group": Stored(Group, "rows before after"),
    "Choice": Stored(Choice, "layer rank steps loss"),
    "LayerEdit": Stored(LayerEdit, "place reader writer offset"),
    "Place": Stored(Place, "layer array rows channels"),
}
