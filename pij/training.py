"""The one training loop: `lax.scan` over steps, `vmap` over runs.

Steps go in spans. After each span the loop validates a running average of the weights, keeps the
best so far, moves the progress bar, lets Ctrl-C through and writes any snapshot that is due. A run
stops on its own record alone, so it gives the same result whatever else is in the batch.
"""

import dataclasses
import functools
import math
import threading
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from tqdm.auto import tqdm

from pij import devices, hosts, snapshots
from pij import runs as run_axis
from pij.devices import Effort
from pij.runs import Tree

_SPAN = 100
_AVERAGE_DECAY = 0.98


class NonFiniteLossError(ValueError, FloatingPointError):
    """Training diverged. The cause is a network or a setting, so it counts as bad input."""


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


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How long and how fast to train. Only `batch` and `slices` are compiled in.

    Attributes:
        steps: The most that a run takes. The learning rate falls to zero over them.
        warm_up: Share of the steps at γ = 0. γ then rises over as many again.
        patience: A run stops after this many steps without progress, or never if None.
        min_progress: The least fall in the validation figure that counts as progress.
        stalled_above: A run whose figure is above this has not begun to learn. XOR-like tasks
            sit on such a plateau before they fall, so it gets `stalled_patience` instead.
        slices: The gradient of a batch is taken in so many equal parts, one after another.
    """

    steps: int
    batch: int = 128
    learning_rate: float = 3e-3
    weight_decay: float = 0.0
    warm_up: float = 0.0
    patience: int | None = None
    min_progress: float = 1e-3
    stalled_above: float = np.inf
    stalled_patience: int = 0
    slices: int = 1


class Trained(NamedTuple):
    """For each run: its best weights, their validation figure, and whether it had levelled off."""

    params: Tree
    loss: np.ndarray
    settled: np.ndarray


class _Rates(NamedTuple):
    steps: int
    learning_rate: float
    weight_decay: np.ndarray
    warm_up: float


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Layout:
    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    def unflatten(self, flat: Any) -> Tree:
        """A tree of weights from [..., size], in NumPy or inside a compiled program."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        parts = (np if isinstance(flat, np.ndarray) else jnp).split(flat, ends[:-1], axis=-1)
        return self.structure.unflatten(
            part.reshape((*flat.shape[:-1], *shape))
            for part, shape in zip(parts, self.shapes, strict=True)
        )


class _State(NamedTuple):
    """Each weight tree is one flat vector, which makes the update one kernel to compile."""

    params: Any
    average: Any
    optimiser: Any


class _Record(NamedTuple):
    """The best weights of each run in a chunk, and which runs are still making progress.

    Attributes:
        step: The last that was validated, or -1.
        mark, mark_step: The figure at a run's last progress, and when that was.
    """

    step: Any
    params: np.ndarray
    loss: np.ndarray
    running: np.ndarray
    mark: np.ndarray
    mark_step: np.ndarray

    def finished(self, schedule: Schedule) -> bool:
        return self.step >= schedule.steps or not self.running.any()

    def after(
        self, params: Array, loss: np.ndarray, step: int, schedule: Schedule, unit: np.ndarray
    ) -> "_Record":
        better = self.running & (loss < self.loss)
        best = np.where(better[:, None], params, self.params) if better.any() else self.params
        least = np.where(better, loss, self.loss)
        moved = self.running & (loss < self.mark - schedule.min_progress * unit)
        mark, mark_step = np.where(moved, loss, self.mark), np.where(moved, step, self.mark_step)
        running = self.running
        if schedule.patience is not None:
            stalled = least > schedule.stalled_above * unit
            patience = np.where(stalled, schedule.stalled_patience, schedule.patience)
            running = running & (step - mark_step < patience)
        return _Record(step, best, least, running, mark, mark_step)


