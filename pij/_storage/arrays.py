"""A table of NumPy arrays as an Orbax checkpoint, in any folder.

Orbax reads a path as a pattern, and finds no arrays in a folder with a name like "run[1]". It
therefore sees only a temporary folder, and the files are copied to or from the user's.
"""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

_ONE_AT_A_TIME = threading.Lock()  # Orbax numbers its operations globally.


def write(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Make the folder, and return once its files are on the disk."""
    with _orbax() as (checkpointer, staged):
        checkpointer.save(staged, dict(arrays))
        shutil.copytree(staged, folder, copy_function=_copy_to_disk)


def read(folder: Path) -> dict[str, np.ndarray]:
    if (folder / "state").is_dir():  # The layout of the earliest checkpoints.
        folder /= "state"
    with _orbax() as (checkpointer, staged):
        shutil.copytree(folder, staged, copy_function=shutil.copyfile)
        return {key: np.asarray(array) for key, array in checkpointer.restore(staged).items()}


@contextlib.contextmanager
def _orbax() -> Iterator[tuple[Any, Path]]:
    """A checkpointer that waits for no other host, and a temporary path for it."""
    import orbax.checkpoint as orbax  # It takes a second to import.

    here = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=here, active_processes={here})
    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)
    with (
        _ONE_AT_A_TIME,
        tempfile.TemporaryDirectory(prefix="pij-") as temporary,
        orbax.Checkpointer(handler, multiprocessing_options=alone) as checkpointer,
    ):
        yield checkpointer, Path(temporary, "arrays")


def _copy_to_disk(source: str, destination: str) -> None:
    with open(source, "rb") as original, open(destination, "wb") as copy:
        shutil.copyfileobj(original, copy)
        copy.flush()
        os.fsync(copy.fileno())
