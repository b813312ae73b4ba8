"""How time and memory grow with the runs and with the rows. Each case has a new process."""

import argparse
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import pij
from benchmarks import measuring, problems
from benchmarks.questions import scenes
from experiments.clevr_questions.presets import PRESETS
from experiments.store import FORMAT, write_json
from pij.data import mnist, mnist_from_tfds

Case = tuple[int, dict[str, Any], np.ndarray]  # The rows, the cost, and each run's score.

_USUAL_RUNS = 3


def _measure(runs: int, times: int, options: argparse.Namespace) -> Case:
    """The score is the accuracy."""
    problem = problems.known_answers(rows=times * problems.ROWS)[0]
    with measuring.cost() as cost:
        reading = pij.measure(
            problem.concepts, problem.y, seeds=runs, solver="network", steps=options.steps
        )
    return len(problem.y), cost, reading.score


def _questions(runs: int, times: int, options: argparse.Namespace) -> Case:
    """With the experiment's γ and learning rate. The score is the accuracy."""
    x, mask, matches = scenes.draw(times * 5000)
    choice = pij.MultipleChoice(matches, questions=times * 20_000)
    chosen = {name: PRESETS["quick"].read[name] for name in ("gamma", "learning_rate")}
    with measuring.cost() as cost:
        reading = pij.measure(
            x, choice, seeds=runs, steps=options.steps, kinds=scenes.KINDS, mask=mask, **chosen
        )
    return len(mask), cost, reading.score


def _split(runs: int, times: int, options: argparse.Namespace) -> Case:
    """MNIST beside its true digits. The score is the share of the variance that is kept."""
    data = mnist_from_tfds() if options.data is None else mnist(options.data / "mnist")
    shifted = [np.roll(data.images, divmod(i, 3), axis=(1, 2)) for i in range(times)]
    x = {"digit": np.tile(data.digits, times), "image": np.concatenate(shifted)}
    del shifted
    with measuring.cost() as cost:
        known = pij.split(pij.give(pij.start(runs), "digit", x), x, steps=options.steps)
    some = {name: array[:: len(array) // 1000] for name, array in x.items()}
    rebuilt: Any = pij.decode(known, pij.encode(known, some))
    errors = np.mean((rebuilt["image"] - some["image"]) ** 2, axis=(1, 2, 3))
    return len(x["digit"]), cost, 1 - errors / some["image"].var(axis=0).mean()


JOBS = {"measure": _measure, "questions": _questions, "split": _split}


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--data", type=Path, help="has the IDX files in DIR/mnist (default: TFDS)")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--runs", type=int, nargs="+", default=[1, 5, 30, 240], help="beside 3")
    parser.add_argument("--steps", type=int, help="limit each stage of training")
    options = parser.parse_args(arguments)
    sizes = [*((runs, 1) for runs in sorted({*options.runs, _USUAL_RUNS})), (_USUAL_RUNS, 10)]
    result = {"format": FORMAT, "machine": _apart(measuring.machine), "steps": options.steps}
    print(
        "| job | runs | rows | s | compiling | GB | GB on device | scores |",
        "---".join("|" * 9),
        sep="\n",
    )
    cases = []
    for job in options.jobs:
        for runs, times in sizes:
            rows, cost, scores = _apart(JOBS[job], runs, times, options)
            cases.append({"job": job, "runs": runs, "rows": rows, "scores": scores.tolist()} | cost)
            write_json(options.out / "result.json", result | {"cases": cases})
            print(
                f"| {job} | {runs} | {rows:,} | {cost['seconds']:.1f} | "
                f"{cost['compile_seconds']:.1f} | {cost['gigabytes']} | "
                f"{cost['device_gigabytes'] or ''} | {scores.min():.3f} to {scores.max():.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
