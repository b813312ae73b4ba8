"""From a model and its labels to the result, by the best evidence that each concept has."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from pij._base.seeds import as_seeds, stream_for
from pij._inputs.examples import check_rows
from pij._interventions import estimating, findings, matching, patching
from pij._interventions import study as studying
from pij._interventions.effects import LABELS, Edit, Effects, LayerEffects, verdicts
from pij._interventions.findings import Finding
from pij._interventions.labels import Labels
from pij._interventions.matching import QuantileMap
from pij._interventions.predictor import Predictor, Route
from pij._interventions.probes import decodable_information
from pij._interventions.study import Study
from pij._models import layers
from pij._models.model import Model
from pij._models.passes import Passes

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
