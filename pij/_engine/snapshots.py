"""Snapshots of training in progress, so that a long step can resume.

A snapshot is named by a hash of all that its training depends on: the data, the networks, the
schedule and the runs. Repeating a call finds its snapshots, and any other call finds none.
"""

import contextlib
import hashlib
import math
import numbers
import os
import re
import time
import uuid
import zipfile
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from pij._base.paths import local_folder
from pij._base.types import Tree
from pij._base.version import __version__
from pij._engine import hosts
from pij._engine.feeding import Streamed

_LAYOUT = 2  # Of the arrays in a file. A snapshot of another layout has another name.
_OURS = re.compile(r"snapshot-[0-9a-f]{64}\.(npz|[0-9a-f]{32})")  # The latter is half written.


class Shelf(NamedTuple):
    """Where snapshots go, the seconds between them, and a hash of what they depend on so far."""

    folder: Path
    every: float
    digest: str

    def of(self, tree: Tree) -> "Shelf":
        """The shelf for work that depends on `tree` too."""
        leaves, structure = jax.tree.flatten(tree)
        digest = hashlib.sha256(f"{self.digest} {structure}".encode())
        arrays = [leaf.sources if isinstance(leaf, Streamed) else leaf for leaf in leaves]
        for leaf in map(np.ascontiguousarray, jax.tree.leaves(arrays)):
            digest.update(f"{leaf.dtype.str} {leaf.shape}".encode())
            digest.update(leaf.data)
        return self._replace(digest=digest.hexdigest())


_SHELF: ContextVar[Shelf | None] = ContextVar("shelf", default=None)


@contextlib.contextmanager
def resumable(folder: str | os.PathLike[str], *, every: float = 120.0) -> Iterator[None]:
    """Lets the steps in a `with` block go on from where an earlier attempt at them stopped.

    The result is that of an unbroken run. The snapshots are removed once the block ends without an
    error, so save its result inside it. A network of your own is known by its class name and
    arguments: if you change its code, use another folder.

    Args:
        folder: For the snapshots of this block alone. Other files in it are left as they are.
        every: Seconds between snapshots of a run.

    Yields:
        Nothing. It acts on the steps inside the block.

    Example:
        >>> with pij.resumable("out/snapshots"):
        ...     pij.save(pij.learn(pij.start(1), "shape", x, shape, steps=300), "out/shape")
        >>> pij.load("out/shape").names
        ('shape',)
    """
    if not (isinstance(every, numbers.Real) and 0 <= every < math.inf):
        raise ValueError(f"every must be a finite number of seconds, 0 or more, not {every!r}.")
    path = local_folder(folder)
    if path.exists() and not path.is_dir():
        raise NotADirectoryError(f"Snapshots need a folder, and {path} is a file.")
    path.mkdir(parents=True, exist_ok=True)
    token = _SHELF.set(Shelf(path, every, f"{__version__} {_LAYOUT}"))
    try:
        yield
    finally:
        _SHELF.reset(token)

    def clear() -> None:
        for file in path.iterdir():
            if _OURS.fullmatch(file.name):
                file.unlink(missing_ok=True)  # Hosts may share the folder.

    hosts.together(clear)


def shelf(shared: Tree) -> Shelf | None:
    """For training on `shared`, or None outside `resumable`."""
    active = _SHELF.get()
    return None if active is None else active.of(shared)


class Snapshot:
    """The file of one chunk of runs. Without a shelf it keeps nothing."""

    def __init__(self, shelf: Shelf | None, chunk: Tree) -> None:
        self._path = shelf and shelf.folder / f"snapshot-{shelf.of(chunk).digest}.npz"
        self._every = shelf.every if shelf else math.inf
        self._written = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._written >= self._every

    def read(self) -> list[np.ndarray]:
        """The leaves last written. There are none if the file is missing or damaged."""
        if self._path is None:
            return []
        try:
            with self._path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return list(arrays.values())
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            return []

    def write(self, tree: Tree) -> None:
        if self._path is None:
            return
        draft = self._path.with_suffix(f".{uuid.uuid4().hex}")
        with draft.open("wb") as file:
            np.savez(file, *jax.tree.leaves(tree))
        draft.replace(self._path)
        self._written = time.monotonic()
