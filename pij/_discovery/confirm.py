"""Which rows search and which are held out, and what the held-out ones say of any concepts."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pij._base.estimate import Estimate
from pij._base.seeds import stream_for
from pij._counting.cells import Cells
from pij._counting.columns import Column
from pij._counting.outcome import Outcome
from pij._discovery.arguments import Given
from pij._inputs import arrays, column
from pij._inputs.holdout import identify
from pij._reliance.assess import conditional_information
from pij._reliance.verdicts import LEVEL
from pij._stats.splits import split_groups

HELD_OUT = 0.4  # More than a reading holds out, as these rows alone must prove each concept.
MOST_ROWS, MOST_SEARCHED, MOST_HELD = 30_000, 6000, 8000
_MOST_VALUES, _LEAST_STUDIED = 120_000_000, 5000  # Fewer are studied of very wide rows.
_LEAST_ON_A_SIDE = 20
_MANY_DISTINCT, _WIDE = 200, 8  # From there on, rows that are equal are copies, and no accident.

Proof = tuple[dict[str, Estimate], float]  # Task -> nats, and the p-value over all the tests.


def _random(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, int(stream_for("discover", purpose))])


def _among(x: Any, rows: np.ndarray) -> Any:
    """A concept's values, or a tuple of such, or vectors, as reliance takes them."""
    if isinstance(x, tuple):
        return tuple(_among(one, rows) for one in x)
    return x[rows] if x.ndim > 1 else Column(x[rows], int(x.max()) + 1)


def _named(concept: column.Column, rows: np.ndarray) -> Any:
    """A named concept as reliance takes it."""
    if concept.labels is not None:
        return Column(arrays.filled(concept)[rows].astype(np.intp), len(concept.labels) + 1)
    if concept.data.ndim > 1:
        return concept.data[rows].reshape(len(rows), -1).astype(np.float32)
    return Column.of_numbers(np.where(concept.missing, -np.inf, concept.data)[rows])


def sample(given: Given, width: int, seed: int) -> np.ndarray:
    """The rows to study, in order: all that have a target, or as many as time and memory allow."""
    rows = np.flatnonzero(np.any([~task.missing for task in given.targets], axis=0))
    most = int(np.clip(_MOST_VALUES // max(width, 1), _LEAST_STUDIED, MOST_ROWS))
    return np.sort(_random(seed, "sample").permutation(rows)[:most])


@dataclasses.dataclass(frozen=True)
class Study:
    """`search` and `held` are places among the studied `rows`, each of which has a group."""

    given: Given
    rows: np.ndarray
    search: np.ndarray
    held: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, given: Given, rows: np.ndarray, vectors: np.ndarray, seed: int) -> "Study":
        """It owes nothing to the targets. Without groups, copies of one row stay together."""
        told = given.held.groups
        groups = Cells.of(np.arange(len(rows)) if told is None else told[rows])
        if told is None and vectors.shape[1] >= _WIDE:
            _, first, copy, counts = np.unique(identify([vectors]), True, True, True)
            if len(first) >= _MANY_DISTINCT and counts.max() < len(rows) / 20:
                groups = Cells.of(first[copy])
        turn = _random(seed, "division").permutation(groups.size)
        taken = split_groups(
            np.argsort(turn), groups.counts(), max(HELD_OUT * len(rows), len(rows) - MOST_SEARCHED)
        )
        held = np.isin(groups.of_row, taken) if given.held.test is None else given.held.test[rows]
        for task in given.targets:
            for verb, side in (("confirm", held), ("search", ~held)):
                if (count := np.sum(side & ~task.missing[rows])) < _LEAST_ON_A_SIDE:
                    raise ValueError(
                        f"Only {count} rows with '{task.name}' are left to {verb} on, and it takes "
                        f"{_LEAST_ON_A_SIDE}. Give more rows or groups."
                    )
        order = np.argsort(turn[groups.of_row], kind="stable")  # Each group's rows are together.
        search, held = order[~held[order]][:MOST_SEARCHED], order[held[order]][:MOST_HELD]
        return cls(given, rows, search, np.sort(held), groups.of_row)

    def adds(self, concepts: Sequence[Any], tested: Sequence[int]) -> list[Proof]:
        """What each of the tested adds to the others and the named ones. Floats are vectors."""
        nats, chances = [dict[str, Estimate]() for _ in tested], np.ones(len(tested))
        for task in self.given.targets:
            held = self.held[~task.missing[self.rows[self.held]]]
            rows, groups = self.rows[held], Cells.of(self.groups[held])
            y, classes = task.data[rows], len(task.labels or ())
            y = y.astype(np.intp) if classes else y.reshape(len(y), -1).astype(float)
            outcome = Outcome(y, classes, groups if groups.size < len(rows) else None)
            columns = [_among(one, held) for one in concepts]
            columns += [_named(c, rows) for c in self.given.concepts if not c.missing[rows].all()]
            for i, found in enumerate(conditional_information(outcome, columns, tested)):
                nats[i][task.name] = Estimate(*map(float, found.unique))
                chances[i] = min(chances[i], found.p_value * len(self.given.targets))
        return [*zip(nats, chances.tolist(), strict=True)]

    def missing(
        self, concepts: Sequence[np.ndarray], vectors: np.ndarray
    ) -> tuple[dict[str, Estimate], dict[str, Estimate], float]:
        """What the concepts add together with the vectors, and the vectors' `Proof` beyond them."""
        ((left, chance),) = self.adds([*concepts, vectors], [len(concepts)])
        if not concepts:
            return left, left, chance
        ((added, _),) = self.adds([tuple(concepts)], [0])
        return {t: Estimate(*np.add(added[t], left[t]).tolist()) for t in left}, left, chance

    def confirmed(self, concepts: Sequence[np.ndarray]) -> dict[int, Proof]:
        """By place, those that pass (Bonferroni). The weakest goes first: it may hide another."""
        places = [*range(len(concepts))]
        while places:
            proofs = self.adds([concepts[i] for i in places], range(len(places)))
            found = {
                i: (nats, p * len(concepts)) for i, (nats, p) in zip(places, proofs, strict=True)
            }
            weakest = max(places[::-1], key=lambda place: found[place][1])
            if found[weakest][1] <= LEVEL:
                return found
            places.remove(weakest)
        return {}
