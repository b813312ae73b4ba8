"""Applies `merging` to the symbolic codes of a limited reader."""

import collections
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij import runs
from pij.inputs.view import spread_over
from pij.progressive import merging
from pij.progressive.problem import Problem
from pij.progressive.reader import Limited, Reader, Weights
from pij.runs import Tree
from pij.training import Run

_ROWS = 4096
_MAX_PREDICTIONS = 30_000_000
_LABELS_TO_TRUST = 50


def _answer_with(
    reader: Reader, head: Tree, gathered: Array, rows: Array, where: Array, features: Array
) -> Array:
    """The head's outputs with `features` put in where [rows, ..., ports] is true."""
    features = jnp.broadcast_to(features, gathered.shape)
    return reader.answer(head, jnp.where(where[..., None], features, gathered), rows)


def coarsen(
    problem: Problem,
    limited: Limited,
    weights: Weights,
    run: Run,
    parents: np.ndarray,
    gammas: np.ndarray,
    sharpen: bool,
) -> tuple[Weights, Run]:
    """For each of `parents`, that run with its symbols merged to suit the γ beside it."""
    reader = limited.reader
    widest = max(port.channel.width for port in reader.ports)
    most = int(np.clip(_MAX_PREDICTIONS // (widest * reader.outputs), 512, _ROWS))
    validation = spread_over(problem.validation, most)
    rows = np.concatenate([validation, spread_over(problem.training, most - len(validation))])

    def children(parent: int) -> dict[int, tuple[Weights, Run]]:
        my_weights, my_run = runs.take((weights, run), parent)
        trial = _Trial(problem, limited, my_weights, my_run, rows, len(validation))
        mine = np.flatnonzero(parents == parent)
        by_port = [trial.merge(i, gammas[mine], sharpen) for i in range(len(reader.ports))]
        made = {}
        for child, ports in zip(mine.tolist(), zip(*by_port, strict=True), strict=True):
            bottlenecks, merged = zip(*ports, strict=True)
            wiring = my_run.frozen._replace(merged=merged)
            made[child] = (
                my_weights._replace(ports=bottlenecks),
                Run(my_run.seed, gammas[child], wiring),
            )
        return made

    made = collections.ChainMap(*runs.in_parallel(children, np.unique(parents).tolist()))
    return runs.stack([made[child] for child in range(len(parents))])


class _Trial:
    """Tries every symbol of a code on one example of each row, for one run.

    In a row of sets that example is a random object. The cost of merging is then that object's
    cost times the number of objects, which is exact for one object and first-order for more.
    """

    def __init__(
        self,
        problem: Problem,
        limited: Limited,
        weights: Weights,
        run: Run,
        rows: np.ndarray,
        labelled: int,
    ) -> None:
        self.target, self.reader = problem.target, limited.reader
        self.weights, self.run, self.rows = weights, run, rows
        self.head = jax.device_put(weights.head)
        self.gathered, self.codes, _ = runs.compiled(Limited.emit)(limited, weights, run, rows)
        mask = problem.examples.mask
        real = np.ones((len(rows), 1), bool) if mask is None else mask[rows].reshape(len(rows), -1)
        lots = np.random.default_rng(run.seed).random(real.shape) + real
        self.tried = real & (lots == lots.max(axis=1, keepdims=True))
        self.occupied = self.tried.any(axis=1)
        self.objects = real.sum() / len(rows)
        self.held_out = (np.arange(len(rows)) < labelled)[self.occupied]
        unchanged = self._outputs(self._where(-1), np.zeros(self.gathered.shape[-1], np.float32))
        self.confidence = self.target.confidence(unchanged[:labelled], rows[:labelled])

    def _where(self, port: int) -> Array:
        where = self.tried[..., None] & (np.arange(len(self.codes)) == port)
        return jax.device_put(where.reshape(self.gathered.shape[:-1]))

    def _outputs(self, where: Array, features: np.ndarray) -> np.ndarray:
        answer = runs.compiled(_answer_with)
        return np.asarray(answer(self.reader, self.head, self.gathered, self.rows, where, features))

    def _evidence(self, port: int, used: np.ndarray, symbols: np.ndarray) -> merging.Evidence:
        where = self._where(port)
        outputs = np.stack(
            [self._outputs(where, f) for f in self.weights.ports[port].table[used]], 1
        )
        predictions = self.target.predictions(self.confidence * outputs[self.occupied])
        y = self.target.values[self.rows[self.occupied]]
        y = y[:, None] == np.arange(self.target.field.width) if self.target.categorical else y
        # Held-out labels judge a symbol that has many of them. For a rare symbol they are mostly
        # noise, and the head's own prediction, which has learned from more rows, is the better
        # judge. Training labels would defend whatever the head has learned by heart.
        labels = np.bincount(symbols, self.held_out)[symbols]
        trust = (self.held_out * labels / (labels + _LABELS_TO_TRUST))[:, None]
        truth = trust * y + (1 - trust) * predictions[np.arange(len(symbols)), symbols]
        return merging.Evidence(
            symbols, predictions, truth.astype(np.float32), self.target.categorical
        )

    def merge(self, port: int, gammas: np.ndarray, sharpen: bool) -> list[tuple[Any, Any]]:
        """For each γ, the port's weights and its table of merged symbols."""
        spec = self.reader.ports[port]
        bottleneck, merged = self.weights.ports[port], self.run.frozen.merged[port]
        if not spec.symbolic or not self.run.frozen.open[port] or not self.occupied.any():
            return [(bottleneck, merged)] * len(gammas)
        tried = np.asarray(self.codes[port])[self.tried.ravel()]
        used, symbols, counts = np.unique(tried, return_inverse=True, return_counts=True)
        evidence = self._evidence(port, used, symbols)
        stages = merging.path(evidence)
        results = []
        for gamma in gammas:
            stage = merging.best(stages, gamma / self.objects)
            if sharpen and evidence.categorical and not spec.categories:
                stage = merging.sharpen(evidence, stage, stages[-1].loss)
            kept = used[merging.representatives(evidence, stage.groups)]
            sizes = np.bincount(kept, counts, minlength=len(merged))
            # A symbol too rare to be among these rows joins the commonest.
            table = np.full(len(merged), sizes.argmax(), np.int32)
            table[used] = kept
            if not spec.direct:
                bottleneck = bottleneck._replace(prior=np.log(sizes + 0.1).astype(np.float32))
            results.append((bottleneck, table[merged]))
        return results
