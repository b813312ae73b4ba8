"""The compiled part of training: a step of AdamW, and a span of such steps under `lax.scan`."""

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
from pij._engine import devices
from pij._engine import runs as run_axis
from pij._engine.devices import Effort, Program

SPAN = 100  # Steps between validations. Fewer would keep a device waiting for the host.
_AVERAGE_DECAY = (
    0.98  # Averaging over half a span takes the noise of single batches out of a score.
)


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
    """A pytree that holds the data, with the maths of one run as methods."""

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


def advancer(params: Tree) -> Program:
    """The program that takes a chunk of runs with such weights through one span."""
    if devices.on_cpu() and _convolves(params):
        return _advance_singly
    return run_axis.batched(_advance, Effort.TRAINING)


def _step(shared: Tree, one_run: Tree) -> State:
    """One step of one run. It computes the gradient of the loss, and not the loss itself."""
    objective, packing, rates, index = shared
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


def _validate(shared: Tree, one_run: Tree) -> Array:
    """One run's validation figure, or NaN if any gradient so far was not finite."""
    (objective, packing), (state, run) = shared, one_run
    loss = objective.validate(packing.unflatten(state.average), run)
    return jnp.where(jnp.isfinite(state.optimiser.nu).all(), loss, jnp.nan)


def _advance(shared: Tree, one_run: Tree) -> tuple[State, Array]:
    """Takes one run from step `first` to step `last`, and validates it."""
    objective, packing, rates, first, last = shared
    state, run, draws = one_run

    def step(state: State, index: Array, draw: Tree) -> State:
        return _step((objective, packing, rates, index), (state, run, draw))

    def step_if_due(state: State, inputs: tuple[Array, Tree]) -> tuple[State, None]:
        due = inputs[0] < last
        if devices.on_cpu():
            return jax.lax.cond(due, step, lambda s, *_: s, state, *inputs), None
        # At a branch a GPU would wait for the host.
        return jax.tree.map(functools.partial(jnp.where, due), step(state, *inputs), state), None

    state, _ = jax.lax.scan(step_if_due, state, (first + jnp.arange(SPAN), draws))
    return state, _validate((objective, packing), (state, run))


def _advance_singly(shared: Tree, chunk: Tree) -> tuple[State, Array]:
    """`_advance` for a chunk of runs, with one call a step.

    On a CPU, XLA takes ten times as long or more over a convolution's gradient inside a loop.
    """
    objective, packing, rates, first, last = shared
    state, run, draws = chunk
    for offset in range(last - first):
        state = run_axis.batched(_step, Effort.TRAINING)(
            (objective, packing, rates, first + offset),
            (state, run, run_axis.take(draws, np.s_[:, offset])),
        )
        jax.block_until_ready(state)  # Or a span's steps would all hold their buffers at once.
    return state, run_axis.batched(_validate)((objective, packing), (state, run))


def _convolves(params: Tree) -> bool:
    """Whether any Flax kernel has more axes than the run's and a matrix's."""
    leaves = jax.tree.leaves_with_path(params)
    return any(leaf.ndim > 3 and "kernel" in jax.tree_util.keystr(path) for path, leaf in leaves)
