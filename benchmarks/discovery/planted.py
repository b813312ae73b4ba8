"""How many planted factors come out, in any order of tasks, and how often nothing does."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

import pij
from benchmarks import measuring
from benchmarks.discovery import peers, problems
from experiments.store import write_json
from experiments.tables import markdown

_RECOVERED = 0.9  # Normalised mutual information.
_EVERY = 4  # One problem in so many is also run in another order.


def _planted(seed: int) -> dict[str, Any]:
    problem, began = problems.draw(seed), time.process_time()
    found = pij.discover(problem.concepts, problem.tasks, rest=problem.rest)
    seconds, offered = time.process_time() - began, {"pij": [*found.concepts.values()]}
    tasks, same = [*problem.tasks.values()], None
    if len(tasks) > 1 and seed % _EVERY == 0:  # In another order, and under other names.
        order = np.roll(np.arange(len(tasks))[::-1], seed % (len(tasks) - 1))
        other = {f"task {i}": tasks[place] for i, place in enumerate(order)}
        again = pij.discover(problem.concepts, other, rest=problem.rest)
        same = np.array_equal([*again.concepts.values()], offered["pij"])
    others, named = peers.Peers(problem.rest), peers.design(problem.concepts, len(problem.rest))
    for name in peers.NAMES:
        each = (others.offers(name, peers.SIZES[0], named, y, found.searched) for y in tasks)
        offered[name] = [one for some in each for one in some]
    factors = [
        {"kind": kind} | {name: peers.best_match(factor, each) for name, each in offered.items()}
        for factor, kind in zip(problem.factors, problem.kinds, strict=True)
    ]
    unmatched = [
        one.kind
        for name, one in found.details.items()
        if peers.best_match(found.concepts[name], problem.factors) < _RECOVERED
    ]
    about = {name: float(value) for name, value in problem.about.items()} | {"tasks": len(tasks)}
    return about | {"factors": factors, "same": same, "unmatched": unmatched, "seconds": seconds}


def _nothing(seed: int) -> int:
    problem = problems.draw(seed, planted=False)
    return len(pij.discover(problem.concepts, problem.tasks, rest=problem.rest).concepts)


def _table(runs: list[dict[str, Any]]) -> str:
    methods, every = ["pij", *peers.NAMES], [(f, run) for run in runs for f in run["factors"]]
    parts = {kind: [f for f, _ in every if f["kind"] == kind] for kind in problems.KINDS}
    parts["in a linear mixture"] = [f for f, run in every if not run["bent"]]
    parts["in a bent one"] = [f for f, run in every if run["bent"]]
    parts["faint, in a bent one"] = [f for f, run in every if run["bent"] and f["kind"] == "faint"]
    parts["all"] = [f for f, _ in every]
    rows = [
        [part, str(len(some)), *(str(sum(f[m] >= _RECOVERED for f in some)) for m in methods)]
        for part, some in parts.items()
    ]
    return markdown(["factors", "planted", *methods], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--first", type=int, default=7000, help="the seed of the first problem")
    parser.add_argument("--problems", type=int, default=40, help="with factors, and again without")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.problems)
    runs, nulls = [*map(_planted, seeds)], [*map(_nothing, seeds)]
    several = [run["same"] for run in runs if run["same"] is not None]
    unmatched = [kind for run in runs for kind in run["unmatched"]]
    print(_table(runs))
    print(f"The same in another order: {sum(several)} of {len(several)} with several tasks.")
    pairs = [run for run in runs if len(run["factors"]) == 2]
    exact = [
        not r["unmatched"] and all(f["pij"] >= _RECOVERED for f in r["factors"]) for r in pairs
    ]
    print(f"Two factors give exactly those two concepts in {sum(exact)} of {len(pairs)}.")
    print(f"The median run takes {np.median([run['seconds'] for run in runs]):.1f} CPU-seconds.")
    print(f"Concepts that match no factor: {len(unmatched)}, {unmatched.count('blend')} blends.")
    print(f"With nothing planted, {np.count_nonzero(nulls)} of {len(nulls)} runs find anything.")
    result = {"planted": runs, "nothing planted": nulls, "machine": measuring.machine()}
    write_json(options.out / "result.json", result)


if __name__ == "__main__":
    main()
