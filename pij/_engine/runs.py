"""The run axis: the one place where maths written for one run is spread over many.

A run is a seed, perhaps with a γ or a task. Runs go in chunks of one size, so one compiled program
serves any number of them. A chunk is sharded over the devices, and goes under `vmap` on each. An
accelerator takes a wide chunk. A CPU takes one run at a time on each core, which is faster there
than a batch of small matrix products.
"""

import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pij._base.types import Tree
from pij._engine import devices, feeding
from pij._engine.devices import Effort, Program
from pij._engine.parallel import Stop, cores, in_parallel, pipelined

Work = Callable[[Tree, int, threading.Event], Tree]
_Index = ArrayLike | Sequence[int] | slice | tuple[ArrayLike | slice, ...] | None

BLOCK = 1024
_LEAST_BLOCK, _VALUES_A_BLOCK = 64, 2**20
_ACCELERATOR_CHUNK = 64
_MANY = 6  # Runs for each core, with which the last to end leaves the others idle only briefly.
_COMPILING = threading.Lock()


def stack(trees: Sequence[Tree]) -> Tree:
    """Joins trees of one structure along a new leading axis, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Joins trees of one structure along their leading axis, on the host."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def take(tree: Tree, index: _Index) -> Tree:
    """Indexes the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def where(chosen: np.ndarray, these: Tree, others: Tree) -> Tree:
    """The runs of `these` that a mask marks, and otherwise those of `others`, on the host."""
    return jax.tree.map(lambda a, b: np.where(chosen, a.T, b.T).T, these, others)


def repeat(tree: Tree, times: int) -> Tree:
    """Gives every leaf a leading axis, without copying."""
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (times, *np.shape(leaf))), tree)


def count(tree: Tree) -> int:
    """The length of a tree's leading axis."""
    return len(jax.tree.leaves(tree)[0])


def key(seed: Array, stream: ArrayLike) -> Array:
    """The key for one use of a seed. It does not depend on the other runs in a batch."""
    return jax.random.fold_in(jax.random.key(seed), stream)


def _chunk_size(runs: int, widest: int) -> int:
    """How many runs share a `vmap` on each device. PIJ_RUNS_PER_CHUNK overrides the most."""
    chosen = os.environ.get("PIJ_RUNS_PER_CHUNK", str(widest))
    if not chosen.isdecimal() or int(chosen) < 1:
        raise ValueError(f"PIJ_RUNS_PER_CHUNK must be a whole number above 0, not {chosen!r}.")
    each = math.ceil(runs / jax.local_device_count())
    return math.ceil(each / math.ceil(each / int(chosen)))


def compiled(function: Program, effort: Effort = Effort.USUAL) -> Program:
    """`jax.jit`, once for each function and whichever thread asks first."""
    with _COMPILING:
        return _jit(function, effort)


def batched(function: Program, effort: Effort = Effort.USUAL) -> Program:
    """Compiles `function(shared, run, *more shared arguments)` for a chunk of runs."""
    with _COMPILING:
        return _jit(_over_runs(function), effort)


_jit = functools.cache(devices.jit)


@functools.cache
def _over_runs(function: Program) -> Program:
    @functools.wraps(function)
    def over_runs(shared: Tree, chunk: Tree, *more: Tree) -> Tree:
        if count(chunk) == 1:  # An axis of one would keep XLA from its best kernels.
            return take(function(shared, take(chunk, 0), *more), None)
        return jax.vmap(lambda run: function(shared, run, *more))(chunk)

    return devices.on_each(over_runs)


def in_chunks(work: Work, runs: Tree, most_runs: int = 0) -> Tree:
    """Joins `work(chunk, real runs in it, stop)` over chunks of equal size.

    The last chunk is padded with copies of its last run. `stop` is set when the caller has given
    up, so that long work can return early. A chunk that does not fit in memory is halved.

    Args:
        work: Its result has a leading run axis.
        runs: A tree with a leading run axis.
        most_runs: Chunks are sized as for so many, if it is more, to share that call's program.
    """
    widest = 1 if devices.on_cpu() else _ACCELERATOR_CHUNK
    size = _chunk_size(max(count(runs), most_runs), widest)
    while True:
        try:
            with devices.memory_errors():
                return _in_chunks_of(size * jax.local_device_count(), work, runs)
        except MemoryError:
            if size == 1:
                raise
        size = math.ceil(size / 2)