def train(
    objective: Objective,
    params: Tree,
    runs: Run,
    rows: np.ndarray,
    schedule: Schedule,
    label: str,
    scale: np.ndarray | float = 1.0,
    room: int = 0,
) -> Trained:
    """Trains every run with AdamW.

    Args:
        objective: The data and the loss, shared by all runs.
        params: Initial weights, with a leading run axis.
        runs: Seeds, γ and frozen values, with a leading run axis.
        rows: Indices of the training rows.
        schedule: Steps and rates.
        label: Names the job in the progress bar, which shows on a terminal or in a notebook.
        scale: For each run, the unit of the schedule's `min_progress` and `stalled_above`.
        room: The most runs of any call that is to share this one's compiled program.

    Raises:
        NonFiniteLossError: If a run's loss stops being finite.
    """
    leaves, structure = jax.tree.flatten(params)
    layout = _Layout(structure, tuple(leaf.shape[1:] for leaf in leaves))
    decay = np.concatenate(  # Biases and other vectors do not decay.
        [np.full(leaf[0].size, schedule.weight_decay * (leaf.ndim > 2)) for leaf in leaves]
    )
    rates = _Rates(schedule.steps, schedule.learning_rate, decay, schedule.warm_up)
    shared = devices.replicate((objective, layout, rates))
    shelf = snapshots.shelf((shared, rows, np.bytes_(repr(schedule))))
    singly = devices.on_cpu() and _convolves(params)
    advance = _advance_singly if singly else run_axis.batched(_advance, Effort.TRAINING)

    def train_chunk(chunk: Tree, real: int, stop: threading.Event) -> Trained:
        initial, run, unit = chunk
        snapshot = snapshots.Snapshot(shelf, chunk)
        record, state = _begin(initial, snapshot.read())
        state, on_device = devices.shard((state, run))
        bar.update(real * max(int(record.step), 0))
        while not (record.finished(schedule) or stop.is_set()):
            # The first span has no steps. It scores the initial weights, which may be the best.
            first = max(int(record.step), 0)
            last = 0 if record.step < 0 else min(first + _SPAN, schedule.steps)
            draws = run_axis.stack([_draw(seed, first, rows, schedule) for seed in run.seed])
            state, loss = advance((*shared, first, last), (state, on_device, draws))
            loss = np.asarray(loss)
            _check_finite(loss, record.running, run, last, label)
            record = record.after(state.average, loss, last, schedule, unit)
            if record.finished(schedule):
                snapshot.write(record)
            elif snapshot.due or stop.is_set():
                snapshot.write((record, state))
            bar.update(real * (last - first))
        bar.update(real * (schedule.steps - max(int(record.step), 0)))
        settled = ~record.running | (record.mark_step < 0.8 * schedule.steps)
        return Trained(layout.unflatten(record.params), record.loss, settled)

    def train_here(mine: Tree) -> Trained:
        bar.total = run_axis.count(mine) * schedule.steps
        return run_axis.in_chunks(train_chunk, mine, room // jax.process_count())

    hosts.check_same("their seeds or options", (runs.seed, f"{label} {schedule}"))
    with tqdm(desc=label, unit="step", leave=False, disable=None) as bar:
        return hosts.share(train_here, (params, runs, np.full(len(runs.seed), scale)))


def _begin(initial: Tree, saved: list[np.ndarray]) -> tuple[_Record, _State]:
    """Where a chunk starts: at its initial weights, or at the leaves of its snapshot."""
    flat = np.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(initial)])
    size = len(flat)
    never, zeros = np.full(size, np.inf), np.zeros(size, np.int32)
    record = _Record(-1, flat, never, np.ones(size, bool), never, zeros)
    state = _State(flat, flat, optax.ScaleByAdamState(zeros, 0 * flat, 0 * flat))
    leaves, structure = jax.tree.flatten((record, state))
    # A finished chunk keeps its record and no state.
    return jax.tree.unflatten(structure, saved + leaves[len(saved) :])


