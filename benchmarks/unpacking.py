"""Times the refusal of small files that unpack past the limit, with 2 GB of address space."""

import argparse
import bz2
import functools
import gzip
import json
import lzma
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import measuring

BYTES, _PART = 5_000_000_000, 10_000_000
_CAPPED = (
    "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2); "
    "import pij.cli; sys.exit(pij.cli.main())"
)
_LINES = {"short-lines": b"1,2\n", "long-lines": b"1" * 9997 + b",2\n", "one-line": b"1"}
_PACKERS: dict[str, Callable[[bytes], bytes]] = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": functools.partial(pa.compress, codec="zstd", asbytes=True),
}


def _text(path: Path, line: bytes) -> None:
    """These formats read parts that follow one another as one file."""
    pack = _PACKERS[path.suffix[1:]]
    path.write_bytes(pack(b"x,y\n") + pack(line * (_PART // len(line))) * (BYTES // _PART))


def _varied(path: Path) -> None:
    """It shrinks too little to be refused for its ratio, so all of 4 GB is unpacked."""
    rng = np.random.default_rng(0)
    lines = (rng.bytes(100).hex().encode() + b"1" * 9797 + b",2\n" for _ in range(_PART // 10_000))
    path.write_bytes(_PACKERS[path.suffix[1:]](b"".join(lines)) * (BYTES // _PART))


def _archive(path: Path, member: str) -> None:
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(member, "w", force_zip64=True) as file,
    ):
        for _ in range(BYTES // _PART):
            file.write(bytes(_PART))


def _columnar(path: Path, cell: int) -> None:
    """Each row has `cell` bytes of text."""
    part = pa.table({"x": ["a" * cell] * (_PART // cell), "y": [0] * (_PART // cell)})
    whole = pa.concat_tables([part] * (BYTES // _PART))
    if path.suffix == ".parquet":
        pq.write_table(whole, path, compression="zstd")
        return
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(path, whole.schema, options=options) as file:
        file.write_table(whole)


FILES: dict[str, Callable[[Path], None]] = {
    **{
        f"{name}.csv.{ending}": functools.partial(_text, line=line)
        for name, line in _LINES.items()
        for ending in _PACKERS
    },
    **{f"varied.csv.{ending}": _varied for ending in _PACKERS},
    "long-lines.jsonl.gz": functools.partial(_text, line=_LINES["long-lines"]),
    "long-lines.arff.gz": functools.partial(_text, line=_LINES["long-lines"]),
    "zeros.zip": functools.partial(_archive, member="table.csv"),
    "zeros.xlsx": functools.partial(_archive, member="xl/worksheets/sheet1.xml"),
    "zeros.npz": functools.partial(_archive, member="x.npy"),
    **{
        f"cells-of-{cell}.{ending}": functools.partial(_columnar, cell=cell)
        for cell in (10_000, 1_000_000)
        for ending in ("parquet", "feather")
    },
}


def refusal(path: Path) -> dict[str, object]:
    began = time.perf_counter()
    arguments = ["interpret", str(path), "--target", "y", "--dry-run", "--out", str(path.parent)]
    done = subprocess.run([sys.executable, "-c", _CAPPED, *arguments], capture_output=True)
    return {
        "megabytes": round(path.stat().st_size / 1e6, 2),
        "seconds": round(time.perf_counter() - began, 1),
        "status": done.returncode,
        "message": done.stderr.decode().strip().rpartition("\n")[2],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for the files and result")
    parser.add_argument("--files", nargs="+", choices=FILES, default=list(FILES), metavar="NAME")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "empty.csv").touch()
    results = {}
    for name in ["empty.csv", *options.files]:  # The first takes as long as starting does.
        if not (options.out / name).exists():
            FILES[name](options.out / name)
        results[name] = refusal(options.out / name)
        print(name, results[name], flush=True)
    report = {"machine": measuring.machine(), "results": results}
    (options.out / "result.json").write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
