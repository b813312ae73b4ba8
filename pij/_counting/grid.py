"""The search for codes of several columns whose table has the most evidence.

A code gives each level of a column a symbol. Its worth is the evidence of the table that it makes,
less the nats that it takes to say which code it is, as in the MODL data grids of Boullé (2011).
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pij._base.sampling import spread_over
from pij._counting.agreement import agreement
from pij._counting.cells import Cells, crossed
from pij._counting.columns import Column
from pij._counting.outcome import Outcome, Prior, totals
from pij._stats import pca

MOST_INTERVALS = 16
_MOST_ENTRIES = 20_000_000  # In one table.
_SCANNED = 60_000  # Entries that a search for a cut may look at. It then closes in on the cut.
_MERGE_WORK = 30_000_000
_MOST_MERGED = 256
_HOPELESS = 10.0  # Nats behind the best grouping, beyond which further merges will not catch up.
_OPENING = 2.0  # Nats, for drawing on a column at all.
Codes = dict[int, np.ndarray]  # For each column that is drawn on, the symbol of each level.

_SEARCHED_ROWS = 50_000  # Further rows then refine what was found, and add single columns.
_PASSES = 4
_JOINT_WORK = 15_000_000  # Rows × sets of columns that one look for an interaction may count.
_JOINT_ROWS = 20_000
_MOST_SETS = 6000
_LARGEST_SET = 4
_ROWS_A_CELL = 30  # With fewer, a look within the present cells sees less than one across them.


class Recoded(NamedTuple):
    """The symbol of each level, and the nats of worth that this gains over the earlier code."""

    code: np.ndarray
    gain: float


def recode(
    column: Column, old: np.ndarray, context: Cells, outcome: Outcome, dilution: float = 1.0
) -> Recoded:
    """The best code that is found, or `old` with no gain. `context` is the other codes' cells."""
    entries = context.size * outcome.table_width
    pieces = np.arange(column.size) if column.ruler is None else _pieces(column, old, entries)
    count = int(pieces[-1]) + 1
    if count == 1 or count * entries > _MOST_ENTRIES:
        return Recoded(old, 0.0)
    cells = Cells(column.coded(pieces).of_row * context.size + context.of_row, count * context.size)
    table = outcome.table(cells).reshape(count, context.size, -1)
    before = old[np.flatnonzero(np.diff(pieces, prepend=-1))]
    if column.ruler is None:
        if not old.any() and _is_flat(table, outcome.classes):
            return Recoded(old, 0.0)
        prior = outcome.prior(table, dilution)
        after = _merged(table, prior, column.counts)
    else:
        eighths = np.maximum(column.bins(8)[np.flatnonzero(np.diff(pieces, prepend=-1))], 0)
        prior = outcome.prior(_pooled(table, before if old.any() else eighths), dilution)
        runs = _intervals(table, prior, _cut_price(column))
        after = _merged(_pooled(table, runs), prior, np.ones(runs[-1] + 1))[runs]
    gain = -price(column, after[pieces]) + price(column, old)
    gain += float(
        prior.evidence(_pooled(table, after)).sum() - prior.evidence(_pooled(table, before)).sum()
    )
    return Recoded(after[pieces], gain) if gain > 1e-6 else Recoded(old, 0.0)


def _is_flat(table: np.ndarray, classes: int) -> bool:
    """Whether the counts differ between values by no more than chance, which spares a search."""
    if not classes:
        return False
    by_value, by_class = totals(table), table.sum(axis=0)
    expected = by_value[..., None] * (by_class / np.maximum(totals(by_class), 1)[:, None])
    filled = np.count_nonzero(by_value, axis=0), np.count_nonzero(by_class, axis=1)
    df = np.maximum(filled[0] - 1, 0) @ np.maximum(filled[1] - 1, 0)
    pearson = np.sum((table - expected) ** 2 / np.maximum(expected, 1e-9))
    return bool(pearson <= df + np.sqrt(2 * df) + 2)


def price(column: Column, code: np.ndarray) -> float:
    """The nats that it takes to say which code this is."""
    symbols = int(code.max()) + 1
    if symbols == 1:
        return 0.0
    if column.ruler is None:
        return _OPENING + _groupings(np.count_nonzero(column.counts))[: symbols + 1][-1]
    cuts = int(np.count_nonzero(np.diff(code)))
    return _OPENING + cuts * _cut_price(column) + _groupings(cuts + 1)[symbols]


def _cut_price(column: Column) -> float:
    """Cuts that are close together are much the same, so at most 400 count as different."""
    return float(np.log(min(column.size - 1, 400)))


@functools.lru_cache(64)
def _groupings(values: int) -> np.ndarray:
    """At [m], the log of the ways to put so many values in up to m groups."""
    ways, logs = np.full(values + 1, -np.inf), np.log(np.arange(1, values + 1))
    ways[1] = 0.0
    for known in range(2, values + 1):
        ways[1 : known + 1] = np.logaddexp(ways[:known], ways[1 : known + 1] + logs[:known])
    return np.logaddexp.accumulate(ways)


