"""Arrays too large to copy: those in a file, and those that would crowd a device."""

import tempfile

import numpy as np

from pij._base.sampling import blocks
from pij._engine import devices
from pij._inputs.containers import is_mapped

SMALL_FILE = 2**28  # Bytes. So few are read at once, which trains faster.
_SHARE_OF_A_DEVICE = 0.25  # The rest is for the runs.


def _stays_on_disk(array: np.ndarray) -> bool:
    return is_mapped(array) and array.nbytes > SMALL_FILE


def streams(array: np.ndarray) -> bool:
    """Whether a field goes to the device a batch at a time. Categories never do."""
    placed = array.size * (1 if array.dtype == np.uint8 else 4)
    crowds = placed > _SHARE_OF_A_DEVICE * devices.memory()
    return array.ndim > 1 and (_stays_on_disk(array) or crowds)


def flat(array: np.ndarray) -> np.ndarray:
    """As [n, width]."""
    if _stays_on_disk(array) and not array[0].flags.c_contiguous:
        array = selected(array, np.ones(len(array), bool))
    return array.reshape(len(array), -1)


def selected(array: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`array[mask]`. From a large file it goes to a temporary file, which vanishes with it."""
    if not _stays_on_disk(array):
        return array[mask]
    with tempfile.TemporaryFile() as file:
        for rows in blocks(array):
            file.write(array[rows][mask[rows]].tobytes())
        file.flush()
        return np.memmap(file, array.dtype, "r", shape=(mask.sum(), *array.shape[mask.ndim :]))
