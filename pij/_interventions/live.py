"""The model and the rows of a study, for the questions that need further runs. None is saved."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from pij._base.estimate import UNKNOWN, Estimate
from pij._base.types import ELSE
from pij._interventions import coding, gaps, measuring
from pij._interventions.counterfactuals import Counterfactuals
from pij._interventions.edits import Editor
from pij._interventions.effects import LABELS
from pij._interventions.labels import Labels
from pij._interventions.signed import Gap
from pij._models import frames
from pij._models.model import Model
from pij._models.options import NUMBERS
from pij._models.outputs import DECIDED, Head
from pij._models.passes import Passes
from pij._models.rows import Rows

MOST_IN_GAP = 100_000  # Rows of each group.
_KEPT = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Live:
    """`rows` of x are those of the study, and `answers` are what the model gave for them."""

    model: Model
    x: Rows
    head: Head
    labels: Labels
    evidence: Sequence[str]
    editors: Mapping[int, Editor]
    rows: np.ndarray
    answers: np.ndarray
    seed: int

    @contextlib.contextmanager
    def _passes(self, doing: str) -> Iterator[Passes]:
        with tqdm(desc=doing, unit="row", leave=False, disable=None) as bar:
            passes = Passes(self.model, self.x, bar, self.head)
            before, now = self.answers[:_KEPT], passes.answers(self.rows[:_KEPT])
            if self.head.moves(before, now).max() > 0.5:
                raise ValueError(
                    "The model or x has changed since these effects were found, and this needs "
                    "both as they were. Run pij.intervene again."
                )
            yield passes

    def _place(self, name: str) -> int:
        return [concept.name for concept in self.labels.concepts].index(name)

    def at(self, name: str, values: list[float], table: Counterfactuals) -> list[np.ndarray] | None:
        """The answers of a table's rows under some numbers, if the concept can be edited."""
        if (editor := self.editors.get(self._place(name))) is None:
            return None
        every = np.ones(len(table.rows), bool)
        with self._passes(f"Editing '{name}'") as passes:
            edited = (editor.apply(np.full(self.x.count, value)) for value in values)
            return [
                measuring.answers_after(passes, e, table.rows, table.own, every)[0] for e in edited
            ]

    def gap(
        self,
        name: str,
        values: Sequence[float],
        output: int,
        table: Counterfactuals | None,
        among: np.ndarray | None = None,
        most: int = MOST_IN_GAP,
    ) -> Gap:
        labels, place, rng = self.labels, self._place(name), np.random.default_rng(self.seed)
        concept, own = labels.concepts[place], labels.values[:, place]
        kept = np.all([m for m in (among, labels.test, own == own) if m is not None], axis=0)
        sides = [rng.permutation(np.flatnonzero(kept & (own == value)))[:most] for value in values]
        said = concept.say(values[0]), concept.say(values[1])
        if values[0] == values[1] or not all(map(len, sides)):
            raise ValueError(f"A gap needs two values of '{name}' that some rows have, not {said}.")
        deviation = float(self.answers[:, DECIDED, output].std())
        pairs = gaps.Coupling(
            sides[0], sides[1], labels.groups, deviation if self.head.kind == NUMBERS else None, rng
        )
        with self._passes(f"Dividing the gap in '{name}'") as passes:
            outcomes = np.zeros(self.x.count)
            outcomes[self.rows] = self.answers[:, DECIDED, output]
            if len(lacking := np.setdiff1d(np.concatenate(sides), self.rows)):
                outcomes[lacking] = passes.answers(lacking)[:, DECIDED, output]
            ends = outcomes[pairs.first], outcomes[pairs.second]
            total = pairs.mean(ends[1] - ends[0])
            if not self.has_columns(place):
                direct = _direct(table, values, output, own)
                parts = {ELSE: _less(total, direct)}
                return Gap(said, self.head.names[output], total, direct, parts)

            def outcome(mixed: Mapping[Any, pd.Series], rows: np.ndarray) -> np.ndarray:
                x = self.model.rows(frames.with_columns(self.x.take(rows), mixed))
                return passes.on(x).answers(np.arange(len(rows)))[:, DECIDED, output]

            columns = frames.columns(self.x.x)
            moved = gaps.parts_of(columns, labels)
            if len(moved) > gaps.MAX_PARTS:
                raise ValueError(f"x has {len(moved):,} columns; a gap takes {gaps.MAX_PARTS}.")
            parts = gaps.shapley(columns, moved, pairs, ends, outcome, rng)
        has_own = labels.codings[place] is not None
        direct = parts.pop(name) if has_own else Estimate(0.0, 0.0, 0.0)
        through = dict(sorted(parts.items(), key=lambda part: -abs(part[1].value)))
        return Gap(said, self.head.names[output], total, direct, through)

    def has_columns(self, place: int) -> bool:
        """Whether x is all columns, and the concept is some of them, or no part of a named one."""
        x, columns = self.x.x, coding.columns_of(self.x.x)
        if not columns or (isinstance(x, dict) and len(columns) < len(x)):
            return False
        is_named = frames.is_frame(x) or isinstance(x, dict)
        return self.labels.codings[place] is not None or (
            is_named and self.evidence[place] == LABELS
        )


def _direct(
    table: Counterfactuals | None, values: Sequence[float], output: int, own: np.ndarray
) -> Estimate:
    """The effect of the concept itself, in the rows of the two groups."""
    if table is None or not np.isin(values, table.values).all():
        return UNKNOWN
    some = table.take(np.isin(own[table.rows], values)) if table.by_row else table
    places = np.searchsorted(table.values, values).tolist()
    return some.difference(some.between(*places), DECIDED, output)


def _less(one: Estimate, other: Estimate) -> Estimate:
    """Whatever the correlation of the two."""
    if math.isnan(other.value):
        return UNKNOWN
    return Estimate(one.value - other.value, one.low - other.high, one.high - other.low)
