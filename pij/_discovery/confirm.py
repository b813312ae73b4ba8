"""What the held-out rows say of the concepts, by the estimates and tests of reliance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._base.estimate import Estimate
from pij._counting.columns import Column
from pij._counting.grid import Grid
from pij._discovery.features import Features
from pij._discovery.judge import Task
from pij._reliance import assess
from pij._reliance.vectors import Concept, with_vector
from pij._reliance.verdicts import LEVEL, Finding, verdict


class Proof(NamedTuple):
    """Of one concept.

    Attributes:
        nats: Task -> what it adds to the named concepts and the other found ones.
        p_value: That it adds nothing to any task, times the number of tests (Bonferroni).
    """

    nats: dict[str, Estimate]
    p_value: float

    @property
    def total(self) -> float:
        return round(float(np.nansum([nats.value for nats in self.nats.values()])), 9)


class Left(NamedTuple):
    """What a probe finds beyond the named and the found concepts, and the chance of that."""

    nats: Estimate
    chance: float


def as_column(values: np.ndarray) -> Column:
    return Column(values.astype(np.intp), int(values.max()) + 1)


def confirmed(tasks: Sequence[Task], concepts: Sequence[Column]) -> dict[int, Proof]:
    """By place, those that pass. The weakest goes first, as it may be hiding another."""
    places, tests = list(range(len(concepts))), len(concepts) * len(tasks)
    while places:
        by_task = {task.name: _each(task, [concepts[i] for i in places]) for task in tasks}
        proofs = {}
        for i, place in enumerate(places):
            found = {name: each[i] for name, each in by_task.items()}
            nats = {n: verdict(one, one.p_value)[1] for n, one in found.items()}
            proofs[place] = Proof(
                nats, min(min(one.p_value for one in found.values()) * tests, 1.0)
            )
        weakest = max(places[::-1], key=lambda place: proofs[place].p_value)
        if proofs[weakest].p_value <= LEVEL:
            return proofs
        places.remove(weakest)
    return {}


def _each(task: Task, columns: Sequence[Column]) -> list[Finding]:
    grid = task.beside(columns)
    places = range(len(task.grid.columns), len(grid.columns))
    return assess.conditional_information(grid.outcome, grid.columns, places)


def _plain(found: Finding) -> Estimate:
    return Estimate(*map(float, found.unique))


def _together(grid: Grid, concept: Concept) -> Finding:
    with assess.studying(grid) as study:
        return assess.uniques(study, [concept])[0]


def added(task: Task, columns: Sequence[Column]) -> Estimate:
    """What some columns together add to the named concepts."""
    if not columns:
        return Estimate(0.0, 0.0, 0.0)
    grid = task.beside(columns)
    places = tuple(range(len(task.grid.columns), len(grid.columns)))
    return _plain(_together(grid, Concept(places)))


def missing(task: Task, columns: Sequence[Column], beyond: Left) -> Estimate:
    """What the found concepts add and what is left beyond them, by the chain rule."""
    with assess.studying(task.grid) as study:
        most = assess.most_possible(study, study.fit(study.every).loss)
    return Estimate(*np.minimum(np.add(added(task, columns), beyond.nats), most).tolist())


def left(task: Task, columns: Sequence[Column], features: Features, held: np.ndarray) -> Left:
    """The probe of `measure`. It is fitted to all the rows, which the task and columns have."""
    grid, scored = task.beside(columns), np.flatnonzero(np.isin(task.rows, held))
    x = features.probed[task.rows]
    wider, concept, _ = with_vector(grid, grid.take(scored).search(), x, scored)
    found = _together(wider.take(scored), concept)
    return Left(_plain(found), found.p_value)
