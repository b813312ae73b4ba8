"""Batches and settings for each layout of a task's rows: single examples, sets, or questions.

Networks that look at one example run on a flat list of them, and only the head's last step sees
them laid out in rows. So padding costs little, and so does a picture that is in many questions.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij import heads, networks
from pij._base.types import AnyArray, Tree
from pij._engine.feeding import Streamed, is_streamed
from pij._engine.train_loop import Schedule
from pij._inputs.layout import Layout
from pij._readings.task import Task
from pij._solvers.settings import Settings

_SPARE_DEVIATIONS = 2.0  # More room than this would be padding in nearly every batch.
_SLOTS_A_STEP = 2560  # A row of sets holds many examples, so fewer rows give as good a gradient.
_LEAST_BATCH = 32


class Batch(NamedTuple):
    """Some rows, as a list of examples. The last four are None where a row is one example.

    Attributes:
        examples: Shape [n].
        shown: How often each is in these rows, which is 0 for padding.
        places: For each slot, its place in `examples`, [rows, ...].
        mask: Which slots are real.
        kept: Which rows had room, [rows].
        options: If given, `places` and `mask` have each row of x once, as a question with one
            option. This says which of those each question shows, [rows, options].
    """

    rows: Tree
    examples: Tree
    shown: Tree
    places: Tree = None
    mask: Tree = None
    kept: Tree = None
    options: Tree = None

    def per_example(self, values: Array) -> Array:
        """The mean over the examples that the rows show, from [n, ...]."""
        return jnp.tensordot(self.shown, values, 1) / jnp.maximum(self.shown.sum(), 1)

    def per_row(self, values: Array) -> Array:
        """The mean of `values` [rows] over the rows that were kept."""
        return values.mean(where=self.kept)

    def lay_out(self, values: Array) -> Array:
        """Reshapes [n, width] to [rows, ..., width], with zeros in the empty slots."""
        if self.places is None:
            return values
        if values.shape[1] == 1:  # A CPU is slow over a last axis of one.
            return jnp.where(self.mask, values[:, 0][self.places], 0)[..., None]
        return jnp.where(self.mask[..., None], values[self.places], 0)


class Listing(NamedTuple):
    """The rows of x that some rows of a task show, and their examples, each once.

    Attributes:
        places, mask: As in `Batch`, with an entry for each of those rows of x.
        entries: For every row of x, its entry there.
    """

    examples: Tree
    places: Tree
    mask: Tree
    entries: Tree

    @classmethod
    def of(cls, slots: np.ndarray, mask: np.ndarray, shown: np.ndarray) -> "Listing":
        """Lists the rows of x whose numbers are in `shown`."""
        listed = np.bincount(shown.ravel(), minlength=len(mask)) > 0
        listed[0] |= not listed.any()  # A retest has no validation rows.
        examples, places = np.unique(slots[listed], return_inverse=True)
        return cls(examples, places.reshape(mask[listed].shape), mask[listed], listed.cumsum() - 1)


class Batcher(struct.PyTreeNode):
    """Makes batches inside a compiled program. The arrays are None where a row is one example.

    Attributes:
        objects: The mean, the deviation and the most of the examples in a row.
        votes: Whether the head scores each option of a question without seeing the others.
        slots: The example in each slot of x, [rows of x, objects, ...].
        members: For multiple choice, the rows of x in each question, [tasks, rows, options].
        validation_listing: The examples in the validation rows.
        training_listing, test_listing: The same plus the training rows, or plus the test rows.
    """

    objects: tuple[float, float, int] = struct.field(pytree_node=False)
    votes: bool = struct.field(pytree_node=False)
    validation: Tree
    slots: Tree = None
    mask: Tree = None
    members: Tree = None
    validation_listing: Tree = None
    training_listing: Tree = None
    test_listing: Tree = None

    @classmethod
    def of(cls, tasks: Sequence[Task], votes: bool = False) -> "Batcher":
        layout, validation = tasks[0].layout, tasks[0].validation
        if layout.single:
            return cls((1.0, 0.0, 1), False, validation)
        mask = layout.real[:, None] if layout.mask is None else layout.mask
        slots = np.zeros(mask.shape, np.int32)
        slots[mask] = np.arange(layout.examples)
        members = np.stack([task.layout.members for task in tasks])
        counts = mask.reshape(len(mask), -1).sum(axis=1)[members].sum(axis=-1)
        objects = float(counts.mean(1).max()), float(counts.std(1).max()), int(counts.max())
        listings = (
            Listing.of(slots, mask, members[:, np.concatenate([validation, more])])
            for more in (validation[:0], tasks[0].training, tasks[0].test)
        )
        if layout.questions is None:
            return cls(objects, False, validation, slots, mask, None, *listings)
        return cls(objects, votes, validation, slots, mask, members, *listings)

    def _slots(self, task: AnyArray, rows: Array) -> tuple[Array, Array]:
        rows = rows if self.members is None else self.members[task, rows]
        return self.slots[rows], self.mask[rows]

    def plain(self, task: AnyArray, rows: Array) -> Batch:
        """A batch with one entry for every slot, padding included."""
        if self.slots is None:
            return Batch(rows, rows, jnp.ones(len(rows)))
        slots, mask = self._slots(task, rows)
        places = jnp.arange(slots.size).reshape(slots.shape)
        return Batch(rows, slots.ravel(), mask.ravel() * 1.0, places, mask)

    def shared(self, task: AnyArray, rows: Array, listing: Listing | None) -> Batch:
        """A batch of rows in `listing`, with each example once if that is shorter."""
        batch = self.plain(task, rows)
        if listing is None or len(batch.examples) <= len(listing.examples):
            return batch
        entries = listing.entries[rows if self.members is None else self.members[task, rows]]
        times = jnp.zeros(len(listing.mask)).at[entries.ravel()].add(1.0)
        times = times[:, None] * listing.mask.reshape(len(times), -1)
        shown = jnp.zeros(len(listing.examples)).at[listing.places.ravel()].add(times.ravel())
        if self.votes:
            places, mask = listing.places[:, None], listing.mask[:, None]
            return Batch(rows, listing.examples, shown, places, mask, options=entries)
        return Batch(rows, listing.examples, shown, listing.places[entries], listing.mask[entries])

    def validating(self, task: AnyArray) -> Batch:
        """The batch of all the validation rows."""
        return self.shared(task, self.validation, self.validation_listing)

    def packed(self, task: AnyArray, rows: Array) -> Batch:
        """A training batch with little padding. A few in a hundred overflow, and drop rows."""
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
    """`x`, with a map from these tasks' rows to examples on each streamed array."""
    if tasks[0].layout.single or not is_streamed(x):
        return x
    batcher = Batcher.of(tasks)

    def shown_by(rows: np.ndarray) -> np.ndarray:
        return batcher.slots[rows if batcher.members is None else batcher.members[:, rows]]

    def told(leaf: Tree) -> Tree:
        return dataclasses.replace(leaf, shown_by=shown_by) if isinstance(leaf, Streamed) else leaf

    return jax.tree.map(told, x)


