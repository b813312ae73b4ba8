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
from pij._engine.record import Record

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
        """The figure by which the best weights are kept; lower is better."""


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


def advancer(training: Training, params: Tree, run: Run) -> Program:
    """The program that takes a chunk of such runs through one span."""
    if feeding.is_streamed(training) or (devices.on_cpu() and _convolves(training, params, run)):
        return _advance_singly
    return run_axis.batched(_advance, Effort.TRAINING)


def _step(shared: Tree, one_run: Tree) -> State:
    """One step of one run. It computes the gradient of the loss, and not the loss itself."""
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
    """Validates one run, and brings its record up to date."""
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
