"""Fits the whole border between two symbols, where `borders` only shifts it.

A trial says which symbol its example had better send, and how much that matters. Those are the
labels and the weights of a logistic regression on the example's features.
"""

import jax
import numpy as np
from jax import Array

from pij._base.types import Tree
from pij._engine import runs
from pij._engine.train_loop import Run
from pij._partitions.bottleneck import BottleneckParams
from pij._readings.task import Task
from pij._solvers.network import trials
from pij._solvers.network.model import Model, Params
from pij._solvers.network.objectives import BottleneckObjective

_MOST_WEIGHT = 0.5  # Nats. A tie with a wrong option says as much about a side as any worse loss.
_LEAST_WEIGHT = 0.01
_RIDGE = 1e-5  # On whitened features. It leaves a border in the middle of any gap.


def _features(model: Model, params: Params, run: Run, examples: Array) -> Tree:
    paths = zip(
        model.bottlenecks, params.bottlenecks, model.batch_of(run.frozen, examples), strict=True
    )
    return [
        None if bottleneck.categories else bottleneck.features(own.encoder, code)
        for bottleneck, own, code in paths
    ]


def tilted(
    task: Task,
    objective: BottleneckObjective,
    params: Params,
    run: Run,
    rows: np.ndarray,
    place: int,
    symbols: np.ndarray,
) -> BottleneckParams:
    """Weights for the bottleneck at that place, which send those two symbols and no other."""
    own, merged = params.bottlenecks[place], run.frozen.merged[place]
    tried = jax.device_get(trials.send(task.layout, objective, params, run, rows, [place]))
    outputs = np.stack([tried.outputs[place][symbol] for symbol in symbols])
    losses = task.target.losses(task.target.predictions(outputs), rows)
    gain = (losses[0] - losses[1]) * tried.occupied
    used = np.abs(gain) > _LEAST_WEIGHT
    if len(np.unique(gain[used] > 0)) < 2:
        return own
    examples = tried.example * tried.occupied
    x = runs.compiled(_features)(objective.model, params, run, examples)[place]
    weights = np.minimum(np.abs(gain[used]), _MOST_WEIGHT)
    slope, offset = _regress(np.asarray(x, float)[used], gain[used] > 0, weights)
    outside, inside = merged == symbols[:, None]
    # A merged symbol has the sum of its members' odds.
    bias = np.select(
        [inside, outside], [offset - np.log(inside.sum()), -np.log(outside.sum())], -1e4
    )
    return own._replace(
        kernel=np.outer(slope, inside).astype(np.float32), bias=bias.astype(np.float32)
    )


def _regress(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The slope and the offset of a weighted logistic regression."""
    from scipy import optimize, special  # Slow to import.

    mean = x.mean(axis=0)
    variances, directions = np.linalg.eigh(np.cov(x.T))
    whitener = directions / np.sqrt(np.maximum(variances, 0) + 1e-3 * variances[-1] + 1e-30)
    z = np.column_stack([(x - mean) @ whitener, np.ones(len(x))]) * np.where(y, -1, 1)[:, None]
    weights = weights / weights.sum()

    def loss(fit: np.ndarray) -> tuple[float, np.ndarray]:
        wrong = z @ fit
        value = weights @ np.logaddexp(0, wrong) + _RIDGE * fit @ fit / 2
        return value, (weights * special.expit(wrong)) @ z + _RIDGE * fit

    def curvature(fit: np.ndarray) -> np.ndarray:
        p = special.expit(z @ fit)
        return (z.T * (weights * p * (1 - p))) @ z + _RIDGE * np.eye(len(fit))

    start = np.zeros(z.shape[1])
    fit = optimize.minimize(loss, start, method="trust-exact", jac=True, hess=curvature, tol=1e-6).x
    slope = whitener @ fit[:-1]
    return slope, fit[-1] - mean @ slope
