"""Fits the task with no bottleneck, and then puts bottlenecks into that network.

The fit gives the ceiling on the score, and two controls. Discrete codes trained from scratch often
collapse to nothing, which reads as "not needed". These start as a fine quantisation of the
ceiling's own features, so they solve the task from the start.
"""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._base.sampling import spread_over
from pij._base.types import ELSE, Tree
from pij._engine import feeding, runs
from pij._engine.parallel import in_parallel
from pij._engine.train_loop import Run, Schedule
from pij._inputs.fields import Field
from pij._partitions.bottleneck import (
    FEATURES,
    Bottleneck,
    BottleneckParams,
    CategoryBottleneck,
    DiscreteBottleneck,
    for_partition,
)
from pij._partitions.knowledge import Knowledge
from pij._readings.solution import Predictions
from pij._readings.task import Task
from pij._solvers.network.batching import shown_in, tuning_for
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
_CLUSTERED_EXAMPLES = 4096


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


def insert_bottlenecks(task: Task, model: TaskModel, ceiling: FittedRuns) -> tuple[Params, Run]:
    """The ceiling's weights and runs, as those of a model with bottlenecks."""
    rows = spread_over(task.training, tuning_for(task.layout).clustered_rows)

    def one(index: int) -> Params:
        params, seen = runs.take(ceiling.params, index), None
        if not model.only_categories:
            trained = runs.take((ceiling.params, ceiling.run), slice(index, index + 1))
            *found, real = runs.map_rows(
                CeilingObjective.sensitivity, CeilingObjective(model), trained, rows
            )
            seen = [each[real] for each in found]
        rng = np.random.default_rng(task.seeds[index])
        bottlenecks = []
        for i, (bottleneck, encoder) in enumerate(
            zip(model.bottlenecks, params.bottlenecks, strict=True)
        ):
            if seen is None or isinstance(bottleneck, CategoryBottleneck):
                unused = bottleneck.channel.width - bottleneck.categories
                table = np.pad(encoder["table"], ((0, unused), (0, 0)))
                bottlenecks.append(BottleneckParams(None, None, None, None, table))
            else:
                features, gradients = spread_over(seen[0][:, i], _CLUSTERED_EXAMPLES), seen[1][:, i]
                bottlenecks.append(_first_params(bottleneck, encoder, features, gradients, rng))
        return Params(tuple(bottlenecks), params.head)

    count = len(task.seeds)
    unmerged = tuple(
        np.arange(bottleneck.channel.width, dtype=np.int32) for bottleneck in model.bottlenecks
    )
    inputs = ceiling.run.frozen._replace(merged=runs.repeat(unmerged, count))
    return runs.stack(in_parallel(one, range(count))), ceiling.run._replace(frozen=inputs)


def _first_params(
    bottleneck: Bottleneck,
    encoder: Tree,
    features: np.ndarray,
    gradients: np.ndarray,
    rng: np.random.Generator,
) -> BottleneckParams:
    # Distances that count a direction by how much the prediction moves along it.
    scales, directions = np.linalg.eigh(gradients.T.astype(np.float64) @ gradients)
    metric = (directions * np.sqrt(np.maximum(scales, 0) / max(scales[-1], 1e-300) + 1e-6))[:, ::-1]
    start = _quantise if isinstance(bottleneck, DiscreteBottleneck) else _project
    kernel, bias, table = start(bottleneck, features.astype(np.float64), metric, rng)
    arrays = kernel, bias, np.zeros(bottleneck.channel.width), table
    return BottleneckParams(encoder, *(array.astype(np.float32) for array in arrays))


def _quantise(
    bottleneck: Bottleneck, features: np.ndarray, metric: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vector quantisation: logits that pick the nearest k-means centre, and each one's features."""
    from scipy.cluster.vq import kmeans2  # Slow to import, and only continuous partitions need it.

    points = features @ metric
    width = bottleneck.channel.width
    centres = np.unique(points.round(5), axis=0)
    if len(centres) > width:
        with warnings.catch_warnings(action="ignore"):  # An empty cluster is an unused symbol.
            centres, _ = kmeans2(points, width, iter=15, minit="++", rng=rng)
    closeness = points @ centres.T - np.sum(centres**2, axis=1) / 2
    members = closeness.argmax(axis=1)[:, None] == np.arange(len(centres))
    table = members.T @ features / np.maximum(members.sum(axis=0), 1)[:, None]
    # Soft enough for a gradient to move the borders, and hard enough to keep the score.
    ranked = np.sort(closeness, axis=1)
    temperature = max(np.mean(ranked[:, -1] - ranked[:, -min(2, len(centres))]) / 4, 1e-6)
    unused = width - len(centres)
    return (
        np.pad(metric @ centres.T / temperature, ((0, 0), (0, unused))),
        np.pad(-np.sum(centres**2, axis=1) / 2 / temperature, (0, unused), constant_values=-1e4),
        np.pad(table, ((0, unused), (0, 0))),
    )


def _project(
    bottleneck: Bottleneck, features: np.ndarray, metric: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random projections from the features to a Gaussian or Bernoulli code, and back."""
    width = bottleneck.channel.width
    kernel = metric @ rng.normal(size=(FEATURES, width))
    kernel *= 2 / np.maximum((features @ kernel).std(axis=0), 1e-6)
    kernel = np.pad(kernel, ((0, 0), (0, bottleneck.channel.inputs - width)))
    return kernel, -features.mean(axis=0) @ kernel, rng.normal(size=(width, FEATURES)) / 8
