"""Refines the decision boundaries between the few symbols of a merged continuous code.

Merging can only choose among the borders that clustering drew. In a multiple-choice question few
objects bear on the answer, and the gradient is too faint to correct them afterwards. So each
symbol's share of the examples is searched directly, on the loss of the finished code.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij._base.types import Tree
from pij._engine import devices, runs
from pij._engine.train_loop import Run
from pij._partitions.bottleneck import (
    Bottleneck,
    BottleneckParams,
    CategoryBottleneck,
    DiscreteBottleneck,
)
from pij._readings.task import Task
from pij._solvers.network.coarsening import substitute
from pij._solvers.network.model import BottleneckObjective, Params, TaskModel
from pij.information import entropy

_MOST_SYMBOLS = 3  # More are a fine quantisation, where no one border matters.
_STEPS = np.geomspace(3e-4, 0.08, 8)  # Shares of the examples that change sides.
_PASSES = 2
# A better border gives truer labels, so it is fitted again while the loss falls to this share.
_REFITS, _WORTH_ANOTHER = 3, 0.8
_RARE = 1e-3  # A symbol whose share has been pressed below this is as good as gone.
_MOST_WEIGHT = 0.5  # Nats. A larger difference in loss says no more about the right side.
_LEAST_WEIGHT = 0.01
_RIDGE = 1e-5  # On whitened features. It leaves a border in the middle of any gap.


def _see(
    objective: BottleneckObjective, params: Params, run: Run, rows: Array
) -> tuple[Tree, Tree]:
    """The codes of these rows' examples, and their logits before merging."""
    model = objective.model
    examples = model.batcher.shared(run.frozen.task, rows, model.batcher.training_listing).examples
    inputs = model.batch_of(run.frozen, examples)
    logits = [
        None if isinstance(bottleneck, CategoryBottleneck) else bottleneck.unmerged(own, code)
        for bottleneck, own, code in zip(model.bottlenecks, params.bottlenecks, inputs, strict=True)
    ]
    return objective.emit((params, run), examples).codes, logits


def _costs(
    objective: BottleneckObjective,
    params: Params,
    run: Run,
    rows: Array,
    sides: Tree,
    inside: Array,
) -> tuple[Array, Array]:
    """The loss under each mask in `inside` [masks, examples], and how often each example is shown.

    An example sends the first of the two `sides` where the mask is true, and otherwise the second.
    """
    model, head = objective.model, {"params": params.head}
    batch = model.batcher.shared(run.frozen.task, rows, model.batcher.training_listing)
    values: Tree = [
        model.head.apply(head, objective.gathered(params, run, codes), method="each")
        for codes in sides
    ]
    ours, theirs = values

    def loss(mask: Array) -> Array:
        laid_out = batch.lay_out(jnp.where(mask[:, None], ours, theirs))
        outputs: Tree = model.head.apply(
            head, laid_out, batch.mask, options=batch.options, method="pool"
        )
        return model.error(outputs, run.frozen, batch, train=False)

    return jax.lax.map(loss, inside), batch.shown


def suffice(model: TaskModel, run: Run, most: int) -> np.ndarray:
    """Whether each run's learned codes are all discrete, with at most `most` symbols."""
    enough = np.ones(len(run.seed), bool)
    for bottleneck, merged in zip(model.bottlenecks, run.frozen.merged, strict=True):
        if not isinstance(bottleneck, CategoryBottleneck):
            enough &= np.array([_is_searched(bottleneck, table, most) for table in merged], bool)
    return enough


def _is_searched(bottleneck: Bottleneck, merged: np.ndarray, most: int = _MOST_SYMBOLS) -> bool:
    discrete = isinstance(bottleneck, DiscreteBottleneck)
    return discrete and not bottleneck.categories and len(np.unique(merged)) <= most


def move(
    task: Task, objective: BottleneckObjective, params: Params, run: Run, rows: np.ndarray
) -> Params:
    """One run's weights, with each boundary moved to minimise the loss on these rows."""
    for i, bottleneck in enumerate(objective.model.bottlenecks):
        symbols = np.unique(run.frozen.merged[i])
        if not (run.frozen.open[i] and len(symbols) > 1 and _is_searched(bottleneck, symbols)):
            continue
        shift = functools.partial(_shifted, objective, run, rows, i)
        # A third symbol has to pay for its share. Between two, a price would push the border up
        # against the training examples of the rarer one, and new examples would fall across it.
        for symbol in symbols[1:]:
            params, loss, sent = shift(params, symbol, run.gamma * (len(symbols) > 2))
        for _ in range(_REFITS if len(sent) == 2 else 0):
            own = _refit_boundary(task, objective, params, run, rows, i, sent)
            turned = params._replace(bottlenecks=_with(params.bottlenecks, i, own))
            other, before = shift(turned, sent[1], 0), loss
            if other.loss < loss:
                params, loss = other.params, other.loss
            if loss > _WORTH_ANOTHER * before:
                break
    return params


