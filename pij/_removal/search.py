"""Choosing an edit: its layer and its size, or none at all.

Each layer's edit is trained for a short trial, and the most promising is trained to the end. With
labels alone, the few rows that go against the shortcut are all that teach. So that edit is trained
twice more with other rows to validate on, and the three are averaged (Wortsman et al. 2022).
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pij._models.editing import Editable, LayerEdit, Place
from pij._models.outputs import Head
from pij._models.passes import Passes
from pij._removal import lessons, truth
from pij._removal.lessons import Known
from pij._removal.training import Candidate, Tried
from pij._removal.validation import Runner, Validation
from pij._stats.splits import halves

_LARGE_ROW, _MANY_WEIGHTS = 2**13, 2_000_000  # A text counts as a large row.
_TRIAL = 4  # A trial is a quarter of the steps.


class Effort(NamedTuple):
    """The steps of training, the rows in each, and the most rows to train and to choose on."""

    steps: int
    batch: int
    training: int
    validation: int


_SMALL, _LARGE = Effort(300, 128, 16_384, 4096), Effort(160, 32, 1024, 256)


def search(
    editable: Editable,
    passes: Passes,
    head: Head,
    known: Known,
    places: Sequence[Place],
    steps: int | None,
    rng: np.random.Generator,
) -> tuple[LayerEdit | None, list[Tried]]:
    """The edit, and what was tried: doing nothing, and then each layer."""
    x = passes.x
    effort = _LARGE if x.size >= _LARGE_ROW or editable.size() > _MANY_WEIGHTS else _SMALL
    # A step holds the graphs of all its rows, so it takes at most four of the model's batches.
    size = min(effort.batch, 4 * len(next(passes.batches(np.arange(x.count)))))
    steps = steps or effort.steps

    def prepared(known: Known, places: Sequence[Place]) -> tuple[Validation, Any, Any]:
        most = {truth.TRAINING: effort.training, truth.VALIDATION: effort.validation}
        taught, chosen = (lessons.batches(known, head, x, *one, size, rng) for one in most.items())
        if not (taught and chosen):
            raise ValueError("Too few pairs lie within a group to train and choose on. Give more.")
        seen = lessons.record(editable, passes, taught, chosen, places, rng)
        lessons.set_targets(known, head, [*taught, *chosen])
        return Validation(Runner(editable, passes.bar), head, known, chosen), taught, seen

    validation, taught, seen = prepared(known, places)
    tried = [Tried(None, 0, validation.loss(validation.logits(None)))]
    if lessons.is_negligible(known, head, [*taught, *validation.batches]):
        return None, tried
    candidates = [Candidate(validation, taught, place, seen[place], rng) for place in places]
    for one in candidates:
        one.train(steps // _TRIAL, steps)
    min(candidates, key=lambda one: one.promise).train(steps, steps)
    tried += [one.finished() for one in candidates]
    edit, enough, _ = min(tried, key=lambda one: one.loss)
    if edit is None or not known.labelled:
        return edit, tried
    edits, half, trains = [edit], halves(known.labels.groups), known.parts == truth.TRAINING
    for aside in trains & half, trains & ~half:
        candidates.clear()  # With the batches, they hold the recorded layers.
        del validation, taught
        parts = np.where(known.parts < 0, -1, np.where(aside, truth.VALIDATION, truth.TRAINING))
        validation, taught, seen = prepared(dataclasses.replace(known, parts=parts), [edit.place])
        candidates.append(Candidate(validation, taught, edit.place, seen[edit.place], rng))
        if enough:  # Training has been chosen over erasure alone, which would spoil the mean.
            candidates[0].promise = np.inf
        candidates[0].train(min(2 * enough, steps), steps)
        edits.append(candidates[0].finished().edit or edit)
    readers, writers, offsets = zip(*(one.arrays for one in edits), strict=True)
    mean = np.hstack(readers), np.vstack(writers) / len(edits), np.mean(offsets, axis=0)
    return LayerEdit(edit.place, *mean).reduced(), tried
