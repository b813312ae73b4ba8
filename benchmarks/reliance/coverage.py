"""Scores `pij.measure`'s intervals and verdicts on random problems whose truth is known."""

import argparse
import json
import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
import threadpoolctl

import pij
from benchmarks import measuring
from benchmarks.reliance import families, likelihood

KINDS = ("alone", "unique", "share", "nats")
TOLERANCE = 0.03
FOUND = 1e-4
_ABOUT_NATS = {
    "lost_distinction",
    "below_ceiling",
    "unpredictable",
    "overlap",
    "at_chance",
    "few_rows",
}


def score(family: str, seed: int) -> list[dict[str, Any]]:
    """A record for each concept. An estimate of NaN counts as a miss."""
    threadpoolctl.threadpool_limits(1)
    problem = families.draw(family, seed)
    began = time.process_time()
    # The network solver, which a vector needs, has no part in `reliance` and so is cut short.
    brief: dict[str, Any] = {"steps": 100, "gamma": 0.02} if family == "vectors" else {}
    reading = pij.measure(problem.concepts, problem.y, groups=problem.groups, seeds=1, **brief)
    seconds, chances = time.process_time() - began, likelihood.chances(problem)
    codes = {doubt.code for doubt in reading.warnings}
    records = []
    for name, truth in problem.truth.items():
        one = reading.reliance[name]
        record = {
            "family": family,
            "seed": seed,
            "rows": len(problem.y),
            "concept": name,
            "seconds": seconds,
        }
        record |= {
            "verdict": one.verdict,
            "idle": not truth["unique"],
            "lower_bound": one.lower_bound,
        }
        record |= {"found": bool(chances.get(name, 1) < FOUND), "warned": bool(codes & _ABOUT_NATS)}
        estimates = {kind: getattr(one, kind) for kind in KINDS[:3]}
        if "nats" in truth and not brief:
            estimates["nats"] = reading.nats[name][0], *reading.nats_interval[name][0]
        for kind, (value, low, high) in estimates.items():
            record |= {f"{kind} truth": truth[kind], f"{kind} error": value - truth[kind]}
            record |= {
                f"{kind} covers": float(low - 1e-9 <= truth[kind] <= high + 1e-9),
                f"{kind} width": high - low,
            }
        records.append(record)
    return records


def summarise(records: pd.DataFrame) -> dict[str, Any]:
    by_problem = [records["family"], records["seed"]]
    line: dict[str, Any] = {"problems": records.groupby(by_problem).ngroups}
    for kind in KINDS:
        if f"{kind} covers" in records and records[f"{kind} covers"].notna().any():
            widths = records[f"{kind} width"]
            covered = records[f"{kind} covers"].mean()
            line[kind] = f"{covered:.1%} ({widths.median():.3f}, {widths.quantile(0.9):.3f})"
    for name, some, verdict in [
        ("idle, called used", records["idle"], "used"),
        ("idle, called unused", records["idle"], "unused"),
        ("found, called used", records["found"], "used"),
    ]:
        line[name] = f"{(records['verdict'][some] == verdict).sum()}/{some.sum()}"
    line["median error"] = f"{records['unique error'].abs().median():.4f}"
    if "nats" in line:
        known = records.dropna(subset="nats covers")
        near = known["nats error"].abs() <= TOLERANCE
        sound = near | (known["nats covers"] == 1) | known["warned"]
        for name, passed in [("nats near", near), ("nats sound", sound)]:
            each = passed.groupby([known["family"], known["seed"]]).all()
            line[name] = f"{each.sum()}/{len(each)}"
    return line | {"seconds": f"{records.groupby(by_problem)['seconds'].first().median():.2f}"}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for the results")
    parser.add_argument("--problems", type=int, default=100, help="of each family")
    parser.add_argument("--first", type=int, default=50_000, help="seed of the first of them")
    parser.add_argument(
        "--families", nargs="+", choices=families.FAMILIES, default=families.FAMILIES
    )
    options = parser.parse_args(arguments)
    seeds = range(options.first, options.first + options.problems)
    jobs = [(family, seed) for family in options.families for seed in seeds]
    with ProcessPoolExecutor(joblib.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        records = pd.DataFrame(
            [r for some in pool.map(score, *zip(*jobs, strict=True)) for r in some]
        )
    lines = {name: summarise(some) for name, some in records.groupby("family", sort=False)}
    lines["all"] = summarise(records)
    print("Coverage, with the median width and its 90th percentile:")
    print(pd.DataFrame(lines).T.fillna("").to_string())
    options.out.mkdir(parents=True, exist_ok=True)
    records.to_csv(options.out / "concepts.csv", index=False)
    report = {"machine": measuring.machine(), "seeds": [seeds[0], seeds[-1]], "summary": lines}
    (options.out / "result.json").write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
