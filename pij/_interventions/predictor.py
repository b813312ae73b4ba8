"""What a result keeps so that it can change a concept in new rows, and how it is stored."""

import dataclasses
from typing import Any

import numpy as np
from scipy import special
from tqdm.auto import tqdm

from pij._base.types import Stored
from pij._inputs.intake import check_aligned
from pij._inputs.sheet import Sheet, listed, tidy
from pij._interventions import edits, labels
from pij._interventions.changes import Change
from pij._interventions.concepts import Concept, encode, with_one
from pij._interventions.design import Design
from pij._interventions.effects import (
    COLUMN,
    EDIT,
    Changed,
    Check,
    Edit,
    Effects,
    LayerEffects,
    Patch,
)
from pij._interventions.filling import Filler
from pij._interventions.readers import Linear
from pij._interventions.swaps import Shift, Swap
from pij._interventions.tint import Tint
from pij._interventions.tokens import Focus, Match
from pij._interventions.transport import Transport
from pij._models import adapt
from pij._models.forms import Form
from pij._models.model import Model, Options, Visitor
from pij._models.passes import Passes


@dataclasses.dataclass(frozen=True, eq=False)
class Route:
    """How one concept is changed.

    Attributes:
        told: Whether the labels can tell its effect apart from the others'.
        examples: Of a category, each value as the user wrote it.
        swap: In the source layer, if `flips` rests on it.
        layers: Each that was asked for -> its swap, or None if that failed.
    """

    evidence: str
    told: bool
    examples: list[Any]
    swap: Swap | None
    layers: dict[str, Swap | None]


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """`form` is that of the filler's layer. The model and the edit are not stored."""

    options: Options
    concepts: tuple[Concept, ...]
    routes: tuple[Route, ...]
    source: str | None
    design: Design
    filler: Filler
    form: Form | None
    transport: Transport
    model: Model | None = None
    edit: Edit | None = None

    def using(self, model: Any, edit: Edit | None, tokenizer: Any) -> "Predictor":
        adapted = adapt.adapt(model, self.options, tokenizer)
        return dataclasses.replace(self, model=adapted, edit=edit)

    def predict(
        self, x: Any, concepts: Any, name: str, values: Any, layer: str | None, mask: Any
    ) -> np.ndarray:
        place = self._place_of(name, layer)
        route, concept = self.routes[place], self.concepts[place]
        if self.model is None or (route.evidence == EDIT and self.edit is None):
            edit = ", edit=edit" * (route.evidence == EDIT)
            raise ValueError(f"A loaded result has no code. Call .with_model(model{edit}) first.")
        check_aligned(x=x, concepts=concepts, values=values)
        rows = self.model.rows(x, mask)
        known = labels.all_as_before(self.concepts, concepts, rows.count)
        target = labels.as_before(concept, values, rows.count)
        measured = route.evidence in (EDIT, COLUMN)
        for what, each in {
            "values": target,
            "concepts": target if measured else known[:, place],
        }.items():
            for row in np.flatnonzero(np.isnan(each))[:1]:
                raise ValueError(f"In {what}, '{name}' is missing in row {row:,}. Fill it in.")
        with tqdm(desc="Predicting", unit="row", leave=False, disable=None) as bar:
            passes = Passes(self.model, rows, bar)
            if measured:
                logits = self._edited(passes, place, target, mask)
            else:
                logits = self._estimated(passes, place, known, target, layer)
        return special.softmax(logits, axis=1)

    def _place_of(self, name: str, layer: str | None) -> int:
        names = [concept.name for concept in self.concepts]
        if tidy(name) not in names:
            raise ValueError(f"There is no concept {name!r}. There are {listed(names)}.")
        swapped = list(self.routes[names.index(tidy(name))].layers)
        if layer is not None and layer not in swapped:
            there = f"It was in {listed(swapped)}." if swapped else "Leave out layer=."
            raise ValueError(f"'{name}' was not swapped from labels in layer {layer!r}. {there}")
        return names.index(tidy(name))

    def _edited(self, passes: Passes, place: int, target: np.ndarray, mask: Any) -> np.ndarray:
        concept, route, x = self.concepts[place], self.routes[place], passes.x
        given = np.array(route.examples)[target.astype(int)] if concept.labels else target
        if route.evidence == EDIT and self.edit is not None:
            edited = edits.apply(passes.model, x, mask, self.edit, concept.name, given)
        elif hasattr(x.x, "columns"):
            sheet = Sheet.of(x.x.items())
            label = x.x.columns[list(sheet.cells).index(sheet.find(concept.name))]
            edited = passes.model.rows(edits.in_column(x.x, label, given))
        else:
            raise ValueError(f"'{concept.name}' is a column of x, so x must be a table.")
        if edited is None:
            raise ValueError(f"edit gave None for '{concept.name}', which it could edit before.")
        return passes.on(edited).logits(np.arange(x.count))

    def _estimated(
        self, passes: Passes, place: int, known: np.ndarray, target: np.ndarray, layer: str | None
    ) -> np.ndarray:
        route, rows = self.routes[place], np.arange(len(known))
        swap, where = (route.swap, self.source) if layer is None else (route.layers[layer], layer)
        if not route.told or (layer is not None and swap is None):
            return np.full((len(rows), max(len(self.transport.grids), 2)), np.nan)
        blocks = encode(self.concepts, known)
        if swap is None or np.isnan(known).any():
            read = (
                {}
                if self.filler.layer is None or self.form is None
                else {self.filler.layer: self.form}
            )
            logits, summaries = passes.summaries(rows, read)
            features = next(iter(summaries.values()), special.log_softmax(logits, axis=1))
            blocks = self.filler(self.concepts, blocks, features)
        after = with_one(blocks, place, self.concepts[place].encode(target))
        change = Change(known[:, place], target, *map(self.design.matrix, (blocks, after)))
        if swap is None or where is None:
            return self.transport(logits, change)

        def visitors(places: np.ndarray) -> dict[str, Visitor]:
            return {where: lambda values, mask: swap(values, mask, change.take(places))}

        return passes.logits(rows, visitors)


TAGS = {
    "Effects": Stored(
        Effects,
        "flips nats verdicts evidence methods assumptions checks layers examples classes rows "
        "columns warnings predictor=_predictor",
    ),
    "LayerEffects": Stored(LayerEffects, "flips nats held checks positions"),
    "Check": Stored(Check, "swap witness changed kept gap random whole failure"),
    "Patch": Stored(Patch, "position token flips nats"),
    "Changed": Stored(
        Changed, "row values decisions probabilities nats text edited picture=_picture"
    ),
    "Predictor": Stored(Predictor, "options concepts routes source design filler form transport"),
    "Options": Stored(Options, "outputs next_tokens batch"),
    "Concept": Stored(Concept, "name labels knots spellings"),
    "Route": Stored(Route, "evidence told examples swap layers"),
    "Design": Stored(Design, "centres interactions"),
    "Filler": Stored(Filler, "layer priors readers"),
    "Linear": Stored(Linear, "weights bias"),
    "Form": Stored(Form, "shape tokens blocks"),
    "Transport": Stored(Transport, "coefficients grids quantiles variances"),
    "Shift": Stored(Shift, "form means grids"),
    "Focus": Stored(Focus, "means"),
    "Match": Stored(Match, "focus tokens starts labels scales"),
    "Tint": Stored(Tint, "first centres maps"),
}
