"""Applies `merging` to the discrete codes of a model."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij._base import constants
from pij._base.sampling import spread_over
from pij._base.types import Tree
from pij._engine import devices, runs
from pij._engine.parallel import pipelined
from pij._engine.train_loop import Run
from pij._partitions.bottleneck import (
    FEATURES,
    BottleneckParams,
    CategoryBottleneck,
    DiscreteBottleneck,
)
from pij._readings import merging
from pij._readings.task import Task
from pij._solvers.network import tuning
from pij._solvers.network.model import Model, Params
from pij._solvers.network.objectives import BottleneckObjective

_MAX_PREDICTIONS = 30_000_000
# Merges have cost more together than apart if the loss rose by twice what was foreseen, and by
# this share of the target's own loss besides. A head that is not yet retrained explains less.
_SURPRISE = 0.15


class _Scene(NamedTuple):
    """Some rows as the head sees them, with one example of each singled out.

    Attributes:
        values: The head's first step, for every slot.
        tried: Which slot of each row is singled out.
        gathered, codes: Of the example in that slot.
    """

    values: Tree
    mask: Tree
    tried: Tree
    gathered: Tree
    codes: tuple[Tree, ...]


def _look(
    objective: BottleneckObjective, params: Params, run: Run, rows: Array, lots: Array
) -> _Scene:
    model = objective.model
    batch = model.batcher.shared(run.frozen.task, rows)
    codes = objective.emit((params, run), batch.examples).codes
    gathered = objective.gathered(params, run, codes)
    if batch.mask is None:
        return _Scene(None, None, jnp.ones(len(rows), bool), gathered, codes)
    values: Tree = model.head.apply({"params": params.head}, gathered, method="each")
    slot = jnp.argmax(lots + batch.mask.reshape(lots.shape), axis=1)
    tried = jax.nn.one_hot(slot, lots.shape[1], dtype=bool).reshape(batch.mask.shape) & batch.mask
    place = batch.places.reshape(lots.shape)[jnp.arange(len(rows)), slot]
    return _Scene(batch.lay_out(values), batch.mask, tried, *runs.take((gathered, codes), place))


def _answer_with(model: Model, head: Tree, scene: _Scene, place: Array, features: Array) -> Tree:
    """The head's outputs, with `features` in one bottleneck of the examples that are tried."""
    where = (jnp.arange(len(model.bottlenecks)) == place)[None, :, None]
    gathered = jnp.where(where, features[None, None], scene.gathered)
    values: Tree = model.head.apply({"params": head}, gathered, method="each")
    if scene.mask is not None:
        values = jnp.expand_dims(values, range(1, scene.mask.ndim))
        values = jnp.where(scene.tried[..., None], values, scene.values)
    return model.head.apply({"params": head}, values, scene.mask, method="pool")


class _Tried(NamedTuple):
    """What a run's head makes of each symbol, in the example that is singled out in each row.

    Attributes:
        tried, codes: As in `_Scene`.
        unchanged: The outputs as they are.
        outputs: For each bottleneck that can merge, symbol -> the outputs had it been sent.
    """

    tried: Tree
    codes: tuple[Tree, ...]
    unchanged: Tree
    outputs: list[dict[int, Tree]]


def _try(
    task: Task,
    objective: BottleneckObjective,
    params: Params,
    run: Run,
    rows: np.ndarray,
    places: Sequence[int],
) -> _Tried:
    """Sends one run's trials of the bottlenecks at those places, and waits for none."""
    lots = np.random.default_rng(run.seed).random((len(rows), task.layout.slots), np.float32)
    scene = runs.compiled(_look)(objective, params, run, rows, lots)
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
    return _Tried(scene.tried, scene.codes, answer(-1, np.zeros(FEATURES, np.float32)), outputs)


