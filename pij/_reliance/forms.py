"""The features through which a regression can see one column."""

import numpy as np

from pij._reliance.columns import Column
from pij._reliance.regression import indicators

_KNOTS = (2, 7, 19)  # Of a number's curves.


def forms_of(column: Column, categories: int) -> list[np.ndarray]:
    """The tables of a column's plain term, and for a number those of ever finer curves.

    A category's plain term tells apart so many of its commonest values.
    """
    if column.ruler is None:
        ranks = np.argsort(np.argsort(-column.counts, kind="stable"))
        return [indicators(np.where(ranks < categories, ranks, 0))[:, column.size > 1 :]]
    z, present = column.ruler.marks, np.arange(column.size) >= column.ruler.gaps
    forms = [np.column_stack([z, ~present]) if column.ruler.gaps else z[:, None]]
    if column.size > 2:
        forms.append(z[:, None] ** 2)
    middles = (np.cumsum(column.counts) - column.counts / 2) / len(column.levels)
    for count in _KNOTS:
        if column.size > count / 2 + 2:
            # Half way between even shares of the rows and even steps, so the tails get some too.
            shares = np.linspace(0, 1, count + 2)[1:-1]
            knots = np.interp(
                shares, (middles + (z - z.min()) / np.ptp(z))[present] / 2, z[present]
            )
            forms.append(_splines(z, knots, column.counts * present) * present[:, None])
    return [form.astype(np.float32) for form in forms]


def _splines(z: np.ndarray, knots: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Cubic splines with those knots, made orthonormal over the rows."""
    beyond = np.maximum(z[:, None] - knots, 0)
    powers = np.column_stack([z**0, z, z * z, z * z * z, beyond * beyond * beyond])
    _, sizes, turn = np.linalg.svd(
        np.linalg.qr(powers * np.sqrt(counts / counts.sum())[:, None], "r"), full_matrices=False
    )
    real = sizes > 1e-7 * sizes[0]
    return np.clip(powers @ turn[real].T / sizes[real], -100, 100)
