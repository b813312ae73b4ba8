"""CPU time and memory for the same problems at three sizes, each run in a new process."""

import argparse
import concurrent.futures
import multiprocessing
import resource
import time
from pathlib import Path
from typing import Any

import numpy as np

import pij
from benchmarks import measuring
from benchmarks.discovery import peers, problems
from experiments.store import write_json
from experiments.tables import markdown

_SIZES = ((5000, 384), (50_000, 384), (5000, 3840))


def _run(seed: int, rows: int, width: int) -> dict[str, Any]:
    """The problem's making counts in memory, and late imports and compiling in time."""
    whole, rng = problems.draw(seed, rows=50_000, width=384), np.random.default_rng(seed)
    concepts, tasks = ({n: one[:rows] for n, one in part.items()} for part in whole[:2])
    rest, factors = whole.rest[:rows].copy(), [factor[:rows] for factor in whole.factors]
    del whole
    if width > rest.shape[1]:  # The same problem, mixed into more numbers with a little noise.
        rest = rest @ rng.standard_normal((384, width), np.float32)
        rest += 0.01 * rng.standard_normal(rest.shape, np.float32)
    began = time.process_time()
    found = pij.discover(concepts, tasks, rest=rest)
    seconds, usage = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF)
    matches = [peers.best_match(factor, [*found.concepts.values()]) for factor in factors]
    about = {
        "seed": seed,
        "rows": rows,
        "width": width,
        "tasks": len(tasks),
        "matches": matches,
    }
    return about | {"seconds": seconds, "gigabytes": measuring.gigabytes(usage)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--problems", type=int, default=3, help="at each size")
    options = parser.parse_args()
    cases = [(5000 + seed, *size) for seed in range(options.problems) for size in _SIZES]
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        runs = list(pool.map(_run, *zip(*cases, strict=True)))
    lines = [
        [
            f"{run['rows']:,} × {run['width']:,}",
            str(run["tasks"]),
            f"{sum(match >= 0.9 for match in run['matches'])} of {len(run['matches'])}",
            f"{run['seconds']:.1f}",
            f"{run['gigabytes']:.2f}",
        ]
        for run in runs
    ]
    print(markdown(["size", "tasks", "factors found", "seconds", "GB"], lines))
    write_json(options.out / "result.json", {"runs": runs, "machine": measuring.machine()})


if __name__ == "__main__":
    main()
