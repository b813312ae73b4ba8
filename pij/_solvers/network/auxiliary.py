"""Auxiliary auto-encoding: "else" trained again beside a task (He and Toyoizumi, Sec. 8.9).

A split keeps what is loud in x, which need not be what a later task wants. Here a copy of its
auto-encoder goes on training while a head solves the task from its code. The head has the named
codes for free and the copy pays for each nat, so it has no reason to repeat them.

The head first learns from the code as it is. That fixes how the task combines "else" with the named
codes, which the copy could otherwise do for it. From then on the head sees only the units that the
split used least. What the task needs gathers there, and is far sharper for its cost than when it is
spread over many units.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij._base import pca as components
from pij._engine import devices, runs
from pij._engine.runs import Tree
from pij._engine.train_loop import Run, Schedule
from pij._inputs.fields import Field
from pij._inputs.view import join, shuffled, spread_over
from pij._partitions import code_samples as samples
from pij._partitions import knowledge
from pij._partitions.autoencoder import Side, Splitting, Terms
from pij._partitions.bottleneck import Port
from pij._partitions.knowledge import ELSE, Knowledge
from pij._readings.task import Problem, train_together
from pij._solvers.network import ceiling
from pij._solvers.network.batching import Batch
from pij._solvers.network.model import Reader, Unlimited, Weights
from pij._solvers.network.settings import Settings
from pij.channels import Categorical

_WHITENED = 256
_STEPS = 1000
_LEARNING_RATE = 5e-3
_NATS_FOR_THE_TASK = 70.0  # The rate that solving the task is worth, at most, for each of its nats.
_ADVERSARY_FACTOR = 3.0  # It now has the task to outweigh too.
_HEAD_START = 0.1
_SPARE_UNITS = 4
# A noisy port with a price on its rate keeps the head from reading other units in each context.
_PORT_NOISE = 0.3
_PORT_GAMMA = 0.1
_PORT_RAMP = 0.3
_FREE_NATS = 1.0  # With none, the port closes before a factor that the split lost can get through.
_ROWS = 1024


class _Params(NamedTuple):
    autoencoder: Tree
    correction: Any
    reader: Weights


class _Frozen(NamedTuple):
    side: Side
    reading: Run
    spare: Any
    scale: Any


class _Joint(struct.PyTreeNode):
    splitting: Splitting
    unlimited: Unlimited
    whitener: Any

    def _pass(
        self, params: _Params, run: Run, key: Array, batch: Batch, progress: Any, train: bool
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
        error, rate = self._task(params.reader, run.frozen.reading, code, key, batch, train)
        price = _PORT_GAMMA * jnp.minimum(progress / _PORT_RAMP, 1)
        task = error / run.frozen.scale + price * jnp.maximum(rate, _FREE_NATS)
        return Terms(*map(batch.per_example, terms)), _NATS_FOR_THE_TASK * task

    def _task(
        self, weights: Weights, reading: Run, code: Array, key: Array, batch: Batch, train: bool
    ) -> tuple[Array, Array]:
        """The head's error given this code of "else", and a bound on the nats that reach it."""
        reader, maybe_key = self.unlimited.reader, key if train else None
        gathered = self.unlimited.gathered(weights, reading, batch, maybe_key, last=code)
        features = gathered[:, -1]
        noise = _PORT_NOISE * jax.random.normal(jax.random.fold_in(key, 1), features.shape)
        outputs = reader.answer(weights.head, gathered.at[:, -1].add(noise), batch, maybe_key)
        features = features if batch.mask is None else features * (batch.shown > 0)[:, None]
        error = reader.error(outputs, reading.frozen, batch, train)
        return error, _capacity(features / _PORT_NOISE)

    def loss(
        self, params: _Params, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        batch = self.unlimited.reader.layout.packed(run.frozen.reading.frozen.task, rows)
        terms, task = self._pass(params, run, key, batch, progress, True)
        lost, rate = terms.in_training()
        return lost + task, rate

    def validate(self, params: _Params, run: Run) -> Array:
        key, rows = runs.key(run.seed, self.splitting.stream), self.splitting.validation
        batch = self.unlimited.reader.layout.plain(run.frozen.reading.frozen.task, rows)
        terms, task = self._pass(params, run, key, batch, 1.0, False)
        return terms.in_validation(run.gamma, self.splitting.model.adversary) + task


def _capacity(features: Array) -> Array:
    """The most nats that rows with the covariance of [n, width] carry through unit noise."""
    centred = features - features.mean(axis=0, keepdims=True)
    covariance = centred.T @ centred / len(centred) + jnp.eye(centred.shape[1])
    return jnp.log(jnp.linalg.cholesky(covariance).diagonal()).sum()


def _spare_units(splitting: Splitting, params: Tree, side: Side, rows: np.ndarray) -> np.ndarray:
    """1 for the units whose means or logits vary least, [seeds, units]. A category is one unit."""
    channel = splitting.model.channel
    spread = runs.map_rows(Splitting.stats, splitting, (params, side), rows).var(axis=1)
    rank = spread[:, : channel.width].argsort().argsort()
    return ((rank < _SPARE_UNITS) | isinstance(channel, Categorical)).astype(np.float32)


def retrain(
    known: Knowledge,
    problems: Sequence[Problem],
    ports: Sequence[Port],
    codes: dict[str, np.ndarray],
    settings: Settings,
) -> list[Knowledge]:
    """For each problem, `known` with an "else" that has been trained beside that task.

    Args:
        known: With "else". If it has one seed, each of the problems' seeds trains a copy.
        problems: Tasks that are read together.
        ports: Of the reader that will follow.
        codes: From `samples.standardise`.
        settings: The user's task head and steps.
    """
    first = problems[0]
    count, examples = len(first.seeds), first.examples
    known = knowledge.for_seeds(known, tuple(first.seeds.tolist()))
    rest = known.partitions[ELSE]
    view = runs.take(rest.view, 0)
    x = view.standardise(examples.values)
    sample = join(view.widths, x, components.rows_to_fit(first.training_examples, sum(view.widths)))
    whitener = components.whitener(sample - sample.mean(axis=0), _WHITENED)
    validation = shuffled(spread_over(first.validation, _ROWS))
    splitting = rest.splitting(x, "auxiliary")
    model = splitting.model.clone(adversary=_ADVERSARY_FACTOR * splitting.model.adversary)
    splitting = devices.replicate(splitting.replace(model=model, validation=validation))
    # In training even a categorical code is a vector, which the head reads as numbers.
    ports = [*ports[:-1], Port.of(Field(ELSE, (rest.channel.width,)), ports[-1].network, None)]
    unused = np.zeros((1, 1, examples.size, rest.channel.width), np.float32)
    named = list(codes.values())[:-1]
    unlimited = Unlimited(Reader.of(problems, ports, [*named, unused], settings.head))
    side = rest.sides(samples.draw(knowledge.named(known), examples), with_draws=True)
    correction = np.zeros((count, whitener.shape[1], rest.frame.unit.shape[1]), np.float32)
    spare = _spare_units(splitting, rest.params, side, spread_over(first.training_examples, _ROWS))

    starts = []
    for problem in problems:
        weights, reading = ceiling.start(problem, unlimited)
        scale = np.full(count, min(problem.ignorant_loss, 1.0))
        run = Run(problem.seeds, rest.gamma, _Frozen(side, reading, spare, scale))
        starts.append((_Params(rest.params, correction, weights), run))
    joint = devices.replicate(_Joint(splitting, unlimited, whitener))
    rate = min(rest.recipe.learning_rate or _LEARNING_RATE, _LEARNING_RATE)
    schedule = settings.schedule(Schedule(_STEPS, learning_rate=rate), first)
    retrained = []
    for trained in train_together(joint, problems, starts, schedule, "auxiliary"):
        recovery = runs.repeat(whitener, count), trained.params.correction
        frame = rest.frame._replace(recovery=recovery)
        copy = rest.replace(params=trained.params.autoencoder, frame=frame)
        retrained.append(known.replace(_partitions=(*knowledge.named(known), copy)))
    return retrained
