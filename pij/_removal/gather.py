"""From a model and its labels to a fix: divide the rows, train and choose an edit, and test it."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from pij._base.formatting import first_few
from pij._inputs.sheet import Sheet
from pij._interventions import edits, study
from pij._interventions import gather as intervening
from pij._interventions import labels as labelling
from pij._interventions.concepts import Concept, encode
from pij._interventions.labels import Labels
from pij._interventions.probes import Imputer
from pij._models import adapt, checking, layers
from pij._models.editing import Editable, Place
from pij._models.model import Model
from pij._models.options import NUMBERS
from pij._models.outputs import CLASSES, DECIDED, SMALL, Head
from pij._models.passes import Form, Passes
from pij._readings.reliance import CANNOT_TELL
from pij._removal import objective, search, tints, trial, truth
from pij._removal.fix import REMOVED, Choice, Fix
from pij._removal.lessons import Known

_MOST_LAYERS = 4
_NO_LAYERS = (
    "This model has no hidden layer that pij can edit. Retrain it without the concept's column, or "
    "with the rows weighted so that each class has the concept's values equally often, and check "
    "that with pij.intervene. If it is a network, pass the PyTorch or Flax module itself."
)


class Settings(NamedTuple):
    """The arguments of `pij.remove` that `pij.intervene` lacks."""

    names: str | Iterable[str]
    y: Any
    layer: str | Iterable[str] | None
    fold: bool
    steps: int | None


def gather(
    read: Callable[[Any], Model],
    given: Any,
    inputs: Any,
    concepts: Any,
    settings: Settings,
    request: intervening.Request,
) -> Fix:
    """`read` adapts a model with the user's options."""
    model = read(given)
    if (editable := adapt.editable(model)) is None:
        raise ValueError(_NO_LAYERS)
    x, sheet = model.rows(inputs, request.mask), labelling.sheet_of(concepts)
    labels, paired, _ = intervening.read(model, x, concepts, request)
    removed = _places(settings.names, labels)
    cells = sheet.cells[sheet.find(settings.y)] if isinstance(settings.y, str) else settings.y
    cells = None if cells is None else truth.cells_of(cells, x.count)
    editors = intervening.editors_of(model, x, labels, request, {*removed} - {*paired})
    paired = {place: pairs for place, pairs in paired.items() if place in removed}
    joined = edits.groups_to_split(labels.groups, paired.values(), truth.LEAST_GROUPS)
    labels = dataclasses.replace(labels, groups=joined)
    strata = [truth.codes_of(labels.concepts[p], labels.values[:, p])[0] for p in removed]
    if cells is not None and cells.nunique() * truth.LEAST_GROUPS < len(cells):
        strata.append(pd.factorize(cells)[0])
    parts = truth.divide(np.stack(strata, 1), labels.groups, labels.test, request.random("parts"))
    rows = request.random("fitted").permutation(np.flatnonzero(parts != truth.TEST))
    rows = rows if cells is None else rows[cells.notna().to_numpy()[rows]]
    if len(rows := rows[: study.MOST_ROWS]) < truth.LEAST_ROWS // 2:
        raise ValueError(f"Only {len(rows)} rows outside the test have a y. Give more, or no y.")
    checking.check_model(model, x, rows)
    bar = tqdm(desc="Running the model", unit="row", leave=False, disable=None)
    with bar, model.sharing_cores():
        passes = Passes(model, x, bar)
        places, form = _candidates(editable, passes, rows, settings)
        raw, summaries = passes.summaries(rows, form)
        head = Head.of(raw, model.declared, model.options)
        y = None if cells is None else truth.answers_of(cells, head)
        groups = None if y is None else truth.Cells.of(y, head, labels, removed)
        for column, place in enumerate(removed, 1):
            if groups is not None and place not in editors and place not in paired:
                groups.check_varies(column)
        # With nothing else to hold fixed, the class would be erased too. The decisions stand in.
        blind = y is None and len(removed) == len(labels.concepts) > len(editors) + len(paired)
        found = _filled(labels, head, y, blind, parts, rows, raw, *summaries.values())
        known = Known(labels, removed, editors, paired, *found)
        if known.labelled and not blind:
            held = labelling.read(
                *trial.with_target(known, cells, head), edited=bool(editors or paired)
            )
            held = dataclasses.replace(held, groups=labels.groups, test=parts != truth.TRAINING)
            editors = editors | tints.editors(passes, held, known.labelled, rows, request)
        taught = dataclasses.replace(known, editors=editors)
        rng = request.random("training")
        edit, tried = search.search(editable, passes, head, taught, places, settings.steps, rng)
    folded = edit is None or editable.folds(edit.place.layer)
    fixed, test = editable.edited(edit, folded), parts == truth.TEST
    tested = trial.tester(known, cells, head, test, request)
    before = tested(model, x)
    after = before if edit is None else tested(read(fixed), x)
    usual = rows, head.answers(raw)
    marks, verdicts, doubts = trial.judge(known, before, after, groups, test, *usual)
    if blind:
        unsure = [labels.concepts[place].name for place in known.labelled]
        verdicts |= {name: CANNOT_TELL for name in unsure if edit or verdicts[name] != REMOVED}
    return Fix(
        verdicts=verdicts,
        before=before,
        after=after,
        accuracy=marks.accuracy() if marks else None,
        worst_group=marks.worst_group() if marks else None,
        groups=marks.by_group() if marks else {},
        changed=trial.changed(before, after, test, labels.groups),
        folded=folded,
        choices=[Choice.of(*one) for one in tried],
        rows=int(test.sum()),
        columns=labels.accounts,
        warnings=doubts,
        edit=edit,
        _test=test,
        _digest=editable.digest(),
        _model=fixed,
    )


