"""Times both commands on the published tables and on a million rows, each in a new process."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks import measuring

TABLES = {
    "hour": "tables/hour.csv --target cnt",
    "wine": "tables/winequality-white.csv --target quality",
    "titanic": "titanic/titanic3.csv --target survived",
    "penguins": "tables/penguins.csv --target species",
    "penguins-raw": "tables/penguins_raw.csv --target Species",
    "fires": "tables/Algerian_forest_fires.csv --target Classes --skip-bad-rows",
    "cancer": "tables/breast-cancer-wisconsin.data --no-header --target 11",
    "countries": "tables/worldbank_countries.csv --target IncomeGroup",
    "ecoli": "tables/ecoli.csv --no-header --target 8",
}
_PIJ = [sys.executable, "-c", "import sys, pij.cli; sys.exit(pij.cli.main())"]


def write_million(path: Path) -> None:
    """12 numbers, 7 categories and a target that needs ln 2 from n0 and 0.562 nats from c0."""
    rng, rows = np.random.default_rng(0), 1_000_000
    columns = {f"n{i}": rng.normal(size=rows).round(6) for i in range(12)}
    columns |= {f"c{i}": rng.choice(["red", "green", "blue", "grey"], rows) for i in range(7)}
    csv.write_csv(pa.table(columns | {"y": (columns["n0"] > 0) & (columns["c0"] == "green")}), path)


def timed(arguments: list[str], log: Path, checkout: Path | None = None) -> dict[str, Any]:
    """The whole command; and for `interpret` the reading, between two things that it says."""
    began, said = time.perf_counter(), {}
    # An empty cache, as a first command has.
    with log.open("w") as file, tempfile.TemporaryDirectory() as cache:
        process = subprocess.Popen(
            [*_PIJ, *arguments],
            stdout=file,
            stderr=subprocess.PIPE,
            text=True,
            cwd=checkout,
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
        )
        for line in process.stderr or ():
            said[line.partition(" ")[0]] = time.perf_counter()
            print(line, end="", file=file, flush=True)
        _, status, usage = os.wait4(process.pid, 0)
    return {
        "status": os.waitstatus_to_exitcode(status),
        "seconds": round(time.perf_counter() - began, 1),
        "reading_seconds": round(said["Drawing"] - said["Interpreting"], 2)
        if {"Drawing", "Interpreting"} <= said.keys()
        else None,
        "gigabytes": measuring.gigabytes(usage),
    }


def main() -> None:
    names, commands = [*TABLES, "million"], ["interpret", "explain"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has tables/ and titanic/")
    parser.add_argument("--out", type=Path, required=True, help="folder for the results")
    parser.add_argument("--tables", nargs="+", choices=names, default=names)
    parser.add_argument("--commands", nargs="+", choices=commands, default=commands)
    parser.add_argument("--earlier", type=Path, help="a checkout of a release to time in its place")
    options = parser.parse_args()
    options.data, options.out = options.data.resolve(), options.out.resolve()
    options.out.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in options.tables:
        if name == "million":
            path, flags = options.out / "million.csv", ["--target", "y"]
            write_million(path)
        else:
            file, *flags = TABLES[name].split()
            path = options.data / file
        for command in options.commands:
            out = options.out / f"{name}-{command}"
            arguments = [command, str(path), *flags, "--out", str(out), "--overwrite"]
            results[out.name] = timed(arguments, out.with_suffix(".log"), options.earlier)
            print(out.name, results[out.name], flush=True)
    report = {"machine": measuring.machine(), "results": results}
    (options.out / "result.json").write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
