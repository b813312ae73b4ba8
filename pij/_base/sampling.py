"""Choices of rows that are the same in every call."""

import functools
import math

import numpy as np

from pij._base.types import Tree

_BLOCK_VALUES = 1_000_000  # Few enough for a few copies to stay in a cache.


def blocks(array: Tree) -> list[slice]:
    """All the rows of anything with a shape, in pieces that are small enough to copy."""
    step = max(_BLOCK_VALUES // max(math.prod(array.shape[1:]), 1), 1)
    return [slice(first, first + step) for first in range(0, max(len(array), 1), step)]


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
