"""Puts bottlenecks into the network that was fitted without any.

Codes trained from scratch often collapse to nothing, which reads as "not needed". These start as a
quantisation or a projection of the ceiling's own features, so its head can read them at once.
"""

import warnings

import numpy as np
from scipy import special

from pij._base.sampling import spread_over
from pij._base.types import Tree
from pij._engine import runs
from pij._engine.parallel import in_parallel
from pij._engine.train_loop import Run
from pij._partitions.bottleneck import (
    FEATURES,
    BitsBottleneck,
    Bottleneck,
    BottleneckParams,
    CategoryBottleneck,
    DiscreteBottleneck,
)
from pij._readings.task import Task
from pij._solvers.network.batching import tuning_for
from pij._solvers.network.fitting import FittedRuns
from pij._solvers.network.model import CeilingObjective, Params, TaskModel
from pij.channels import gaussian

_CLUSTERED_EXAMPLES = 4096
# The deviation of a noisy code's first unit, and of the others, which start as little but noise.
_FIRST_UNIT, _LATER_UNITS = 2.0, 0.6


def insert_bottlenecks(
    task: Task, model: TaskModel, ceiling: FittedRuns, restart: int = 0
) -> tuple[Params, Run]:
    """The ceiling's weights and runs, as those of a model with bottlenecks.

    Each `restart` draws other clusters or projections.
    """
    rows = spread_over(task.training, tuning_for(task.layout).clustered_rows)

    def one(index: int) -> Params:
        params, seen = runs.take(ceiling.params, index), None
        if not model.only_categories:
            trained = runs.take((ceiling.params, ceiling.run), slice(index, index + 1))
            *found, real = runs.map_rows(
                CeilingObjective.sensitivity, CeilingObjective(model), trained, rows
            )
            seen = [each[real] for each in found]
        rng = np.random.default_rng([task.seeds[index], restart])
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
    """Random projections to a Gaussian or Bernoulli code, and the least-squares map back."""
    width, mean = bottleneck.channel.width, features.mean(axis=0)
    kernel = metric @ rng.normal(size=(FEATURES, width))
    deviations = np.where(np.arange(width), _LATER_UNITS, _FIRST_UNIT)
    kernel *= deviations / np.maximum((features @ kernel).std(axis=0), 1e-6)
    code = (features - mean) @ kernel
    noise = np.full_like(code, np.exp(gaussian.FIRST_LOG_VARIANCE))
    if isinstance(bottleneck, BitsBottleneck):
        code = special.expit(code)
        noise = code * (1 - code)
    table = np.linalg.solve(code.T @ code + np.diag(noise.sum(axis=0)), code.T @ features)
    kernel = np.pad(kernel, ((0, 0), (0, bottleneck.channel.inputs - width)))
    return kernel, -mean @ kernel, table
