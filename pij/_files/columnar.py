"""Parquet, Arrow and saved datasets. What may be too large is first measured in batches."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pij._files import unpacking
from pij._files.unpacking import check_bytes, damage_named
from pij._inputs import arrow
from pij._inputs.sheet import Sheet, check_size, listed

_BATCHES = 1000
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "INT96": 8, "DOUBLE": 8}


def parquet(path: Path, _: str | None) -> Sheet:
    """A value that recurs is stored once, so the stored size says little about the whole."""
    with damage_named(path, "Parquet", pa.ArrowException), pq.ParquetFile(path) as file:
        about = file.metadata
        check_size(about.num_rows, about.num_columns)
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = [group.column(i) for group in groups for i in range(about.num_columns)]
        numbers = sum(c.num_values * _BYTES.get(c.physical_type, 0) for c in chunks)
        check_bytes(path, max(numbers, sum(c.total_uncompressed_size for c in chunks)))
        text = [c for c in chunks if c.physical_type not in _BYTES]
        at_most = numbers + sum(c.num_values * c.total_uncompressed_size for c in text)
        if at_most > unpacking.MAX_BYTES:
            names, rows = [*{c.path_in_schema for c in text}], about.num_rows // _BATCHES + 1
            _check(path, file.iter_batches(rows, columns=names, use_threads=False), numbers)
        return _sheet(file.read())


def ipc(path: Path, _: str | None) -> Sheet:
    """Reads Arrow's file or stream format, or all shards of a folder from `save_to_disk`."""
    shards = _shards(path) if path.is_dir() else [path]
    _check(path, (batch for shard in shards for batch in _batches(shard)))
    batches = [batch for shard in shards for batch in _batches(shard)]
    if not batches:
        raise ValueError(f"{path} has no rows.")
    return _sheet(pa.Table.from_batches(batches))


def _shards(folder: Path) -> list[Path]:
    with damage_named(folder / "state.json", "Hugging Face", json.JSONDecodeError, KeyError):
        if (state := folder / "state.json").is_file():
            return [
                folder / one["filename"] for one in json.loads(state.read_bytes())["_data_files"]
            ]
    if splits := sorted(state.parent.name for state in folder.glob("*/state.json")):
        raise ValueError(
            f"{folder} has the splits {listed(splits)}. Give one: {folder / splits[0]}"
        )
    raise FileNotFoundError(f"{folder} is not a file, nor a folder that save_to_disk wrote.")


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    """A stream that is cut between batches would pass for whole, so it must have its end mark."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    with damage_named(path, "Feather 2 or Arrow", pa.ArrowException), pa.OSFile(str(path)) as raw:
        if raw.read_at(8, max(raw.size() - 8, 0)) == _END_OF_STREAM:
            raw.seek(0)
            yield from pa.ipc.open_stream(raw, options=options)
        else:
            file = pa.ipc.open_file(raw, options=options)
            yield from map(file.get_batch, range(file.num_record_batches))


def _check(path: Path, batches: Iterable[pa.RecordBatch], size: int = 0) -> None:
    rows = 0
    for batch in batches:
        rows, size = rows + batch.num_rows, size + batch.nbytes
        check_size(rows, batch.num_columns)
        check_bytes(path, size)


def _sheet(table: pa.Table) -> Sheet:
    """The columns, with the index that pandas stored and the classes that Hugging Face did."""
    stored, index = (table.schema.pandas_metadata or {}).get("index_columns"), None
    if stored:  # A range is stored as a description, and not as a column.
        index = table.select([n for n in stored if n in table.column_names]).to_pandas().index
    about = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features") or {}
    columns = [(n, _labelled(n, cells, features.get(n))) for n, cells in arrow.columns(table)]
    return Sheet.of(columns, index=index)


def _labelled(name: str, cells: Any, feature: Any) -> Any:
    """A `ClassLabel` is a category, by its names if they all differ, and -1 is no label."""
    if not isinstance(feature, dict) or feature.get("_type") != "ClassLabel":
        return cells
    if cells.dtype.kind not in "if" or not (names := feature.get("names")):
        return cells
    if not cells.dropna().isin(range(-1, len(names))).all():
        raise ValueError(f"'{name}' names {len(names):,} classes, and holds other labels too.")
    return arrow.class_labels(cells, names)
