"""Files of arrays: NumPy's .npy and .npz, and safetensors."""

from pathlib import Path

import numpy as np
import safetensors

from pij._files.unpacking import check_archive, damage_named
from pij._inputs import containers
from pij._inputs.sheet import Sheet, check_size

_CURE = "If it is not cut short, save it as numbers, or with .astype(str)."


def npy(path: Path, target: str | None) -> Sheet:
    """A matrix is a table whose columns are numbered, or with no `target` one of embeddings."""
    try:
        array = np.array(np.lib.format.open_memmap(path, mode="r"))  # Never a pickle.
    except ValueError as error:
        raise ValueError(f"Cannot read {path} as .npy: {str(error).rstrip('.')}. {_CURE}") from None
    if containers.is_table(array):
        return Sheet.of(containers.columns_of(array))
    if target is None:
        return Sheet.of([(path.stem, array)])
    if array.ndim != 2 or not target.strip().removeprefix("column ").isdecimal():
        raise ValueError(
            f"{path} holds one array of shape {array.shape}, with no names. Give a table that has "
            f"'{target}', and pass this as --embeddings. A matrix's columns go by number, from 1."
        )
    check_size(*array.shape)
    return Sheet.of(("", column) for column in array.T)


def npz(path: Path, _: str | None) -> Sheet:
    with (
        damage_named(path, ".npz"),
        path.open("rb") as file,
        np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
    ):
        assert archive.zip is not None
        check_archive(path, archive.zip)
        return _named({name: _member(archive, name) for name in archive.files})


def _member(archive: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    try:
        return np.asarray(archive[name])
    except ValueError as error:
        raise ValueError(f"Cannot read the array '{name}': {error}. {_CURE}") from None


def tensors(path: Path, _: str | None) -> Sheet:
    arrays = {}
    with (
        damage_named(path, "safetensors", safetensors.SafetensorError),
        safetensors.safe_open(path, "numpy") as file,
    ):
        for name in file.keys():  # noqa: SIM118
            try:
                arrays[name] = file.get_tensor(name)
            except (AttributeError, TypeError):
                raise ValueError(
                    f"'{name}' has the type {file.get_slice(name).get_dtype()}, which NumPy lacks. "
                    "Save it with 16 bits or more."
                ) from None
    return _named(arrays)


def _named(arrays: dict[str, np.ndarray]) -> Sheet:
    """Skips short arrays, since class names or a setting are often saved beside the data."""
    rows = max((len(array) for array in arrays.values() if array.ndim), default=0)
    aside = [name for name, array in arrays.items() if not array.ndim or len(array) < rows / 10]
    notes = (f"Skipped '{name}', which does not have an entry for each row." for name in aside)
    return Sheet.of((pair for pair in arrays.items() if pair[0] not in aside), notes)
