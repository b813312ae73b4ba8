"""From a model and its labels to the result, by the best evidence that each concept has.

The result keeps a `Predictor`, with which it can change a concept in new rows.
"""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from tqdm.auto import tqdm

from pij._base.seeds import as_seeds, stream_for
from pij._base.types import Stored
from pij._inputs.column import MISSING
from pij._inputs.examples import check_rows
from pij._inputs.intake import check_aligned
from pij._inputs.sheet import Sheet, listed, tidy
from pij._interventions import effects, estimating, findings, labels, matching, patching
from pij._interventions import study as studying
from pij._interventions.concepts import Concept, Design, encode, with_one
from pij._interventions.effects import COLUMN, EDIT, LABELS, Edit, Effects, LayerEffects, verdicts
from pij._interventions.findings import Finding
from pij._interventions.labels import Labels
from pij._interventions.matching import Change, QuantileMap
from pij._interventions.probes import Imputer, Linear, decodable_information
from pij._interventions.study import Study
from pij._interventions.swaps import ColourTransfer, MeanShift, Swap, TokenMatch, TokenShift
from pij._models import adapt, layers
from pij._models.model import Model, Options, Visitor
from pij._models.passes import Form, Passes

# The rows of one swap. A share is then known to about 0.02, or to 0.05 for costlier sequences.
_ROWS, _TEXTS = 2000, 300
_CHECKED_ROWS = 32


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `pij.intervene` that say what to do."""

    layers: str | Iterable[str] | None = None
    edit: Edit | None = None
    pairs: Any = None
    positions: Sequence[int] | None = None
    mask: Any = None
    rows: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        as_seeds([self.seed])
        least, whole = estimating.LEAST_ROWS, isinstance(self.rows, numbers.Integral)
        if self.rows is not None and not (whole and self.rows >= least):
            raise ValueError(f"rows must be a whole number from {least} up, not {self.rows!r}.")
        if self.edit is not None and not callable(self.edit):
            raise ValueError("edit must be a function of x, a concept's name and its new values.")
        listed = np.asarray([] if self.positions is None else self.positions)
        if listed.ndim != 1 or (listed.size and listed.dtype.kind not in "iu"):
            raise ValueError(f"positions must be a list of whole numbers, not {self.positions!r}.")

    def random(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng([self.seed, int(stream_for(*purpose))])


def gather(model: Model, given: Any, labels: Labels, request: Request) -> Effects:
    x = model.rows(given, request.mask)
    check_rows(f"'{labels.concepts[0].name}'", len(labels.values), "x", x.count)
    paired = {}
    if request.pairs is not None:
        pairs, places = patching.as_pairs(request.pairs, labels)
        labels = dataclasses.replace(labels, groups=patching.join_groups(labels.groups, pairs))
        order = request.random("pairs").permutation(len(pairs))
        for place in np.unique(places).tolist():
            own = pairs[order][places[order] == place]
            paired[place] = patching.of_pairs(x, own, labels, place)
    sample = studying.sample(labels, request.random("rows"))
    rows = request.rows or (_TEXTS if x.are_texts or isinstance(x.x, dict) else _ROWS)
    positions = None if request.positions is None else [*map(int, request.positions)]
    model.check(x, sample[:_CHECKED_ROWS])
    bar = tqdm(desc="Reading the layers", unit="row", leave=False, disable=None)
    with bar, model.sharing_cores():
        passes = Passes(model, x, bar)
        chosen = layers.find(passes, sample, request.layers)
        study = studying.run(passes, chosen, labels, sample)
        found = {}
        for place in range(len(labels.concepts)):
            rng = request.random("edits", place)
            real = paired.get(place) or patching.make_edits(
                study, request.mask, request.edit, labels, place, rng
            )
            if real is not None:
                found[place] = patching.measure(study, place, real, labels, rows, positions)
        quantiles = QuantileMap.of(study)
        left = [place for place in range(len(labels.concepts)) if place not in found]
        found |= estimating.estimate(study, left, quantiles, rows, request.random)
    each = [found[place] for place in range(len(found))]
    return _effects(study, labels, each, _predictor(study, labels, each, quantiles, request.edit))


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


def _predictor(
    study: Study, labels: Labels, found: list[Finding], quantiles: QuantileMap, edit: Edit | None
) -> Predictor:
    routes = []
    for place, (concept, one) in enumerate(zip(study.concepts, found, strict=True)):
        estimated = one.evidence == LABELS
        identified = not math.isnan(one.effect.flips.value) and matching.has_overlap(study, place)
        spelt = labels.as_given(place, np.arange(len(concept.labels or ()))).tolist()
        examples = [v if isinstance(v, str | int | float) else _as_text(v) for v in spelt]
        swaps = {layer: one.swaps.get(layer) for layer in study.layers.asked if estimated}
        routes.append(Route(one.evidence, identified, examples, one.swaps.get(None), swaps))
    model, imputer = study.passes.model, study.imputer
    form = None if imputer.layer is None else study.layers.forms[imputer.layer]
    fitted = study.layers.source, study.design, imputer, form, quantiles
    return Predictor(model.options, study.concepts, tuple(routes), *fitted, model, edit)


def _as_text(cell: Any) -> str | None:
    return None if pd.isna(cell) else str(cell)


def _effects(study: Study, labels: Labels, each: list[Finding], predictor: Predictor) -> Effects:
    found = {concept.name: one for concept, one in zip(study.concepts, each, strict=True)}
    flips = {name: one.effect.flips for name, one in found.items()}
    estimated = any(one.evidence == LABELS for one in each)
    return Effects(
        flips=flips,
        nats={name: one.effect.nats for name, one in found.items()},
        verdicts=verdicts(flips),
        evidence={name: one.evidence for name, one in found.items()},
        methods={name: one.method for name, one in found.items()},
        assumptions=list(estimating.ASSUMPTIONS) if estimated else [],
        checks={name: one.checks[None] for name, one in found.items() if None in one.checks},
        layers={layer: _of_layer(study, layer, found) for layer in study.layers.asked},
        examples={name: one.examples for name, one in found.items()},
        classes=findings.classes(study),
        rows=len(study.rows),
        columns=labels.accounts,
        warnings=[*labels.doubts, *(doubt for one in each for doubt in one.doubts)],
        _predictor=predictor,
    )


def _of_layer(study: Study, layer: str, found: dict[str, Finding]) -> LayerEffects:
    aside = ~study.fitting
    summary, groups = study.summaries[layer][aside], study.groups[aside]
    each = zip(study.concepts, study.probes(layer), study.values[aside].T, strict=True)
    return LayerEffects(
        {name: one.layers[layer].flips for name, one in found.items()},
        {name: one.layers[layer].nats for name, one in found.items()},
        {c.name: decodable_information(c, probe(summary), v, groups) for c, probe, v in each},
        {name: one.checks[layer] for name, one in found.items() if layer in one.checks},
        {name: one.positions[layer] for name, one in found.items() if layer in one.positions},
    )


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
