"""The result of `pij.intervene`."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._plots.result import Figures, Quantity, Result
from pij._readings.reliance import CANNOT_TELL, UNUSED, USED, by_verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EDIT, PAIRS, COLUMN, LABELS = "edit", "pairs", "column", "labels"
_UNUSED_UNDER, _USED_OVER = 0.05, 0.01  # Shares of the decisions.

Edit = Callable[[Any, str, np.ndarray], Any]


class _Predicts(Protocol):
    def using(self, model: Any, edit: Edit | None, tokenizer: Any) -> "_Predicts": ...

    def predict(
        self, x: Any, concepts: Any, name: str, values: Any, layer: str | None, mask: Any
    ) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class Check:
    """How a swap that was estimated from labels held up.

    A donor is a real row that has the new value, and the same other labels.

    Attributes:
        swap: "shift", "tint", "focus" or "match": the one that readers found most exact.
        witness: The layer in which the concepts were read afterwards ("" for the input); None if
            this one could be read in none.
        changed: How far the concept moved there, where donors move it by 1.
        kept: How well the least stable other concept stayed. 1 is whole, and 0 is its opposite.
        gap: By what share the decisions differ from those of the donors.
        random: The flips from a change of the same size in a random direction.
        whole: The flips with the whole layer taken from a donor, which changes "else" too.
        failure: Why the swap was refused; None if it passed.
    """

    swap: str
    witness: str | None
    changed: float
    kept: float
    gap: float
    random: Estimate
    whole: Estimate
    failure: str | None


@dataclasses.dataclass(frozen=True)
class Patch:
    """The effect of taking one token of a layer from the edited input.

    Attributes:
        position: Among the real tokens, from 0. The last is -1.
        token: The commonest there, if x was text, with "…" after it if there are others.
    """

    position: int
    token: str | None
    flips: Estimate
    nats: Estimate


@dataclasses.dataclass(frozen=True)
class LayerEffects:
    """One layer. Each attribute maps the concepts' names to a figure.

    Attributes:
        flips, nats: As in `Effects`, for a change made in this layer alone.
        held: The nats of the concept that a linear reader finds here, so a lower bound.
        checks: For each concept that was swapped from labels alone.
        positions: For each that was patched in a layer of tokens.
    """

    flips: dict[str, Estimate]
    nats: dict[str, Estimate]
    held: dict[str, Estimate]
    checks: dict[str, Check]
    positions: dict[str, list[Patch]]


@dataclasses.dataclass(frozen=True, eq=False)
class Changed:
    """A row whose output moves much when one concept changes.

    Attributes:
        row: Of x.
        values: The concept's, before and after.
        decisions: The model's, before and after.
        probabilities: Of the first of those decisions, before and after.
        nats: The divergence between the two outputs.
        text, edited: The input and its edit, where they are texts.
    """

    row: int
    values: tuple[str, str]
    decisions: tuple[str, str]
    probabilities: tuple[float, float]
    nats: float
    text: str | None = dataclasses.field(metadata=formatting.QUOTE)
    edited: str | None = dataclasses.field(metadata=formatting.QUOTE)
    _picture: np.ndarray | None = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Effects(Result):
    """What a model does when one concept changes and the rest is held.

    Attributes:
        flips: Concept -> the share of decisions that change when it takes another of its values.
        nats: Concept -> the mean Jensen-Shannon divergence between the outputs before and after,
            from 0 to 0.693.
        verdicts: Concept -> "unused" if the interval of `flips` lies under 5%, or else "used" if it
            lies over 1%, or else "cannot tell".
        evidence: Concept -> "edit", "pairs" or "column" if it was measured, and "labels" if it
            was estimated.
        methods: Concept -> how its figures were found, in a few words.
        assumptions: What the estimated figures take for granted. Empty if all were measured.
        checks: Concept -> the `Check` of the swap that was tried for its `flips`.
        layers: Name -> its `LayerEffects`, in the order in which they run.
        examples: Concept -> the rows with the largest effect.
        classes: The names of the model's classes.
        rows: How many were studied.
        columns: Concept -> how its labels were understood.
        warnings: Reasons to doubt it.
    """

    flips: dict[str, Estimate]
    nats: dict[str, Estimate]
    verdicts: dict[str, str]
    evidence: dict[str, str]
    methods: dict[str, str]
    assumptions: list[str]
    checks: dict[str, Check]
    layers: dict[str, LayerEffects]
    examples: dict[str, list[Changed]]
    classes: list[str]
    rows: int
    columns: dict[str, str]
    warnings: list[Doubt]
    _predictor: _Predicts

    def predict(
        self,
        x: Any,
        concepts: Any,
        name: str,
        values: Any,
        *,
        layer: str | None = None,
        mask: Any = None,
    ) -> np.ndarray:
        """The probabilities [rows, classes] that the model would give if one concept had `values`.

        It takes the way that gave `flips`. With `pairs` that is no way for new rows, so it
        estimates from the outputs. Where the data cannot tell, the probabilities are NaN.

        Args:
            x, mask: Any rows that the model takes.
            concepts: Their labels. Those of the other concepts may be missing.
            name: Of the concept to change.
            values: Its new value for each row, or one for all.
            layer: Swap it in this layer, which must be one of `layers`.
        """
        return self._predictor.predict(x, concepts, name, values, layer, mask)

    def with_model(
        self, model: Any, *, edit: Edit | None = None, tokenizer: Any = None
    ) -> "Effects":
        """A copy that can `predict` again after `pij.load`, which stores no model and no code."""
        return dataclasses.replace(self, _predictor=self._predictor.using(model, edit, tokenizer))

    @property
    def finding(self) -> str:
        flips, sentences = self.flips, []
        used, unused, unsure = by_verdict(self.verdicts, flips)
        if used:
            shares = [f"“{n}” ({flips[n].low:.0%} to {flips[n].high:.0%})" for n in used]
            sentences.append(f"The model's decisions flip with {formatting.joined(shares)}.")
        if unused:
            sentences.append(f"Under 5% of its decisions flip with {formatting.quoted(unused)}.")
        if unsure:
            sentences.append(f"The rows cannot tell whether it uses {formatting.quoted(unsure)}.")
        if self.assumptions:
            sentences.append("Where there were no edits, that is estimated from labels.")
        return " ".join(sentences)

    def figures(self) -> Figures:
        """Matplotlib figures: "effects", "layers", and "positions 1" and so on for each concept."""
        from pij._plots import charts

        panels = {"share of decisions that flip": self.flips, "nats": self.nats}
        drawn = {"effects": charts.intervals(panels, self.verdicts)}
        if self.layers:
            held = {name: layer.held for name, layer in self.layers.items()}
            flips = {name: layer.flips for name, layer in self.layers.items()}
            drawn["layers"] = charts.held_and_used(held, flips)
        for number, name in enumerate(self.flips, 1):
            patches = {
                n: one.positions[name] for n, one in self.layers.items() if name in one.positions
            }
            if patches:
                by_token = {n: {_where(p): p.flips for p in each} for n, each in patches.items()}
                drawn[f"positions {number}"] = charts.by_token(name, by_token)
        return drawn

    def _quantities(self) -> Iterator[Quantity]:
        yield "flips", "", self.flips
        yield "nats", "", self.nats
        for layer, one in self.layers.items():
            for field in ("flips", "nats", "held"):
                yield field, layer, getattr(one, field)
            for name, patches in one.positions.items():
                for patch in patches:
                    yield "flips", f"{layer}, position {patch.position}", {name: patch.flips}
                    yield "nats", f"{layer}, position {patch.position}", {name: patch.nats}

    def _pictures(self, name: str) -> "Figure | None":
        from pij._plots import charts

        pictures = [one._picture for one in self.examples[name] if one._picture is not None]
        return charts.images({"": np.stack(pictures)}) if pictures else None

    def _cells(self) -> list[list[str]]:
        figures = self.verdicts, self.flips, self.nats, self.methods
        lines = [[name, *(str(each[name]) for each in figures)] for name in self.flips]
        return [["", "verdict", "flips", "nats", "found by"], *lines]

    def _layer_cells(self, name: str) -> list[list[str]]:
        lines = [
            [layer, f"≥ {one.held[name]}", _told(one.flips[name]), _told(one.nats[name])]
            for layer, one in self.layers.items()
        ]
        return [[f"{name}, in layer", "held", "flips", "nats"], *lines]

    def _check_cells(self, name: str) -> list[list[str]]:
        checks = {layer: one.checks.get(name) for layer, one in self.layers.items()}
        lines = [
            [
                layer,
                check.swap,
                *(_figure(each) for each in (check.changed, check.kept, check.gap)),
                *(_figure(each.value) for each in (check.random, check.whole)),
                "failed" if check.failure else "passed",
            ]
            for layer, check in ({"overall": self.checks.get(name)} | checks).items()
            if check is not None
        ]
        return [["", "swap", "changed", "kept", "gap", "random", "whole", ""], *lines]

    def _lines(self) -> list[str]:
        note = "With 95% intervals. Flips is the share of decisions that change with the concept."
        parts = [f"{formatting.aligned(self._cells())}\n{note}"]
        parts += [formatting.aligned(self._layer_cells(n)) for n in self.flips if self.layers]
        return [f"{part}\n" for part in parts] + [f"assumes: {one}" for one in self.assumptions]

    def _page(self) -> dict[str, Any]:
        return {
            "template": "effects.html",
            "title": "What does the model do when a concept changes?",
            "table": self._cells(),
            "layers": {name: self._layer_cells(name) for name in self.examples},
            "checks": {name: self._check_cells(name) for name in self.examples},
            "pictures": {name: self._pictures(name) for name in self.examples},
        }


def verdicts(flips: Mapping[str, Estimate]) -> dict[str, str]:
    return {
        name: UNUSED if one.high < _UNUSED_UNDER else USED if one.low > _USED_OVER else CANNOT_TELL
        for name, one in flips.items()
    }


def _told(estimate: Estimate) -> str:
    return CANNOT_TELL if math.isnan(estimate.value) else str(estimate)


def _figure(value: float) -> str:
    return "" if math.isnan(value) else f"{value:z.2f}"


def _where(patch: Patch) -> str:
    place = "last" if patch.position == -1 else str(patch.position)
    return f"{patch.token} ({place})" if patch.token else place
