"""Auxiliary auto-encoding: "else" retrained beside a task (He and Toyoizumi 2023, Sec. 8.9).

A split keeps the features of x with the most variance, and a task may need others. Here a copy of
its auto-encoder goes on training while a head solves the task from its code. The head has the named
codes for free and the copy pays for each nat, so it has no reason to repeat them.

The head first learns from the code as it is. That fixes how the task combines "else" with the named
codes, which the copy could otherwise do for it. From then on the head sees only the units that the
split used least. What the task needs gathers there, and is far sharper for its cost than when it is
spread over many units.

The copy would save rate by sending a factor only where the named codes make it matter, which leaks
them, and it outwits the split's adversary. So it also pays for any dependence of those units on the
named codes, by a kernel measure that has no weights to outwit.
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
from pij._inputs.view import join
from pij._partitions import code_samples, knowledge
from pij._partitions.autoencoder import Side, Splitting, Terms
from pij._partitions.bottleneck import Bottleneck, for_partition
from pij._partitions.knowledge import Knowledge
from pij._partitions.rest import Rest, split_again
from pij._readings.reliance_estimation import needed_directions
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
_COMPARED = 128  # Examples of a batch in which dependence is measured, pair by pair.
# In nats. At full price from the start, its noise hides a faint factor.
_DEPENDENCE_PRICE, _DEPENDENCE_RAMP = 50.0, 0.5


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
        some, shown = batch.examples[:_COMPARED], batch.shown[:_COMPARED] > 0
        stats = self.splitting.stats((params.autoencoder, side), some)
        spare = jnp.tanh(stats / 2) * jnp.resize(run.frozen.spare, stats.shape[1])[None]
        dependence = _dependence(spare, self.splitting.context(side, some), shown)
        dependence *= jnp.minimum(progress / _DEPENDENCE_RAMP, 1)
        cost = _NATS_FOR_THE_TASK * task + _DEPENDENCE_PRICE * dependence
        return Terms(*map(batch.per_example, terms)), cost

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


def _dependence(values: Array, context: Array, real: Array) -> Array:
    """The Hilbert-Schmidt independence criterion (Gretton et al. 2005) of two arrays [n, width].

    The kernel is Gaussian for `values`, and linear for the whitened `context`. No row is paired
    with itself, so independence gives about 0.
    """
    context = (context - context.mean(axis=0, where=real[:, None], keepdims=True)) * real[:, None]
    gram = context @ context.T
    linear = jnp.linalg.solve(gram + jnp.eye(len(gram)), gram)
    squares = jnp.sum(values**2, axis=1, keepdims=True)
    gaussian = jnp.exp(4 * values @ values.T - 2 * squares - 2 * squares.T)
    pairs = real[:, None] & real[None] & ~np.eye(len(real), dtype=bool)
    return jnp.sum(linear * (gaussian - gaussian.mean(where=pairs)), where=pairs) / real.sum()


def _spare_units(splitting: Splitting, params: Tree, side: Side, rows: np.ndarray) -> np.ndarray:
    """A mask [seeds, units] of the units that vary least. A categorical code is kept whole."""
    channel = splitting.model.channel
    spread = runs.map_rows(Splitting.stats, splitting, (params, side), rows).var(axis=1)
    rank = spread[:, : channel.width].argsort().argsort()
    return ((rank < _SPARE_UNITS) | isinstance(channel, Categorical)).astype(np.float32)


def _with_faint(
    known: Knowledge, task: Task, codes: dict[str, np.ndarray], x: np.ndarray, rows: np.ndarray
) -> Rest:
    """Splits again, in any seed whose "else" dropped a direction of `x` that the task needs.

    Least squares finds such a direction where gradient descent can miss it. Magnified in a plain
    split, it is then coded in every row, and not only in those where the task needs it.
    """
    rest = known.partitions[ELSE]
    if not task.layout.single or rest.recipe.network or rest.recipe.decoder:
        return rest
    sides = rest.sides(code_samples.draw(knowledge.named(known), task.examples, enough=0), True)
    dropped = []
    for seed, gamma in enumerate(rest.gamma):
        first_draw = runs.take(knowledge.of_seed(codes, seed), 0)
        needed = needed_directions(known, task, first_draw, x, rows)
        frame, shown = runs.take(sides, seed)
        residual = x - join(rest.context.widths, runs.take(shown, 0), rows) @ frame.trend
        level = gamma * frame.variance / 2  # Reverse water-filling codes nothing under this.
        dropped.append(needed[:, np.var(residual @ needed, 0) < level * np.sum(needed**2, 0)])
    lacking = np.array([each.size > 0 for each in dropped])
    if not lacking.any():
        return rest
    again = split_again(known, task.examples, task.division, rest.recipe, lambda i, *_: dropped[i])
    return runs.where(lacking, again, rest)


def retrain(
    known: Knowledge,
    tasks: Sequence[Task],
    bottlenecks: Sequence[Bottleneck],
    codes: dict[str, np.ndarray],
    settings: Settings,
    wanted: np.ndarray,
) -> list[Rest]:
    """Trains a copy of "else" beside each task, and returns the copies.

    Args:
        known: With "else". If it has one seed, each of the tasks' seeds trains a copy.
        tasks: Tasks that are read together.
        bottlenecks: Those of the model that will be trained next.
        codes: From `code_samples.standardise`.
        settings: The user's task head and steps.
        wanted: Which seeds [tasks, seeds] take their copy. The others keep "else" as it is.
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
    named = code_samples.draw(knowledge.named(known), examples)
    correction = np.zeros((count, whitener.shape[1], rest.frame.unit.shape[1]), np.float32)
    some = spread_over(first.training_examples, _ROWS)

    starts = []
    for task in tasks:
        own = _with_faint(known, task, codes, sample, fitted)
        side = own.sides(named, with_draws=True)
        spare = _spare_units(splitting, own.params, side, some)
        params, reading = ceiling.start(task, objective)
        scale = np.full(count, min(task.null_loss, 1.0))
        run = Run(task.seeds, own.gamma, _Frozen(side, reading, spare, scale))
        starts.append((_JointParams(own.params, correction, params), run))
    joint = devices.replicate(_Joint(place, shown_in(tasks, splitting), objective, whitener))
    rate = min(rest.recipe.learning_rate or _LEARNING_RATE, _LEARNING_RATE)
    schedule = schedule_for(Schedule(_STEPS, learning_rate=rate), first.layout, settings)
    results = train_together(joint, tasks, starts, schedule, "auxiliary")
    retrained = []
    maps = runs.repeat(whitener, count)
    unchanged = rest.replace(frame=rest.frame._replace(recovery=(maps, correction)))
    for (_, run), trained, taken in zip(starts, results, wanted, strict=True):
        frame = run.frozen.side.frame._replace(recovery=(maps, trained.params.correction))
        copy = rest.replace(gamma=run.gamma, frame=frame, params=trained.params.autoencoder)
        retrained.append(runs.where(taken, copy, unchanged))
    return retrained
