"""The one training loop: `lax.scan` over steps, `vmap` over runs.

Steps go in spans. After each span the loop validates a running average of the weights, keeps the
best so far, moves the progress bar, lets Ctrl-C through and writes any snapshot that is due. A run
stops on its own record alone, so it gives the same result whatever else is in the batch.
"""

import dataclasses
import threading
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from tqdm.auto import tqdm

from pij._base.types import Tree
from pij._engine import devices, hosts, memory_maps, snapshots
from pij._engine import runs as run_axis
from pij._engine.train_step import SPAN, Objective, Packing, Rates, Run, State, advancer


class NonFiniteLossError(ValueError, FloatingPointError):
    """Training diverged. The cause is a network or a setting, so it counts as bad input."""


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How long and how fast to train. Only `batch` is compiled in.

    Attributes:
        steps: The most that a run takes. The learning rate falls to zero over them.
        warm_up: Share of the steps at γ = 0. γ then rises over as many again.
        patience: A run stops after this many steps without progress, or never if None.
        min_progress: The least fall in the validation figure that counts as progress.
        stalled_above: A run whose figure is above this has not begun to learn. XOR-like tasks
            sit on such a plateau before they fall, so it gets `stalled_patience` instead.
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


class Trained(NamedTuple):
    """For each run: its best weights, their validation figure, and whether it had levelled off."""

    params: Tree
    loss: np.ndarray
    settled: np.ndarray


class _Record(NamedTuple):
    """The best weights of each run in a chunk, and which runs are still making progress.

    Attributes:
        step: The last that was validated, or -1.
        mark, mark_step: The figure at a run's last progress, and when that was.
    """

    step: int | np.ndarray
    params: np.ndarray
    loss: np.ndarray
    running: np.ndarray
    mark: np.ndarray
    mark_step: np.ndarray

    def finished(self, schedule: Schedule) -> bool:
        return int(self.step) >= schedule.steps or not self.running.any()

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
    most_runs: int = 0,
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
        most_runs: The most runs of any call that is to share this one's compiled program.

    Raises:
        NonFiniteLossError: If a run's loss stops being finite.
    """
    memory_maps.make_room()
    leaves, structure = jax.tree.flatten(params)
    packing = Packing(structure, tuple(leaf.shape[1:] for leaf in leaves))
    decay = np.concatenate(  # Biases and other vectors do not decay.
        [np.full(leaf[0].size, schedule.weight_decay * (leaf.ndim > 2)) for leaf in leaves]
    )
    rates = Rates(schedule.steps, schedule.learning_rate, decay, schedule.warm_up)
    shared = devices.replicate((objective, packing, rates))
    shelf = snapshots.shelf((shared, rows, np.bytes_(repr(schedule))))
    advance = advancer(params)

    def train_chunk(chunk: Tree, real: int, stop: threading.Event) -> Trained:
        initial, run, unit = chunk
        snapshot = snapshots.Snapshot(shelf, chunk)
        record, state = _begin(initial, snapshot.read())
        state, on_device = devices.shard((state, run))
        bar.update(real * max(int(record.step), 0))
        while not (record.finished(schedule) or stop.is_set()):
            # The first span has no steps. It scores the initial weights, which may be the best.
            first = max(int(record.step), 0)
            last = 0 if record.step < 0 else min(first + SPAN, schedule.steps)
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
        # Progress in the last fifth, when the learning rate is nearly spent, means more to come.
        settled = ~record.running | (record.mark_step < 0.8 * schedule.steps)
        return Trained(packing.unflatten(record.params), record.loss, settled)

    def train_here(share: Tree) -> Trained:
        bar.total = run_axis.count(share) * schedule.steps
        return run_axis.in_chunks(train_chunk, share, most_runs // jax.process_count())

    hosts.check_same("their seeds or options", (runs.seed, f"{label} {schedule}"))
    with tqdm(desc=label, unit="step", leave=False, disable=None) as bar:
        return hosts.share(train_here, (params, runs, np.full(len(runs.seed), scale)))


def _begin(initial: Tree, saved: list[np.ndarray]) -> tuple[_Record, State]:
    """Where a chunk starts: at its initial weights, or at the leaves of its snapshot."""
    flat = np.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(initial)])
    size = len(flat)
    never, zeros = np.full(size, np.inf), np.zeros(size, np.int32)
    record = _Record(-1, flat, never, np.ones(size, bool), never, zeros)
    state = State(flat, flat, optax.ScaleByAdamState(zeros, 0 * flat, 0 * flat))
    leaves, structure = jax.tree.flatten((record, state))
    # A finished chunk keeps its record and no state.
    return jax.tree.unflatten(structure, saved + leaves[len(saved) :])


def _draw(
    seed: int, first: int, rows: np.ndarray, schedule: Schedule
) -> tuple[np.ndarray, np.ndarray]:
    """The batches and keys of one span. Drawing them here saves compiling a generator."""
    rng = np.random.default_rng([seed, first])
    batches = rng.choice(rows, (SPAN, schedule.batch))
    return batches, rng.integers(2**32, size=(SPAN, 2), dtype=np.uint32)


def _check_finite(loss: np.ndarray, running: np.ndarray, run: Run, step: int, label: str) -> None:
    for index in np.flatnonzero(running & ~np.isfinite(loss)):
        raise NonFiniteLossError(
            f"The loss of '{label}' is not finite by step {step:,} (seed {run.seed[index]}, "
            f"γ = {run.gamma[index]:g}). Check that your own networks cannot give NaN or "
            "infinity, or lower γ."
        )
