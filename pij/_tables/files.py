"""A user's file as a sheet, by its ending. Nothing here can run code from the file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pij._tables import csv_layout
from pij._tables.sheet import Sheet, check_size

MAX_BYTES = 4_000_000_000
_OTHER_FORMATS = (".xls", ".xlsx", ".ods", ".json", ".npy", ".pkl", ".pt", ".gz", ".zip", ".h5")


def read(path: Path, layout: csv_layout.Layout, target: str) -> Sheet:
    if not path.is_file():
        raise FileNotFoundError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    _check_bytes(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"pij does not read {suffix} files. Save it as CSV, Parquet or .npz.")
    if suffix == ".npz":
        return _npz(path)
    if suffix in (".parquet", ".pq"):
        return _parquet(path)
    return csv_layout.read(path, layout, target)


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"{path} holds {size:,} bytes of data; the limit is {MAX_BYTES:,}. Give a part of it."
        )


def _npz(path: Path) -> Sheet:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            _check_bytes(path, sum(entry.file_size for entry in archive.zip.infolist()))
            arrays = {name: _array(archive, name) for name in archive.files}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise OSError(f"{path} is not a whole .npz file: {error}.") from None
    # A list of class names or a setting is often saved beside the data.
    lengths = [len(array) for array in arrays.values() if array.ndim]
    rows = max(lengths, default=0)
    aside = [name for name, array in arrays.items() if not array.ndim or len(array) < rows / 10]
    sheet = Sheet.of(pair for pair in arrays.items() if pair[0] not in aside)
    notes = (f"Skipped '{name}', which does not have an entry for each row." for name in aside)
    return Sheet(sheet.cells, sheet.places, notes=tuple(notes))


def _array(archive: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    try:
        return np.asarray(archive[name])
    except ValueError as error:
        raise ValueError(
            f"Cannot read the array '{name}': {error}. Save it as numbers, or with .astype(str)."
        ) from None


def _parquet(path: Path) -> Sheet:
    try:
        with pq.ParquetFile(path) as file:
            about = file.metadata
            check_size(about.num_rows, about.num_columns)
            groups = map(about.row_group, range(about.num_row_groups))
            _check_bytes(path, sum(group.total_byte_size for group in groups))
            table = file.read()
        unnamed_index = [name for name in table.column_names if name.startswith("__index_level_")]
        return Sheet.of(table.drop_columns(unnamed_index).to_pandas(ignore_metadata=True).items())
    except pa.ArrowException as error:
        raise OSError(f"{path} is not a whole Parquet file: {error}") from None
