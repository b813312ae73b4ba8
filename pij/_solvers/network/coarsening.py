"""Merges the symbols of a network's discrete codes, by `merging`.

The evidence is the head's output when one example of each row is made to send each symbol.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from pij._base import constants
from pij._base.sampling import spread_over
from pij._base.types import Tree
from pij._engine import devices, runs
from pij._engine.parallel import pipelined
from pij._engine.train_loop import Run
from pij._inputs.layout import Layout
from pij._partitions.bottleneck import (
    FEATURES,
    BottleneckParams,
    CategoryBottleneck,
    DiscreteBottleneck,
)
from pij._readings import merging
from pij._readings.task import Task
from pij._solvers.network.batching import tuning_for
from pij._solvers.network.model import BottleneckObjective, Params, TaskModel

_MAX_PREDICTIONS = 30_000_000
# Merges have cost more together than apart if the loss rose by twice what was predicted, and by
# this share of the target's own loss besides. A head that is not yet retrained explains less.
_EXCESS_LOSS = 0.15


class Substitutions(NamedTuple):
    """One run's outputs with each symbol substituted for one example's own.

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


def substitute(
    layout: Layout,
    objective: BottleneckObjective,
    params: Params,
    run: Run,
    rows: np.ndarray,
    places: Sequence[int],
) -> Substitutions:
    """Starts computing one run's `Substitutions` at these places, and does not wait for them."""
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
    return Substitutions(
        occupied, example, codes, answer(-1, np.zeros(FEATURES, np.float32)), outputs
    )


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
    batch = model.batcher.shared(run.frozen.task, rows, model.batcher.training_listing)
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


def _answer_with(
    model: TaskModel, params: Tree, scene: _Scene, place: Array, features: Array
) -> Tree:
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


