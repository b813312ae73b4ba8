"""What a result keeps so that it can change a concept in new rows, and how it is stored."""

import dataclasses
from typing import Any

import numpy as np
from scipy import special
from tqdm.auto import tqdm

from pij._base.types import Stored
from pij._inputs.column import MISSING
from pij._inputs.intake import check_aligned
from pij._inputs.sheet import Sheet, listed, tidy
from pij._interventions import effects, labels, patching
from pij._interventions.concepts import Concept, encode, with_one
from pij._interventions.design import Design
from pij._interventions.effects import COLUMN, EDIT, Edit
from pij._interventions.matching import Change, QuantileMap
from pij._interventions.probes import Imputer, Linear
from pij._interventions.swaps import ColourTransfer, MeanShift, Swap, TokenMatch, TokenShift
from pij._models import adapt
from pij._models.forms import Form
from pij._models.model import Model, Options, Visitor
from pij._models.passes import Passes


@dataclasses.dataclass(frozen=True, eq=False)
class Route:
    """How one concept is changed.

    Attributes:
        identified: Whether the labels can tell its effect apart from the others'.
        examples: Each value of a category, as the user wrote it.
        swap: In the source layer, if `flips` rests on it.
        layers: Each that was asked for -> its swap, or None if that failed.
    """

    evidence: str
    identified: bool
    examples: list[Any]
    swap: Swap | None
    layers: dict[str, Swap | None]


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """All that was fitted. `form` is the imputer's layer's. Model and edit are not stored."""

    options: Options
    concepts: tuple[Concept, ...]
    routes: tuple[Route, ...]
    source: str | None
    design: Design
    imputer: Imputer
    form: Form | None
    quantiles: QuantileMap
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
            edit = ", edit=edit" if route.evidence == EDIT else ""
            raise ValueError(f"A loaded result has no code. Call .with_model(model{edit}) first.")
        check_aligned(x=x, concepts=concepts, values=values)
        rows = self.model.rows(x, mask)
        known = labels.all_as_before(self.concepts, concepts, rows.count)
        target = labels.as_before(concept, values, rows.count)
        measured = route.evidence in (EDIT, COLUMN)
        what, needed = "values", target
        if not measured and not np.isnan(target).any():
            what, needed = "concepts", known[:, place]
        if len(gaps := np.flatnonzero(np.isnan(needed))):
            raise ValueError(f"In {what}, '{name}' is missing in row {gaps[0]:,}. Fill it in.")
        with tqdm(desc="Predicting", unit="row", leave=False, disable=None) as bar:
            passes = Passes(self.model, rows, bar)
            if measured:
                logits = self._edited(passes, place, self._as_given(place, values, target), mask)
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

    def _as_given(self, place: int, values: Any, target: np.ndarray) -> np.ndarray:
        """New values as the model's own input spells them."""
        labels, examples = self.concepts[place].labels, self.routes[place].examples
        if labels:
            return np.array(examples, object if MISSING in labels else None)[target.astype(int)]
        spelt = np.broadcast_to(np.asarray(values).ravel(), len(target))
        return spelt if isinstance(spelt[0], str) else target

    def _edited(self, passes: Passes, place: int, given: np.ndarray, mask: Any) -> np.ndarray:
        concept, route, x = self.concepts[place], self.routes[place], passes.x
        if route.evidence == EDIT and self.edit is not None:
            edited = patching.apply_edit(passes, mask, self.edit, concept.name, given)
        elif hasattr(x.x, "columns"):
            sheet = Sheet.of(x.x.items())
            label = x.x.columns[list(sheet.cells).index(sheet.find(concept.name))]
            edited = passes.model.rows(patching.in_column(x.x, label, given))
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
        if not route.identified or (layer is not None and swap is None):
            return np.full((len(rows), max(len(self.quantiles.grids), 2)), np.nan)
        blocks = encode(self.concepts, known)
        if swap is None or np.isnan(known).any():
            probed = self.imputer.layer
            read = {} if probed is None or self.form is None else {probed: self.form}
            logits, summaries = passes.summaries(rows, read)
            features = next(iter(summaries.values()), special.log_softmax(logits, axis=1))
            blocks = self.imputer(self.concepts, blocks, features)
        after = with_one(blocks, place, self.concepts[place].encode(target))
        change = Change(known[:, place], target, *map(self.design.matrix, (blocks, after)))
        if swap is None or where is None:
            return self.quantiles(logits, change)

        def visitors(places: np.ndarray) -> dict[str, Visitor]:
            return {where: lambda values, mask: swap(values, mask, change.take(places))}

        return passes.logits(rows, visitors)


TAGS = {
    "Effects": Stored(
        effects.Effects,
        "flips nats verdicts evidence methods assumptions checks layers examples classes rows "
        "columns warnings predictor=_predictor",
    ),
    "LayerEffects": Stored(effects.LayerEffects, "flips nats held checks positions"),
    "Check": Stored(effects.Check, "swap witness changed kept gap random whole failure"),
    "Patch": Stored(effects.Patch, "position token flips nats"),
    "Changed": Stored(
        effects.Changed, "row values decisions probabilities nats text edited picture=_picture"
    ),
    "Predictor": Stored(
        Predictor,
        "options concepts routes source design filler=imputer form transport=quantiles",
    ),
    "Options": Stored(Options, "outputs next_tokens batch"),
    "Concept": Stored(Concept, "name labels knots spellings"),
    "Route": Stored(Route, "evidence told=identified examples swap layers"),
    "Design": Stored(Design, "centres interactions"),
    "Filler": Stored(Imputer, "layer priors readers=probes"),
    "Linear": Stored(Linear, "weights bias"),
    "Form": Stored(Form, "shape tokens blocks"),
    "Transport": Stored(QuantileMap, "coefficients grids quantiles variances"),
    "Shift": Stored(MeanShift, "form means grids"),
    "Focus": Stored(TokenShift, "means"),
    "Match": Stored(TokenMatch, "focus tokens starts labels scales"),
    "Tint": Stored(ColourTransfer, "first centres maps"),
}
