"""A table of NumPy arrays as an Orbax checkpoint, in any folder.

Orbax reads a path as a pattern or an address, so characters such as [ and # mislead it. It
therefore sees only a temporary folder, and the files are copied to or from the user's.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np


def write(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Makes the folder, and returns once its files are on the disk."""
    from orbax.checkpoint import v1 as orbax  # It takes a second to import.

    with _stage() as staged:
        orbax.save(staged, dict(arrays))
        shutil.copytree(staged, folder, copy_function=_copy_to_disk)


def read(folder: Path) -> dict[str, np.ndarray]:
    from orbax.checkpoint import v1 as orbax

    with _stage() as staged:
        shutil.copytree(folder, staged, copy_function=shutil.copyfile)
        return {key: np.asarray(array) for key, array in orbax.load(staged).items()}


@contextlib.contextmanager
def _stage() -> Iterator[Path]:
    """A path for Orbax, which meanwhile works alone and waits for no other host."""
    from orbax.checkpoint import v1 as orbax

    alone = orbax.Context()
    alone.multiprocessing.primary_host = jax.process_index()
    alone.multiprocessing.active_processes = {jax.process_index()}
    with tempfile.TemporaryDirectory(prefix="pij-") as temporary, alone:
        yield Path(temporary, "arrays")


def _copy_to_disk(source: str, destination: str) -> None:
    with open(source, "rb") as original, open(destination, "wb") as copy:
        shutil.copyfileobj(original, copy)
        copy.flush()
        os.fsync(copy.fileno())
