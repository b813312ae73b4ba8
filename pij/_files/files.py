"""A user's file as a sheet, by its ending."""

from pathlib import Path

from pij._files import arrays, columnar, delimited, records, workbooks
from pij._files.layout import Layout
from pij._files.unpacking import Source, check_bytes
from pij._inputs.sheet import Sheet, check_size

_TEXT = {".jsonl": records.json_lines, ".ndjson": records.json_lines, ".arff": records.weka}
_WORKBOOKS = (".xlsx", ".xlsm")
_BINARY = {
    **dict.fromkeys((".parquet", ".pq"), columnar.parquet),
    **dict.fromkeys((".feather", ".ftr", ".arrow", ".ipc"), columnar.feather),
    ".npy": arrays.npy,
    ".npz": arrays.npz,
    ".safetensors": arrays.tensors,
}
_NOT_READ = {
    ".xls .xlsb .ods .numbers": "Save it as .xlsx or CSV.",
    ".json": "Save it as CSV, or as .jsonl with an object on each line.",
    ".pkl .pickle .joblib .pt .pth .ckpt": "Loading one can run code. Save it as .safetensors, "
    ".npz or Parquet.",
    ".tar .tgz .7z .rar .lz4 .br .z .gzip .gz .bz2 .xz .zst .zip": "Unpack it first.",
    ".h5 .hdf .hdf5 .h5ad .nc .mat .rds .rda .rdata .sav .zsav .por .dta .sas7bdat .xpt .db "
    ".sqlite .sqlite3 .duckdb .dbf .mdb .accdb .orc .avro .arrows .tfrecord .fits .libsvm .svm "
    ".mtx .xml .html .htm .yaml .yml .toml .pdf .doc .docx .rtf .png .jpg .jpeg": "Save it as "
    "CSV, Parquet or .npz.",
}


def read(path: Path, layout: Layout, target: str | None) -> Sheet:
    """`target` is a column that the file should have, or None if it is a file of embeddings."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    check_bytes(path, path.stat().st_size)
    source = Source.of(path)
    ending = source.inner.suffix.lower()
    for endings, cure in _NOT_READ.items():
        if ending in endings.split():
            raise ValueError(f"pij does not read {ending} files. {cure}")
    if source.packed and ending in (*_WORKBOOKS, *_BINARY):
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
    return sheet
