"""Puts bottlenecks into a network that was trained without them.

Discrete codes trained from scratch often collapse to nothing, which reads as "not needed". These
start as a fine quantisation of the ceiling's own features, so they solve the task from the start.
"""

import warnings

import numpy as np

from pij._engine import runs
from pij._engine.train_loop import Run
from pij._inputs.view import spread_over
from pij._partitions.bottleneck import FEATURES, Bottleneck, Port
from pij._readings.task import Problem
from pij._solvers.network.ceiling import Fit
from pij._solvers.network.model import Reader, Unlimited, Weights

_EXAMPLES = 4096
_ROWS_OF_SETS = 1024


def insert_bottlenecks(problem: Problem, reader: Reader, ceiling: Fit) -> tuple[Weights, Run]:
    """The ceiling's weights and runs, as those of a limited reader."""
    rows = spread_over(problem.training, _ROWS_OF_SETS if problem.in_sets else _EXAMPLES)

    def one(index: int) -> Weights:
        weights, seen = runs.take(ceiling.weights, index), None
        if not all(port.direct for port in reader.ports):
            mine = runs.take((ceiling.weights, ceiling.run), slice(index, index + 1))
            *found, real = runs.map_rows(Unlimited.sensitivity, Unlimited(reader), mine, rows)
            seen = [each[real] for each in found]
        rng = np.random.default_rng(problem.seeds[index])
        ports = []
        for i, (port, encoder) in enumerate(zip(reader.ports, weights.ports, strict=True)):
            if seen is None or port.direct:
                unused = port.channel.width - port.categories
                table = np.pad(encoder["table"], ((0, unused), (0, 0)))
                ports.append(Bottleneck(None, None, None, None, table))
            else:
                features, gradients = spread_over(seen[0][:, i], _EXAMPLES), seen[1][:, i]
                ports.append(_bottleneck(port, encoder, features, gradients, rng))
        return Weights(tuple(ports), weights.head)

    count = len(problem.seeds)
    unmerged = tuple(np.arange(port.channel.width, dtype=np.int32) for port in reader.ports)
    wiring = ceiling.run.frozen._replace(merged=runs.repeat(unmerged, count))
    return runs.stack(runs.in_parallel(one, range(count))), ceiling.run._replace(frozen=wiring)


def _bottleneck(
    port: Port, encoder: dict, features: np.ndarray, gradients: np.ndarray, rng: np.random.Generator
) -> Bottleneck:
    # Distances that count a direction by how much the prediction moves along it.
    scales, directions = np.linalg.eigh(gradients.T.astype(np.float64) @ gradients)
    metric = (directions * np.sqrt(np.maximum(scales, 0) / max(scales[-1], 1e-300) + 1e-6))[:, ::-1]
    start = _quantise if port.symbolic else _project
    kernel, bias, table = start(port, features.astype(np.float64), metric, rng)
    arrays = kernel, bias, np.zeros(port.channel.width), table
    return Bottleneck(encoder, *(array.astype(np.float32) for array in arrays))


def _quantise(
    port: Port, features: np.ndarray, metric: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Logits that pick the nearest of some k-means centres, and those centres as features."""
    from scipy.cluster.vq import kmeans2  # Slow to import, and only continuous partitions need it.

    points = features @ metric
    width = port.channel.width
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
    port: Port, features: np.ndarray, metric: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random projections for the units of a Gaussian or Bernoulli code, and the way back."""
    width = port.channel.width
    kernel = metric @ rng.normal(size=(FEATURES, width))
    kernel *= 2 / np.maximum((features @ kernel).std(axis=0), 1e-6)
    kernel = np.pad(kernel, ((0, 0), (0, port.channel.inputs - width)))
    return kernel, -features.mean(axis=0) @ kernel, rng.normal(size=(width, FEATURES)) / 8
