"""Testing a model and its fixed copy on the held-out rows."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._inputs.fields import CATEGORICAL, CONTINUOUS
from pij._interventions import gather as intervening
from pij._interventions.counterfactuals import mean_effect
from pij._interventions.effects import LABELS, Effects
from pij._models.model import Model
from pij._models.options import NUMBERS
from pij._models.outputs import CLASSES, DECIDED, Head
from pij._models.rows import Rows
from pij._removal import proof, truth
from pij._removal.lessons import Known


def with_target(known: Known, y: pd.Series | None, head: Head) -> tuple[dict[str, Any], Any]:
    """The concepts and their kinds. A swap must hold y fixed, so y is one unless another does."""
    labels = known.labels
    each = zip(labels.concepts, labels.cells, strict=True)
    concepts = {one.name: cells.reset_index(drop=True) for one, cells in each}
    kinds = {one.name: CATEGORICAL if one.labels else CONTINUOUS for one in labels.concepts}
    kept = [own for place, own in enumerate(labels.values.T) if place not in known.removed]
    if y is not None and known.labelled and not any(_settles(own, y) for own in kept):
        name = "y" if "y" not in concepts else "y (the target)"
        concepts[name], kinds[name] = y, CONTINUOUS if head.kind == NUMBERS else CATEGORICAL
    return concepts, kinds


def tester(
    known: Known, y: pd.Series | None, head: Head, test: np.ndarray, request: intervening.Request
) -> Callable[[Model, Rows], Effects]:
    """`intervene` on the test rows."""
    labels, edit, pairs = known.labels, request.edit, None
    (table, kinds), named = with_target(known, y, head), [one.name for one in labels.concepts]
    if known.pairs:
        pairs = np.vstack([*known.pairs.values()])
        pairs = pairs[test[pairs].all(axis=1)]

    def edit_named(x: Any, name: str, values: Any, rows: Any) -> Any:
        assert edit is not None
        more = {"rows": rows} if "rows" in inspect.signature(edit).parameters else {}
        return edit(x, name, values, **more) if name in named else None

    own = dataclasses.replace(
        request, edit=edit and edit_named, pairs=pairs, groups=labels.groups, test=test, kinds=kinds
    )
    return functools.partial(intervening.gather, concepts=table, request=own)


def _settles(values: np.ndarray, y: pd.Series) -> bool:
    """Whether y is a function of those labels, as a digit's parity is."""
    counts = y.groupby(values).nunique()
    is_whole = not np.isnan(values).any()
    return is_whole and len(counts) * 2 < len(y) and bool((counts <= 1).all())


def judge(
    known: Known,
    before: Effects,
    after: Effects,
    groups: truth.Cells | None,
    test: np.ndarray,
    rows: np.ndarray,
    answers: np.ndarray,
) -> tuple[proof.Marks | None, dict[str, str], list[Doubt]]:
    """`answers` are the original model's for `rows`, which lie outside the test."""
    labels, edited = known.labels, after is not before
    marks = None
    if groups is not None and before.outputs == CLASSES:
        marks = _marks(before, after, groups, labels.groups, test)
    verdicts = {}
    for column, name in enumerate((labels.concepts[place].name for place in known.removed), 1):
        narrows = bounded = False
        if marks is not None and groups is not None and after.evidence[name] == LABELS:
            narrows = marks.narrows(column, _usual(groups, column, rows, answers))
            bounded = marks.bounds_flips()
        verdicts[name] = proof.verdict(name, before, after, narrows, bounded, edited)
    named = [d for d in after.warnings if any(f"'{name}'" in d.message for name in verdicts)]
    named = [doubt for doubt in named if doubt.code != "outputs_only"]  # Its interval says so.
    return marks, verdicts, [*dict.fromkeys(labels.doubts + named), *_doubts(known, marks)]


def _tested(before: Effects, after: Effects, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The test rows that both ran, and their answers [2, rows, 2, outputs]."""
    one, two = (each._predictor.live for each in (before, after))
    assert one is not None and two is not None
    rows, first, second = np.intersect1d(one.rows, two.rows, return_indices=True)
    return rows[test[rows]], np.stack([one.answers[first], two.answers[second]])[:, test[rows]]


def _marks(
    before: Effects, after: Effects, cells: truth.Cells, groups: np.ndarray, test: np.ndarray
) -> proof.Marks | None:
    rows, answers = _tested(before, after, test)
    codes = cells.codes[rows]
    right = 1.0 * (answers[:, :, DECIDED].argmax(axis=2) == codes[:, 0])
    own = dataclasses.replace(cells, codes=codes)
    return proof.Marks(right, own, groups[rows]) if (codes[:, 0] >= 0).any() else None


def _usual(cells: truth.Cells, column: int, rows: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """For each class, the value of one concept with which the model is most often right."""
    classes, values = cells.codes[rows, 0], cells.codes[rows, column]
    right, counts = np.zeros((2, answers.shape[2], len(cells.words[column][1]) + 1))
    np.add.at(right, (classes, values), answers[np.arange(len(rows)), DECIDED, classes])
    np.add.at(counts, (classes, values), 1)
    return (right / (counts + 2))[:, :-1].argmax(axis=1)


def changed(before: Effects, after: Effects, test: np.ndarray, groups: np.ndarray) -> Estimate:
    rows, answers = _tested(before, after, test)
    head = before._predictor.head
    assert head is not None
    return mean_effect(head.distances(*answers), groups[rows]).flips


def _doubts(known: Known, marks: proof.Marks | None) -> list[Doubt]:
    found = []
    if known.y is None and known.labelled:
        message = (
            "With labels alone and no y, whatever unnamed thing goes with the concept counts as "
            "the concept, and that may be the class itself. Pass y=, edit= or pairs=."
        )
        found.append(Doubt("no_target", message))
    if marks is not None and marks.loses():
        message = (
            "The fixed model is less accurate even with the groups weighted equally, so it has "
            "lost more than a shortcut. Give more rows, or retrain the model without the concept."
        )
        found.append(Doubt("accuracy_lost", message))
    if marks is not None and len(marks.by_group()) < np.prod(
        [len(w) for _, w in marks.cells.words]
    ):
        message = (
            "Some groups have no held-out row, so worst_group may be too high. Add rows of each "
            "class with each value of the concept."
        )
        found.append(Doubt("empty_group", message))
    return found
