"""Moves the borders between the few symbols that merging leaves of a continuous partition.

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
    CategoryBottleneck,
    DiscreteBottleneck,
)
from pij._readings.task import Task
from pij._solvers.network.model import Model, Params
from pij._solvers.network.objectives import BottleneckObjective
from pij._solvers.network.tilting import tilted
from pij.information import entropy

_MOST_SYMBOLS = 3  # More are a fine quantisation, where no one border matters.
_STEPS = np.geomspace(3e-4, 0.08, 8)  # Shares of the examples that change sides.
_PASSES = 2
# A better border gives truer labels, so it is fitted again while the loss falls to this share.
_TILTS, _WORTH_ANOTHER = 3, 0.8
_RARE = 1e-3  # A symbol whose share has been pressed below this is as good as gone.


def _see(
    objective: BottleneckObjective, params: Params, run: Run, rows: Array
) -> tuple[Tree, Tree]:
    """For the examples of these rows: their codes, and the logits before merging."""
    model = objective.model
    examples = model.batcher.shared(run.frozen.task, rows, model.batcher.taught).examples
    paths = zip(
        model.bottlenecks, params.bottlenecks, model.batch_of(run.frozen, examples), strict=True
    )
    logits = [
        None if isinstance(bottleneck, CategoryBottleneck) else bottleneck.unmerged(own, code)
        for bottleneck, own, code in paths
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
    """The loss for each mask [masks, examples] of those that send the codes of the first side.

    Also how often each example is shown.
    """
    model, head = objective.model, {"params": params.head}
    batch = model.batcher.shared(run.frozen.task, rows, model.batcher.taught)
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


def suffice(model: Model, run: Run, most: int) -> np.ndarray:
    """For each of some runs, whether `move` can search every encoder, among `most` symbols."""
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
    """One run's weights, with each border where it serves these rows best."""
    for i, bottleneck in enumerate(objective.model.bottlenecks):
        symbols = np.unique(run.frozen.merged[i])
        if not (run.frozen.open[i] and len(symbols) > 1 and _is_searched(bottleneck, symbols)):
            continue
        shift = functools.partial(_shifted, objective, run, rows, i)
        # A third symbol has to pay for its share. Between two, a price would push the border up
        # against the training examples of the rarer one, and new examples would fall across it.
        for symbol in symbols[1:]:
            params, loss, sent = shift(params, symbol, run.gamma * (len(symbols) > 2))
        for _ in range(_TILTS if len(sent) == 2 else 0):
            own = tilted(task, objective, params, run, rows, i, sent)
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
    """With the border of one symbol where loss + price × entropy is least."""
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
    """By how much each example prefers a symbol to the best of the others, and which that is."""
    others = np.setdiff1d(merged, symbol).astype(np.int32)
    ours, *theirs = (np.logaddexp.reduce(logits.T[merged == each]) for each in (symbol, *others))
    return ours - np.max(theirs, axis=0), others[np.argmax(theirs, axis=0)]


def _with(items: tuple[Tree, ...], index: int, item: Tree) -> tuple[Tree, ...]:
    return (*items[:index], item, *items[index + 1 :])
