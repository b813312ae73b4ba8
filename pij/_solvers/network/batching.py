"""Which examples each row of a task shows.

Networks that look at one example run on a flat list of them, and only the head's last step sees
them laid out in rows. So padding costs little, and so does a picture that is in many questions.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij._base.types import AnyArray, Tree
from pij._engine.feeding import Streamed, is_streamed
from pij._readings.task import Task

_SPARE_DEVIATIONS = 2.0  # More room than this would be padding in nearly every batch.


class Batch(NamedTuple):
    """Some rows, as a list of examples. The last three are None where a row is one example.

    Attributes:
        examples: Shape [n].
        shown: How often each is in these rows, which is 0 for padding.
        places: For each slot, its place in `examples`, [rows, ...].
        mask: Which slots are real.
        kept: Which rows had room, [rows].
    """

    rows: Tree
    examples: Tree
    shown: Tree
    places: Tree = None
    mask: Tree = None
    kept: Tree = None

    def per_example(self, values: Array) -> Array:
        """The mean over the examples that the rows show, from [n, ...]."""
        return jnp.tensordot(self.shown, values, 1) / jnp.maximum(self.shown.sum(), 1)

    def per_row(self, values: Array) -> Array:
        """The mean of [rows]."""
        return values.mean(where=self.kept)

    def lay_out(self, values: Array) -> Array:
        """[n, width] as [rows, ..., width], with zeros in the empty slots."""
        if self.places is None:
            return values
        if values.shape[1] == 1:  # A CPU is slow over a last axis of one.
            return jnp.where(self.mask, values[:, 0][self.places], 0)[..., None]
        return jnp.where(self.mask[..., None], values[self.places], 0)


class Batcher(struct.PyTreeNode):
    """Makes batches inside a compiled program. The arrays are None where a row is one example.

    Attributes:
        size: How many examples there are.
        objects: The mean, the deviation and the most of the examples in a row.
        slots: The example in each slot of x, [rows of x, objects, ...].
        members: For multiple choice, the rows of x in each question, [tasks, rows, options].
        held_out: The examples that the validation rows show.
    """

    size: int = struct.field(pytree_node=False)
    objects: tuple[float, float, int] = struct.field(pytree_node=False)
    validation: Tree
    slots: Tree = None
    mask: Tree = None
    members: Tree = None
    held_out: Tree = None

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> "Batcher":
        layout, validation = tasks[0].layout, tasks[0].validation
        if layout.single:
            return cls(layout.examples, (1.0, 0.0, 1), validation)
        mask = layout.real[:, None] if layout.mask is None else layout.mask
        slots = np.zeros(mask.shape, np.int32)
        slots[mask] = np.arange(layout.examples)
        members = np.stack([task.layout.members for task in tasks])
        counts = mask.reshape(len(mask), -1).sum(axis=1)[members].sum(axis=-1)
        objects = float(counts.mean(1).max()), float(counts.std(1).max()), int(counts.max())
        held_out = np.union1d(slots[np.unique(members[:, validation])], np.zeros(1, np.int32))
        questions = None if layout.questions is None else members
        return cls(layout.examples, objects, validation, slots, mask, questions, held_out)

    def _slots(self, task: AnyArray, rows: Array) -> tuple[Array, Array]:
        rows = rows if self.members is None else self.members[task, rows]
        return self.slots[rows], self.mask[rows]

    def plain(self, task: AnyArray, rows: Array) -> Batch:
        """An example for every slot."""
        if self.slots is None:
            return Batch(rows, rows, jnp.ones(len(rows)))
        slots, mask = self._slots(task, rows)
        places = jnp.arange(slots.size).reshape(slots.shape)
        return Batch(rows, slots.ravel(), mask.ravel() * 1.0, places, mask)

    def shared(self, task: AnyArray, rows: Array) -> Batch:
        """Each example once, where that makes the shorter list."""
        batch = self.plain(task, rows)
        if self.slots is None or len(batch.examples) <= self.size:
            return batch
        return _among(batch, jnp.arange(self.size), batch.examples)

    def validating(self, task: AnyArray) -> Batch:
        """The validation rows."""
        batch = self.plain(task, self.validation)
        if self.slots is None:
            return batch
        order = jnp.arange(len(self.held_out))
        places = jnp.zeros(self.size, order.dtype).at[self.held_out].set(order)
        return _among(batch, self.held_out, places[batch.examples])

    def packed(self, task: AnyArray, rows: Array) -> Batch:
        """For training: room for a usual batch. A few in a hundred lose their last rows."""
        batch = self.plain(task, rows)
        mean, deviation, most = self.objects
        capacity = math.ceil(
            len(rows) * mean + _SPARE_DEVIATIONS * deviation * math.sqrt(len(rows))
        )
        capacity = max(capacity, most)
        if self.slots is None or capacity >= len(batch.examples):
            return batch
        real = batch.mask.reshape(len(rows), -1)
        counts = real.sum(axis=1)
        ends = jnp.cumsum(counts)
        real &= (ends <= capacity)[:, None]
        # A product with a triangle is a cumulative sum, and on a CPU much the faster one.
        before = jnp.matmul(real * 1.0, np.tri(real.shape[1], k=-1, dtype=np.float32).T)
        places = jnp.where(real, (ends - counts)[:, None] + before.astype(ends.dtype), capacity)
        examples = jnp.zeros(capacity, batch.examples.dtype)
        examples = examples.at[places.ravel()].set(batch.examples, mode="drop")
        shown = (jnp.arange(capacity) < real.sum()) * 1.0
        places, real = (a.reshape(batch.mask.shape) for a in (places % capacity, real))
        return Batch(rows, examples, shown, places, real, ends <= capacity)


def shown_in(tasks: Sequence[Task], x: Tree) -> Tree:
    """`x`, with each streamed array told which of its examples the rows of these tasks show."""
    if tasks[0].layout.single or not is_streamed(x):
        return x
    batcher = Batcher.of(tasks)

    def shown_by(rows: np.ndarray) -> np.ndarray:
        return batcher.slots[rows if batcher.members is None else batcher.members[:, rows]]

    def told(leaf: Tree) -> Tree:
        return dataclasses.replace(leaf, shown_by=shown_by) if isinstance(leaf, Streamed) else leaf

    return jax.tree.map(told, x)


def _among(plain: Batch, examples: Array, places: Array) -> Batch:
    shown = jnp.zeros(len(examples)).at[places].add(plain.shown)
    return Batch(plain.rows, examples, shown, places.reshape(plain.mask.shape), plain.mask)
