"""Time and memory for embeddings of width 384, each run in a new process."""

import argparse
import concurrent.futures
import multiprocessing
import resource
import time
from pathlib import Path
from typing import Any

import pij
from benchmarks import measuring
from benchmarks.discovery import peers, problems
from experiments.store import write_json
from experiments.tables import markdown

_ROWS = (5000, 50_000)


def _run(seed: int, rows: int) -> dict[str, Any]:
    """On the first rows of one problem. Its making counts in memory, and late imports in time."""
    problem, began = problems.draw(seed, rows=_ROWS[-1], width=384), time.perf_counter()
    concepts, tasks = ({k: v[:rows] for k, v in one.items()} for one in problem[:2])
    found = pij.discover(concepts, tasks, rest=problem.rest[:rows])
    seconds, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF)
    matches = [
        peers.best_match(factor[:rows], [*found.concepts.values()]) for factor in problem.factors
    ]
    about = {"seed": seed, "rows": rows, "tasks": len(problem.tasks), "matches": matches}
    return about | {"seconds": seconds, "gigabytes": measuring.gigabytes(usage)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--problems", type=int, default=4, help="at each size")
    options = parser.parse_args()
    cases = [(5000 + seed, rows) for seed in range(options.problems) for rows in _ROWS]
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        runs = list(pool.map(_run, *zip(*cases, strict=True)))
    lines = [
        [
            f"{run['rows']:,}",
            str(run["tasks"]),
            f"{sum(match >= 0.9 for match in run['matches'])} of {len(run['matches'])}",
            f"{run['seconds']:.1f}",
            f"{run['gigabytes']:.2f}",
        ]
        for run in runs
    ]
    print(markdown(["rows", "tasks", "factors found", "seconds", "GB"], lines))
    write_json(options.out / "result.json", {"runs": runs, "machine": measuring.machine()})


if __name__ == "__main__":
    main()
