"""A user's file as a sheet, by its ending."""

import dataclasses
import re
from pathlib import Path

from pij._files import arrays, columnar, delimited, records, workbooks
from pij._files.layout import Layout
from pij._files.unpacking import Source, check_bytes
from pij._inputs.sheet import Sheet, check_size

_TEXT = {".arff": records.weka} | dict.fromkeys((".json", ".jsonl", ".ndjson"), records.json_file)
_WORKBOOKS = (".xlsx", ".xlsm")
_BINARY = {
    **dict.fromkeys((".parquet", ".pq"), columnar.parquet),
    **dict.fromkeys((".feather", ".ftr", ".arrow", ".arrows", ".ipc"), columnar.ipc),
    ".npy": arrays.npy,
    ".npz": arrays.npz,
    ".safetensors": arrays.tensors,
}
_NOT_READ = {
    ".xls .xlsb .ods .numbers": "Save it as .xlsx or CSV.",
    ".pkl .pickle .joblib .pt .pth .ckpt": "Loading one can run code. Save it as .safetensors, "
    ".npz or Parquet.",
    ".tar .tgz .7z .rar .lz4 .br .z .gzip .gz .bz2 .xz .zst .zip": "Unpack it first.",
    ".h5 .hdf .hdf5 .h5ad .nc .mat .rds .rda .rdata .sav .zsav .por .dta .sas7bdat .xpt .db "
    ".sqlite .sqlite3 .duckdb .dbf .mdb .accdb .orc .avro .tfrecord .fits .libsvm .svm "
    ".mtx .xml .html .htm .yaml .yml .toml .pdf .doc .docx .rtf .png .jpg .jpeg": "Save it as "
    "CSV, Parquet or .npz.",
}


def read(path: Path, layout: Layout, target: str | None) -> Sheet:
    """Reads a file that should have the column `target`, or with None a file of embeddings."""
    if path.is_dir():
        return columnar.ipc(path, target)
    if not path.is_file():
        raise FileNotFoundError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    check_bytes(path, path.stat().st_size)
    source = Source.of(path, layout.encoding)
    ending = source.inner.suffix.lower()
    for endings, cure in _NOT_READ.items():
        if ending in endings.split():
            raise ValueError(f"pij does not read {ending} files. {cure}")
    if source.inner != path and ending in (*_WORKBOOKS, *_BINARY):
        raise ValueError(f"pij does not read {ending} files while they are compressed. Unpack it.")
    if ending in _WORKBOOKS:
        return workbooks.read(path, layout, target)
    if layout.sheet is not None:
        raise ValueError(f"--sheet is for .xlsx files, and {path} is not one.")
    if ending in _BINARY:
        sheet = _BINARY[ending](path, target)
    else:
        sheet = _TEXT.get(ending, delimited.read)(source, layout, target)
    check_size(len(sheet.places), len(sheet.cells))
    if (shard := re.search(r"-\d{5}-of-(\d{5})\b", path.name)) and int(shard[1]) > 1:
        note = f"{path.name} is one shard of {int(shard[1])}. The others' rows are left out."
        cure = " Give its folder to read all." if path.with_name("state.json").is_file() else ""
        return dataclasses.replace(sheet, notes=(note + cure, *sheet.notes))
    return sheet
