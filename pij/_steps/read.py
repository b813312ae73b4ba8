"""What every reading does, whichever solver it uses: draw the codes, solve, and score."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pij._base.types import ELSE
from pij._inputs import examples as example_inputs
from pij._inputs.holdout import TEST
from pij._partitions import code_samples
from pij._partitions.knowledge import Knowledge
from pij._partitions.rest import Rest, retention, with_rest
from pij._readings.reading import Reading
from pij._readings.summary import summarise
from pij._readings.task import Task
from pij._solvers import Solver
from pij._solvers.network.solve import solve as solve_by_network
from pij._solvers.settings import Settings


def read(
    known: Knowledge, tasks: Sequence[Task], settings: Settings, solve: Solver = solve_by_network
) -> list[Reading]:
    """A reading for each of some tasks that a `Solver` can take together."""
    first = tasks[0]
    examples, seeds = first.examples, tuple(first.seeds.tolist())
    codes = code_samples.draw(known._partitions, examples)
    views = code_samples.fit_views(known, codes, first.training_examples)
    solutions = solve(tasks, known, code_samples.standardise(codes, views), settings)
    history = example_inputs.remember(known._history, examples, first.division)

    def kept(rest: Rest | None) -> np.ndarray | None:
        if ELSE not in known.names:
            return None
        return retention(with_rest(known, rest, seeds), examples, first.example_rows.of(TEST))[0]

    shared = None if all(found.rest for found in solutions) else kept(None)
    readings = [
        summarise(
            known,
            task,
            found,
            views,
            history,
            kept(found.rest) if found.rest else shared,
            codes,
            settings.raw_check,
        )
        for task, found in zip(tasks, solutions, strict=True)
    ]
    for i, reading in enumerate(
        readings if settings.auxiliary is None and settings.raw_check else ()
    ):
        # The probe behind the verdict on "else" reaches fainter directions than the solver's check.
        if not reading.auxiliary and any(doubt.code == "split_lost" for doubt in reading.warnings):
            alone = dataclasses.replace(tasks[i], index=0)
            (readings[i],) = read(known, [alone], dataclasses.replace(settings, auxiliary=True))
    return readings
