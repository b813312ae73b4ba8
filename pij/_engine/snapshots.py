"""Snapshots of training in progress, so that a long step can resume.

A snapshot is named by a hash of all that its training depends on: the data, the networks, the
schedule and the runs. Repeating a call finds its snapshots, and any other call finds none.
"""

import contextlib
import dataclasses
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

import jax
import numpy as np

from pij._base.paths import local_folder
from pij._base.types import Tree
from pij._base.version import __version__
from pij._engine import hosts
from pij._engine.feeding import Streamed

_LAYOUT = 2  # Of the arrays in a file. A snapshot of another layout has another name.
_OURS = re.compile(r"snapshot-[0-9a-f]{64}\.(npz|[0-9a-f]{32})")  # The latter is half written.


@dataclasses.dataclass
class Snapshot:
    """The file of some training in progress.

    Attributes:
        folder: Where the file goes. Without one, nothing is kept.
        every: Seconds between writes.
        digest: A hash of all that the training depends on.
    """

    folder: Path | None = None
    every: float = math.inf
    digest: str = f"{__version__} {_LAYOUT}"
    written: float = dataclasses.field(default_factory=time.monotonic)

    def of(self, tree: Tree) -> "Snapshot":
        """The snapshot of work that depends on `tree` too."""
        if self.folder is None:
            return self
        leaves, structure = jax.tree.flatten(tree)
        digest = hashlib.sha256(f"{self.digest} {structure}".encode())
        arrays = [leaf.sources if isinstance(leaf, Streamed) else leaf for leaf in leaves]
        for leaf in map(np.ascontiguousarray, jax.tree.leaves(arrays)):
            digest.update(f"{leaf.dtype.str} {leaf.shape}".encode())
            digest.update(leaf.data)
        return Snapshot(self.folder, self.every, digest.hexdigest())

    @property
    def due(self) -> bool:
        return time.monotonic() - self.written >= self.every

    def read(self) -> list[np.ndarray]:
        """The leaves last written. There are none if the file is missing or damaged."""
        if self.folder is None:
            return []
        path = self.folder / f"snapshot-{self.digest}.npz"
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return list(arrays.values())
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            return []

    def write(self, tree: Tree) -> None:
        if self.folder is None:
            return
        draft = self.folder / f"snapshot-{self.digest}.{uuid.uuid4().hex}"
        with draft.open("wb") as file:
            np.savez(file, *jax.tree.leaves(tree))
        draft.replace(draft.with_suffix(".npz"))
        self.written = time.monotonic()


CURRENT: ContextVar[Snapshot] = ContextVar("snapshot")  # It is set inside `resumable`.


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
    token = CURRENT.set(Snapshot(path, every))
    try:
        yield
    finally:
        CURRENT.reset(token)

    def clear() -> None:
        for file in path.iterdir():
            if _OURS.fullmatch(file.name):
                file.unlink(missing_ok=True)  # Hosts may share the folder.

    hosts.together(clear)
