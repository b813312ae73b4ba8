"""Parquet and Feather. What may be too large is measured first, in batches that are not kept."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pij._files import unpacking
from pij._files.unpacking import check_bytes, damage_named
from pij._inputs import arrow
from pij._inputs.sheet import Sheet, check_size

_BATCHES = 1000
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


def feather(path: Path, _: str | None) -> Sheet:
    with damage_named(path, "Feather (version 2)", pa.ArrowException), pa.OSFile(str(path)) as raw:
        file = pa.ipc.open_file(raw, options=pa.ipc.IpcReadOptions(use_threads=False))
        _check(path, map(file.get_batch, range(file.num_record_batches)))
        return _sheet(file.read_all())


def _check(path: Path, batches: Iterable[pa.RecordBatch], size: int = 0) -> None:
    rows = 0
    for batch in batches:
        rows, size = rows + batch.num_rows, size + batch.nbytes
        check_size(rows, batch.num_columns)
        check_bytes(path, size)


def _sheet(table: pa.Table) -> Sheet:
    return Sheet.of(arrow.columns(table), index=_index(table))


def _index(table: pa.Table) -> pd.Index | None:
    """pandas stores it as columns, or for a range as a description."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns")
    if not stored:
        return None
    return table.select([name for name in stored if name in table.column_names]).to_pandas().index
