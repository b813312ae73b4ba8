"""The search for codes of several columns whose table has the most evidence."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pij._base.sampling import spread_over
from pij._reliance import recode
from pij._reliance.agreement import agreements
from pij._reliance.cells import Cells, crossed
from pij._reliance.columns import Column
from pij._reliance.outcome import Outcome

Codes = dict[int, np.ndarray]  # For each column that is drawn on, the symbol of each level.

_SEARCHED_ROWS = 50_000  # Further rows then refine what was found, and add single columns.
_PASSES = 4
_JOINT_WORK = 15_000_000  # Rows × sets of columns that one look for an interaction may count.
_JOINT_ROWS = 20_000
_MOST_SETS = 6000
_LARGEST_SET = 4
_ROWS_A_CELL = 30  # With fewer, a look within the present cells sees less than one across them.


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """Columns and an outcome, for the same rows."""

    columns: Sequence[Column]
    outcome: Outcome

    def take(self, rows: np.ndarray) -> "Grid":
        if len(rows) == self.outcome.rows:
            return self
        return Grid([column.take(rows) for column in self.columns], self.outcome.take(rows))

    def sample(self, most: int) -> "Grid":
        return self.take(spread_over(np.arange(self.outcome.rows), most))

    def cells(self, codes: Mapping[int, np.ndarray], without: int | None = None) -> Cells:
        parts = [self.columns[i].coded(code) for i, code in codes.items() if i != without]
        return crossed(parts, self.outcome.rows)

    @functools.cached_property
    def dilutions(self) -> list[float]:
        """For each column, how many rows tell as much about it as one independent row does."""
        outcome, groups = self.outcome, self.outcome.groups
        if groups is None:
            return [1.0] * len(self.columns)
        whole, mates = Cells.one(outcome.rows), np.sum(groups.counts() ** 2) / outcome.rows - 1

        def likeness(of: Outcome) -> float:
            return (outcome.clustering(whole.centred(of.vectors)) - 1) / max(mates, 1e-9)

        shared = mates * likeness(outcome)
        return [round(1 + shared * likeness(Outcome(*c.binned())), 1) for c in self.columns]

    def search(self, among: Sequence[int] | None = None, start: Codes | None = None) -> Codes:
        """Adds the column that gains most until none does, and then looks for sets that do.

        Args:
            among: The columns that it may draw on. The default is all.
            start: Codes to go on from. It then adds only single columns.
        """
        among = range(len(self.columns)) if among is None else among
        if start is None and self.outcome.rows > _SEARCHED_ROWS:
            start = self.sample(_SEARCHED_ROWS).search(among)
        codes = self._grown(self._polished(start or {}), among)
        for _ in range(len(among) // 2 if start is None else 0):
            if not (better := self._joined(codes, among)):
                break
            codes = self._grown(better, among)
        counts = {i: np.bincount(code, self.columns[i].counts) for i, code in sorted(codes.items())}
        return {
            i: recode.completed(np.flatnonzero(each), each)[codes[i]] for i, each in counts.items()
        }

    def _recode(self, place: int, codes: Codes, context: Cells) -> recode.Recoded:
        column = self.columns[place]
        old = codes.get(place, np.zeros(column.size, np.intp))
        return recode.recode(column, old, context, self.outcome, self.dilutions[place])

    def _polished(self, codes: Codes, order: Sequence[int] | None = None) -> Codes:
        """Recodes each column in turn, until every one has been left as it was."""
        codes, calm = dict(codes), 0
        order = list(codes) if order is None else order
        for place in [*order] * _PASSES:
            code, gain = self._recode(place, codes, self.cells(codes, without=place))
            codes[place] = code
            calm = calm + 1 if gain <= 0.5 else int(self.columns[place].ruler is None)
            if calm >= len(order):
                break
        return {place: code for place, code in codes.items() if code.any()}

    def _grown(self, codes: Codes, among: Sequence[int]) -> Codes:
        for _ in range(len(among)):
            context = self.cells(codes)
            found = {i: self._recode(i, codes, context) for i in among if i not in codes}
            ranked = sorted((i for i in found if found[i].gain), key=lambda i: -found[i].gain)
            if not ranked:
                break
            codes = codes | {ranked[0]: found[ranked[0]].code}
            # The next best may be mere stand-ins for it. Those that keep their gain are not.
            for place in ranked[1:]:
                code, gain = self._recode(place, codes, self.cells(codes))
                codes |= {place: code} if gain > found[place].gain / 2 else {}
            codes = self._polished(codes)
        return codes

    def _joined(self, codes: Codes, among: Sequence[int]) -> Codes | None:
        """Better codes, from columns that tell nothing one at a time, as those of an XOR."""
        for trial in self.sample(_JOINT_ROWS)._suspects(codes, among):
            # The columns with the most symbols go first, which fills the table's cells soonest.
            trial = self._polished(trial, sorted(trial, key=lambda i: -trial[i].max()))
            dilution = max((self.dilutions[i] for i in trial), default=1.0)
            if self._worth(trial, codes, dilution) > 1:
                return trial
        return None

    def _worth(self, codes: Codes, other: Codes, dilution: float) -> float:
        """By how many nats some codes beat others."""
        tables = [self.outcome.table(self.cells(each)) for each in (codes, other)]
        priors = [self.outcome.prior(table, dilution) for table in tables]
        if not self.outcome.classes:  # Its constant depends on the variance.
            priors[1] = priors[0]
        new, old = (
            prior.evidence(table) - sum(recode.price(self.columns[i], c) for i, c in each.items())
            for prior, table, each in zip(priors, tables, (codes, other), strict=True)
        )
        return float(new - old)

    def _suspects(self, codes: Codes, among: Sequence[int]) -> Iterator[Codes]:
        """For each size of set, the one whose cells best explain what the codes leave."""
        context = self.cells(codes)
        residuals = context.centred(self.outcome.vectors)
        if np.mean(residuals**2) < 1e-9:
            return
        idle = [i for i in among if i not in codes and self.columns[i].size > 1]
        nested = context.size * _ROWS_A_CELL <= self.outcome.rows
        base = context if nested else Cells.one(self.outcome.rows)
        for size in range(2, min(len(idle), _LARGEST_SET) + 1):
            count = math.comb(len(idle), size)
            rows = min(self.outcome.rows, _JOINT_WORK // (count * len(residuals)))
            if count > _MOST_SETS or rows < min(self.outcome.rows, 2000):
                break
            some = spread_over(np.arange(self.outcome.rows), rows)
            bins = {i: self.columns[i].bins(4 if size == 2 else 2) for i in idle}
            parts = {i: self.columns[i].take(some).coded(bins[i]) for i in idle}
            z, chosen = _strongest(parts, size, base.take(some), residuals[:, some])
            if z > 2 + np.sqrt(2 * np.log(count)):
                yield codes | {i: bins[i] for i in chosen}
        # Every column at its finest shows what none of those could, if any rows share a cell.
        finest = {i: codes.get(i, self.columns[i].bins(2)) for i in among}
        finest |= {i: self.columns[i].bins(2) for i in among if self.columns[i].ruler is None}
        (whole,), _ = agreements(self.cells(finest), residuals, context, self.outcome.groups)
        if whole.z > 3:
            yield finest


def _strongest(
    parts: Mapping[int, Cells], size: int, base: Cells, residuals: np.ndarray
) -> tuple[float, tuple[int, ...]]:
    """The set of so many parts whose cells have the highest χ², in standard deviations."""
    squares = np.einsum("ij,ij->j", residuals, residuals)
    best: tuple[float, tuple[int, ...]] = (0.0, ())
    for first in itertools.combinations(parts, size - 1):
        later = [i for i in parts if i > first[-1]]
        if not later:
            continue
        stem = crossed([base, *(parts[i] for i in first)], len(squares))
        for last in later:
            cells = stem.cross(parts[last])
            own = np.bincount(cells.of_row, squares, cells.size)
            weights = 1 / np.maximum(cells.counts(), 1)
            excess = (np.sum(cells.sums(residuals) ** 2, axis=0) - own) @ weights
            noise = 2 * (own * weights) ** 2 @ (1 - weights) / len(residuals)
            best = max(best, (excess / np.sqrt(noise + 1e-12), (*first, last)))
    return best
