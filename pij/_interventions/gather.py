"""From a model and its labels to the result, by the best evidence that each concept has."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from pij._base.checks import check_whole
from pij._base.doubt import Doubt
from pij._base.formatting import first_few
from pij._base.seeds import as_seeds, stream_for
from pij._inputs import containers, division
from pij._inputs.examples import check_rows
from pij._interventions import (
    coding,
    edits,
    estimating,
    judging,
    matching,
    measuring,
    positions,
    subgroups,
)
from pij._interventions import labels as labelling
from pij._interventions import study as studying
from pij._interventions.effects import COLUMN, EDIT, LABELS, Edit, Effects, LayerEffects
from pij._interventions.findings import Finding
from pij._interventions.labels import Labels
from pij._interventions.live import Live
from pij._interventions.matching import QuantileMap
from pij._interventions.patching import Plan
from pij._interventions.predictor import Predictor, Route
from pij._interventions.probes import decodable_information
from pij._interventions.study import Study
from pij._models import checking, layers
from pij._models.model import Model
from pij._models.options import AUTO
from pij._models.outputs import CLASSES, DECIDED
from pij._models.parts import KINDS, Part
from pij._models.passes import Passes
from pij._models.rows import Rows

# The rows of one swap. A share is then known to about 0.02, or to 0.05 for costlier sequences.
_ROWS, _TEXTS = 2000, 300
_MOST_RANK = 256


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `pij.intervene` that say what to do."""

    layers: str | Iterable[str] | None = None
    edit: Edit | None = None
    pairs: Any = None
    positions: Any = None
    by: Any = None
    groups: Any = None
    test: Any = None
    kinds: Any = None
    mask: Any = None
    rows: int | None = None
    seed: int = 0
    rank: int | None = None

    def __post_init__(self) -> None:
        as_seeds([self.seed])
        least, whole = estimating.LEAST_ROWS, isinstance(self.rows, numbers.Integral)
        if self.rows is not None and not (whole and self.rows >= least):
            raise ValueError(f"rows must be a whole number from {least} up, not {self.rows!r}.")
        if self.edit is not None and not callable(self.edit):
            raise ValueError("edit must be a function of x, a concept's name and its new values.")
        positions.checked(self.positions)
        if self.rank is not None:
            check_whole("rank", self.rank, 1, _MOST_RANK)
            if self.layers is None:
                raise ValueError("rank= needs layers=, with the names of the layers to search.")

    def random(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng([self.seed, int(stream_for(*purpose))])

    def plan(self, x: Rows) -> Plan:
        costly = x.are_texts or x.streams or isinstance(x.x, dict)
        tokens = positions.in_tokens(positions.checked(self.positions), x)
        return Plan(self.rows or (_TEXTS if costly else _ROWS), self.rows, tokens, (), self.rank)


def read(
    model: Model, x: Rows, concepts: Any, request: Request
) -> tuple[Labels, dict[int, np.ndarray], dict[str, subgroups.Named]]:
    """The labels, each concept's pairs, and the named subgroups."""
    tables, pairs = [labelling.sheet_of(concepts), x.x], request.pairs
    held, sets = division.read(request.groups, request.test, tables), None
    if isinstance(pairs, str) or (pairs is not None and _is_column(pairs, x.count)):
        sets = division.read(pairs, None, tables)
        held = held._replace(named=held.named + sets.named)
    edited = pairs is not None or request.edit is not None
    inputs = {} if model.options.image else coding.columns_of(x.x)
    labels = labelling.read(tables[0], request.kinds, held, inputs, edited)
    check_rows(f"'{labels.concepts[0].name}'", len(labels.values), "x", x.count)
    if sets is not None and sets.groups is not None:
        pairs = edits.pairs_within(sets.groups, labels.values, [*sets.columns, "pairs"][0])
    paired = {} if pairs is None else edits.as_pairs(pairs, labels, model)
    return labels, paired, subgroups.named(request.by, tables, x.count)


def editors_of(
    model: Model, x: Rows, labels: Labels, request: Request, places: Iterable[int]
) -> dict[int, edits.Editor]:
    """Of those concepts that can be edited."""
    given = model, x, request.mask, request.edit, labels
    each = {p: edits.editor(*given, p, request.random("editor", p)) for p in sorted(places)}
    return {place: editor for place, editor in each.items() if editor}


def _is_column(pairs: Any, rows: int) -> bool:
    return containers.to_numpy("pairs", pairs).shape == (rows,)


def gather(model: Model, given: Any, concepts: Any, request: Request) -> Effects:
    x = model.rows(given, request.mask)
    labels, paired, named = read(model, x, concepts, request)
    places, plan = range(len(labels.concepts)), request.plan(x)
    editors = editors_of(model, x, labels, request, {*places} - {*paired})
    left = [place for place in places if place not in paired and place not in editors]
    groups = edits.groups_to_split(labels.groups, paired.values(), studying.MIN_GROUPS)
    fitted = dataclasses.replace(labels, groups=groups)
    sample = studying.sample(fitted, bool(left), request.random("rows"))
    if labels.test is not None and not (left or paired or request.layers):  # Nothing is fitted.
        sample, fitted = sample[labels.test[sample]], dataclasses.replace(fitted, test=None)
    checking.check_model(model, x, sample)
    bar = tqdm(desc="Running the model", unit="row", leave=False, disable=None)
    with bar, model.sharing_cores():
        passes = Passes(model, x, bar)
        wanted, parts = _layers_or_parts(passes, sample, request, bool(editors or paired))
        chosen, plan = layers.find(passes, sample, wanted, bool(left)), plan._replace(parts=parts)
        _check_patchable(model, chosen, plan)
        study = studying.run(passes, chosen, fitted, sample, swaps=bool(left))
        found = {}
        for place, editor in editors.items():
            rng = request.random("edits", place)
            found[place] = measuring.by_editing(study, labels, place, editor, plan, rng)
        for place, pairs in paired.items():
            rng = request.random("pairs", place)
            found[place] = measuring.by_pairs(study, labels, place, pairs, plan, rng)
        quantiles = QuantileMap.of(study) if left or paired else None
        if quantiles is not None:
            found |= estimating.estimate(study, left, quantiles, plan.rows, request.random)
    each = [found[place] for place in places]
    evidence = [one.evidence for one in each]
    ran = study.rows, study.answers, request.seed
    live = Live(model, x, study.head, labels, evidence, editors, *ran)
    return _effects(study, each, named, _predictor(study, each, quantiles, request.edit, live))


def _layers_or_parts(
    passes: Passes, rows: np.ndarray, request: Request, edited: bool
) -> tuple[Any, list[Part]]:
    """The names of layers, or else the parts that "heads", "branches" and "blocks" stand for."""
    model, wanted = passes.model, request.layers
    wanted = [*wanted] if isinstance(wanted, Iterable) and not isinstance(wanted, str) else wanted
    listed = wanted if isinstance(wanted, list) else [wanted]
    kinds = [one for one in KINDS if one in listed]
    if kinds and {*kinds} <= {*model.layers(passes.x.batch(rows[:2])[0])}:
        kinds = []  # The model has modules of those names.
    if (kinds or request.rank or isinstance(request.positions, Mapping)) and not edited:
        raise ValueError(
            "Heads, branches, subspaces and named positions are patched from real edits. Give "
            'pairs= or edit=; or from labels alone, use layers="all".'
        )
    if not kinds:
        return wanted, []
    if len({*listed}) > len(kinds) or request.rank:
        raise ValueError(f"layers={kinds[0]!r} goes with neither rank= nor the names of layers.")
    return None, model.find_parts(passes.x, rows[0], kinds)


def _check_patchable(model: Model, chosen: layers.Layers, plan: Plan) -> None:
    if isinstance(plan.positions, Mapping) and not (chosen.asked or plan.parts):
        raise ValueError('Positions need layers=, such as "heads" or "blocks".')
    if plan.rank and not hasattr(model, "differentiating"):
        raise ValueError("rank= is for a PyTorch or Transformers model.")
    for layer in chosen.asked if plan.rank else ():
        traced = model.traced[layer]
        if traced.main != (0, 0) or len(traced.shape) not in (2, 3) or layer in chosen.stateful:
            raise ValueError(
                f"For rank=, a layer must give [rows, width] or [rows, tokens, width], and nothing "
                f"else that the model uses. Choose another than '{layer}'."
            )


def _predictor(
    study: Study, found: list[Finding], quantiles: QuantileMap | None, edit: Edit | None, live: Live
) -> Predictor:
    routes, labels = [], live.labels
    for place, (concept, one) in enumerate(zip(study.concepts, found, strict=True)):
        identified = not math.isnan(one.effect.flips.value)
        if one.evidence not in (EDIT, COLUMN):
            identified = identified and matching.has_overlap(study, place)
        spelt = labels.as_given(place, np.arange(len(concept.labels or ()))).tolist()
        asked = study.layers.asked if one.evidence == LABELS else ()
        swaps = one.swaps.get(None), {layer: one.swaps.get(layer) for layer in asked}
        coded = labels.codings[place] if one.evidence == COLUMN else None
        coded = None if coded is None or coded.is_plain else coded.plain()
        routes.append(
            Route(one.evidence, identified, [*map(coding.as_plain, spelt)], *swaps, coded)
        )
    fitted: tuple[Any, Any, Any, Any, Any] = None, None, None, None, None
    if quantiles is not None:
        layer = study.imputer.layer
        form = None if layer is None else study.layers.forms[layer]
        fitted = study.layers.source, study.design, study.imputer, form, quantiles
    model = live.model
    return Predictor(
        model.options, study.concepts, tuple(routes), *fitted, study.head, model, edit, live
    )


def _effects(
    study: Study, each: list[Finding], named: dict[str, subgroups.Named], predictor: Predictor
) -> Effects:
    assert predictor.live is not None
    labels, found = (
        predictor.live.labels,
        dict(zip((c.name for c in study.concepts), each, strict=True)),
    )
    judged = judging.judge(predictor.live, each, named)
    estimated = any(one.evidence == LABELS for one in each)
    doubts = [*labels.doubts, *_doubts(study), *(doubt for one in each for doubt in one.doubts)]
    return Effects(
        flips={name: one.effect.flips for name, one in found.items()},
        nats={name: one.effect.nats for name, one in found.items()},
        verdicts=judged.verdicts,
        evidence={name: one.evidence for name, one in found.items()},
        methods={name: one.method for name, one in found.items()},
        assumptions=list(estimating.ASSUMPTIONS) if estimated else [],
        checks={name: one.checks[None] for name, one in found.items() if None in one.checks},
        layers={layer: _of_layer(study, layer, found) for layer in study.layers.asked},
        sites={name: one.sites for name, one in found.items() if one.sites is not None},
        circuits={name: one.circuit for name, one in found.items() if one.circuit},
        examples={name: one.examples for name, one in found.items()},
        classes=list(study.head.names),
        rows=len(study.rows),
        columns=labels.accounts,
        warnings=doubts,
        _predictor=predictor,
        outputs=study.head.kind,
        directions=judged.directions,
        worst=judged.worst,
        proxies=judged.proxies,
        _tables={name: one.table for name, one in found.items() if one.table is not None},
        _subgroups=named,
        _unsure=tuple(name for name, one in found.items() if not one.supported),
        _digests={name: labels.digest(place) for place, name in enumerate(found)},
    )


def _doubts(study: Study) -> list[Doubt]:
    found, model = [], study.passes.model
    if left_out := study.layers.left_out:
        causes = first_few([f"'{name}', which {why}" for name, why in left_out.items()], 5, "; ")
        found.append(Doubt("layer_left_out", f'layers="all" leaves out {causes}.'))
    guessed = model.options.outputs == AUTO and model.declared.kind is None
    if guessed and study.head.kind == CLASSES and not np.ptp(study.answers[:, DECIDED], 0).any():
        message = (
            "Read as logits, the outputs give every row the same decision. If the model predicts a "
            'number, pass outputs="numbers"; to confirm, pass outputs="logits".'
        )
        found.append(Doubt("one_decision", message))
    return found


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
        {name: one.subspaces[layer] for name, one in found.items() if layer in one.subspaces},
    )
