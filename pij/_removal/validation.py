"""Running batches under an edit, and scoring it on the validation rows."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pij._interventions.effects import LABELS
from pij._models.editing import Editable, LayerEdit, low_rank
from pij._models.outputs import Head
from pij._removal import lessons, objective
from pij._removal.lessons import Batch, Known, Side
from pij._stats.linear import ridge


@dataclasses.dataclass(frozen=True)
class Runner:
    """Runs the sides of batches under an edit."""

    editable: Editable
    bar: Any

    def __call__(self, side: Side, edit: LayerEdit, differentiates: bool) -> tuple[np.ndarray, Any]:
        """Its outputs, and the way from a gradient for those to one for the edit's arrays."""
        raw, pulls = np.empty_like(side.raw, np.float32), []
        for some, recording in side.recordings:
            given = side.x, side.rows[some], edit.place, low_rank, edit.arrays, recording
            raw[some], pull = self.editable.run(*given, differentiates)
            pulls.append((some, pull))
        self.bar.update(len(raw))
        return raw, lambda outer: total([pull(np.asarray(outer)[some]) for some, pull in pulls])


def total(each: Sequence[Sequence[np.ndarray]]) -> tuple[np.ndarray, ...]:
    return tuple(np.nan_to_num(np.sum(parts, axis=0)) for parts in zip(*each, strict=True))


@dataclasses.dataclass(frozen=True)
class Validation:
    """Its arrays have the rows of all the batches' sides, in order."""

    run: Runner
    head: Head
    known: Known
    batches: Sequence[Batch]

    @functools.cached_property
    def _regression(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All the encodings [rows, k], a map [k, rows] to their slopes, and a mask [k].

        That marks the concepts with only labels.
        """
        blocks = [block - block.mean(axis=0) for block in lessons.blocks_of(self.batches)]
        own = np.concatenate(
            [[p in self.known.labelled] * b.shape[1] for p, b in enumerate(blocks)]
        )
        matrix = np.hstack(blocks)
        return matrix, ridge(matrix.T @ matrix, matrix.T, 0.1), own

    def logits(self, edit: LayerEdit | None) -> np.ndarray:
        sides = lessons.sides_of(self.batches)
        raw = [side.raw if edit is None else self.run(side, edit, False)[0] for side in sides]
        return objective.logits(self.head, np.concatenate(raw))

    def shifts(self, logits: np.ndarray) -> np.ndarray:
        """What the concepts with only labels add to each row's logits."""
        matrix, slopes, own = self._regression
        return matrix[:, own] @ (slopes[own] @ logits)

    def chance(self, logits: np.ndarray) -> float:
        """The sum of the squares of `shifts` that sampling error alone would give."""
        matrix, slopes, own = self._regression
        variance = (logits - matrix @ (slopes @ logits)).var(axis=0).sum()
        return variance * np.sum(
            (matrix[:, own].T @ matrix[:, own]) * (slopes[own] @ slopes[own].T)
        )

    def _by_batch(self, logits: np.ndarray) -> Iterator[tuple[Batch, np.ndarray]]:
        """With its logits [sides, rows, outputs]."""
        for batch in self.batches:
            count = len(batch.sides) * len(batch.weights)
            yield batch, logits[:count].reshape(len(batch.sides), -1, logits.shape[1])
            logits = logits[count:]

    def loss(self, logits: np.ndarray, power: float = 1.0) -> float:
        losses, weights = [], []
        for batch, own in self._by_batch(logits):
            targets = np.stack([side.targets for side in batch.sides])
            losses.append(objective.faults(self.head, own, targets))
            weights.append(batch.weights**power)
        return float(np.average(np.concatenate(losses), weights=np.concatenate(weights)))

    def flips(self, logits: np.ndarray) -> float:
        """The share of the rows with a real edit whose decision changes with it."""
        estimated = {None, *(p for p, one in self.known.editors.items() if one.evidence == LABELS)}
        each = [own for batch, own in self._by_batch(logits) if batch.edited not in estimated]
        return float(np.mean([objective.flips(self.head, own).mean() for own in each] or 0))

    def promise(self, logits: np.ndarray) -> float:
        """The loss once the shifts are gone. Common groups then tell much, so they weigh more."""
        return self.loss(logits - self.shifts(logits), 0.5)

    def pull(self, edit: LayerEdit, shifts: np.ndarray) -> tuple[np.ndarray, ...]:
        """The gradient of half the sum of the squares of the edit's `shifts`."""
        matrix, slopes, own = self._regression
        outer, each = slopes[own].T @ (matrix[:, own].T @ shifts), []
        for side in lessons.sides_of(self.batches):
            raw, pull = self.run(side, edit, True)
            each.append(
                pull(objective.pulled(objective.Link.of(self.head), raw, outer[: len(raw)]))
            )
            outer = outer[len(raw) :]
        return total(each)
