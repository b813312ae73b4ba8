"""What every reading does, whichever solver it uses: draw the codes, solve, and score."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pij._base.types import ELSE, Data
from pij._inputs import containers
from pij._inputs import examples as example_inputs
from pij._inputs.holdout import TEST
from pij._inputs.multiple_choice import MultipleChoice
from pij._partitions import code_samples, knowledge
from pij._partitions.given import Given
from pij._partitions.knowledge import Knowledge
from pij._partitions.rest import Recipe, Rest, extend, retention, with_rest
from pij._readings.named import needed_directions
from pij._readings.reading import Reading
from pij._readings.summary import summarise
from pij._readings.task import Task
from pij._solvers import Solver
from pij._solvers.counting import solve as counting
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

    shared = None if settings.auxiliary else kept(None)
    return [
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


def read_concepts(
    concepts: Mapping[str, ArrayLike],
    y: ArrayLike | MultipleChoice,
    rest: Data | None,
    known: Knowledge,
    settings: Settings,
    kinds: Mapping[str, str] | None,
    groups: ArrayLike | None,
    test: ArrayLike | None,
    mask: ArrayLike | None = None,
) -> Reading:
    """`measure` for arrays. `known` has the seeds, and no partitions yet."""
    x = dict(containers.columns_of(concepts)) if containers.is_mapping(concepts) else {}
    if not x:
        raise ValueError(
            "concepts must map at least one name to an array, like {'colour': colour}, or be a "
            f"table. It is a {containers.type_of(concepts)} with no named column."
        )
    names = list(x)
    for name in names:
        knowledge.check_name(known, name)
    if rest is not None:
        for name, values in example_inputs.as_named(rest, ELSE).items():
            if name in names:
                raise ValueError(f"'{name}' is in both concepts and rest. Give it in one only.")
            x[name] = values
    settings.check(names if rest is None else [*names, ELSE])
    examples = example_inputs.as_examples(x, (), kinds, mask)
    rows = example_inputs.divide(examples, (), groups, test)
    task = Task.of(examples, rows, y, known.seeds, kinds, f"'{names[0]}'")
    task = dataclasses.replace(task, keeps_test_out=test is not None)
    solve = _solver(task, settings, rest is not None)

    given = tuple(Given.of(examples.fields[name]) for name in names)
    known = Knowledge(known.seeds, given, tuple(examples.fields.values()))
    if rest is not None:
        recipe = Recipe(steps=settings.steps)
        needed = functools.partial(needed_directions, known, task) if task.layout.single else None
        known = extend(known, None, examples, rows, recipe, needed)
    return read(known, [task], settings, solve)[0]


def _solver(task: Task, settings: Settings, has_rest: bool) -> Solver:
    """Counting, wherever it applies and the user has not asked for networks."""
    obstacles = [
        *(f"{option}=" for option in settings.for_networks()),
        *["a rest"] * has_rest,
        *["sets or multiple choice"] * (not task.layout.single),
        *(f"the vector '{name}'" for name in counting.vectors_among(task.examples)),
    ]
    if obstacles and settings.solver == "counting":
        raise ValueError(f"The counting solver cannot take {obstacles[0]}. Use the network solver.")
    if not obstacles and settings.solver != "network":
        return counting.solve
    return solve_by_network
