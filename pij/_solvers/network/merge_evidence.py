"""Applies `merging` to the symbolic codes of a limited reader."""

import collections
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij._engine import devices, runs
from pij._engine.runs import Tree
from pij._engine.train_loop import Run
from pij._inputs.view import spread_over
from pij._partitions.bottleneck import FEATURES
from pij._readings import merging
from pij._readings.task import Problem
from pij._solvers.network.model import Limited, Reader, Weights

_ROWS = 4096
_QUESTIONS = 20_480  # Few of a question's objects bear on its answer, so it tells less.
_MAX_PREDICTIONS = 30_000_000
_LABELS_TO_TRUST = 50


class _Scene(NamedTuple):
    """Some rows as the head sees them, with one example of each singled out.

    Attributes:
        values: The head's first step, for every slot.
        tried: Which slot of each row is singled out.
        gathered, codes: Of the example in that slot.
    """

    values: Any
    mask: Any
    tried: Any
    gathered: Any
    codes: tuple[Any, ...]


def _look(limited: Limited, weights: Weights, run: Run, rows: Array, lots: Array) -> _Scene:
    reader = limited.reader
    batch = reader.layout.shared(run.frozen.task, rows)
    codes = limited.emit((weights, run), batch.examples).codes
    gathered = limited.gathered(weights, run, codes)
    if batch.mask is None:
        return _Scene(None, None, jnp.ones(len(rows), bool), gathered, codes)
    values: Any = reader.head.apply({"params": weights.head}, gathered, method="each")
    slot = jnp.argmax(lots + batch.mask.reshape(lots.shape), axis=1)
    tried = jax.nn.one_hot(slot, lots.shape[1], dtype=bool).reshape(batch.mask.shape) & batch.mask
    place = batch.places.reshape(lots.shape)[jnp.arange(len(rows)), slot]
    return _Scene(batch.lay_out(values), batch.mask, tried, *runs.take((gathered, codes), place))


def _answer_with(reader: Reader, head: Tree, scene: _Scene, port: Array, features: Array) -> Any:
    """The head's outputs, with `features` in one port of the examples that are tried."""
    where = (jnp.arange(len(reader.ports)) == port)[None, :, None]
    gathered = jnp.where(where, features[None, None], scene.gathered)
    values: Any = reader.head.apply({"params": head}, gathered, method="each")
    if scene.mask is not None:
        values = jnp.expand_dims(values, range(1, scene.mask.ndim))
        values = jnp.where(scene.tried[..., None], values, scene.values)
    return reader.head.apply({"params": head}, values, scene.mask, method="pool")


def evidence_rows(problem: Problem, reader: Reader) -> tuple[np.ndarray, int]:
    """The rows that judge a code, and how many of the first are validation rows."""
    widest = max(port.channel.width for port in reader.ports)
    enough = _QUESTIONS if problem.questions else _ROWS
    most = int(np.clip(_MAX_PREDICTIONS // (widest * problem.outputs), 512, enough))
    validation = spread_over(problem.validation, most)
    training = spread_over(problem.training, most - len(validation))
    return np.concatenate([validation, training]), len(validation)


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
    rows, labelled = evidence_rows(problem, reader)

    def children(parent: int) -> dict[int, tuple[Weights, Run]]:
        my_weights, my_run = runs.take((weights, run), parent)
        trial = _Trial(problem, limited, my_weights, my_run, rows, labelled)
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
        self.head = devices.replicate(weights.head)
        lots = np.random.default_rng(run.seed).random((len(rows), problem.slots), np.float32)
        self.scene = runs.compiled(_look)(limited, weights, run, rows, lots)
        self.occupied = np.asarray(self.scene.tried).reshape(len(rows), -1).any(axis=1)
        self.objects = problem.objects
        self.held_out = (np.arange(len(rows)) < labelled)[self.occupied]
        unchanged = self._outputs(-1, np.zeros(FEATURES, np.float32))
        self.confidence = self.target.confidence(unchanged[:labelled], rows[:labelled])

    def _outputs(self, port: int, features: np.ndarray) -> np.ndarray:
        answer = runs.compiled(_answer_with)
        return np.asarray(answer(self.reader, self.head, self.scene, port, features))

    def _evidence(self, port: int, used: np.ndarray, symbols: np.ndarray) -> merging.Evidence:
        table = self.weights.ports[port].table
        outputs = np.stack([self._outputs(port, features) for features in table[used]], axis=1)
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
        tried = np.asarray(self.scene.codes[port])[self.occupied]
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
