"""The stages of the network solver, in order."""

from collections.abc import Sequence

import numpy as np

from pij._base.seeds import stream_for
from pij._base.types import ELSE
from pij._engine.parallel import side_by_side
from pij._partitions import code_samples, probes
from pij._partitions.knowledge import Knowledge
from pij._partitions.probes import Dependence
from pij._partitions.rest import Rest, with_rest
from pij._readings.curve import Curve
from pij._readings.selection import choose
from pij._readings.solution import Answers, Solution
from pij._readings.task import Task
from pij._solvers.network import auxiliary, ceiling, tuning
from pij._solvers.network.ceiling import CeilingFit
from pij._solvers.network.fitting import finish, finished
from pij._solvers.network.model import BottleneckObjective, TaskModel
from pij._solvers.network.predictor import NetworkPredictor
from pij._solvers.network.sweep import NetworkSweep, sweep
from pij._solvers.settings import Settings

_Codes = dict[str, np.ndarray]


def solve(
    tasks: Sequence[Task], known: Knowledge, codes: dict[str, np.ndarray], settings: Settings
) -> list[Solution]:
    """A `Solver`: fits the ceiling and its controls, sweeps γ, and chooses each seed's point."""
    first, names = tasks[0], known.names
    bottlenecks = settings.bottlenecks(known, classes=first.outputs * first.target.categorical)
    rests: Sequence[Rest | None] = [None] * len(tasks)
    sources = [(known, codes)]
    if settings.auxiliary:
        rests = auxiliary.retrain(known, tasks, bottlenecks, codes, settings)
        codes, sources = _read_through(rests, first, known, codes)
    model = TaskModel.of(tasks, bottlenecks, [codes[name] for name in names], settings.head)
    objective = BottleneckObjective(model, np.array([stream_for("read", names, n) for n in names]))

    schedule = tuning.schedule(ceiling.SCHEDULE, first.layout, settings)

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
        return found if settings.auxiliary else found * len(tasks)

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
