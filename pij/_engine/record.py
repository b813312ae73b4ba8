"""The best weights of each run, and whether it goes on. The device keeps both."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from pij._base.types import Tree


class Limits(NamedTuple):
    """The fields of a `Schedule` that stop a run. A patience may be infinite."""

    patience: float
    min_progress: float
    stalled_above: float
    stalled_patience: float


class Record(NamedTuple):
    """Of one run, or with a leading axis of a chunk.

    Attributes:
        params, loss: The best weights so far, flat, and their validation figure.
        mark, mark_step: The figure at the run's last progress, and when that was.
        diverged: The first step at which the figure was not finite, or -1.
    """

    params: Tree
    loss: Tree
    running: Tree
    mark: Tree
    mark_step: Tree
    diverged: Tree

    @classmethod
    def blank(cls, params: np.ndarray) -> "Record":
        """For a chunk that has not been validated yet."""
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
