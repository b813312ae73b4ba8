"""The trained networks behind a reading, which predict for new rows."""

import dataclasses
from collections.abc import Callable, Mapping

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij._base.types import Stored, Tree
from pij._engine import devices, runs
from pij._engine.train_loop import Run
from pij._partitions.bottleneck import Bottleneck
from pij._partitions.promoted import ConceptEncoder
from pij._readings.solution import Answers, Predictions, Row, TaskRecord
from pij._readings.task import Task
from pij._solvers.network.batching import Batch
from pij._solvers.network.fitting import AnyObjective, FittedRuns, Labels, finished, predict
from pij._solvers.network.model import (
    BottleneckObjective,
    CeilingObjective,
    Params,
    RunInputs,
    TaskHead,
    TaskModel,
)


@dataclasses.dataclass(frozen=True, eq=False)
class NetworkPredictor:
    """The network solver's `Predictor`. Its tuples follow the order of `names`.

    Attributes:
        streams: As in `BottleneckObjective`.
        labels: The number that each symbol goes by, [seeds, width]; None for a noisy code.
        chosen, closed, ceiling, named: The models behind those fields of `Answers`.
    """

    names: tuple[str, ...]
    bottlenecks: tuple[Bottleneck, ...]
    head: TaskHead
    streams: np.ndarray
    labels: Labels
    chosen: FittedRuns
    closed: FittedRuns
    ceiling: FittedRuns
    named: FittedRuns | None

    def answer(self, task: Task, codes: Mapping[str, np.ndarray]) -> Answers:
        task = dataclasses.replace(task, most_outputs=self.head.outputs)
        model = TaskModel.of(
            [task], self.bottlenecks, [codes[n] for n in self.names], self.head.network
        )
        narrow, wide = BottleneckObjective(model, self.streams), CeilingObjective(model)

        def on_test(objective: AnyObjective, fitted: FittedRuns) -> Predictions:
            inputs = fitted.run.frozen._replace(task=np.zeros_like(fitted.run.frozen.task))
            test = predict(task, objective, fitted._replace(run=fitted.run._replace(frozen=inputs)))
            return Predictions(test[:, :0], test)

        sent, _ = finished(task, narrow, self.chosen, self.labels)
        return Answers(
            dict(zip(self.names, sent, strict=True)),
            chosen=on_test(narrow, self.chosen),
            closed=on_test(narrow, self.closed),
            ceiling=on_test(wide, self.ceiling),
            named=self.named and on_test(wide, self.named),
        )

    def replacer(
        self, record: TaskRecord, place: int, row: Row
    ) -> Callable[[int, str | None], np.ndarray]:
        params, run, confidence = runs.take(self.chosen, place)
        if row.mask is None and not run.frozen.open.any():
            return lambda slot, name: record.guess

        def features(codes: Mapping[str, np.ndarray]) -> list[np.ndarray]:
            made = []
            for i, (name, labels) in enumerate(zip(self.names, self.labels, strict=True)):
                code = codes[name] if labels is None else np.argsort(labels[place])[codes[name]]
                received = self.bottlenecks[i].received(params.bottlenecks[i], code)
                made.append(run.frozen.open[i] * received)
            return made

        typical, gathered = features(row.typical), np.stack(features(row.codes), axis=-2)
        gathered = gathered.reshape(-1, *gathered.shape[-2:])
        seen = devices.put(_HeadInput(self.head, params.head, gathered, row.mask))

        def predicted(slot: int, name: str | None) -> np.ndarray:
            partition = -1 if name is None else self.names.index(name)
            outputs = runs.compiled(_HeadInput.outputs)(seen, slot, partition, typical[partition])
            predictions = record.target.predictions(confidence * np.asarray(outputs))
            return predictions.mean(axis=0, dtype=np.float64)

        return predicted

    def concept(self, name: str) -> ConceptEncoder:
        i, (params, run, _) = self.names.index(name), self.chosen
        return ConceptEncoder(
            self.bottlenecks[i],
            int(self.streams[i]),
            run.seed,
            params.bottlenecks[i],
            run.frozen.merged[i],
            run.frozen.open[:, i],
            self.labels[i],
        )


class _HeadInput(struct.PyTreeNode):
    """One row as the head sees it: [slots, partitions, features], and for sets a mask."""

    head: TaskHead = struct.field(pytree_node=False)
    params: Tree
    gathered: Tree
    mask: Tree

    def outputs(self, slot: Array, partition: Array, others: Array) -> Tree:
        """The outputs [k, outputs] with each of `others` [k, features] put in that one place."""
        slots, partitions, _ = self.gathered.shape
        where = (jnp.arange(slots) == slot)[:, None] & (jnp.arange(partitions) == partition)[None]
        gathered = jnp.where(where[None, ..., None], others[:, None, None], self.gathered[None])
        batch = Batch(None, None, None)
        if self.mask is not None:
            mask = jnp.broadcast_to(self.mask, (len(others), *self.mask.shape))
            places = jnp.arange(mask.size).reshape(mask.shape)
            batch = batch._replace(places=places, mask=mask)
        return self.head.apply({"params": self.params}, jnp.concatenate(gathered), batch)


# Part of the format of a saved reading. See `_storage.tags`.
TAGS = {
    "NetworkPredictor": Stored(
        NetworkPredictor, "names bottlenecks head streams labels chosen closed ceiling named"
    ),
    "Fitted": Stored(FittedRuns, "params run confidence"),
    "Params": Stored(Params, "bottlenecks head"),
    "Run": Stored(Run, "seed gamma frozen"),
    "RunInputs": Stored(RunInputs, "task source open merged"),
    "Head": Stored(TaskHead, "network outputs"),
}
