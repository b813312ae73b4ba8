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

_MESSAGE_BYTES = 1024


def _gather(data: np.ndarray) -> np.ndarray:
    """Every process's array, stacked. It travels as bytes, or JAX would round it to 32 bits."""
    sent = np.frombuffer(data.tobytes(), np.uint8)
    received = np.asarray(multihost_utils.process_allgather(sent)).tobytes()
    return np.frombuffer(received, data.dtype).reshape(-1, *data.shape).copy()


def check_same(what: str, tree: Tree) -> None:
    """Refuses arrays that differ between processes, whose runs could not be put together."""
    if jax.process_count() == 1:
        return
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data)
    digests = _gather(np.frombuffer(digest.digest(), np.uint8))
    for other in np.flatnonzero((digests != digests[0]).any(axis=1)):
        raise ValueError(
            f"Processes 0 and {other} differ in {what}. Give every process the same calls and all "
            "of the data: pij divides the runs among them, and not the rows."
        )


def together(work: Callable[[], Tree]) -> Tree:
    """Waits for `work` in every process. If it fails in one, it fails in all, and none hangs."""
    if jax.process_count() == 1:
        return work()

    def tell(error: Exception | None) -> np.ndarray:
        text = "" if error is None else f"{'F' if isinstance(error, OSError) else 'V'}{error}"
        return _gather(np.array(text.encode(errors="replace"), f"S{_MESSAGE_BYTES}"))

    try:
        result = work()
    except Exception as error:
        tell(error)
        raise
    for process, message in enumerate(tell(None)):
        if message:
            kind = OSError if message.startswith(b"F") else ValueError
            raise kind(f"In process {process}: {message[1:].decode(errors='replace')}")
    return result


def on_first(work: Callable[[], None]) -> None:
    """Process 0 does the work, and the others wait for it."""
    together(work if jax.process_index() == 0 else lambda: None)


def unique_name() -> str:
    """32 random hexadecimal digits, the same in every process."""
    name = uuid.uuid4().hex
    return name if jax.process_count() == 1 else _gather(np.array(name))[0].item()


def share(work: Callable[[Tree], Tree], runs: Tree) -> Tree:
    """`work(runs)`, where both have a leading run axis and each process does its own part."""
    if jax.process_count() == 1:
        return work(runs)
    total = len(jax.tree.leaves(runs)[0])
    size = -(-total // jax.process_count())
    places = np.minimum(jax.process_index() * size + np.arange(size), total - 1)
    part = together(lambda: work(jax.tree.map(lambda leaf: leaf[places], runs)))
    return jax.tree.map(lambda leaf: np.concatenate(_gather(leaf))[:total], part)
