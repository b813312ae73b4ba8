"""Scores `pij.measure` on the test bed, whose targets are models' outputs.

A run resumes: each problem's records are kept in the output folder.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

import pij
from benchmarks import measuring
from benchmarks.reliance import testbed
from benchmarks.reliance.testbed import Problem

Records = list[dict[str, Any]]
TOLERANCE = 0.005  # Of a truth from Monte Carlo. A null column's is exact.


def about(problem: Problem, name: str) -> dict[str, Any]:
    return {
        "kind": problem.kind,
        "source": problem.source,
        "output": problem.output,
        "concept": name,
        "null": name not in problem.moves,
        "moves": problem.moves.get(name, np.nan),
        "truth": problem.truth.get(name, np.nan),
    }


def score(problem: Problem) -> Records:
    """A column that pij leaves out, or whose estimate is NaN, counts as a miss."""
    began = time.process_time()
    reliance = pij.measure(problem.concepts, problem.y).reliance
    seconds, records = time.process_time() - began, []
    for name in problem.concepts:
        record = about(problem, name) | {"seconds": seconds}
        if one := reliance.get(name):
            record |= one.unique._asdict() | {"verdict": one.verdict, "p_value": one.p_value}
        records.append(record)
    return records


def summarise(records: pd.DataFrame) -> dict[str, Any]:
    null, used, truth = records["null"], records["verdict"] == "used", records["truth"]
    slack, width = TOLERANCE * ~null, records["high"] - records["low"]
    covers = (records["low"] - slack <= truth) & (truth <= records["high"] + slack)
    readings = (null & used).groupby(records["number"]).any()
    return {
        "problems": len(readings),
        "a null used": readings.mean(),
        "covers": covers[truth.notna()].mean(),
        "covers, inputs": covers[truth.notna() & ~null].mean(),
        "width, null": width[null].median(),
        "width, inputs": width[truth.notna() & ~null].median(),
        "nulls unused": (records["verdict"][null] == "unused").mean(),
        "inputs used": used[~null].mean(),
        "large inputs used": used[records["moves"] >= 0.1].mean(),
        "large inputs unused": (records["verdict"][records["moves"] >= 0.1] == "unused").mean(),
        "seconds": records.groupby("number")["seconds"].first().median(),
    }


def parser_of(description: str | None, every: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the data folder")
    parser.add_argument("--out", type=Path, required=True, help="folder for the results")
    parser.add_argument("--part", choices=testbed.SIZES, default="developed")
    parser.add_argument("--every", type=int, default=every, help="take one problem in so many")
    parser.add_argument("--cache", type=Path, help="folder that keeps the problems between runs")
    return parser


def run(options: argparse.Namespace, scorer: Callable[[Problem], Records]) -> pd.DataFrame:
    draw = joblib.Memory(options.cache, verbose=0).cache(testbed.draw)
    options.out.mkdir(parents=True, exist_ok=True)
    records = []
    for number in range(0, testbed.SIZES[options.part], options.every):
        file = options.out / f"{options.part} {number}.json"
        if not file.exists():
            file.write_text(json.dumps(scorer(draw(options.part, number, options.data))))
        records += [record | {"number": number} for record in json.loads(file.read_text())]
    return pd.DataFrame(records)


def report(parts: Iterable[tuple[Any, dict[str, Any]]], out: Path) -> None:
    lines = dict(parts)
    print(pd.DataFrame(lines).T.round(3).to_string())
    found = {"machine": measuring.machine(), "summary": lines}
    (out / "result.json").write_text(json.dumps(found, indent=2, default=float))


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser_of(__doc__, 1).parse_args(arguments)
    records = run(options, score)
    parts = [*records.groupby("kind", sort=False), *records.groupby("output"), ("all", records)]
    report(((name, summarise(some)) for name, some in parts), options.out)


if __name__ == "__main__":
    main()
