"""Solving the task with no bottleneck: the ceiling, and the controls that share its method."""

from typing import NamedTuple

import flax.linen as nn
import numpy as np

from pij import components, runs
from pij.inputs.fields import Field
from pij.inputs.view import join
from pij.progressive.knowledge import ELSE, Knowledge
from pij.progressive.port import Port
from pij.progressive.problem import Predictions, Problem
from pij.progressive.reader import Reader, Unlimited, Weights, Wiring
from pij.training import Run, Schedule, train

_RAW_COMPONENTS = 128


class Fit(NamedTuple):
    """A network for each seed, trained with no bottleneck."""

    weights: Weights
    run: Run
    predictions: Predictions
    settled: np.ndarray


def schedule(problem: Problem) -> Schedule:
    return Schedule(
        problem.steps or 8000,
        batch=256,
        learning_rate=5e-3,
        weight_decay=0.2,
        patience=600,
        min_progress=2e-3 * problem.ignorant_loss,
        stalled_above=0.95 * problem.ignorant_loss,
        stalled_patience=3000,
    )


def fit(problem: Problem, reader: Reader, label: str, closed: int | None = None) -> Fit:
    """Trains on every port, or on all but the one that is `closed`."""
    count = len(problem.seeds)
    is_open = (np.arange(len(reader.ports)) != closed).astype(np.float32)
    run = Run(problem.seeds, np.zeros(count), Wiring(np.arange(count), runs.repeat(is_open, count)))
    unlimited = Unlimited(reader)
    initial = runs.map_runs(Unlimited.initial, unlimited, run)
    trained = train(unlimited, initial, run, problem.training, schedule(problem), label)
    outputs = [
        runs.map_rows(Unlimited.outputs, unlimited, (trained.params, run), rows)
        for rows in (problem.validation, problem.test)
    ]
    return Fit(trained.params, run, problem.predictions(*outputs), trained.settled)


def fit_on_raw(problem: Problem, reader: Reader, known: Knowledge, head: nn.Module | None) -> Fit:
    """The ceiling with x itself in place of "else", which shows what the split has lost.

    The network gets x twice: as it is, and whitened so that a faint factor is as plain as any.
    """
    rest = known.partitions[ELSE]
    view = runs.take(rest.view, 0)
    x = join(view.widths, view.standardise(problem.examples.values), slice(None))
    training = np.flatnonzero(np.isin(problem.examples.owner, problem.training))
    sample = x[components.rows_to_fit(training, x.shape[1])]
    mean = sample.mean(axis=0)
    transform = components.whitener(sample - mean, _RAW_COMPONENTS)
    whitened = x @ transform - mean @ transform
    ports = [
        *reader.ports[:-1],
        Port.of(Field("x", view.shape), rest.recipe.network, None),
        Port.of(Field("whitened", whitened.shape[1:]), None, None),
    ]
    codes = [*reader.codes[:-1], x[None, None], whitened[None, None]]
    return fit(problem, Reader.of(problem, ports, codes, head), "raw x")
