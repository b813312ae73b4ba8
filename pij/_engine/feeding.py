"""Arrays that stay on the host or on disk, and reach the device a batch at a time.

The maths indexes its data by row and does not know where that is. Before a program is called, each
`Streamed` array among its arguments gives way to a `Window` on the rows that the call will read.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij._base.sampling import blocks
from pij._base.types import Tree

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_AHEAD = 4  # Batches that are read while one trains. A disk serves several reads at once.


@dataclasses.dataclass(frozen=True, eq=False)
class Streamed:
    """An array [n, width] whose rows are made on demand. JAX refuses it, so none copies it whole.

    Attributes:
        read: From row numbers to those rows.
        sources: The arrays that they are made from.
        shown_by: From rows of a task to the rows of this array that they show, if those differ.
    """

    shape: tuple[int, int]
    read: Callable[[np.ndarray], np.ndarray]
    sources: Tree
    shown_by: Callable[[np.ndarray], np.ndarray] | None = None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.read(rows)


Matrix = np.ndarray | Streamed


class Window(struct.PyTreeNode):
    """Some rows of an array, indexed by their numbers in the whole, which are sorted."""

    rows: Tree
    values: Tree

    def __getitem__(self, rows: Array) -> Array:
        return self.values[jnp.searchsorted(self.rows, rows, method="scan_unrolled")]


def is_streamed(tree: Tree) -> bool:
    """Whether any array in the tree is streamed."""
    return any(isinstance(leaf, Streamed) for leaf in jax.tree.leaves(tree))


def fed(tree: Tree, rows: np.ndarray) -> Tree:
    """The tree, with a window on these rows in place of each streamed array."""

    def window(array: Streamed) -> Window:
        wanted = np.unique(rows if array.shown_by is None else array.shown_by(rows))
        # Sizes are powers of two, so that few are compiled.
        spare = 2 ** (len(wanted) - 1).bit_length() - len(wanted)
        numbers = np.pad(wanted.astype(np.int32), (0, spare), "edge")
        return Window(numbers, array[numbers])

    return jax.tree.map(lambda leaf: window(leaf) if isinstance(leaf, Streamed) else leaf, tree)


def ahead(make: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`map`, with the next few results made in other threads while the caller uses this one."""
    waiting: collections.deque[Future[_Result]] = collections.deque()
    with ThreadPoolExecutor(_AHEAD) as pool:
        for item in items:
            waiting.append(pool.submit(make, item))
            if len(waiting) > _AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def product(x: Matrix, matrix: np.ndarray) -> np.ndarray:
    """`x @ matrix`, which for a streamed array goes a block of rows at a time."""
    if isinstance(x, np.ndarray):
        return x @ matrix
    every = np.arange(len(x))
    return np.concatenate([x[every[rows]] @ matrix for rows in blocks(x)])
