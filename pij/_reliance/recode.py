"""The code of one column that has the most evidence, with the other codes held.

A code gives each level a symbol. Its worth is the evidence of the table that it makes, less the
nats that it takes to say which code it is, as in Boullé's data grids.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from pij._reliance.cells import Cells
from pij._reliance.columns import Column
from pij._reliance.outcome import Outcome, Prior, totals
from pij._stats import pca

MOST_INTERVALS = 16
_MOST_ENTRIES = 20_000_000  # In one table.
_SCANNED = 60_000  # Entries that a search for a cut may look at. It then closes in on the cut.
_MERGE_WORK = 30_000_000
_MOST_MERGED = 256
_HOPELESS = 10.0  # Nats behind the best grouping, beyond which further merges will not catch up.
_OPENING = 2.0  # Nats, for drawing on a column at all.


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
    df = np.maximum(np.count_nonzero(by_value, axis=0) - 1, 0) @ np.maximum(
        np.count_nonzero(by_class, axis=1) - 1, 0
    )
    return bool(
        np.sum((table - expected) ** 2 / np.maximum(expected, 1e-9)) <= df + np.sqrt(2 * df) + 2
    )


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
        gains[first, second] = (
            prior.evidence(table[first] + table[second]) - scores[first] - scores[second]
        )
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
        gains[kept, others] = (
            prior.evidence(table[kept] + table[others]) - scores[kept] - scores[others]
        )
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
    return np.unique(
        np.digitize(places, np.linspace(places.min(), places.max(), most + 1)[1:-1]),
        return_inverse=True,
    )[1]
