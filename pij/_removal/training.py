"""Training a low-rank edit of one layer, as in ReFT (Wu et al. 2024).

The model's weights stay fixed. The edit starts from conditional erasure where that helps. With real
edits, the weight of logit pairing doubles while too many validation rows flip to show it removed.

Training soon learns the few rows that go against a shortcut by heart, and then leaves part of it.
So for a concept that has only labels, the validation rows set one last number: how much to subtract
for the concept so that it shifts no logit, with the class and the other concepts held fixed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from pij._interventions.counterfactuals import FEW_FLIPS
from pij._models.editing import LayerEdit, Place
from pij._removal import erasure, lessons, objective
from pij._removal.erasure import Basis
from pij._removal.lessons import Batch, Seen
from pij._removal.validation import Validation, total

_RANK = 16  # Beside that of the erasure. From 4 to 64 it made little difference.
_RATE, _AVERAGING = 0.02, 0.9
_CHECKS = 8  # Times that an edit is scored in a whole run.
_MOST_FIRMNESS = 8
_AVERAGED = 3  # Levelled edits in one fix. Each has other rows, so their mean has less noise.
_LEVELLINGS = 3


class Factors(NamedTuple):
    """An edit z + z @ reader @ writer + offset, in the coordinates of a `Basis`."""

    reader: Any
    writer: Any
    offset: Any


def _arrays(factors: Factors, basis: Basis, shifts: bool) -> tuple[Any, Any, Any]:
    reader, writer = basis.into @ factors.reader, factors.writer @ basis.back
    return reader, writer, shifts * (factors.offset @ basis.back - basis.centre @ reader @ writer)


@jax.jit
def _step(state: Any, basis: Basis, shifts: bool, gradients: Any, rate: float) -> Any:
    """Adam, with a moving average of the factors (Polyak and Juditsky 1992)."""
    factors, moments, average = state
    (gradient,) = jax.vjp(lambda own: _arrays(own, basis, shifts), factors)[1](gradients)
    updates, moments = optax.scale_by_adam().update(gradient, moments)
    factors = jax.tree.map(lambda one, update: one - rate * update, factors, updates)
    average = optax.incremental_update(factors, average, 1 - _AVERAGING)
    return (factors, moments, average), _arrays(factors, basis, shifts)


class Tried(NamedTuple):
    """An edit, or None for doing nothing, with its loss on the validation rows."""

    edit: LayerEdit | None
    steps: int
    loss: float


class Candidate:
    """The training of one edit. `promise` is the least that it has had."""

    def __init__(
        self,
        validation: Validation,
        batches: Sequence[Batch],
        place: Place,
        seen: Seen,
        rng: np.random.Generator,
    ) -> None:
        self._validation, self._batches, self._place, self._steps = validation, batches, place, 0
        self._shifts = validation.run.editable.takes_offset(place.layer)
        self._basis = basis = Basis.of(np.concatenate(seen.points), self._shifts)
        points, blocks = np.concatenate(seen.means), lessons.blocks_of(batches)
        points = (points - basis.centre) @ basis.into
        reader, directions = erasure.conditional(points, blocks, validation.known.removed)
        self._firmness = 1.0
        self._reader, width = reader, len(reader)
        self._best = Factors(reader, -directions, np.zeros(width)), 0
        erased = validation.logits(self._edit(self._best[0]))
        self.promise = validation.promise(erased)
        helps = validation.loss(erased) < validation.loss(validation.logits(None))
        more = max(min(_RANK, width - len(directions)), 0)
        readers = np.hstack([reader, rng.normal(size=(width, more)) / np.sqrt(width)])
        writers = np.vstack([-directions * helps, np.zeros((more, width))])
        start = Factors(*(one.astype(np.float32) for one in (readers, writers, np.zeros(width))))
        zeros = jax.tree.map(np.zeros_like, start)
        self._state = start, optax.ScaleByAdamState(np.int32(0), zeros, zeros), start

    def _edit(self, factors: Factors) -> LayerEdit:
        arrays = _arrays(Factors(*map(np.asarray, factors)), self._basis, self._shifts)
        return LayerEdit(self._place, *(one.astype(np.float32) for one in arrays))

    def train(self, until: int, steps: int) -> None:
        """Goes on to step `until` of a run of so many steps."""
        run, edit = self._validation.run, self._edit(self._state[0])
        link = objective.Link.of(self._validation.head)
        run.bar.set_description_str(f"Training an edit of '{self._place.layer}'")
        while self._steps < until:
            batch = self._batches[self._steps % len(self._batches)]
            raw, pulls = zip(*(run(side, edit, True) for side in batch.sides), strict=True)
            wanted = (
                np.stack([getattr(s, n) for s in batch.sides]) for n in ("targets", "offsets")
            )
            outer = objective.gradient(link, np.stack(raw), *wanted, batch.weights, self._firmness)
            inner = total([pull(own) for pull, own in zip(pulls, np.asarray(outer), strict=True)])
            self._steps += 1
            rate = _RATE * min(self._steps / 5, 1, 2 * (1 - self._steps / (steps + 1)))
            self._state, arrays = _step(self._state, self._basis, self._shifts, inner, rate)
            edit = LayerEdit(self._place, *map(np.asarray, arrays))
            if self._steps == until or self._steps % max(steps // _CHECKS, 1) == 0:
                logits = self._validation.logits(self._edit(self._state[2]))
                if self._validation.flips(logits) > FEW_FLIPS / 2:
                    self._firmness = min(2 * self._firmness, _MOST_FIRMNESS)
                if (promise := self._validation.promise(logits)) < self.promise:
                    self.promise, self._best = promise, (self._state[2], self._steps)

    def finished(self) -> Tried:
        """Its best edit, levelled by Newton's method along one direction."""
        validation, (factors, steps) = self._validation, self._best
        edit = self._edit(factors)
        logits = validation.logits(edit)
        shifts, chance = validation.shifts(logits), validation.chance(logits) / _AVERAGED
        if not np.square(shifts).sum() > chance:
            return Tried(edit, steps, validation.loss(logits))

        def with_writer(writer: np.ndarray) -> LayerEdit:
            readers = np.hstack([factors.reader, self._reader])
            return self._edit(Factors(readers, np.vstack([factors.writer, writer]), factors.offset))

        count, basis = self._reader.shape[1], self._basis
        _, writer, offset = validation.pull(with_writer(0 * self._reader.T), shifts)
        read = self._shifts * basis.centre @ basis.into @ self._reader
        slope = (writer[-count:] - np.outer(read, offset)) @ basis.back.T
        # What may be chance is left, as by the estimator of James and Stein (1961).
        excess = shifts * (1 - chance / np.square(shifts).sum())
        whole = least = np.square(excess).sum()
        size = np.sum(excess * shifts) / max(np.square(slope).sum(), 1e-30)
        for _ in range(_LEVELLINGS):
            moved = validation.logits(other := with_writer(-size * slope))
            left = validation.shifts(moved) - shifts + excess
            if np.square(left).sum() < least:
                edit, logits, least = other, moved, np.square(left).sum()
            if least < 0.01 * whole:
                break
            size /= np.clip(np.nan_to_num(1 - np.sum(left * excess) / whole, nan=4), 0.25, 4)
        return Tried(edit, steps, validation.loss(logits))
