"""The named concepts and the tasks, and which rows search and which confirm."""

import dataclasses
import zlib
from typing import NamedTuple

import numpy as np

from pij._base.doubt import Doubt
from pij._base.seeds import stream_for
from pij._counting import columns as counting
from pij._counting.cells import Cells
from pij._counting.grid import Grid
from pij._counting.outcome import Outcome
from pij._discovery.judge import Task
from pij._inputs import arrays
from pij._inputs.column import Column
from pij._inputs.division import HeldOut
from pij._inputs.hints import Hints
from pij._inputs.holdout import identify
from pij._inputs.parse_columns import Columns, doubts
from pij._reliance.entropy import ranked
from pij._reliance.vectors import with_vector
from pij._stats.splits import split_groups

MAX_TASKS, MAX_CONCEPTS = 50, 50
MIN_ROWS = 100
HELD_OUT = 0.4  # More than a reading holds out, as these rows alone must prove each concept.
MOST_ROWS = 30_000  # Are studied. They show an effect of a thousandth of a nat.
_MOST_VALUES, _LEAST_STUDIED = 120_000_000, 5000  # Fewer are studied of very wide rows.
_LEAST_ON_A_SIDE = 20
_MANY_DISTINCT, _WIDE = 200, 8  # From there on, rows that are equal are copies, and no accident.


@dataclasses.dataclass(frozen=True)
class Given:
    """Of all the rows.

    Attributes:
        groups: Numbered from 0; None if each row is its own.
        test: The rows that the user holds out, if any.
    """

    count: int
    concepts: list[Column]
    targets: list[Column]
    groups: np.ndarray | None
    test: np.ndarray | None
    accounts: dict[str, str]
    doubts: list[Doubt]


def read(concepts: Columns | None, tasks: list[Column], hints: Hints, held: HeldOut) -> Given:
    count, names = len(tasks[0].data), [*concepts.sheet.cells] if concepts else []
    if len(names) > MAX_CONCEPTS:
        raise ValueError(f"There are {len(names):,} concepts; the limit is {MAX_CONCEPTS}.")
    named = [concepts.read(name) for name in names] if concepts else []
    accounts = {c.name: f"concept; {c.account}" for c in named}
    for column in named:
        if column.values is None:
            hints.on_unusable_concept(column.name, column.account)
    for task in tasks:
        if task.name in accounts:
            raise ValueError(f"2 columns are named '{task.name}'. Give each a name of its own.")
        lacking = f"; {task.missing.sum():,} rows lack it" if task.missing.any() else ""
        accounts[task.name] = f"target; {task.account}{lacking}"
    used = [column for column in named if column.values is not None]
    doubted = doubts([*tasks, *named], hints)
    return Given(count, used, tasks, held.groups, held.test, accounts, doubted)


def sample(given: Given, width: int, seed: int) -> np.ndarray:
    """The rows to study, in order: all that have a target, or as many as time and memory allow."""
    rows = np.flatnonzero(np.any([~task.missing for task in given.targets], axis=0))
    most = int(np.clip(_MOST_VALUES // max(width, 1), _LEAST_STUDIED, MOST_ROWS))
    return np.sort(_random(seed, "sample").permutation(rows)[:most])


def _random(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, int(stream_for("discover", purpose))])


class Division(NamedTuple):
    """Places among the rows that are studied.

    Attributes:
        order: The places among `search` at random, with each group's together.
    """

    search: np.ndarray
    held: np.ndarray
    order: np.ndarray
    groups: Cells | None


def divide(given: Given, rows: np.ndarray, vectors: np.ndarray, seed: int) -> Division:
    """It owes nothing to the targets. Without groups, copies of one row stay together."""
    groups = Cells.of(np.arange(len(rows)) if given.groups is None else given.groups[rows])
    if given.groups is None and vectors.shape[1] >= _WIDE:
        copies = Cells.of(np.unique(identify([vectors]), return_inverse=True)[1])
        if copies.size >= _MANY_DISTINCT and copies.counts().max() < len(rows) / 20:
            first = np.unique(copies.of_row, return_index=True)[1]
            groups = Cells.of(first[copies.of_row])
    turn = _random(seed, "division").permutation(groups.size)
    if given.test is None:
        taken = split_groups(np.argsort(turn), groups.counts(), HELD_OUT * len(rows))
        held = np.isin(groups.of_row, taken)
    else:
        held = given.test[rows]
    search = np.flatnonzero(~held)
    order = np.argsort(turn[groups.of_row[search]], kind="stable")
    return Division(
        search, np.flatnonzero(held), order, groups if groups.size < len(rows) else None
    )


def counted(column: Column, rows: np.ndarray) -> counting.Column:
    """A category or a single number, for those rows."""
    if column.labels is not None:
        return counting.Column(arrays.filled(column)[rows].astype(np.intp), len(column.labels) + 1)
    numbers = np.where(column.missing, -np.inf, column.data)[rows]
    return counting.Column.of_numbers(numbers if np.isfinite(numbers).any() else 0.0 * rows)


def tasks(given: Given, rows: np.ndarray, division: Division) -> tuple[list[Task], list[Task]]:
    """Of the search rows, and of all the rows. They go by content, so no order of tasks matters."""
    named = [counted(column, rows) for column in given.concepts if column.data.ndim == 1]
    vectors = [c.data[rows].reshape(len(rows), -1) for c in given.concepts if c.data.ndim > 1]
    searched, whole = [], []
    in_search = rows[division.search]
    for target in sorted(given.targets, key=lambda t: zlib.crc32(t.data[in_search].tobytes())):
        own = np.flatnonzero(~target.missing[rows])
        held = np.isin(own, division.held)
        if (least := min(held.sum(), np.sum(~held))) < _LEAST_ON_A_SIDE:
            raise ValueError(
                f"Only {least} rows with '{target.name}' are left to "
                f"{'confirm' if least == held.sum() else 'search'} on, and it takes "
                f"{_LEAST_ON_A_SIDE}. Give more rows or groups."
            )
        values, classes = target.data[rows[own]], len(target.labels or ())
        values = values.astype(np.intp) if classes else values.reshape(len(own), -1).astype(float)
        groups = division.groups and division.groups.take(own).compact()
        grid = Grid(
            [column.take(own) for column in named], ranked(Outcome(values, classes, groups))
        )
        task = Task(target.name, own, grid)
        part = task.among(division.search)
        searched.append(_with_vectors(part, [x[own[~held]] for x in vectors], part.rows >= 0))
        whole.append(_with_vectors(task, [x[own] for x in vectors], held))
    return searched, whole


def _with_vectors(task: Task, vectors: list[np.ndarray], scored: np.ndarray) -> Task:
    grid, rows = task.grid, np.flatnonzero(scored)
    for x in vectors:
        grid = with_vector(grid, grid.take(rows).search(), x.astype(np.float32), rows)[0]
    return dataclasses.replace(task, grid=grid)