def _draw(seed: int, first: int, rows: np.ndarray, schedule: Schedule) -> tuple[Any, Any]:
    """The batches and keys of one span. Drawing them here saves compiling a generator."""
    rng = np.random.default_rng([seed, first])
    batches = rng.choice(rows, (_SPAN, schedule.slices, schedule.batch // schedule.slices))
    return batches, rng.integers(2**32, size=(_SPAN, 2), dtype=np.uint32)


def _step(shared: Tree, mine: Tree) -> _State:
    """One step of one run. It computes the gradient of the loss, and not the loss itself."""
    objective, layout, rates, index = shared
    state, run, (rows, key) = mine
    progress = index / rates.steps
    ramp = jnp.clip(progress / jnp.maximum(rates.warm_up, 1e-9) - 1, 0, 1)
    key = jax.random.wrap_key_data(key, impl="threefry2x32")

    def total(params: Tree, key: Array, rows: Array) -> Array:
        error, rate = objective.loss(params, run, key, rows, progress)
        return (error + ramp * run.gamma * rate).astype(jnp.float32)

    weights, flatten = jax.vjp(layout.unflatten, state.params)
    slope = functools.partial(jax.grad(total), weights)
    if len(rows) == 1:
        (gradient,) = flatten(slope(key, rows[0]))
    else:
        summed, _ = jax.lax.scan(
            lambda summed, part: (jax.tree.map(jnp.add, summed, slope(*part)), None),
            jax.tree.map(jnp.zeros_like, weights),
            (jax.random.split(key, len(rows)), rows),
        )
        gradient = flatten(summed)[0] / len(rows)
    direction, optimiser = optax.scale_by_adam(b2=0.99).update(gradient, state.optimiser)
    speed = rates.learning_rate * jnp.minimum((index + 1) / 20, 1)
    speed *= (1 + jnp.cos(jnp.pi * progress)) / 2
    params = state.params - speed * (direction + rates.weight_decay * state.params)
    weight = jnp.maximum(1 - _AVERAGE_DECAY, 4 / (index + 4))
    average = optax.incremental_update(params, state.average, weight)
    return _State(params, average, optimiser)


def _validate(shared: Tree, mine: Tree) -> Array:
    """One run's validation figure, or NaN if any gradient so far was not finite."""
    (objective, layout), (state, run) = shared, mine
    loss = objective.validate(layout.unflatten(state.average), run)
    return jnp.where(jnp.isfinite(state.optimiser.nu).all(), loss, jnp.nan)


def _advance(shared: Tree, mine: Tree) -> tuple[_State, Array]:
    """Takes one run from step `first` to step `last`, and validates it."""
    objective, layout, rates, first, last = shared
    state, run, draws = mine

    def step(state: _State, index: Array, draw: Tree) -> _State:
        return _step((objective, layout, rates, index), (state, run, draw))

    def step_if_due(state: _State, inputs: tuple[Array, Tree]) -> tuple[_State, None]:
        due = inputs[0] < last
        if devices.on_cpu():
            return jax.lax.cond(due, step, lambda s, *_: s, state, *inputs), None
        # At a branch a GPU would wait for the host.
        return jax.tree.map(functools.partial(jnp.where, due), step(state, *inputs), state), None

    state, _ = jax.lax.scan(step_if_due, state, (first + jnp.arange(_SPAN), draws))
    return state, _validate((objective, layout), (state, run))


def _advance_singly(shared: Tree, chunk: Tree) -> tuple[_State, Array]:
    """`_advance` for a chunk of runs, with one call a step.

    On a CPU, XLA takes ten times as long or more over a convolution's gradient inside a loop.
    """
    objective, layout, rates, first, last = shared
    state, run, draws = chunk
    for offset in range(last - first):
        state = run_axis.batched(_step, Effort.TRAINING)(
            (objective, layout, rates, first + offset),
            (state, run, run_axis.take(draws, np.s_[:, offset])),
        )
        jax.block_until_ready(state)  # Or a span's steps would all hold their buffers at once.
    return state, run_axis.batched(_validate)((objective, layout), (state, run))


def _convolves(params: Tree) -> bool:
    """Whether any Flax kernel has more axes than the run's and a matrix's."""
    leaves = jax.tree.leaves_with_path(params)
    return any(leaf.ndim > 3 and "kernel" in jax.tree_util.keystr(path) for path, leaf in leaves)


def _check_finite(loss: np.ndarray, running: np.ndarray, run: Run, step: int, label: str) -> None:
    for index in np.flatnonzero(running & ~np.isfinite(loss)):
        raise NonFiniteLossError(
            f"The loss of '{label}' is not finite by step {step:,} (seed {run.seed[index]}, "
            f"γ = {run.gamma[index]:g}). Check that your own networks cannot give NaN or "
            "infinity, or lower γ."
        )
