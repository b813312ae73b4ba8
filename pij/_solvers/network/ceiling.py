"""Solving the task with no bottleneck: the ceiling, and the controls that share its method."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._base import pca as components
from pij._engine import runs
from pij._engine.train_loop import Run, Schedule
from pij._inputs.fields import Field
from pij._inputs.view import join
from pij._partitions.bottleneck import Port
from pij._partitions.rest import Rest
from pij._readings.task import Predictions, Problem, train_together
from pij._solvers.network.model import Reader, Unlimited, Weights, Wiring

SCHEDULE = Schedule(
    8000,
    batch=256,
    learning_rate=5e-3,
    weight_decay=0.2,
    patience=600,
    min_progress=2e-3,
    stalled_above=0.95,
    stalled_patience=3000,
)
_RAW_COMPONENTS = 128
_RAW_PROGRESS = 0.01  # That control is costly, and only a gap of 10% counts.


class Fit(NamedTuple):
    """A trained network for each seed."""

    weights: Weights
    run: Run
    predictions: Predictions
    settled: np.ndarray


def start(problem: Problem, unlimited: Unlimited, closed: int | None = None) -> tuple[Weights, Run]:
    """Initial weights and a run for each seed, with every port open but the one `closed`."""
    wiring = Wiring.of(problem, np.arange(len(unlimited.reader.ports)) != closed)
    run = Run(problem.seeds, np.zeros(len(problem.seeds)), wiring)
    return runs.map_runs(Unlimited.initial, unlimited, run), run


def fit(
    problems: Sequence[Problem],
    reader: Reader,
    schedule: Schedule,
    label: str,
    closed: int | None = None,
) -> list[Fit]:
    """Trains on every port, or on all but the one that is `closed`."""
    unlimited = Unlimited(reader)
    starts = [start(problem, unlimited, closed) for problem in problems]
    results = train_together(unlimited, problems, starts, schedule, label)
    fits = []
    for problem, (_, run), trained in zip(problems, starts, results, strict=True):
        predictions = problem.predictions(Unlimited.outputs, unlimited, (trained.params, run))
        fits.append(Fit(trained.params, run, predictions, trained.settled))
    return fits


def fit_on_raw(
    problems: Sequence[Problem], reader: Reader, schedule: Schedule, rest: Rest
) -> list[Fit]:
    """The ceiling with x itself in place of "else", which shows what the split has lost.

    The network gets x twice: as it is, and whitened so that a faint factor is as plain as any.
    """
    view = runs.take(rest.view, 0)
    x = join(view.widths, view.standardise(problems[0].examples.values), slice(None))
    sample = x[components.rows_to_fit(problems[0].training_examples, x.shape[1])]
    mean = sample.mean(axis=0)
    transform = components.whitener(sample - mean, _RAW_COMPONENTS)
    whitened = x @ transform - mean @ transform
    ports = [
        *reader.ports[:-1],
        Port.of(Field("x", view.shape), rest.recipe.network, None),
        Port.of(Field("whitened", whitened.shape[1:]), None, None),
    ]
    codes = [*reader.codes[:-1], x[None, None], whitened[None, None]]
    on_raw = Reader.of(problems, ports, codes, reader.head.network)
    return fit(problems, on_raw, dataclasses.replace(schedule, min_progress=_RAW_PROGRESS), "raw x")
