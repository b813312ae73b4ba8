"""A check of a fit that assumes no shape: do rows that are close have residuals that agree?

Periods and checkerboards show nothing in any one column's average, so trees and networks can miss
them whole. Rows that are neighbours in the right few columns still share their target. The
statistic is Moran's (1950) autocorrelation, with neighbours taken along a Z-order curve.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from pij._base.sampling import shuffled, spread_over
from pij._counting.columns import Column
from pij._counting.outcome import Outcome
from pij._reliance.learners import Predicted

_LARGEST_SET = 4
_MOST_SETS = 400  # Of each size. Where there would be more, the most important columns are taken.
_SCREENED_ROWS = 10_000
_LEVEL = 0.01  # The chance that a fit which misses nothing is thought to.
_NEIGHBOURS = (2, 12)


def _positions(column: Column) -> np.ndarray:
    """Each row's place from 0 to 1: its rank for a number, and a slot for each category."""
    if column.ruler is None:
        return column.levels / 2 ** math.ceil(math.log2(column.size))
    return ((np.cumsum(column.counts) - column.counts / 2) / len(column.levels))[column.levels]


@functools.cache
def _interleaved(count: int) -> np.ndarray:
    """Each whole number of 48 / `count` bits, at most 14, with its bits moved `count` apart."""
    bits = np.arange(min(48 // count, 14))
    return (np.arange(2 ** len(bits))[:, None] >> bits & 1) @ (1 << bits * count)


def agreement(
    columns: Sequence[Column], residuals: np.ndarray, outcome: Outcome, importance: np.ndarray
) -> tuple[int, ...]:
    """The set of columns in which residuals [dims, n] agree most; none unless that is significant.

    It tries each set of up to four, and the sets of the most important, with a Bonferroni
    correction. Rows of one group make no pair.
    """
    rows = shuffled(spread_over(np.arange(outcome.rows), _SCREENED_ROWS))
    order = np.argsort(-importance, kind="stable").tolist()
    sets = [tuple(order[:size]) for size in range(_LARGEST_SET + 1, min(len(order), 12) + 1)]
    for size in range(1, _LARGEST_SET + 1):
        count = max(c for c in range(len(order) + 1) if math.comb(c, size) <= _MOST_SETS)
        sets += itertools.combinations(order[:count], size)
    positions = [_positions(column)[rows] for column in columns]
    r = (residuals - residuals.mean(axis=1, keepdims=True))[:, rows].astype(np.float32)
    groups = None if outcome.groups is None else outcome.groups.of_row[rows]

    @functools.cache
    def bits(place: int, count: int) -> np.ndarray:
        table = _interleaved(count)
        return table[(positions[place] * len(table)).astype(np.intp)] << 14

    best, found = -special.ndtri(_LEVEL / len(sets)), tuple[int, ...]()
    for places in sets:
        # The low bits hold the row, since sorting is much quicker than finding an order.
        keys = sum(bits(p, len(places)) << i for i, p in enumerate(places)) + np.arange(len(rows))
        path = np.sort(keys) & (2**14 - 1)
        along = r.take(path, axis=1)
        products = np.einsum("ij,ij->j", along[:, 1:], along[:, :-1])
        if groups is not None:
            products *= np.diff(groups[path]) != 0
        z = products.sum() / np.sqrt(products @ products + 1e-30)
        if z > best:
            best, found = z, tuple(sorted(places))
    return found


def corrections(
    columns: Sequence[Column], errors: np.ndarray, folds: np.ndarray
) -> list[Predicted]:
    """Two more learners: the mean of `errors` [n, outputs] in a few neighbours, and in more."""
    from scipy.spatial import KDTree  # Late, as a table that can be counted never needs it.

    x = np.column_stack([c.levels * 2.0 if c.ruler is None else _positions(c) for c in columns])
    x += 1e-7 * np.random.RandomState(0).random(x.shape)  # Equal rows would make a slow tree.
    near = np.empty((len(x), max(_NEIGHBOURS)), np.intp)
    for fold in range(folds.max() + 1):
        others = np.flatnonzero(folds != fold)
        found = KDTree(x[others]).query(x[folds == fold], near.shape[1])[1]
        near[folds == fold] = others[found.clip(max=len(others) - 1)]
    learners = []
    for count in _NEIGHBOURS:
        held = errors[near[:, :count]].mean(axis=1)
        seen = (errors + errors[near[:, : count - 1]].sum(axis=1)) / count
        learners.append(Predicted(held, seen, np.zeros(0)))
    return learners