def evidence_rows(task: Task, model: Model) -> tuple[np.ndarray, int]:
    """The rows that judge a code, and how many of the first are validation rows."""
    widest = max(bottleneck.channel.width for bottleneck in model.bottlenecks)
    enough = tuning.for_layout(task.layout).evidence_rows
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
    """For each of `parents`, that run with its symbols merged to suit the γ beside it.

    Each code is first merged as if the others stayed. What two of them share can so be lost from
    both. Where the loss shows that, they are merged again one at a time, starting with the last.
    """
    rows, labelled = evidence_rows(task, objective.model)
    every = range(len(objective.model.bottlenecks))

    def merged(sources: list[_Child], prices: list[np.ndarray], places: Sequence[int]) -> Tree:
        """For each source, a child for each of its prices."""

        def start(i: int) -> _Tried:
            return _try(task, objective, sources[i].params, sources[i].run, rows, places)

        def finish(i: int, tried: _Tried) -> list[_Child]:
            trial = _Trial(
                task, objective.model, sources[i].params, sources[i].run, rows, labelled, tried
            )
            return trial.children(prices[i], sharpen)

        return pipelined(start, finish, range(len(sources)))

    def source(parent: int) -> _Child:
        return _Child(*runs.take((params, run), parent))

    distinct = np.unique(parents)
    families = [np.flatnonzero(parents == parent) for parent in distinct]
    born = merged([*map(source, distinct)], [gammas[family] for family in families], every)
    children = dict(zip(np.concatenate(families), itertools.chain(*born), strict=True))

    def look(i: int) -> Tree:
        return _try(task, objective, children[i].params, children[i].run, rows, ()).unchanged

    def surprises(i: int, outputs: np.ndarray) -> bool:
        rise = _calibrated(task, outputs, rows, labelled)[1] - children[i].before
        return rise > 2 * children[i].foreseen + _SURPRISE * task.ignorant_loss

    doubted = [i for i, child in children.items() if child.changed > 1]
    again = list(itertools.compress(doubted, pipelined(look, surprises, doubted)))
    careful = [source(parents[i]) for i in again]
    for place in reversed(every):
        careful = [only for (only,) in merged(careful, [gammas[[i]] for i in again], [place])]
    children.update(zip(again, careful, strict=True))
    return runs.stack([children[i][:2] for i in range(len(parents))])


class _Child(NamedTuple):
    """A run after merging.

    Attributes:
        before: The loss on the evidence rows before.
        foreseen: The sum of the rises that each code's merging would bring alone.
        changed: How many codes were merged.
    """

    params: Params
    run: Run
    before: float = 0.0
    foreseen: float = 0.0
    changed: int = 0


def _calibrated(
    task: Task, outputs: np.ndarray, rows: np.ndarray, labelled: int
) -> tuple[float, float]:
    """The best factor on the outputs for the first rows, which are held out, and their loss."""
    outputs, rows, target = outputs[:labelled], rows[:labelled], task.target
    confidence = target.confidence(outputs, rows)
    return confidence, float(target.losses(target.predictions(confidence * outputs), rows).mean())


class _Trial:
    """Merges one run's symbols, each of which was tried on one example of each row.

    In a row of sets that example is a random object. The cost of merging is then that object's
    cost times the number of objects, which is exact for one object and first-order for more.
    """

    def __init__(
        self,
        task: Task,
        model: Model,
        params: Params,
        run: Run,
        rows: np.ndarray,
        labelled: int,
        tried: _Tried,
    ) -> None:
        self.target, self.model = task.target, model
        self.params, self.run, self.rows, self.tried = params, run, rows, tried
        self.occupied = tried.tried.reshape(len(rows), -1).any(axis=1)
        self.objects = task.layout.objects
        self.held_out = (np.arange(len(rows)) < labelled)[self.occupied]
        self.confidence, self.loss = _calibrated(task, tried.unchanged, rows, labelled)

    def _evidence(self, place: int, used: np.ndarray, symbols: np.ndarray) -> merging.Evidence:
        outputs = np.stack([self.tried.outputs[place][symbol] for symbol in used], axis=1)
        predictions = self.target.predictions(self.confidence * outputs[self.occupied])
        y = self.target.values[self.rows[self.occupied]]
        y = y[:, None] == np.arange(self.target.field.width) if self.target.categorical else y
        # Held-out labels judge a symbol that has many of them. For a rare symbol they are mostly
        # noise, and the head's own prediction, which has learned from more rows, is the better
        # judge. Training labels would defend whatever the head has learned by heart.
        labels = np.bincount(symbols, self.held_out)[symbols]
        trust = (self.held_out * labels / (labels + constants.LABELS_TO_TRUST))[:, None]
        truth = trust * y + (1 - trust) * predictions[np.arange(len(symbols)), symbols]
        return merging.Evidence(
            symbols, predictions, truth.astype(np.float32), self.target.categorical
        )

    def children(self, gammas: np.ndarray, sharpen: bool) -> list[_Child]:
        """For each γ, the run with every code that was tried merged."""
        each = [self._merge(i, gammas, sharpen) for i in range(len(self.model.bottlenecks))]
        made, old = [], self.run.frozen
        for gamma, results in zip(gammas, zip(*each, strict=True), strict=True):
            bottlenecks, merged, rises = zip(*results, strict=True)
            changed = sum(not np.array_equal(a, b) for a, b in zip(merged, old.merged, strict=True))
            run = Run(self.run.seed, gamma, old._replace(merged=merged))
            params = self.params._replace(bottlenecks=bottlenecks)
            made.append(_Child(params, run, self.loss, sum(rises), changed))
        return made

    def _merge(
        self, place: int, gammas: np.ndarray, sharpen: bool
    ) -> list[tuple[BottleneckParams, np.ndarray, float]]:
        """For each γ: the bottleneck's weights, its table of merged symbols, and the loss added."""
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
            if sharpen and evidence.categorical and not bottleneck.categories:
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