class _Shifted(NamedTuple):
    """A run's weights, their loss, and the symbols that some example then sends."""

    params: Params
    loss: float
    sent: np.ndarray


def _shifted(
    objective: BottleneckObjective,
    run: Run,
    rows: np.ndarray,
    place: int,
    params: Params,
    symbol: int,
    price: float,
) -> _Shifted:
    """Line search on one symbol's bias, for the least loss + price × entropy."""
    shared = objective, *devices.replicate((params, run, rows))
    codes, logits = runs.compiled(_see)(*shared)
    merged, own = run.frozen.merged[place], params.bottlenecks[place]
    lead, rival = _lead(np.asarray(logits[place]), merged, symbol)
    sides = [_with(codes, place, code) for code in (np.full_like(rival, symbol), rival)]
    costs = runs.compiled(_costs, devices.Effort.TRAINING)
    ranked, border = np.sort(lead), np.float32(0)
    for _ in range(_PASSES):
        places = np.searchsorted(ranked, border) + len(lead) * np.r_[_STEPS, -_STEPS]
        borders = np.r_[border, ranked[np.clip(places.astype(int), 0, len(lead) - 1)]]
        inside = lead > borders[:, None]
        losses, shown = jax.device_get(costs(*shared, sides, inside))
        counts = [np.bincount(np.where(mask, symbol, rival), shown) for mask in inside]
        best = np.argmin(losses + price * np.array([*map(entropy, counts)]))
        border = borders[best]
    own = own._replace(bias=own.bias - border * (merged == symbol))
    params = params._replace(bottlenecks=_with(params.bottlenecks, place, own))
    return _Shifted(params, losses[best], np.flatnonzero(counts[best] > _RARE * shown.sum()))


def _lead(logits: np.ndarray, merged: np.ndarray, symbol: int) -> tuple[np.ndarray, np.ndarray]:
    """Each example's log-odds of `symbol` against the likeliest other symbol, and that symbol."""
    others = np.setdiff1d(merged, symbol).astype(np.int32)
    ours, *theirs = (np.logaddexp.reduce(logits.T[merged == each]) for each in (symbol, *others))
    return ours - np.max(theirs, axis=0), others[np.argmax(theirs, axis=0)]


def _with(items: tuple[Tree, ...], index: int, item: Tree) -> tuple[Tree, ...]:
    return (*items[:index], item, *items[index + 1 :])


def _features(model: TaskModel, params: Params, run: Run, examples: Array) -> Tree:
    inputs = model.batch_of(run.frozen, examples)
    return [
        None if bottleneck.categories else bottleneck.features(own.encoder, code)
        for bottleneck, own, code in zip(model.bottlenecks, params.bottlenecks, inputs, strict=True)
    ]


def _refit_boundary(
    task: Task,
    objective: BottleneckObjective,
    params: Params,
    run: Run,
    rows: np.ndarray,
    place: int,
    symbols: np.ndarray,
) -> BottleneckParams:
    """Weights for the bottleneck at `place` that send only these two symbols.

    This is cost-sensitive classification by weighting (Zadrozny, Langford and Abe 2003): an
    example's label is the symbol with the lower loss, and its weight the difference in loss.
    """
    own, merged = params.bottlenecks[place], run.frozen.merged[place]
    tried = jax.device_get(substitute(task.layout, objective, params, run, rows, [place]))
    outputs = np.stack([tried.outputs[place][symbol] for symbol in symbols])
    losses = task.target.losses(task.target.predictions(outputs), rows)
    gain = (losses[0] - losses[1]) * tried.occupied
    used = np.abs(gain) > _LEAST_WEIGHT
    if len(np.unique(gain[used] > 0)) < 2:
        return own
    examples = tried.example * tried.occupied
    x = runs.compiled(_features)(objective.model, params, run, examples)[place]
    weights = np.minimum(np.abs(gain[used]), _MOST_WEIGHT)
    slope, offset = _logistic_regression(np.asarray(x, float)[used], gain[used] > 0, weights)
    outside, inside = merged == symbols[:, None]
    # A merged symbol has the sum of its members' odds.
    bias = np.select(
        [inside, outside], [offset - np.log(inside.sum()), -np.log(outside.sum())], -1e4
    )
    return own._replace(
        kernel=np.outer(slope, inside).astype(np.float32), bias=bias.astype(np.float32)
    )


def _logistic_regression(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """The slope and intercept of a weighted logistic regression with a ridge penalty."""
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
