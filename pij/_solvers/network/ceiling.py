"""Fits the task with no bottleneck, which gives the ceiling on the score and two controls."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._base.types import ELSE
from pij._engine import feeding, runs
from pij._engine.train_loop import Run, Schedule
from pij._inputs.fields import Field
from pij._partitions.bottleneck import for_partition
from pij._partitions.knowledge import Knowledge
from pij._readings.solution import Predictions
from pij._readings.task import Task
from pij._solvers.network.batching import shown_in
from pij._solvers.network.fitting import FittedRuns, finish, train_together
from pij._solvers.network.model import CeilingObjective, Params, RunInputs, TaskModel
from pij._stats import pca

# The ceiling must not stop short, since every warning compares with it. An XOR can sit at chance
# for a thousand steps or more, so a run that has learned nothing yet gets five times the patience.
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


class CeilingFit(NamedTuple):
    """Each seed's model, its predictions, and whether its training converged."""

    fitted: FittedRuns
    predictions: Predictions
    settled: np.ndarray


def start(task: Task, objective: CeilingObjective, closed: int | None = None) -> tuple[Params, Run]:
    """Initial weights and a run for each seed, with every partition open but the one `closed`."""
    inputs = RunInputs.of(task, np.arange(len(objective.model.bottlenecks)) != closed)
    run = Run(task.seeds, np.zeros(len(task.seeds)), inputs)
    return runs.map_runs(CeilingObjective.initial, objective, run), run


def fit(
    tasks: Sequence[Task],
    model: TaskModel,
    schedule: Schedule,
    label: str,
    closed: int | None = None,
) -> list[CeilingFit]:
    """Trains on every partition, or on all but the one that is `closed`."""
    objective = CeilingObjective(model)
    starts = [start(task, objective, closed) for task in tasks]
    # A step over single rows is too brief to repay a program of its own.
    training = objective if tasks[0].layout.single else CeilingObjective(model, closed)
    results = train_together(training, tasks, starts, schedule, label)
    fits = []
    for task, (_, run), trained in zip(tasks, starts, results, strict=True):
        fits.append(CeilingFit(*finish(task, objective, trained.params, run), trained.settled))
    return fits


def fit_on_raw(
    tasks: Sequence[Task], model: TaskModel, schedule: Schedule, known: Knowledge
) -> list[CeilingFit]:
    """The ceiling with x itself in place of "else", which shows what the split has lost.

    The network gets x twice: as it is, and whitened so that a faint factor is as plain as any.
    """
    rest = known.partitions[ELSE]
    named = [place for place, name in enumerate(known.names) if name != ELSE]
    x = rest.source(tasks[0].examples)
    sample = x[pca.rows_to_fit(tasks[0].training_examples, x.shape[1])]
    mean = sample.mean(axis=0)
    transform = pca.whitener(sample - mean, _RAW_COMPONENTS)
    whitened = feeding.product(x, transform) - mean @ transform
    bottlenecks = [
        *(model.bottlenecks[place] for place in named),
        for_partition(Field("x", rest.view.shape), rest.recipe.network),
        for_partition(Field("whitened", whitened.shape[1:]), None),
    ]
    raw = x[None, None] if isinstance(x, np.ndarray) else shown_in(tasks, x)
    codes = [*(model.codes[place] for place in named), raw, whitened[None, None]]
    on_raw = TaskModel.of(tasks, bottlenecks, codes, model.head.network)
    return fit(tasks, on_raw, dataclasses.replace(schedule, min_progress=_RAW_PROGRESS), "raw x")
