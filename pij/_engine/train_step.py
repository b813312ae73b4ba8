"""The compiled part of training: a step of AdamW, a span of such steps, and a validation."""

import dataclasses
import functools
import math
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pij._base.types import AnyArray, Tree
from pij._engine import devices, feeding
from pij._engine import runs as run_axis
from pij._engine.devices import Effort, Program

SPAN = 100  # Steps between validations. Fewer would keep a device waiting for the host.
# Averaging over half a span takes the noise of single batches out of a score.
_AVERAGE_DECAY = 0.98
_FAST_AXES = str(jax.lax.ConvDimensionNumbers((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2)))


class Run(NamedTuple):
    """What differs between runs and is not trained. All of it is traced.

    Attributes:
        seed: Source of all randomness.
        gamma: Weight of the rate, once warm-up is over.
        frozen: Anything else that the objective needs.
    """

    seed: Tree
    gamma: Tree
    frozen: Tree = None


class Objective(Protocol):
    """A pytree that holds the data, with the maths of one run as methods.

    One that holds a `Streamed` array also has `validation`, the rows that `validate` reads.
    """

    def loss(
        self, params: Tree, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        """The error and the rate on a batch of rows. Training minimises error + γ × rate."""

    def validate(self, params: Tree, run: Run) -> Array:
        """The validation loss, by which the best weights are kept."""


class Rates(NamedTuple):
    steps: int
    learning_rate: float
    weight_decay: np.ndarray
    warm_up: float


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Packing:
    """How a tree of weights lies in one flat vector."""

    structure: Tree
    shapes: tuple[tuple[int, ...], ...]

    def unflatten(self, flat: AnyArray) -> Tree:
        """A tree of weights from [..., size], in NumPy or inside a compiled program."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        parts = (np if isinstance(flat, np.ndarray) else jnp).split(flat, ends[:-1], axis=-1)
        return self.structure.unflatten(
            part.reshape((*flat.shape[:-1], *shape))
            for part, shape in zip(parts, self.shapes, strict=True)
        )


class State(NamedTuple):
    """Each weight tree is one flat vector, which makes the update one kernel to compile."""

    params: AnyArray
    average: AnyArray
    optimiser: optax.ScaleByAdamState


class Training(NamedTuple):
    """What all the runs share."""

    objective: Objective
    packing: Packing
    rates: Rates


class Limits(NamedTuple):
    """The fields of a `Schedule` that stop a run. A patience may be infinite."""

    patience: float
    min_progress: float
    stalled_above: float
    stalled_patience: float


class Record(NamedTuple):
    """What early stopping keeps about a run, on the device. For a chunk it has a leading axis.

    Attributes:
        params, loss: The best weights so far, flat, and their validation loss.
        mark, mark_step: The loss at the run's last progress, and when that was.
        diverged: The first step at which the loss was not finite, or -1.
    """

    params: Tree
    loss: Tree
    running: Tree
    mark: Tree
    mark_step: Tree
    diverged: Tree

    @classmethod
    def blank(cls, params: np.ndarray) -> "Record":
        """The record of a chunk that has not been validated yet."""
        never, zeros = np.full(len(params), np.inf, np.float32), np.zeros(len(params), np.int32)
        return cls(params, never, np.ones(len(params), bool), never, zeros, zeros - 1)

    def after(
        self, params: Array, loss: Array, step: Array, limits: Limits, unit: Array
    ) -> "Record":
        """One run's record, once those weights have validated at that loss."""
        # A loss that has rounded to zero ties, and the later weights have the wider margins.
        better = self.running & (loss <= self.loss)
        least = jnp.where(better, loss, self.loss)
        moved = self.running & (loss < self.mark - limits.min_progress * unit)
        mark_step = jnp.where(moved, step, self.mark_step)
        stalled = least > limits.stalled_above * unit
        patience = jnp.where(stalled, limits.stalled_patience, limits.patience)
        return Record(
            jnp.where(better, params, self.params),
            least,
            self.running & jnp.isfinite(loss) & (step - mark_step < patience),
            jnp.where(moved, loss, self.mark),
            mark_step,
            jnp.where(self.running & ~jnp.isfinite(loss), step, self.diverged),
        )

    def soonest_end(self, limits: Limits) -> float:
        """The first step at which every run of a chunk can have stopped."""
        can_stall = np.isfinite(limits.stalled_above)
        patience = min(limits.patience, limits.stalled_patience if can_stall else np.inf)
        return float(self.mark_step[self.running].max() + patience)


def advancer(training: Training, params: Tree, run: Run) -> Program:
    """The program that takes a chunk of such runs through one span."""
    if feeding.is_streamed(training) or (devices.on_cpu() and _convolves(training, params, run)):
        return _advance_singly
    return run_axis.batched(_advance, Effort.TRAINING)


def _step(shared: Tree, one_run: Tree) -> State:
    """One step of AdamW (Loshchilov and Hutter, 2019) on error + γ × rate, with cosine decay.

    It also updates an exponential moving average of the weights, which is what gets validated.
    """
    (objective, packing, rates), index = shared
    state, run, (rows, key) = one_run
    progress = index / rates.steps
    ramp = jnp.clip(progress / jnp.maximum(rates.warm_up, 1e-9) - 1, 0, 1)
    key = jax.random.wrap_key_data(key, impl="threefry2x32")

    def total(params: Tree) -> Array:
        error, rate = objective.loss(params, run, key, rows, progress)
        return (error + ramp * run.gamma * rate).astype(jnp.float32)

    weights, flatten = jax.vjp(packing.unflatten, state.params)
    (gradient,) = flatten(jax.grad(total)(weights))
    direction, optimiser = optax.scale_by_adam(b2=0.99).update(gradient, state.optimiser)
    speed = rates.learning_rate * jnp.minimum((index + 1) / 20, 1)
    speed *= (1 + jnp.cos(jnp.pi * progress)) / 2
    params = state.params - speed * (direction + rates.weight_decay * state.params)
    weight = jnp.maximum(1 - _AVERAGE_DECAY, 4 / (index + 4))
    average = optax.incremental_update(params, state.average, weight)
    return State(params, average, optimiser)


def judge(shared: Tree, one_run: Tree) -> Record:
    """Validate one run, and bring its record up to date."""
    ((objective, packing, _), limits, step), (state, run, record, unit) = shared, one_run
    loss = objective.validate(packing.unflatten(state.average), run).astype(jnp.float32)
    # The second moment remembers any gradient that was not finite.
    loss = jnp.where(jnp.isfinite(state.optimiser.nu).all(), loss, jnp.nan)
    return record.after(state.average, loss, step, limits, unit)


def _advance(shared: Tree, one_run: Tree) -> State:
    """Takes one run from step `first` to step `last`."""
    (training, first, last), (state, run, draws) = shared, one_run

    def step(offset: Array, state: State) -> State:
        return _step((training, first + offset), (state, run, run_axis.take(draws, offset)))

    def step_if_due(offset: Array, state: State) -> State:
        due = first + offset < last
        return jax.tree.map(functools.partial(jnp.where, due), step(offset, state), state)

    if devices.on_cpu():
        return jax.lax.fori_loop(0, last - first, step, state)
    # In a loop of unknown length, a GPU would wait for the host after each step.
    return jax.lax.fori_loop(0, SPAN, step_if_due, state)


def _advance_singly(shared: Tree, chunk: Tree) -> State:
    """`_advance` for a chunk of runs, with one call a step.

    Streamed data needs that. So does `nn.Conv` on a CPU, where XLA takes ten times as long or
    more over its gradient inside a loop.
    """
    (training, first, last), (state, run, draws) = shared, chunk
    step, streamed = run_axis.batched(_step, Effort.TRAINING), feeding.is_streamed(training)

    def prepared(offset: int) -> Tree:
        rows, keys = run_axis.take(draws, np.s_[:, offset])
        fed = devices.replicate(feeding.fed(training, rows)) if streamed else training
        return fed, (rows, keys)

    each = feeding.ahead if streamed else map
    for index, (fed, draw) in enumerate(each(prepared, range(last - first)), first):
        before, state = state, step((fed, index), (state, run, draw))
        jax.block_until_ready(before)  # Or a span's steps would all hold their buffers at once.
    return state


def _convolves(training: Training, params: Tree, run: Run) -> bool:
    """Whether the gradient has a convolution with its axes in an order that is slow in a loop.

    It is traced only if some weight looks like a convolution's kernel.
    """
    leaves = jax.tree.leaves_with_path(params)
    if not any(leaf.ndim > 3 and "kernel" in jax.tree_util.keystr(path) for path, leaf in leaves):
        return False

    def error(own: Tree, objective: Objective, one: Run) -> Array:
        return objective.loss(own, one, jax.random.key(0), jnp.arange(2), jnp.zeros(()))[0]

    with jax.enable_x64(False):
        own, one = run_axis.take((params, run), 0)
        text = str(jax.make_jaxpr(jax.grad(error))(own, training.objective, one))
    return text.count("ConvDimensionNumbers") > text.count(_FAST_AXES)