def evidence_rows(task: Task, model: TaskModel) -> tuple[np.ndarray, int]:
    """The rows on which merges are scored, and how many of the first are validation rows."""
    widest = max(bottleneck.channel.width for bottleneck in model.bottlenecks)
    enough = tuning_for(task.layout).evidence_rows
    most = int(np.clip(_MAX_PREDICTIONS // (widest * task.outputs), 512, enough))
    validation = spread_over(task.validation, most)
    training = spread_over(task.training, most - len(validation))
    return np.concatenate([validation, training]), len(validation)


def coarsen(
    task: Task,
    objective: BottleneckObjective,
    params: Params,
    run: Run,
    parents: np.ndarray,
    gammas: np.ndarray,
    sharpen: bool,
) -> tuple[Params, Run]:
    """Merges the symbols of each run in `parents` to suit the matching entry of `gammas`.

    Each code is first merged as if the others stayed. What two of them share can so be lost from
    both. Where the loss shows that, they are merged again one at a time, starting with the last.
    """
    scorer = _MergeScorer(task, objective, *evidence_rows(task, objective.model), sharpen)
    every = range(len(objective.model.bottlenecks))
    distinct = np.unique(parents)
    sources = {parent: _MergedRun(*runs.take((params, run), parent)) for parent in distinct}
    families = [np.flatnonzero(parents == parent) for parent in distinct]
    born = scorer.merged([*sources.values()], [gammas[family] for family in families], every)
    children = dict(zip(np.concatenate(families), itertools.chain(*born), strict=True))

    suspect = [i for i, child in children.items() if child.changed > 1]
    exceeded = scorer.exceed_prediction([children[i] for i in suspect])
    again = list(itertools.compress(suspect, exceeded))
    careful, prices = [sources[parents[i]] for i in again], [gammas[[i]] for i in again]
    for place in reversed(every):
        if isinstance(objective.model.bottlenecks[place], DiscreteBottleneck):
            careful = [only for (only,) in scorer.merged(careful, prices, [place])]
    children.update(zip(again, careful, strict=True))
    return runs.stack([children[i][:2] for i in range(len(parents))])


class _MergedRun(NamedTuple):
    """A run after merging.

    Attributes:
        before: The loss on the evidence rows before.
        predicted_rise: The sum of the rises that each code's merging would bring alone.
        changed: How many codes were merged.
    """

    params: Params
    run: Run
    before: float = 0.0
    predicted_rise: float = 0.0
    changed: int = 0


class _MergeScorer(NamedTuple):
    """Scores merges of a task's runs on its `evidence_rows`."""

    task: Task
    objective: BottleneckObjective
    rows: np.ndarray
    labelled: int
    sharpen: bool

    def _send(self, child: _MergedRun, places: Sequence[int]) -> Substitutions:
        return substitute(self.task.layout, self.objective, *child[:2], self.rows, places)

    def merged(
        self, sources: list[_MergedRun], prices: list[np.ndarray], places: Sequence[int]
    ) -> list[list[_MergedRun]]:
        """Merges the codes at `places` of each source, once for each of its prices."""
        return pipelined(
            lambda i: self._send(sources[i], places),
            lambda i, tried: _SymbolMerger(self, *sources[i][:2], tried).children(prices[i]),
            range(len(sources)),
        )

    def exceed_prediction(self, children: list[_MergedRun]) -> list[bool]:
        """Whether each run's loss rose far more than its separate merges predicted."""

        def exceeds(child: _MergedRun, outputs: np.ndarray) -> bool:
            rise = self.calibrated(outputs)[1] - child.before
            return rise > 2 * child.predicted_rise + _EXCESS_LOSS * self.task.null_loss

        return pipelined(lambda child: self._send(child, ()).unchanged, exceeds, children)

    def calibrated(self, outputs: np.ndarray) -> tuple[float, float]:
        """The inverse temperature that best fits the held-out rows, and their loss under it."""
        outputs, rows = outputs[: self.labelled], self.rows[: self.labelled]
        target = self.task.target
        confidence = target.confidence(outputs, rows)
        losses = target.losses(target.predictions(confidence * outputs), rows)
        return confidence, float(losses.mean())


class _SymbolMerger:
    """Merges one run's symbols, each of which was tried on one example of each row.

    In a row of sets that example is a random object. The cost of merging is then that object's
    cost times the number of objects, which is exact for one object and first-order for more.
    """

    def __init__(
        self, scorer: _MergeScorer, params: Params, run: Run, tried: Substitutions
    ) -> None:
        self.target, self.model, self.rows = scorer.task.target, scorer.objective.model, scorer.rows
        self.params, self.run, self.tried, self.occupied = params, run, tried, tried.occupied
        self.objects, self.sharpen = scorer.task.layout.objects, scorer.sharpen
        self.held_out = (np.arange(len(self.rows)) < scorer.labelled)[self.occupied]
        self.confidence, self.loss = scorer.calibrated(tried.unchanged)

    def _evidence(self, place: int, used: np.ndarray, symbols: np.ndarray) -> merging.Evidence:
        outputs = np.stack([self.tried.outputs[place][symbol] for symbol in used], axis=1)
        predictions = self.target.predictions(self.confidence * outputs[self.occupied])
        y = self.target.values[self.rows[self.occupied]]
        y = y[:, None] == np.arange(self.target.field.width) if self.target.categorical else y
        # Held-out labels score a symbol that has many of them. For a rare symbol they are mostly
        # noise, and the head's own prediction, which has learned from more rows, is the better
        # guide. Training labels would defend whatever the head has learned by heart.
        labels = np.bincount(symbols, self.held_out)[symbols]
        trust = (self.held_out * labels / (labels + constants.LABELS_TO_TRUST))[:, None]
        truth = trust * y + (1 - trust) * predictions[np.arange(len(symbols)), symbols]
        return merging.Evidence(
            symbols, predictions, truth.astype(np.float32), self.target.categorical
        )

    def children(self, gammas: np.ndarray) -> list[_MergedRun]:
        """The run with its codes merged, once for each γ."""
        each = [self._merge(i, gammas) for i in range(len(self.model.bottlenecks))]
        made, old = [], self.run.frozen
        for gamma, results in zip(gammas, zip(*each, strict=True), strict=True):
            bottlenecks, merged, rises = zip(*results, strict=True)
            changed = sum(not np.array_equal(a, b) for a, b in zip(merged, old.merged, strict=True))
            run = Run(self.run.seed, gamma, old._replace(merged=merged))
            params = self.params._replace(bottlenecks=bottlenecks)
            made.append(_MergedRun(params, run, self.loss, sum(rises), changed))
        return made

    def _merge(
        self, place: int, gammas: np.ndarray
    ) -> list[tuple[BottleneckParams, np.ndarray, float]]:
        """A bottleneck's weights, table of merged symbols and rise in loss, at each γ."""
        bottleneck = self.model.bottlenecks[place]
        own, merged = self.params.bottlenecks[place], self.run.frozen.merged[place]
        if not (self.tried.outputs[place] and self.occupied.any()):
            return [(own, merged, 0.0)] * len(gammas)
        tried = self.tried.codes[place][self.occupied]
        used, symbols, counts = np.unique(tried, return_inverse=True, return_counts=True)
        evidence = self._evidence(place, used, symbols)
        stages = merging.path(evidence)
        results = []
        for gamma in gammas:
            stage = merging.best(stages, gamma / self.objects)
            if self.sharpen and evidence.categorical and not bottleneck.categories:
                stage = merging.sharpen(evidence, stage, stages[-1].loss)
            kept = used[merging.representatives(evidence, stage.groups)]
            sizes = np.bincount(kept, counts, minlength=len(merged))
            # A symbol too rare to be among these rows joins the commonest.
            table = np.full(len(merged), sizes.argmax(), np.int32)
            table[used] = kept
            if not isinstance(bottleneck, CategoryBottleneck):
                own = own._replace(prior=np.log(sizes + 0.1).astype(np.float32))
            results.append((own, table[merged], self.objects * max(stage.loss - stages[0].loss, 0)))
        return results
