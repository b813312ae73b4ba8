"""The stages of the network solver, in order, and the trained networks that a reading keeps."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij._base.seeds import stream_for
from pij._base.types import ELSE, Stored, Tree
from pij._engine import devices, runs
from pij._engine.parallel import side_by_side
from pij._engine.train_loop import Run
from pij._partitions import code_samples, probes
from pij._partitions.bottleneck import Bottleneck
from pij._partitions.knowledge import Knowledge
from pij._partitions.probes import Dependence
from pij._partitions.rest import ConceptEncoder, Rest, with_rest
from pij._readings.solution import Answers, Curve, Predictions, Row, Solution, TaskRecord
from pij._readings.task import Task
from pij._readings.warnings import lost_in_split
from pij._solvers.network import auxiliary, ceiling
from pij._solvers.network.batching import Batch, schedule_for
from pij._solvers.network.ceiling import CeilingFit
from pij._solvers.network.fitting import AnyObjective, FittedRuns, Labels, finish, finished, predict
from pij._solvers.network.model import (
    BottleneckObjective,
    CeilingObjective,
    Params,
    RunInputs,
    TaskHead,
    TaskModel,
)
from pij._solvers.network.sweep import NetworkSweep, choose, sweep
from pij._solvers.settings import Settings

_Codes = dict[str, np.ndarray]
_WORTH_RECOVERING = 0.05  # Of what raw x gains. Two fits of one task differ by a few percent.


def solve(
    tasks: Sequence[Task], known: Knowledge, codes: dict[str, np.ndarray], settings: Settings
) -> list[Solution]:
    """A `Solver`. With `auxiliary=None`, it reads a task again where the split lost its needs."""
    retrained = np.full((len(tasks), len(tasks[0].seeds)), bool(settings.auxiliary))
    solutions = _solve(tasks, known, codes, settings, retrained)
    if settings.auxiliary is None:
        for i, (task, solution) in enumerate(zip(tasks, solutions, strict=True)):
            retrained[i] = lost_in_split(task, solution.answers, task.validation, _WORTH_RECOVERING)
        lacking = np.flatnonzero(retrained.any(axis=1)).tolist()
        again = [dataclasses.replace(tasks[i], index=place) for place, i in enumerate(lacking)]
        recovered = _solve(again, known, codes, settings, retrained[lacking]) if again else []
        for i, solution in zip(lacking, recovered, strict=True):
            solutions[i] = solution
    return solutions


def _solve(
    tasks: Sequence[Task],
    known: Knowledge,
    codes: _Codes,
    settings: Settings,
    retrained: np.ndarray,
) -> list[Solution]:
    """Fits the ceiling and its controls, sweeps γ, and chooses each seed's point.

    `retrained` marks the tasks and seeds that read "else" through an auxiliary copy.
    """
    first, names = tasks[0], known.names
    bottlenecks = settings.bottlenecks(known, classes=first.outputs * first.target.categorical)
    rests: Sequence[Rest | None] = [None] * len(tasks)
    sources = [(known, codes)]
    if retrained.any():
        rests = auxiliary.retrain(known, tasks, bottlenecks, codes, settings, retrained)
        codes, sources = _read_through(rests, first, known, codes)
    model = TaskModel.of(tasks, bottlenecks, [codes[name] for name in names], settings.head)
    objective = BottleneckObjective(model, np.array([stream_for("read", names, n) for n in names]))

    schedule = schedule_for(ceiling.SCHEDULE, first.layout, settings)

    def main() -> tuple[list[CeilingFit], list[NetworkSweep]]:
        ceilings = ceiling.fit(tasks, model, schedule, "ceiling")
        return ceilings, sweep(tasks, objective, ceilings, settings)

    def on_raw() -> list[CeilingFit] | None:
        wanted = ELSE in names and settings.raw_check
        return ceiling.fit_on_raw(tasks, model, schedule, known) if wanted else None

    def without_else() -> list[CeilingFit] | None:
        closed = names.index(ELSE) if ELSE in names else None
        return None if closed is None else ceiling.fit(tasks, model, schedule, "no else", closed)

    def probed() -> list[Dependence]:
        found = [_probe(first, *source, settings) for source in sources]
        return found if retrained.any() else found * len(tasks)

    # In a small job most of the time goes to compiling, which keeps only one core busy.
    (ceilings, sweeps), raw, dependence, named = side_by_side(main, on_raw, probed, without_else)

    def solution(i: int) -> Solution:
        task, swept, best = tasks[i], sweeps[i], ceilings[i]
        by_seed = zip(
            swept.predictions, swept.nats.sum(axis=-1), best.predictions.validation, strict=True
        )
        points = np.array([choose(task, *arrays, settings.tolerance) for arrays in by_seed])
        chosen, from_chosen = finish(task, objective, *swept.at(points))
        closed, from_closed = finish(task, objective, *swept.at(np.full_like(points, -1)))
        sent, labels = finished(task, objective, chosen)
        answers = Answers(
            dict(zip(names, sent, strict=True)),
            chosen=from_chosen,
            closed=from_closed,
            ceiling=best.predictions,
            named=named[i].predictions if named else None,
            raw=raw[i].predictions if raw else None,
            settled=best.settled,
        )
        predictor = NetworkPredictor(
            names,
            model.bottlenecks,
            model.head,
            objective.streams,
            labels,
            chosen=chosen,
            closed=closed,
            ceiling=best.fitted,
            named=named[i].fitted if named else None,
        )
        gamma = swept.gamma[np.arange(len(points)), points]
        return Solution(
            answers, gamma, _curve(task, names, swept), dependence[i], predictor, rests[i]
        )

    return [solution(i) for i in range(len(tasks))]


def _read_through(
    rests: Sequence[Rest | None], task: Task, known: Knowledge, codes: _Codes
) -> tuple[_Codes, list[tuple[Knowledge, _Codes]]]:
    """All the codes with the retrained "else" codes stacked as seeds, and each task's own."""
    sources = []
    for rest in rests:
        source = with_rest(known, rest, tuple(task.seeds.tolist()))
        drawn = code_samples.draw(source._partitions, task.examples)[ELSE]
        sources.append((source, codes | {ELSE: drawn}))
    return codes | {ELSE: np.concatenate([own[ELSE] for _, own in sources])}, sources


def _probe(
    task: Task, known: Knowledge, codes: dict[str, np.ndarray], settings: Settings
) -> Dependence:
    usual = probes.quick_schedule(known)
    schedule = settings.applied_to(usual)
    found = probes.dependence(known, codes, task.division.per_example(task.examples), schedule)
    # The usual probes are quick by design. Only one that the user's options held back is reported.
    return found._replace(settled=found.settled or schedule == usual)


def _curve(task: Task, names: Sequence[str], swept: NetworkSweep) -> Curve:
    return Curve(
        swept.gamma,
        dict(zip(names, np.moveaxis(swept.nats, -1, 0), strict=True)),
        task.target.credits(swept.predictions, task.validation).mean(axis=-1),
        task.target.losses(swept.predictions, task.validation).mean(axis=-1),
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
