"""Auxiliary auto-encoding: "else" retrained beside a task (He and Toyoizumi 2023, Sec. 8.9).

A split keeps the features of x with the most variance, and a task may need others. Here a copy of
its auto-encoder goes on training while a head solves the task from its code. The head has the named
codes for free and the copy pays for each nat, so it has no reason to repeat them.

The head first learns from the code as it is. That fixes how the task combines "else" with the named
codes, which the copy could otherwise do for it. From then on the head sees only the units that the
split used least. What the task needs gathers there, and is far sharper for its cost than when it is
spread over many units.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij._base.sampling import shuffled, spread_over
from pij._base.types import ELSE, Tree
from pij._engine import devices, runs
from pij._engine.train_loop import Run, Schedule
from pij._inputs.fields import Field
from pij._partitions import code_samples, knowledge
from pij._partitions.autoencoder import Side, Splitting, Terms
from pij._partitions.bottleneck import Bottleneck, for_partition
from pij._partitions.knowledge import Knowledge
from pij._partitions.rest import Rest
from pij._readings.task import Task
from pij._solvers.network import ceiling
from pij._solvers.network.batching import Batch, schedule_for, shown_in
from pij._solvers.network.fitting import train_together
from pij._solvers.network.model import CeilingObjective, Params, TaskModel
from pij._solvers.settings import Settings
from pij._stats import pca
from pij.channels import Categorical

_WHITENED = 256
_STEPS = 1000
_LEARNING_RATE = 5e-3
_NATS_FOR_THE_TASK = 70.0  # The rate that solving the task is worth, at most, for each of its nats.
_HEAD_START = 0.1  # The share of the steps in which only the head learns from the task.
_SPARE_UNITS = 4  # The units of "else" that the head sees after that.
# A noisy bottleneck with a price on its rate keeps the head from reading other units in each
# context.
_BOTTLENECK_NOISE = 0.3
_BOTTLENECK_GAMMA = 0.1
_BOTTLENECK_RAMP = 0.3
_FREE_NATS = 1.0  # Free bits. Without them the bottleneck closes before a lost factor gets through.
_ROWS = 1024


class _JointParams(NamedTuple):
    autoencoder: Tree
    correction: Tree
    task: Params


class _Frozen(NamedTuple):
    side: Side
    reading: Run
    spare: Tree
    scale: Tree


class _Joint(struct.PyTreeNode):
    place: int = struct.field(pytree_node=False)  # The index of "else" among the partitions.
    splitting: Splitting
    objective: CeilingObjective
    whitener: Tree

    @property
    def validation(self) -> Tree:
        return self.splitting.validation

    def _pass(
        self,
        params: _JointParams,
        run: Run,
        key: Array,
        batch: Batch,
        progress: Array | float,
        train: bool,
    ) -> tuple[Terms, Array]:
        """The auto-encoder's mean terms, and the task's cost in the same units."""
        side = run.frozen.side
        side = side._replace(frame=side.frame._replace(recovery=(self.whitener, params.correction)))
        real = None if batch.mask is None else batch.shown > 0
        terms, code = self.splitting.terms(
            params.autoencoder, side, key, batch.examples, 1.0, train, real
        )
        early = progress < _HEAD_START
        code = jnp.where(early, jax.lax.stop_gradient(code), code * run.frozen.spare[None])
        error, rate = self._task(params.task, run.frozen.reading, code, key, batch, train)
        price = _BOTTLENECK_GAMMA * jnp.minimum(progress / _BOTTLENECK_RAMP, 1)
        task = error / run.frozen.scale + price * jnp.maximum(rate, _FREE_NATS)
        return Terms(*map(batch.per_example, terms)), _NATS_FOR_THE_TASK * task

    def _task(
        self, params: Params, reading: Run, code: Array, key: Array, batch: Batch, train: bool
    ) -> tuple[Array, Array]:
        """The head's error given this code of "else", and a bound on the nats that reach it."""
        model, maybe_key = self.objective.model, key if train else None
        gathered = self.objective.gathered(params, reading, batch, maybe_key, {self.place: code})
        features = gathered[:, self.place]
        noise = _BOTTLENECK_NOISE * jax.random.normal(jax.random.fold_in(key, 1), features.shape)
        outputs = model.answer(params.head, gathered.at[:, self.place].add(noise), batch, maybe_key)
        features = features if batch.mask is None else features * (batch.shown > 0)[:, None]
        error = model.error(outputs, reading.frozen, batch, train)
        return error, _capacity(features / _BOTTLENECK_NOISE)

    def loss(
        self, params: _JointParams, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        batch = self.objective.model.batcher.packed(run.frozen.reading.frozen.task, rows)
        terms, task = self._pass(params, run, key, batch, progress, True)
        lost, rate = terms.in_training()
        return lost + task, rate

    def validate(self, params: _JointParams, run: Run) -> Array:
        key, rows = runs.key(run.seed, self.splitting.stream), self.splitting.validation
        batch = self.objective.model.batcher.plain(run.frozen.reading.frozen.task, rows)
        terms, task = self._pass(params, run, key, batch, 1.0, False)
        return terms.in_validation(run.gamma, self.splitting.model.adversary) + task


def _capacity(features: Array) -> Array:
    """The Gaussian channel capacity ½ ln det(I + Σ), for Σ the covariance of [n, width]."""
    centred = features - features.mean(axis=0, keepdims=True)
    covariance = centred.T @ centred / len(centred) + jnp.eye(centred.shape[1])
    return jnp.log(jnp.linalg.cholesky(covariance).diagonal()).sum()


def _spare_units(splitting: Splitting, params: Tree, side: Side, rows: np.ndarray) -> np.ndarray:
    """A mask [seeds, units] of the units that vary least. A categorical code is kept whole."""
    channel = splitting.model.channel
    spread = runs.map_rows(Splitting.stats, splitting, (params, side), rows).var(axis=1)
    rank = spread[:, : channel.width].argsort().argsort()
    return ((rank < _SPARE_UNITS) | isinstance(channel, Categorical)).astype(np.float32)


def retrain(
    known: Knowledge,
    tasks: Sequence[Task],
    bottlenecks: Sequence[Bottleneck],
    codes: dict[str, np.ndarray],
    settings: Settings,
) -> list[Rest]:
    """Trains a copy of "else" beside each task, and returns the copies.

    Args:
        known: With "else". If it has one seed, each of the tasks' seeds trains a copy.
        tasks: Tasks that are read together.
        bottlenecks: Those of the model that will be trained next.
        codes: From `code_samples.standardise`.
        settings: The user's task head and steps.
    """
    first = tasks[0]
    count, examples = len(first.seeds), first.examples
    known = knowledge.for_seeds(known, tuple(first.seeds.tolist()))
    rest = known.partitions[ELSE]
    view = runs.take(rest.view, 0)
    fitted = pca.rows_to_fit(first.training_examples, sum(view.widths))
    sample = view.matrix(examples.values, fitted)
    whitener = pca.whitener(sample - sample.mean(axis=0), _WHITENED)
    validation = shuffled(spread_over(first.validation, _ROWS))
    splitting = rest.splitting(view.placed(examples), "auxiliary")
    # The adversary keeps the split's price. At a higher one the copy outwits it, and leaks more.
    splitting = devices.replicate(splitting.replace(validation=validation))
    # In training even a categorical code is a vector, which the head reads as numbers.
    place, bottlenecks = known.names.index(ELSE), list(bottlenecks)
    bottlenecks[place] = for_partition(
        Field(ELSE, (rest.channel.width,)), bottlenecks[place].network
    )
    unused = np.zeros((1, 1, examples.size, rest.channel.width), np.float32)
    inputs = [unused if name == ELSE else codes[name] for name in known.names]
    objective = CeilingObjective(TaskModel.of(tasks, bottlenecks, inputs, settings.head))
    side = rest.sides(code_samples.draw(knowledge.named(known), examples), with_draws=True)
    correction = np.zeros((count, whitener.shape[1], rest.frame.unit.shape[1]), np.float32)
    spare = _spare_units(splitting, rest.params, side, spread_over(first.training_examples, _ROWS))

    starts = []
    for task in tasks:
        params, reading = ceiling.start(task, objective)
        scale = np.full(count, min(task.null_loss, 1.0))
        run = Run(task.seeds, rest.gamma, _Frozen(side, reading, spare, scale))
        starts.append((_JointParams(rest.params, correction, params), run))
    joint = devices.replicate(_Joint(place, shown_in(tasks, splitting), objective, whitener))
    rate = min(rest.recipe.learning_rate or _LEARNING_RATE, _LEARNING_RATE)
    schedule = schedule_for(Schedule(_STEPS, learning_rate=rate), first.layout, settings)
    retrained = []
    for trained in train_together(joint, tasks, starts, schedule, "auxiliary"):
        recovery = runs.repeat(whitener, count), trained.params.correction
        frame = rest.frame._replace(recovery=recovery)
        retrained.append(rest.replace(params=trained.params.autoencoder, frame=frame))
    return retrained
