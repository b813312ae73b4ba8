"""A table of NumPy arrays as an Orbax checkpoint, in any folder.

Orbax reads a path as a pattern or an address, so characters such as [ and # mislead it. It
therefore sees only a temporary folder, and the files are copied to or from the user's.
"""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np

_ONE_AT_A_TIME = threading.Lock()  # Orbax numbers its operations globally.


def write(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Makes the folder, and returns once its files are on the disk. No other host takes part."""
    import orbax.checkpoint as orbax  # It takes a second to import.

    # `v1.save` waits for every host whatever its options say, so a failure in one would hang all.
    here = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=here, active_processes={here})
    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)
    with _stage() as staged, orbax.Checkpointer(handler, multiprocessing_options=alone) as writer:
        writer.save(staged, dict(arrays))
        shutil.copytree(staged, folder, copy_function=_copy_to_disk)


def read(folder: Path) -> dict[str, np.ndarray]:
    from orbax.checkpoint import v1 as orbax

    alone = orbax.Context()
    alone.multiprocessing.primary_host = jax.process_index()
    alone.multiprocessing.active_processes = {jax.process_index()}
    with _stage() as staged, alone:
        shutil.copytree(folder, staged, copy_function=shutil.copyfile)
        return {key: np.asarray(array) for key, array in orbax.load(staged).items()}


@contextlib.contextmanager
def _stage() -> Iterator[Path]:
    with _ONE_AT_A_TIME, tempfile.TemporaryDirectory(prefix="pij-") as temporary:
        yield Path(temporary, "arrays")


def _copy_to_disk(source: str, destination: str) -> None:
    with open(source, "rb") as original, open(destination, "wb") as copy:
        shutil.copyfileobj(original, copy)
        copy.flush()
        os.fsync(copy.fileno())