def _pieces(column: Column, old: np.ndarray, entries: int) -> np.ndarray:
    """Runs of levels that no cut will divide. They are shortest near the ends and the old cuts."""
    count = int(np.clip(_SCANNED // entries, 16, 512 if old.any() else 64))
    if column.size <= count:
        return np.arange(column.size)
    starts = np.diff(column.bins(count), prepend=0) > 0
    near = np.unique((1.7 ** np.arange(20)).astype(int))
    near = near[near <= column.size / count]
    cuts = np.concatenate([[0, column.size], np.flatnonzero(np.diff(old)) + 1])
    starts[np.clip(cuts[:, None] + [0, *near, *-near], 0, column.size - 1)] = True
    starts[0] = False
    return np.cumsum(starts)


def _pooled(table: np.ndarray, code: np.ndarray) -> np.ndarray:
    """The cells [symbols, contexts, width] that a code makes of [pieces, contexts, width]."""
    order = np.argsort(code, kind="stable")
    starts = np.flatnonzero(np.diff(code[order], prepend=-1))
    return np.add.reduceat(table[order], starts)


def _intervals(table: np.ndarray, prior: Prior, cut_price: float) -> np.ndarray:
    """The interval of each piece. It cuts where that gains most, and then moves or drops cuts."""
    below = np.concatenate([0 * table[:1], np.cumsum(table, axis=0)])

    @functools.cache
    def best(start: int, end: int) -> tuple[float, int]:
        if end - start < 2:
            return -np.inf, start
        inner = below[start + 1 : end]
        parts = prior.evidence(inner - below[start]) + prior.evidence(below[end] - inner)
        whole = prior.evidence(below[end] - below[start])
        return parts.max() - whole - cut_price, start + 1 + int(parts.argmax())

    cuts, on_trial = [0, len(table)], 1  # A narrow band takes two cuts, and the first gains little.
    while len(cuts) <= MOST_INTERVALS:
        gain, cut = max(best(*ends) for ends in itertools.pairwise(cuts))
        on_trial -= gain <= 0
        if on_trial < 0 or gain == -np.inf:
            break
        cuts = sorted([*cuts, cut])
    for _ in range(2):
        for place in range(len(cuts) - 2, 0, -1):
            gain, cut = best(cuts[place - 1], cuts[place + 1])
            cuts[place : place + 1] = [cut] if gain > 0 else []
    return np.repeat(np.arange(len(cuts) - 1), np.diff(cuts))


def _merged(table: np.ndarray, prior: Prior, counts: np.ndarray) -> np.ndarray:
    """The best grouping along a path of greedy merges."""
    present = np.flatnonzero(counts)
    table, prices = table[present], _groupings(len(present)) + _OPENING
    prices[1] = 0.0
    groups = np.arange(len(present))
    scores = prior.evidence(table)
    best, chosen = scores.sum() - prices[-1], groups
    most = int(np.clip(np.sqrt(_MERGE_WORK / table[0].size), 2, _MOST_MERGED))
    if len(table) > most:
        groups = _alike(table, prior, min(most, 32))
        table = _pooled(table, groups)
        scores = prior.evidence(table)
    size, total = len(table), scores.sum()
    gains, alive = np.full((size, size), -np.inf), list(range(size))
    for first, second in np.array_split(
        _pairs(size), -(-size * table.size // _SCANNED // 4), axis=1
    ):
        together = prior.evidence(table[first] + table[second])
        gains[first, second] = together - scores[first] - scores[second]
    while True:
        if total - prices[len(alive)] >= best:
            best, chosen = total - prices[len(alive)], groups
        kept, gone = divmod(int(gains.argmax()), size)
        total += gains[kept, gone]
        if total < best - _HOPELESS:
            break
        scores[kept] += scores[gone] + gains[kept, gone]
        table[kept] += table[gone]
        groups = np.where(groups == gone, kept, groups)
        alive.remove(gone)
        gains[gone] = gains[:, gone] = gains[:, kept] = -np.inf
        others = np.array([i for i in alive if i != kept], int)
        together = prior.evidence(table[kept] + table[others])
        gains[kept, others] = together - scores[kept] - scores[others]
    return completed(chosen, counts)


@functools.lru_cache(64)
def _pairs(count: int) -> np.ndarray:
    return np.array(np.triu_indices(count, 1))


def completed(groups: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A code from the group of each level that has rows. Those with none join the commonest."""
    symbols = np.unique(groups, return_inverse=True)[1]
    code = np.full(len(counts), np.bincount(symbols, counts[counts > 0]).argmax())
    code[counts > 0] = symbols
    return code


def _alike(table: np.ndarray, prior: Prior, most: int) -> np.ndarray:
    """A first grouping of too many values, along the direction in which they differ most."""
    counts = table.sum(axis=-1, keepdims=True) if prior.classes else table[..., :1]
    sums = table if prior.classes else table[..., 1:]
    excess = sums - counts * sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    profiles = (excess / counts.sum(axis=1, keepdims=True)).reshape(len(table), -1)
    places = profiles @ pca.principal(profiles, 4).basis[:, 0]
    edges = np.linspace(places.min(), places.max(), most + 1)[1:-1]
    return np.unique(np.digitize(places, edges), return_inverse=True)[1]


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
        return {i: completed(np.flatnonzero(each), each)[codes[i]] for i, each in counts.items()}

    def _recode(self, place: int, codes: Codes, context: Cells) -> Recoded:
        column = self.columns[place]
        old = codes.get(place, np.zeros(column.size, np.intp))
        return recode(column, old, context, self.outcome, self.dilutions[place])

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
            prior.evidence(table) - sum(price(self.columns[i], c) for i, c in each.items())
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
        whole = agreement(self.cells(finest), residuals, context, self.outcome.groups)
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
