"""Applies `merging` to the discrete codes of a model."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._base import constants
from pij._base.sampling import spread_over
from pij._engine import runs
from pij._engine.parallel import pipelined
from pij._engine.train_loop import Run
from pij._partitions.bottleneck import (
    BottleneckParams,
    CategoryBottleneck,
    DiscreteBottleneck,
)
from pij._readings import merging
from pij._readings.task import Task
from pij._solvers.network import trials, tuning
from pij._solvers.network.model import Model, Params
from pij._solvers.network.objectives import BottleneckObjective

_MAX_PREDICTIONS = 30_000_000
# Merges have cost more together than apart if the loss rose by twice what was foreseen, and by
# this share of the target's own loss besides. A head that is not yet retrained explains less.
_SURPRISE = 0.15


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
    judge = _Judge(task, objective, *evidence_rows(task, objective.model), sharpen)
    every = range(len(objective.model.bottlenecks))
    distinct = np.unique(parents)
    sources = {parent: _Child(*runs.take((params, run), parent)) for parent in distinct}
    families = [np.flatnonzero(parents == parent) for parent in distinct]
    born = judge.merged([*sources.values()], [gammas[family] for family in families], every)
    children = dict(zip(np.concatenate(families), itertools.chain(*born), strict=True))

    doubted = [i for i, child in children.items() if child.changed > 1]
    again = list(itertools.compress(doubted, judge.surprises([children[i] for i in doubted])))
    careful, prices = [sources[parents[i]] for i in again], [gammas[[i]] for i in again]
    for place in reversed(every):
        if isinstance(objective.model.bottlenecks[place], DiscreteBottleneck):
            careful = [only for (only,) in judge.merged(careful, prices, [place])]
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


class _Judge(NamedTuple):
    """A task, and the `evidence_rows` on which its runs are tried."""

    task: Task
    objective: BottleneckObjective
    rows: np.ndarray
    labelled: int
    sharpen: bool

    def _send(self, child: _Child, places: Sequence[int]) -> trials.Tried:
        return trials.send(self.task.layout, self.objective, *child[:2], self.rows, places)

    def merged(
        self, sources: list[_Child], prices: list[np.ndarray], places: Sequence[int]
    ) -> list[list[_Child]]:
        """For each source, a child for each of its prices, with the codes at `places` merged."""
        return pipelined(
            lambda i: self._send(sources[i], places),
            lambda i, tried: _Trial(self, *sources[i][:2], tried).children(prices[i]),
            range(len(sources)),
        )

    def surprises(self, children: list[_Child]) -> list[bool]:
        """Whether each has lost far more than was foreseen."""

        def surprise(child: _Child, outputs: np.ndarray) -> bool:
            rise = self.calibrated(outputs)[1] - child.before
            return rise > 2 * child.foreseen + _SURPRISE * self.task.ignorant_loss

        return pipelined(lambda child: self._send(child, ()).unchanged, surprise, children)

    def calibrated(self, outputs: np.ndarray) -> tuple[float, float]:
        """The best factor on the outputs for the rows that are held out, and their loss."""
        outputs, rows = outputs[: self.labelled], self.rows[: self.labelled]
        target = self.task.target
        confidence = target.confidence(outputs, rows)
        losses = target.losses(target.predictions(confidence * outputs), rows)
        return confidence, float(losses.mean())


class _Trial:
    """Merges one run's symbols, each of which was tried on one example of each row.

    In a row of sets that example is a random object. The cost of merging is then that object's
    cost times the number of objects, which is exact for one object and first-order for more.
    """

    def __init__(self, judge: _Judge, params: Params, run: Run, tried: trials.Tried) -> None:
        self.target, self.model, self.rows = judge.task.target, judge.objective.model, judge.rows
        self.params, self.run, self.tried, self.occupied = params, run, tried, tried.occupied
        self.objects, self.sharpen = judge.task.layout.objects, judge.sharpen
        self.held_out = (np.arange(len(self.rows)) < judge.labelled)[self.occupied]
        self.confidence, self.loss = judge.calibrated(tried.unchanged)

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

    def children(self, gammas: np.ndarray) -> list[_Child]:
        """For each γ, the run with every code that was tried merged."""
        each = [self._merge(i, gammas) for i in range(len(self.model.bottlenecks))]
        made, old = [], self.run.frozen
        for gamma, results in zip(gammas, zip(*each, strict=True), strict=True):
            bottlenecks, merged, rises = zip(*results, strict=True)
            changed = sum(not np.array_equal(a, b) for a, b in zip(merged, old.merged, strict=True))
            run = Run(self.run.seed, gamma, old._replace(merged=merged))
            params = self.params._replace(bottlenecks=bottlenecks)
            made.append(_Child(params, run, self.loss, sum(rises), changed))
        return made

    def _merge(
        self, place: int, gammas: np.ndarray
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
