"""Work that keeps the cores and the device busy at once, and stops when its caller gives up."""

import contextlib
import contextvars
import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

from pij._base.types import Tree
from pij._engine import devices, hosts

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_BYTES_A_FETCH = 2**28  # Of results that wait on an accelerator, to come back together.


class Stop(threading.Event):
    """A flag that is set once a caller has given up, or any caller of that one."""

    def __init__(self) -> None:
        super().__init__()
        self.outer = _STOP.get()

    def is_set(self) -> bool:
        return super().is_set() or (self.outer is not None and self.outer.is_set())


_STOP: contextvars.ContextVar[Stop | None] = contextvars.ContextVar("stop", default=None)


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(
    work: Callable[[_Item], _Result], items: Sequence[_Item], threads_a_core: int = 3
) -> list[_Result]:
    """`map` over the CPU's cores. Spare threads keep the cores busy to the end.

    An error or Ctrl-C drops the items that have not begun, and stops any training in the others.
    """
    stop, context = Stop(), contextvars.copy_context()
    context.run(_STOP.set, stop)
    in_64_bits = jax.enable_x64.value  # A new thread would not see a caller's `with` block.

    def one(item: _Item) -> _Result:
        with jax.enable_x64(in_64_bits):
            result = context.copy().run(work, item)
        if stop.is_set():
            raise CancelledError  # The work may have returned early.
        return result

    pool = ThreadPoolExecutor(threads_a_core * cores())
    try:
        futures = [pool.submit(one, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)


def side_by_side(*jobs: Callable[[], Tree]) -> list[Tree]:
    """Whole steps that do not depend on each other. Put the longest first.

    A CPU takes one on each core, which a step with few runs would leave idle.
    """
    if not devices.on_cpu() or hosts.count() > 1:
        return [job() for job in jobs]
    # The limit holds for the whole process, so only the outermost call may set it and put it back.
    with blas_threads(len(jobs)) if _STOP.get() is None else contextlib.nullcontext():
        return in_parallel(lambda job: job(), jobs, threads_a_core=1)


def blas_threads(shared_by: float = math.inf) -> contextlib.AbstractContextManager[object]:
    """A block in which BLAS divides its threads among so many jobs. By default it keeps one.

    An idle pool of OpenBLAS spins on its cores, and slows whatever else needs them: another job,
    PyTorch, or the other of NumPy's and SciPy's pools. OpenMP, which PyTorch uses, is left alone.
    """
    allowed = min((pool["num_threads"] for pool in _pools().info()), default=1)
    return _pools().limit(limits=max(int(allowed // shared_by), 1))


@functools.cache
def _pools() -> ThreadpoolController:
    """BLAS's own pools, found once: the search reads every compiled program's memory maps."""
    import scipy.linalg  # noqa: F401  It loads a pool of its own, which must be found too.

    return ThreadpoolController().select(threading_layer="pthreads")


@devices.memory_errors()
def pipelined(
    start: Callable[[_Item], Tree], finish: Callable[[_Item, Tree], _Result], items: Sequence[_Item]
) -> list[_Result]:
    """`finish(item, start(item))`, where `start` calls programs and `finish` gets NumPy arrays.

    `start` must not read from the device. An accelerator is sent many items before the host waits.
    """
    if devices.on_cpu():
        return in_parallel(lambda item: finish(item, jax.device_get(start(item))), items)
    results: list[_Result] = []
    waiting, size = [], 0
    for sent, item in enumerate(items, 1):
        waiting.append(start(item))
        size += sum(leaf.nbytes for leaf in jax.tree.leaves(waiting[-1]))
        if size > _BYTES_A_FETCH or sent == len(items):
            pairs = zip(items[len(results) : sent], jax.device_get(waiting), strict=True)
            results += in_parallel(lambda pair: finish(*pair), list(pairs))
            waiting, size = [], 0
    return results