class Tuning(NamedTuple):
    """The choices for one layout.

    Attributes:
        head: The default head, for a count of outputs.
        clustered_rows: How many rows give the features that are clustered into first symbols.
        evidence_rows: How many rows score a merge of symbols.
        counts_objects: Whether a head that is sent nothing can still beat a constant guess.
        moves_borders: Whether the borders between symbols are searched for directly.
        shares_examples: Whether rows show the same examples, so that many cost little more than
            few.
    """

    head: Callable[[int], nn.Module]
    clustered_rows: int
    evidence_rows: int
    counts_objects: bool
    moves_borders: bool = False
    shares_examples: bool = False


_SINGLE = Tuning(lambda outputs: networks.MLP((128, 128), outputs), 4096, 4096, False)
_SETS = Tuning(heads.SetHead, 1024, 4096, True)
# Few of a question's objects bear on its answer, so it tells less, and its gradient is faint.
_QUESTIONS = Tuning(lambda _: heads.ChoiceHead(), 1024, 20_480, True, True, True)


def tuning_for(layout: Layout) -> Tuning:
    if layout.single:
        return _SINGLE
    return _SETS if layout.questions is None else _QUESTIONS


def schedule_for(usual: Schedule, layout: Layout, settings: Settings) -> Schedule:
    """A stage's schedule, with the user's choices, and fewer rows a step for large sets."""
    fitting = max(_SLOTS_A_STEP // layout.slots, _LEAST_BATCH)
    return settings.applied_to(dataclasses.replace(usual, batch=min(usual.batch, fitting)))
