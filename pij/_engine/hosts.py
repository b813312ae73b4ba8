"""Work that the processes of `jax.distributed` share. With one process, none of it does anything.

Every process makes the same calls on the same data. Each trains its share of the runs, and they
then exchange the results, so that all go on with the whole.
"""

import hashlib
import uuid
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from pij._base.types import Tree

_REPORT = np.dtype([("failed", bool), ("os_error", bool), ("message", "S1024")])


def count() -> int:
    """The number of processes. Asking JAX would start its backend, which takes a GPU's memory."""
    return jax.process_count() if jax.distributed.is_initialized() else 1


def index() -> int:
    """The number of this process, from 0."""
    return jax.process_index() if jax.distributed.is_initialized() else 0


def _gather(data: np.ndarray) -> np.ndarray:
    """Every process's array, stacked. It travels as bytes, or JAX would round it to 32 bits."""
    sent = np.frombuffer(data.tobytes(), np.uint8)
    received = np.asarray(multihost_utils.process_allgather(sent)).tobytes()
    return np.frombuffer(received, data.dtype).reshape(-1, *data.shape).copy()


def check_same(what: str, tree: Tree) -> None:
    """Refuses arrays that differ between processes, whose runs could not be put together."""
    if count() == 1:
        return
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data)
    digests = _gather(np.frombuffer(digest.digest(), np.uint8))
    differs = (digests != digests[0]).any(axis=1)
    if differs.any():
        raise ValueError(
            f"Processes 0 and {differs.argmax()} differ in {what}. Give every process the same "
            "calls and all of the data: pij divides the runs among them, and not the rows."
        )


def together(work: Callable[[], Tree]) -> Tree:
    """Waits for `work` in every process. If it fails in one, it fails in all, and none hangs."""
    if count() == 1:
        return work()

    def tell(error: Exception | None) -> np.ndarray:
        report = error is not None, isinstance(error, OSError), str(error).encode(errors="replace")
        return _gather(np.array(report, _REPORT))

    try:
        result = work()
    except Exception as error:
        tell(error)
        raise
    reports = tell(None)
    if reports["failed"].any():
        process = reports["failed"].argmax()
        kind = OSError if reports["os_error"][process] else ValueError
        raise kind(f"In process {process}: {reports['message'][process].decode(errors='replace')}")
    return result


def on_first(work: Callable[[], None]) -> None:
    """Process 0 does the work, and the others wait for it."""
    together(work if index() == 0 else lambda: None)


def unique_name() -> str:
    """32 random hexadecimal digits, the same in every process."""
    name = uuid.uuid4().hex
    return name if count() == 1 else _gather(np.array(name))[0].item()


def share(work: Callable[[Tree], Tree], runs: Tree) -> Tree:
    """`work(runs)`, where both have a leading run axis and each process does its own part."""
    if count() == 1:
        return work(runs)
    total = len(jax.tree.leaves(runs)[0])
    size = -(-total // count())
    places = np.minimum(index() * size + np.arange(size), total - 1)
    part = together(lambda: work(jax.tree.map(lambda leaf: leaf[places], runs)))
    return jax.tree.map(lambda leaf: np.concatenate(_gather(leaf))[:total], part)
