"""Choices of rows that are the same in every call."""

import functools

import numpy as np


def shuffled(rows: np.ndarray) -> np.ndarray:
    """The rows in one fixed order that owes nothing to how the data was sorted."""
    return np.random.RandomState(2).permutation(rows)


def spread_over(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the rows, the same ones every time, from all over the data."""
    if len(rows) <= most:
        return rows
    return rows[_places(len(rows), most)]


@functools.lru_cache(16)
def _places(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.RandomState(1).permutation(count)[:most])
