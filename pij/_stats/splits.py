"""Divisions of rows that keep each group whole, so that no row is scored by a fit to its group."""

import numpy as np


def split_groups(order: np.ndarray, sizes: np.ndarray, rows: float, least: int = 0) -> np.ndarray:
    """The leading groups of `order` whose sizes add up nearest to `rows`, and `least` or more.

    `sizes` has the row count of every group. The caller draws the order, and so owns the seed.
    """
    middles = np.cumsum(sizes[order]) - sizes[order] / 2
    return order[: max(int(np.sum(middles < rows)), least)]


def halves(groups: np.ndarray) -> np.ndarray:
    """Marks the rows of every other group, which stays even if the groups are sorted by size."""
    distinct, index = np.unique(groups, return_inverse=True)
    count = len(distinct)
    order = np.r_[0:count:2, 1:count:2]
    return np.isin(index, split_groups(order, np.ones(count), (count + 1) // 2))