def _places(names: str | Iterable[str], labels: Labels) -> list[int]:
    every = [concept.name for concept in labels.concepts]
    listed = [*names] if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not listed:
        raise ValueError(f"Name what to remove, among {first_few([*map(repr, every)], 8)}.")
    sheet = Sheet(dict.fromkeys(every), np.zeros(0))
    return [*dict.fromkeys(every.index(sheet.find(name)) for name in listed)]


def _candidates(
    editable: Editable, passes: Passes, rows: np.ndarray, settings: Settings
) -> tuple[list[Place], dict[str, Form]]:
    """The layers to try, by default spread from first to last, and the middle one's form."""
    model, (batch, _) = passes.model, passes.x.batch(rows[:2])
    if not (every := model.layers(batch)):
        raise ValueError(_NO_LAYERS)
    if settings.layer is not None:
        names = [*layers.find(passes, rows, settings.layer).asked]
        if settings.fold and (name := next((n for n in names if not editable.folds(n)), None)):
            raise ValueError(f"'{name}' is no plain linear layer, so fold=True cannot edit it.")
    else:
        names = [*filter(editable.folds, every)] if settings.fold else model.stages(batch)
        traced, output = model.trace(passes.x, rows[0], names), passes.raw(rows[:2]).shape
        names = [n for n, one in traced.items() if one.calls == 1 and len(one.shape) > 1]
        names = [*filter(editable.has_weights, names)]
        stateful = layers.find(passes, rows, names[: layers.MAX_LAYERS]).stateful if names else ()
        names = [name for name in names if name not in stateful]
        names = names[:-1] if names and traced[names[-1]].shape == output else names
        if not names:
            raise ValueError(_NO_LAYERS)
        spread = np.linspace(0, len(names) - 1, _MOST_LAYERS).round().astype(int)
        names = [*dict.fromkeys(names[i] for i in spread)]
    middle = names[len(names) // 2]
    if any(len(model.traced[name].shape) < 2 for name in names):
        raise ValueError("A layer to edit must give several values for each row. Choose another.")
    return [*map(editable.place, names)], layers.find(passes, rows, [middle]).forms


def _filled(
    labels: Labels,
    head: Head,
    y: np.ndarray | None,
    blind: bool,
    parts: np.ndarray,
    rows: np.ndarray,
    raw: np.ndarray,
    features: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray], np.ndarray | None]:
    """The last fields of `Known`, from the model's run on `rows`."""

    def spread(values: np.ndarray, others: float = 0) -> np.ndarray:
        whole = np.full((len(parts), *values.shape[1:]), others, values.dtype)
        whole[rows] = values
        return whole

    concepts, values, wanted = [*labels.concepts], labels.values[rows], None
    if y is not None:
        knots = np.unique(np.nanquantile(y, np.linspace(0, 1, 5))) if head.kind == NUMBERS else None
        concepts.append(Concept("y", head.names if knots is None else None, knots, {}))
        values = np.c_[values, y[rows]]
        wanted = concepts[-1].encode(y) if knots is None else y[:, None] * SMALL / head.negligible
    elif blind and head.kind == CLASSES:
        concepts.append(Concept("decision", head.names, None, {}))
        values = np.c_[values, head.answers(raw)[:, DECIDED].argmax(axis=1)]
    known, fitting = encode(concepts, values), parts[rows] == truth.TRAINING
    imputer = Imputer.of(None, concepts, known, features, labels.groups[rows], fitting)
    blocks = [*map(spread, imputer(concepts, known, features))]
    return spread(parts[rows], -1), spread(objective.logits(head, raw)), blocks, wanted
