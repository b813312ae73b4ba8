"""Effects that are measured: the model runs on real edits, under every value of the concept."""

import math

import numpy as np
import pandas as pd

from pij._base.doubt import Doubt
from pij._interventions import edits, findings, patching
from pij._interventions.counterfactuals import MOST_KEPT, Counterfactuals, grid_of
from pij._interventions.edits import Editor
from pij._interventions.effects import EDIT, PAIRS
from pij._interventions.findings import Finding
from pij._interventions.labels import Labels
from pij._interventions.pairing import Pairs
from pij._interventions.patching import Plan
from pij._interventions.study import Study
from pij._models.outputs import Head
from pij._models.passes import Passes
from pij._models.rows import Rows

_MORE_EDITS = 4  # Times the `rows` of a layer's patch, as an edit costs one run for all layers.
# The edited rows of one concept: at least, at most, and between those as many as hold these values.
_LEAST_RUNS, _MOST_RUNS, _RUN_VALUES = 24_000, 150_000, 30_000_000
_MOST_PAIRS = 250_000
_QUANTILES = np.array([0, 2, 5, 10, 20, 35, 50, 65, 80, 90, 95, 98, 100]) / 100
_REFINEMENTS = 6  # Further values on a curve.
_MANY_UNEDITED = 0.05


