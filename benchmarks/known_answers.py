"""Scores `pij.measure`'s nats on problems whose true reading is known."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import pij
from benchmarks import measuring, problems

TOLERANCE = 0.03
GROSS = 0.1


def score(problem: problems.Problem, solver: str, **options: Any) -> dict[str, Any]:
    jax.clear_caches()  # Every problem pays for its own compilation, as a user's first call does.
    began = time.perf_counter()
    reading = pij.measure(problem.concepts, problem.y, solver=solver, **options)
    errors = np.array([reading.nats[name] - nats for name, nats in problem.truth.items()])
    result: dict[str, Any] = {
        "name": problem.name,
        "seconds": time.perf_counter() - began,
        "error": float(errors.flat[np.abs(errors).argmax()]),
        "errors": np.abs(errors).max(axis=0).tolist(),
        "score": float(reading.score.mean()),
        "ceiling": float(reading.ceiling.mean()),
        "warnings": sorted({doubt.code for doubt in reading.warnings}),
    }
    print(
        "{name:58} error {error:+.3f}  score {score:.3f}  ceiling {ceiling:.3f}  {seconds:4.1f} s "
        "{warnings}".format(**result),
        flush=True,
    )
    return result


def summarise(results: list[dict[str, Any]]) -> dict[str, Any]:
    errors = np.abs([result["error"] for result in results])
    warned = np.array([bool(result["warnings"]) for result in results])
    seconds = [result["seconds"] for result in results]
    return {
        "problems": len(results),
        "passed": int(np.sum(errors <= TOLERANCE)),
        "runs": sum(len(result["errors"]) for result in results),
        "runs_passed": sum(e <= TOLERANCE for result in results for e in result["errors"]),
        "passed_with_a_warning": int(np.sum(warned & (errors <= TOLERANCE))),
        "gross_errors_without_a_warning": int(np.sum(~warned & (errors > GROSS))),
        "worst_error": float(errors.max()),
        "median_seconds": float(np.median(seconds)),
        "most_seconds": max(seconds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--random", type=int, default=100, help="how many random problems")
    parser.add_argument("--first", type=int, default=1000, help="seed of the first of them")
    parser.add_argument("--solver", choices=["auto", "network"], default="auto")
    parser.add_argument("--bits", type=int, help="read through a Bernoulli channel of this width")
    parser.add_argument("--gamma", type=float, help="one price, in place of the sweep")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    arguments = parser.parse_args()
    channel = arguments.bits and pij.channels.Bernoulli(arguments.bits)
    options = {"channel": channel, "gamma": arguments.gamma, "seeds": arguments.seeds}
    arguments.out.mkdir(parents=True, exist_ok=True)
    seeds = range(arguments.first, arguments.first + arguments.random)
    kinds = {
        "known": problems.known_answers(arguments.first),
        "further": problems.further_answers(arguments.first),
        "random": map(problems.random_problem, seeds),
    }
    results = {
        kind: [score(problem, arguments.solver, **options) for problem in some]
        for kind, some in kinds.items()
    }
    summary = {kind: summarise(some) for kind, some in results.items() if some}
    print(json.dumps(summary, indent=2))
    report = {"machine": measuring.machine(), "summary": summary, "results": results}
    (arguments.out / "result.json").write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
