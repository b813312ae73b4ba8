"""What a head would answer if one example of each row sent each of a code's symbols."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from pij._base.types import Tree
from pij._engine import devices, runs
from pij._engine.train_loop import Run
from pij._inputs.layout import Layout
from pij._partitions.bottleneck import FEATURES, CategoryBottleneck, DiscreteBottleneck
from pij._solvers.network.model import Model, Params
from pij._solvers.network.objectives import BottleneckObjective


class Tried(NamedTuple):
    """One run's trials.

    Attributes:
        occupied: Which rows have an example to try.
        example: Its number.
        codes: What that example sends through each bottleneck.
        unchanged: The outputs as they are.
        outputs: For each bottleneck that can merge, symbol -> the outputs had it been sent.
    """

    occupied: Tree
    example: Tree
    codes: tuple[Tree, ...]
    unchanged: Tree
    outputs: list[dict[int, Tree]]


class _Scene(NamedTuple):
    """Some rows as the head sees them, with one example of each singled out.

    Attributes:
        gathered: The head's input for that example.
        values: The head's first step for every slot. For a head that votes, each option's logit
            without that example.
        tried: Which of those the example is in.
    """

    gathered: Tree
    values: Tree = None
    tried: Tree = None
    mask: Tree = None


def send(
    layout: Layout,
    objective: BottleneckObjective,
    params: Params,
    run: Run,
    rows: np.ndarray,
    places: Sequence[int],
) -> Tried:
    """Starts one run's trials of the bottlenecks at those places, and waits for none."""
    option, example, occupied = _singled_out(layout, rows, run.seed)
    scene, codes = runs.compiled(_look)(objective, params, run, rows, option, example)
    answer = functools.partial(
        runs.compiled(_answer_with), objective.model, devices.replicate(params.head), scene
    )
    outputs = []
    for place, bottleneck in enumerate(objective.model.bottlenecks):
        is_open = place in places and run.frozen.open[place]
        merges = is_open and isinstance(bottleneck, DiscreteBottleneck)
        sendable = bottleneck.categories if isinstance(bottleneck, CategoryBottleneck) else None
        symbols = np.unique(run.frozen.merged[place][:sendable]).tolist() if merges else []
        outputs.append({s: answer(place, params.bottlenecks[place].table[s]) for s in symbols})
    return Tried(occupied, example, codes, answer(-1, np.zeros(FEATURES, np.float32)), outputs)


def _singled_out(layout: Layout, rows: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    """A random example of each row: the option that holds it, its number, and if there is one."""
    counts = layout.real.reshape(len(layout.real), -1).sum(axis=1)
    members, each = layout.members[rows], np.arange(len(rows))
    ends = counts[members].cumsum(axis=1)
    lot = (np.random.default_rng(seed).random(len(rows)) * ends[:, -1]).astype(int)
    option = np.argmax(ends > lot[:, None], axis=1)
    example = counts.cumsum()[members[each, option]] - ends[each, option] + lot
    return option, example, ends[:, -1] > 0


def _look(
    objective: BottleneckObjective,
    params: Params,
    run: Run,
    rows: Array,
    option: Array,
    example: Array,
) -> tuple[_Scene, tuple[Tree, ...]]:
    model = objective.model
    head: Tree = functools.partial(model.head.apply, {"params": params.head})
    batch = model.batcher.shared(run.frozen.task, rows, model.batcher.taught)
    codes = objective.emit((params, run), batch.examples).codes
    gathered = objective.gathered(params, run, codes)
    if batch.mask is None:
        return _Scene(gathered), codes
    values = batch.lay_out(head(gathered, method="each"))
    own = slice(None) if batch.options is None else batch.options[jnp.arange(len(rows)), option]
    places, mask = batch.places[own], batch.mask[own]
    tried = mask & (batch.examples[places] == jnp.expand_dims(example, range(1, mask.ndim)))
    place = jnp.where(tried, places, 0).reshape(len(rows), -1).sum(axis=1)
    gathered, codes = runs.take((gathered, codes), place)
    if batch.options is None:
        return _Scene(gathered, values, tried, mask), codes
    logits = head(values, batch.mask, options=batch.options, method="pool")
    others = head(values[own], mask & ~tried, options=jnp.arange(len(rows))[:, None], method="pool")
    there = tried.reshape(len(rows), -1).any(axis=1, keepdims=True)
    holds = there & (jnp.arange(logits.shape[1])[None] == option[:, None])
    return _Scene(gathered, jnp.where(holds, others, logits), holds), codes


def _answer_with(model: Model, params: Tree, scene: _Scene, place: Array, features: Array) -> Tree:
    """The head's outputs, with `features` in one bottleneck of the examples that are tried."""
    head: Tree = functools.partial(model.head.apply, {"params": params})
    where = (jnp.arange(len(model.bottlenecks)) == place)[None, :, None]
    values: Tree = head(jnp.where(where, features[None, None], scene.gathered), method="each")
    if scene.mask is not None:
        values = jnp.expand_dims(values, range(1, scene.mask.ndim))
        values = jnp.where(scene.tried[..., None], values, scene.values)
    elif scene.tried is not None:
        others = jnp.where(scene.tried, scene.values, 0).sum(axis=1)
        return jnp.where(scene.tried, jnp.logaddexp(others, values[:, 0])[:, None], scene.values)
    return head(values, scene.mask, method="pool")