def _in_chunks_of(size: int, work: Work, runs: Tree) -> Tree:
    total, stop = count(runs), Stop()

    def one(first: int) -> Tree:
        real = min(size, total - first)
        chunk = take(runs, np.minimum(np.arange(first, first + size), total - 1))
        return take(jax.device_get(work(chunk, real, stop)), slice(real))

    firsts = range(0, total, size)
    try:
        if devices.on_cpu():  # Runs that take turns on a core push each other out of its cache.
            parts = in_parallel(one, firsts, 1 if len(firsts) >= _MANY * cores() else 3)
        else:
            parts = [one(first) for first in firsts]
    finally:
        stop.set()
    if stop.outer is not None and stop.outer.is_set():
        raise CancelledError
    return concatenate(parts)


def _singly(runs: Tree) -> list[Tree]:
    """Chunks with one run for each device, so that one program serves any count of runs."""
    size, total = jax.local_device_count(), count(runs)
    places = np.minimum(np.arange(-(-total // size) * size), total - 1).reshape(-1, size)
    return [devices.shard(take(runs, some)) for some in places]


def map_runs(function: Program, shared: Tree, runs: Tree) -> Tree:
    """A brief `function(shared, run)` for each run, stacked in NumPy arrays.

    `function` must be defined once, at module level, or it is compiled at every call. Of streamed
    data it sees the first row, whichever it asks for.
    """
    shared = devices.replicate(feeding.fed(shared, np.zeros(1, np.int32)))
    program = functools.partial(batched(function, Effort.BRIEF), shared)
    parts = pipelined(program, lambda _, found: found, _singly(runs))
    return take(concatenate(parts), slice(count(runs)))


def block_for(width: int) -> int:
    """How many rows of that width to take at once. A CPU is quicker over what fits its cache."""
    fitting = 2 ** int(math.log2(max(_VALUES_A_BLOCK // width, _LEAST_BLOCK)))
    return min(fitting, BLOCK) if devices.on_cpu() else BLOCK


def map_rows(
    function: Program, shared: Tree, runs: Tree, rows: np.ndarray, block: int = BLOCK
) -> Tree:
    """`function(shared, run, rows)` for each run, with results of shape [runs, rows, ...].

    Rows go in blocks of one size, which bounds the memory and compiles once for any rows and runs.
    """
    shared, program, chunks = devices.replicate(shared), batched(function), _singly(runs)
    streamed = feeding.is_streamed(shared)
    block = min(block, BLOCK) if streamed else block
    blocks = np.resize(rows.astype(np.int32), (-(-len(rows) // block), block))

    def start(task: tuple[np.ndarray, list[Tree]]) -> Tree:
        some, own = task
        fed = devices.replicate(feeding.fed(shared, some)) if streamed else shared
        return [program(fed, chunk, some) for chunk in own]

    # A block that has to be read serves every run. Otherwise the runs too go to separate cores.
    shares = [chunks] if streamed else [[chunk] for chunk in chunks]
    found = pipelined(start, lambda _, parts: parts, [(b, own) for b in blocks for own in shares])
    parts = [part for some in found for part in some]

    def joined(*leaves: np.ndarray) -> np.ndarray:
        by_chunk = [np.concatenate(leaves[i :: len(chunks)], axis=1) for i in range(len(chunks))]
        return np.concatenate(by_chunk)[: count(runs), : len(rows)]

    return jax.tree.map(joined, *parts)


def row_keys(seed: Array, stream: ArrayLike, rows: Array) -> Array:
    """A key for each row, so that a row's noise does not depend on how rows are batched."""
    return jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key(seed, stream), rows)
