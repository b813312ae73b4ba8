"""The run axis: the one place where maths written for one run is spread over many.

A run is a seed, perhaps with a γ or a task. Runs go in chunks of one size under `vmap`, so one
compiled program serves any number of them. An accelerator takes a wide chunk. A CPU takes one
run at a time on each core, which is faster there than a batch of small matrix products.
"""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

Tree = Any
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_ACCELERATOR_CHUNK = 64
_COMPILING = threading.Lock()


def stack(trees: Sequence[Tree]) -> Tree:
    """Joins trees of one structure along a new leading axis, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Joins trees of one structure along their leading axis, on the host."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def take(tree: Tree, index: Any) -> Tree:
    """Indexes the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def repeat(tree: Tree, times: int) -> Tree:
    """Gives every leaf a leading axis, without copying."""
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (times, *np.shape(leaf))), tree)


def count(tree: Tree) -> int:
    """The length of a tree's leading axis."""
    return len(jax.tree.leaves(tree)[0])


def key(seed: Array, stream: ArrayLike) -> Array:
    """The key for one use of a seed. It does not depend on the other runs in a batch."""
    return jax.random.fold_in(jax.random.key(seed), stream)


def chunk_size(runs: int) -> int:
    """How many runs share one `vmap`. The variable PIJ_RUNS_PER_CHUNK overrides the default."""
    chosen = os.environ.get("PIJ_RUNS_PER_CHUNK")
    if chosen is None:
        return 1 if jax.default_backend() == "cpu" else min(runs, _ACCELERATOR_CHUNK)
    if not chosen.isdecimal() or int(chosen) < 1:
        raise ValueError(f"PIJ_RUNS_PER_CHUNK must be a whole number above 0, not {chosen!r}.")
    return min(runs, int(chosen))


def compiled(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`jax.jit`, once for each function and whichever thread asks first."""
    with _COMPILING:
        return _jit(function)


@functools.cache
def _jit(function: Callable[..., Tree], level: int = 1) -> Callable[..., Tree]:
    return jax.jit(function, compiler_options=_compiler_options(level))


@functools.cache
def _compiler_options(level: int) -> dict[str, Any] | None:
    """With these a CPU compiles our programs in a third of the time, and runs them as fast."""
    if jax.default_backend() != "cpu":
        return None
    options = {
        "xla_backend_optimization_level": level,
        "xla_cpu_use_fusion_emitters": False,
        "xla_llvm_disable_expensive_passes": True,
    }
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:  # XLA does not promise to keep its options.
        return None
    return options


def batched(
    function: Callable[..., Tree], more_shared: int = 0, brief: bool = False
) -> Callable[..., Tree]:
    """Compiles `function(shared, run, *more shared arguments)` for a chunk of runs.

    A `brief` function runs for less time than it would take to optimise.
    """
    with _COMPILING:
        return _jit(_vmap(function, more_shared), 0 if brief else 1)


@functools.cache
def _vmap(function: Callable[..., Tree], more_shared: int) -> Callable[..., Tree]:
    return jax.vmap(function, in_axes=(None, 0, *[None] * more_shared))


def in_parallel(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """`map` over the CPU's cores. An error or Ctrl-C drops the items that have not begun."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool = ThreadPoolExecutor(3 * (cores or 1))  # Spare threads keep the cores busy to the end.
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_chunks(work: Callable[[Tree, int, threading.Event], Tree], runs: Tree) -> Tree:
    """Joins `work(chunk, real runs in it, stop)` over chunks of equal size.

    The last chunk is padded with copies of its last run. `stop` is set when the caller has given
    up, so that long work can return early.
    """
    total = count(runs)
    size = chunk_size(total)
    stop = threading.Event()

    def one(first: int) -> Tree:
        real = min(size, total - first)
        chunk = take(runs, np.minimum(np.arange(first, first + size), total - 1))
        return take(jax.device_get(work(chunk, real, stop)), slice(real))

    firsts = range(0, total, size)
    try:
        on_cpu = jax.default_backend() == "cpu"
        parts = in_parallel(one, firsts) if on_cpu else [one(first) for first in firsts]
    finally:
        stop.set()
    return concatenate(parts)


def map_runs(function: Callable[..., Tree], shared: Tree, runs: Tree) -> Tree:
    """A brief `function(shared, run)` for each run, stacked in NumPy arrays.

    `function` must be defined once, at module level, or it is compiled at every call.
    """
    shared = jax.device_put(shared)
    return in_chunks(lambda chunk, *_: batched(function, brief=True)(shared, chunk), runs)


def map_rows(
    function: Callable[..., Tree], shared: Tree, runs: Tree, rows: np.ndarray, block: int = 1024
) -> Tree:
    """`function(shared, run, rows)` for each run, with results of shape [runs, rows, ...].

    Rows go in blocks of one size, which bounds the memory and compiles once for any rows.
    """
    shared = jax.device_put(shared)
    blocks = np.resize(rows.astype(np.int32), (-(-len(rows) // block), block))

    def work(chunk: Tree, real: int, stop: threading.Event) -> Tree:
        chunk = jax.device_put(chunk)
        program = batched(function, more_shared=1)
        parts = [jax.device_get(program(shared, chunk, some)) for some in blocks]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves, 1)[:, : len(rows)], *parts)

    return in_chunks(work, runs)


def row_keys(seed: Array, stream: ArrayLike, rows: Array) -> Array:
    """A key for each row, so that a row's noise does not depend on how rows are batched."""
    return jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key(seed, stream), rows)
