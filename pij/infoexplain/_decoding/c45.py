"""C4.5 for numbers, with no pruning (Quinlan, 1993).

It grows the tree of imodels' `C45TreeClassifier` from tables of counts. That one counts in Python
for every threshold, and took most of the time of a ranking.
"""

import numpy as np
from scipy.special import xlogy

from pij.infoexplain._decoding.rules import Box, Rule, Rules, narrowed

MAX_CELLS = 1_000_000  # An unpruned tree grows with the rows, and soon cannot be read.
_BINS = 32
_DECIMALS = 10  # Scores that are equal so far are tied, and the first wins.


def fit(z: np.ndarray, y: np.ndarray, seed: int) -> Rules:
    if z.size > MAX_CELLS:
        raise ValueError(
            f"The decoder c45 takes at most {MAX_CELLS:,} training cells, and these are "
            f"{len(z):,} rows of {z.shape[1]:,} columns. Use tree."
        )
    cuts = [_cuts(column) for column in z.T]
    bins, count = np.column_stack(list(map(np.searchsorted, cuts, z.T))), y.max() + 1
    rules = []
    pending: list[tuple[np.ndarray, Box]] = [(np.arange(len(y)), {})]
    while pending:
        rows, box = pending.pop()
        if (split := _best(bins[rows], y[rows])) is None:
            rules.append(Rule(box, 1.0 * (np.arange(count) == np.bincount(y[rows]).argmax())))
            continue
        column, first = split
        for above in (True, False):
            side = rows[(bins[rows, column] >= first) == above]
            pending.append((side, narrowed(box, column, cuts[column][first - 1], above)))
    return Rules(rules, np.zeros(count), disjoint=True)


def _best(bins: np.ndarray, y: np.ndarray) -> tuple[int, int] | None:
    """The column whose most informative cut has the best gain ratio, and the first bin above it."""
    present, y = np.unique(y, return_inverse=True)
    if len(present) < 2:
        return None
    shape = bins.shape[1], bins.max() + 1, len(present)
    cells = np.ravel_multi_index((np.arange(shape[0])[None], bins, y[:, None]), shape)
    table = np.bincount(cells.ravel(), minlength=np.prod(shape)).reshape(shape)
    below, whole = table.cumsum(axis=1) - table, np.bincount(y)
    rows = below.sum(axis=2)
    gains = (_nats(whole) - _nats(below) - _nats(whole - below)) / len(y)
    gains = np.where(table.any(axis=2) & (rows > 0), gains, -1).round(_DECIMALS)
    first, columns = gains.argmax(axis=1), np.arange(shape[0])
    sides = np.column_stack([rows[columns, first], len(y) - rows[columns, first]])
    ratios = gains[columns, first] / np.maximum(_nats(sides) / len(y), 1e-12)
    column = int(ratios.round(_DECIMALS - 3).argmax())
    return (column, int(first[column])) if ratios[column] > 0 else None


def _nats(counts: np.ndarray) -> np.ndarray:
    """The entropy along the last axis, times the count of rows."""
    total = counts.sum(axis=-1)
    return xlogy(total, total) - xlogy(counts, counts).sum(axis=-1)


def _cuts(column: np.ndarray) -> np.ndarray:
    """Thresholds between neighbouring values: all of them, or those at the quantiles."""
    values = np.unique(column)
    middles = (values[:-1] + values[1:]) / 2
    if len(values) <= _BINS:
        return middles
    at = np.searchsorted(values, np.quantile(column, np.arange(1, _BINS) / _BINS))
    return middles[np.unique(np.clip(np.r_[at - 1, at[1:][np.diff(at) == 0]], 0, len(middles) - 1))]
