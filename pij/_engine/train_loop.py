"""The one training loop: a compiled loop over steps, and `vmap` over runs.

Steps go in spans. After each span the device validates a running average of the weights and keeps
the best so far. Now and then the host looks at that record: it moves the progress bar, lets Ctrl-C
through and writes any snapshot that is due. A run stops on its own record alone, so it gives the
same result whatever else is in the batch.
"""

import dataclasses
import threading
from typing import NamedTuple

import chex
import jax
import numpy as np
import optax
from tqdm.auto import tqdm

from pij._base.types import Tree
from pij._engine import devices, feeding, hosts, memory_maps, snapshots, train_step
from pij._engine import runs as run_axis
from pij._engine.train_step import SPAN, Limits, Objective, Record, Run, State, Training

_VALIDATIONS = 12  # Enough to catch the best weights of a run that overfits.
_SPANS_AHEAD = 10  # The most that an accelerator is given before the host looks at the result.


class NonFiniteLossError(ValueError, FloatingPointError):
    """Training diverged. The cause is a network or a setting, so it counts as bad input."""


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How long and how fast to train. Only `batch` is compiled in.

    Attributes:
        steps: The most that a run takes. The learning rate falls to zero over them.
        warm_up: Share of the steps at γ = 0. γ then rises over as many again.
        patience: A run stops after this many steps without progress, or never if None.
        min_progress: The least fall in the validation loss that counts as progress.
        stalled_above: A run whose loss is above this has not begun to learn. XOR-like tasks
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

    def validates_at(self, step: int) -> bool:
        """After each span, but less often in a long run that is not going to stop early."""
        spans = max(self.steps // (SPAN * _VALIDATIONS), 1) if self.patience is None else 1
        return step == self.steps or step % (spans * SPAN) == 0

    @property
    def limits(self) -> Limits:
        if self.patience is None:
            return Limits(np.inf, self.min_progress, np.inf, np.inf)
        own = self.patience, self.min_progress, self.stalled_above, self.stalled_patience
        return Limits(*map(float, own))


class Trained(NamedTuple):
    """Each run's best weights, their validation loss, and whether it had levelled off."""

    params: Tree
    loss: np.ndarray
    settled: np.ndarray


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
    chex.assert_tree_shape_prefix((params, runs), (len(runs.seed),))
    memory_maps.make_room()
    leaves, structure = jax.tree.flatten(params)
    packing = train_step.Packing(structure, tuple(leaf.shape[1:] for leaf in leaves))
    decay = np.concatenate(  # Biases and other vectors do not decay.
        [np.full(leaf[0].size, schedule.weight_decay * (leaf.ndim > 2)) for leaf in leaves]
    )
    rates = train_step.Rates(schedule.steps, schedule.learning_rate, decay, schedule.warm_up)
    training = devices.replicate(Training(objective, packing, rates))
    job = snapshots.CURRENT.get(snapshots.Snapshot())
    job = job.of((training, rows, np.bytes_(repr(schedule))))
    advance = train_step.advancer(training, params, runs)
    validate = run_axis.batched(train_step.judge)
    validating, limits = training, schedule.limits
    if feeding.is_streamed(training):  # The validation rows stay on the device.
        held_out = np.asarray(objective.validation)  # type: ignore[attr-defined]
        validating = devices.replicate(feeding.fed(training, held_out))
    most_ahead = SPAN * (1 if devices.on_cpu() else _SPANS_AHEAD)

    def train_chunk(chunk: Tree, real: int, stop: threading.Event) -> Trained:
        initial, run, unit = chunk
        snapshot = job.of(chunk)
        step, seen, state = _begin(initial, snapshot.read())
        state, on_device, record, unit = devices.shard((state, run, seen, unit))
        if step == 0:  # The initial weights may be the best.
            record = validate((validating, limits, step), (state, on_device, record, unit))
        bar.update(real * step)
        while step < schedule.steps and seen.running.any() and not stop.is_set():
            # There is nothing to decide before the runs can have stopped, so the host sends ahead.
            ahead = int(np.clip(seen.soonest_end(limits) - step, 1, most_ahead))
            began = step
            for first in range(began, min(began + ahead, schedule.steps), SPAN):
                step = min(first + SPAN, schedule.steps)
                draws = {seed: _draw(seed, first, rows, schedule) for seed in set(run.seed)}
                drawn = run_axis.stack([draws[seed] for seed in run.seed])
                state = advance((training, first, step), (state, on_device, drawn))
                if schedule.validates_at(step):
                    record = validate((validating, limits, step), (state, on_device, record, unit))
            seen = jax.device_get(record._replace(params=None))
            _check_finite(seen.diverged, run, label)
            if step == schedule.steps or not seen.running.any():
                snapshot.write((step, record))
            elif snapshot.due or stop.is_set():
                snapshot.write((step, record, state))
            bar.update(real * (step - began))
        bar.update(real * (schedule.steps - step))
        record = jax.device_get(record)
        _check_finite(record.diverged, run, label)
        # Progress in the last fifth, when the learning rate is nearly spent, means more to come.
        settled = ~record.running | (record.mark_step < 0.8 * schedule.steps)
        return Trained(packing.unflatten(record.params), record.loss, settled)

    def train_here(share: Tree) -> Trained:
        bar.total = run_axis.count(share) * schedule.steps
        return run_axis.in_chunks(train_chunk, share, most_runs // hosts.count())

    hosts.check_same("their seeds or options", (runs.seed, f"{label} {schedule}"))
    with tqdm(desc=label, unit="step", leave=False, disable=None) as bar:
        return hosts.share(train_here, (params, runs, np.full(len(runs.seed), scale)))


def _begin(initial: Tree, saved: list[np.ndarray]) -> tuple[int, Record, State]:
    """Where a chunk starts: at its initial weights, or at the leaves of its snapshot."""
    flat = np.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(initial)])
    moments = optax.ScaleByAdamState(np.zeros(len(flat), np.int32), 0 * flat, 0 * flat)
    leaves, structure = jax.tree.flatten((0, Record.blank(flat), State(flat, flat, moments)))
    # A finished chunk keeps its record and no state.
    step, record, state = jax.tree.unflatten(structure, saved + leaves[len(saved) :])
    return int(step), record, state


def _draw(
    seed: int, first: int, rows: np.ndarray, schedule: Schedule
) -> tuple[np.ndarray, np.ndarray]:
    """The batches and keys of one span. Drawing them here saves compiling a generator."""
    rng = np.random.default_rng([seed, first])
    batches = rng.choice(rows, (SPAN, schedule.batch))
    return batches, rng.integers(2**32, size=(SPAN, 2), dtype=np.uint32)


def _check_finite(diverged: np.ndarray, run: Run, label: str) -> None:
    if (diverged >= 0).any():
        index = np.argmax(diverged >= 0)
        raise NonFiniteLossError(
            f"The loss of '{label}' is not finite by step {diverged[index]:,} (seed "
            f"{run.seed[index]}, γ = {run.gamma[index]:g}). Check that your own networks cannot "
            "give NaN or infinity, or lower γ."
        )
