"""Auxiliary auto-encoding: "else" trained again beside a task (He and Toyoizumi, Sec. 8.9).

A split keeps what is loud in x, which need not be what a later task wants. Here a copy of its
auto-encoder goes on training while a head solves the task from its code. The head has the named
codes for free and the copy pays for each nat, so it has no reason to repeat them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij import components, runs
from pij.inputs import targets
from pij.inputs.fields import Field
from pij.inputs.view import join, shuffled, spread_over
from pij.progressive import ceiling, knowledge, samples
from pij.progressive.autoencoder import Side, Splitting, Terms
from pij.progressive.knowledge import ELSE, Knowledge
from pij.progressive.port import Port
from pij.progressive.problem import Problem, train_together
from pij.progressive.reader import Reader, Unlimited, Weights
from pij.runs import Tree
from pij.training import Run, Schedule

_WHITENED = 256
_STEPS = 2000
_NATS_FOR_THE_TASK = 30.0  # The rate that solving the task is worth, at most, for each of its nats.
_HEAD_START = 0.1
_VALIDATION_ROWS = 2048


class _Params(NamedTuple):
    autoencoder: Tree
    correction: Any
    reader: Weights


class _Frozen(NamedTuple):
    side: Side
    reading: Run
    worth: Any


class _Joint(struct.PyTreeNode):
    splitting: Splitting
    unlimited: Unlimited
    whitener: Any

    def _pass(
        self, params: _Params, run: Run, key: Array, rows: Array, progress: Any, train: bool
    ) -> tuple[Terms, Array, Array]:
        """The auto-encoder's mean terms, the head's outputs and the truth."""
        (side, reading, _), reader = run.frozen, self.unlimited.reader
        side = side._replace(frame=side.frame._replace(recovery=(self.whitener, params.correction)))
        examples = reader.slots[rows].ravel()
        real = None if reader.mask is None else reader.mask[rows].ravel()
        terms, code = self.splitting.terms(
            params.autoencoder, side, key, examples, progress, train, real
        )
        # The head first learns what the code already offers, so the code changes only as it must.
        code = jnp.where(progress < _HEAD_START, jax.lax.stop_gradient(code), code)
        maybe_key = key if train else None
        gathered = self.unlimited.gathered(params.reader, reading, rows, maybe_key, last=code)
        return (
            Terms(*(reader.per_example(term, rows) for term in terms)),
            reader.answer(params.reader.head, gathered, rows, maybe_key),
            reader.truth(reading.frozen, rows),
        )

    def loss(
        self, params: _Params, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        terms, outputs, y = self._pass(params, run, key, rows, progress, True)
        lost, rate = terms.in_training()
        return lost + run.frozen.worth * targets.loss(outputs, y).mean(), rate

    def validate(self, params: _Params, run: Run) -> Array:
        key, rows = runs.key(run.seed, self.splitting.stream), self.splitting.validation
        terms, outputs, y = self._pass(params, run, key, rows, 1.0, False)
        task = run.frozen.worth * targets.calibrated_loss(outputs, y)
        return terms.in_validation(run.gamma, self.splitting.model.adversary) + task


def retrain(
    known: Knowledge,
    problems: Sequence[Problem],
    ports: Sequence[Port],
    codes: dict[str, np.ndarray],
    head: nn.Module | None,
) -> list[Knowledge]:
    """For each problem, `known` with an "else" that has been trained beside that task.

    Args:
        known: With "else". If it has one seed, each of the problems' seeds trains a copy.
        problems: Tasks that are read together.
        ports: Of the reader that will follow.
        codes: From `samples.standardised`.
        head: The user's task head.
    """
    first = problems[0]
    count, examples = len(first.seeds), first.examples
    known = knowledge.for_seeds(known, tuple(first.seeds.tolist()))
    rest = known.partitions[ELSE]
    view = runs.take(rest.view, 0)
    x = view.standardise(examples.values)
    sample = join(view.widths, x, components.rows_to_fit(first.training_examples, sum(view.widths)))
    whitener = components.whitener(sample - sample.mean(axis=0), _WHITENED)
    validation = shuffled(spread_over(first.validation, _VALIDATION_ROWS))
    splitting = rest.splitting(x, "auxiliary").replace(validation=validation)
    # In training even a categorical code is a vector, which the head reads as numbers.
    ports = [*ports[:-1], Port.of(Field(ELSE, (rest.channel.width,)), ports[-1].network, None)]
    unused = np.zeros((1, 1, examples.size, rest.channel.width), np.float32)
    named = list(codes.values())[:-1]
    unlimited = Unlimited(Reader.of(problems, ports, [*named, unused], head))
    side = rest.sides(samples.draw(knowledge.named(known), examples), with_draws=True)
    correction = np.zeros((count, whitener.shape[1], rest.frame.unit.shape[1]), np.float32)

    starts = []
    for problem in problems:
        weights, reading = ceiling.start(problem, unlimited)
        worth = np.full(count, _NATS_FOR_THE_TASK / min(problem.ignorant_loss, 1.0))
        run = Run(problem.seeds, rest.gamma, _Frozen(side, reading, worth))
        starts.append((_Params(rest.params, correction, weights), run))
    joint = jax.device_put(_Joint(splitting, unlimited, whitener))
    rate = rest.recipe.learning_rate or 3e-3
    schedule = Schedule(first.steps or _STEPS, learning_rate=min(rate, 3e-3))
    retrained = []
    for trained in train_together(joint, problems, starts, schedule, "auxiliary"):
        recovery = runs.repeat(whitener, count), trained.params.correction
        frame = rest.frame._replace(recovery=recovery)
        copy = rest.replace(params=trained.params.autoencoder, frame=frame)
        retrained.append(known.replace(_partitions=(*knowledge.named(known), copy)))
    return retrained