def _units(study: Study, plan: Plan, values: int) -> int:
    """How many rows are edited, to each of so many values."""
    runs = np.clip(_RUN_VALUES // study.passes.x.size, _LEAST_RUNS, _MOST_RUNS)
    most = runs // max(values - 1, 1) if plan.given is None else _MORE_EDITS * plan.given
    return int(min(most, MOST_KEPT // (values * study.answers.shape[2])))


def answers_after(
    passes: Passes, edited: Rows, rows: np.ndarray, own: np.ndarray, changes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The answers of edited rows, and which differ from x. Only those are run.

    Streamed rows are not read twice to find out: they are taken to differ where `changes` says.
    """
    differ = changes if edited.streams else edited.differs(passes.x, rows)
    answers = own.copy()
    if differ.any():
        answers[differ] = passes.on(edited).answers(rows[differ])
    return answers, differ


def by_editing(
    study: Study, labels: Labels, place: int, editor: Editor, plan: Plan, rng: np.random.Generator
) -> Finding:
    passes, head, concept = study.passes, study.head, study.concepts[place]
    passes.say(f"Editing '{concept.name}'")
    every, count = labels.values[:, place], passes.x.count
    scored = np.ones(count, bool) if labels.test is None else labels.test
    is_number = concept.labels is None
    # A model can read the absence of a number from its own column, so that is one more value.
    coding = labels.codings[place] if editor.evidence != EDIT else None
    usable = scored & (~np.isnan(every) | (is_number and coding is not None and coding.is_plain))
    values = grid_of(every[scored], _QUANTILES) if is_number else np.arange(1.0 * concept.width)
    units = np.flatnonzero(usable[study.rows])[: _units(study, plan, len(values))]
    rows, own = study.rows[units], study.answers[units]
    source, groups, examples = every[rows], labels.groups[rows], []
    touched = np.zeros(len(rows), bool)

    def run(target: np.ndarray) -> tuple[np.ndarray, Rows]:
        edited, changes = editor.apply(target), target[rows] != source
        answers, differ = answers_after(passes, edited, rows, own, changes)
        touched[:] |= differ & changes
        after = (
            np.where(changes[:, None, None], answers, own) if (differ > changes).any() else answers
        )
        examples.extend(
            findings.largest(study, place, rows, (source, target[rows]), (own, after), edited, rows)
        )
        return answers, edited

    grid = np.empty((len(rows), len(values), *own.shape[1:]), own.dtype)
    for column, value in enumerate(values):
        grid[:, column] = run(np.full(count, value))[0]
    if is_number or plan.looks_inside(study):
        target = rng.choice(every[usable], count) if is_number else concept.other_values(every, rng)
    if is_number:
        examples.clear()
        after, edited = run(target)
        shown, seen = [*examples], [(source, own), (target[rows], after)]
        for _ in range(_REFINEMENTS):
            if (value := _furthest_off(head, values, grid, seen)) is None:
                break
            column = int(np.searchsorted(values, value))
            grid = np.insert(grid, column, run(np.full(count, value))[0], axis=1)
            values = np.insert(values, column, value)
        examples[:] = shown
        distances, moves = head.distances(own, after), head.moves(own, after)
    else:
        others = (source[:, None] != values) / (len(values) - 1)
        each = [
            np.vstack([head.distances(own, a), head.moves(own, a)]) for a in grid.swapaxes(0, 1)
        ]
        means = np.einsum("kfu,uk->fu", np.array(each), others)
        distances, moves = means[:2], means[2]
    table = Counterfactuals(head, values, rows, groups, own, grid, distances, moves)
    finding = Finding(editor.evidence, editor.method, table.effect(), table)
    finding.examples = findings.merged(examples)
    if editor.evidence == EDIT and (idle := 1 - touched.mean()) > _MANY_UNEDITED:
        finding.judged = table.take(touched)
        message = (
            f"edit left {idle:.0%} of the rows as they were, whatever the value of "
            f"'{concept.name}'. They count as no change in its figures, and not at all towards "
            '"unused". Extend the edit, or leave those rows out.'
        )
        finding.doubts.append(Doubt("unedited", message))
    if plan.looks_inside(study):
        edited, ends = edited if is_number else editor.apply(target), np.c_[source, target[rows]]
        pairs = Pairs(study, edited, rows, rows, own, groups, ends, plan.positions)
        patching.add(finding, concept.name, pairs, plan, rng)
    return finding


def _furthest_off(
    head: Head, values: np.ndarray, grid: np.ndarray, seen: list[tuple[np.ndarray, np.ndarray]]
) -> float | None:
    """The number whose answers lie furthest outside those of the grid's values on either side.

    `seen` has numbers [units] with their answers. So a band of values that the model treats apart
    gets onto the grid, though no quantile is in it. None means that the grid predicts them all.
    """
    found, units = [(1.0, math.nan)], np.arange(len(grid))
    for numbers, answers in seen:
        right = np.searchsorted(values, numbers).clip(1, len(values) - 1)
        sides = np.stack([grid[units, right - 1], grid[units, right]])
        near = np.clip(answers, sides.min(axis=0), sides.max(axis=0))
        off = head.moves(near, answers) + 2 * head.flips(near, answers)
        off[np.isnan(numbers) | np.isin(numbers, values)] = 0
        found.append((float(off.max()), float(numbers[off.argmax()])))
    number = max(found, key=lambda each: each[0])[1]
    return None if math.isnan(number) else number


def by_pairs(
    study: Study,
    labels: Labels,
    place: int,
    pairs: np.ndarray,
    plan: Plan,
    rng: np.random.Generator,
) -> Finding:
    """Each pair counts in both directions."""
    head, name, x = study.head, study.concepts[place].name, study.passes.x
    study.passes.say(f"Comparing the pairs of '{name}'")
    groups = edits.join_groups(labels.groups, pairs)
    pairs = pairs if labels.test is None else pairs[labels.test[pairs[:, 0]]]
    if not len(pairs):
        raise ValueError(f"No pair of '{name}' is in test=. Put some in it.")
    is_run = np.isin(pairs, study.rows).all()
    most = _MOST_PAIRS if is_run and plan.given is None else _units(study, plan, 3)
    pairs = rng.permutation(pairs)[: min(most, MOST_KEPT // (4 * len(head.names)))]
    before, after = pairs.ravel(), pairs[:, ::-1].ravel()
    own = _answers(study, before)
    new = own[np.arange(len(own)) ^ 1]
    values, source = np.unique(labels.values[before, place], return_inverse=True)
    ends = np.c_[source, source[np.arange(len(own)) ^ 1]]
    moved = head.distances(own, new), head.moves(own, new)
    table = Counterfactuals(head, values, before, groups[before], own, new[:, None], *moved, ends)
    finding = Finding(PAIRS, "your pairs", table.effect(), table)
    finding.examples = findings.largest(
        study, place, before[::2], tuple(values[ends[::2].T]), (own[::2], new[::2]), x, after[::2]
    )
    if plan.looks_inside(study):
        both = Pairs(study, x, before, after, own, groups[before], values[ends], plan.positions)
        patching.add(finding, name, both.take(np.arange(0, len(before), 2)), plan, rng)
    return finding


def _answers(study: Study, rows: np.ndarray) -> np.ndarray:
    """The answers for some rows of x, from the study where it has them."""
    lacking = np.setdiff1d(rows, study.rows)
    every = np.concatenate([study.rows, lacking])
    more = [study.passes.answers(lacking)] if len(lacking) else []
    return np.concatenate([study.answers, *more])[pd.Index(every).get_indexer(rows)]
