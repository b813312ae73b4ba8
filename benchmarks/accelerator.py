"""Checks known answers on this machine's device, and times CLEVR's question stage beside PyTorch.

It needs no data and no network. The exit status is 1 if an answer is wrong.
"""

import argparse
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pij
from benchmarks import known_answers, measuring, problems, round_trips
from benchmarks.questions import baseline, scenes, step
from experiments.clevr_questions.presets import PRESETS
from experiments.store import FORMAT, write_json
from pij.information import entropy

_PROBLEMS = ("parity", "noisy xor", "quartile")
_SCENES = 2000


def _from_tables() -> dict[str, float]:
    chosen = [problem for problem in problems.known_answers() if problem.name in _PROBLEMS]
    return {problem.name: known_answers.score(problem, "network")["error"] for problem in chosen}


def _worst(reading: pij.Reading, truth: dict[str, float]) -> float:
    """The error that is furthest from zero, over the partitions and the seeds."""
    errors = np.ravel([nats - truth.get(name, 0.0) for name, nats in reading.nats.items()])
    return float(errors[np.abs(errors).argmax()])


def _from_the_loop() -> float:
    """A factor that is in x and has no name should be drawn from "else", as ln 2 nats."""
    rng = np.random.default_rng(0)
    shape, bright, tall = (rng.integers(values, size=3000) for values in (4, 2, 2))
    x = sum(rng.normal(size=(4, 20))[factor] for factor in (shape, bright, tall))
    x = x + 0.1 * rng.normal(size=(3000, 20))
    known = pij.split(pij.learn(pij.start(2), "shape", x, shape, steps=300), x, steps=700)
    reading = pij.interpret(known, x, (shape % 2) ^ bright, steps=600, raw_check=False)
    return _worst(reading, {"shape": np.log(2), "else": np.log(2)})


def _from_questions() -> float:
    """Which of four random scenes holds something green and metal?"""
    x, mask, matches = scenes.draw(_SCENES)
    options = {name: PRESETS["quick"].read[name] for name in ("gamma", "learning_rate")}
    choice = pij.MultipleChoice(matches, questions=5000, test_questions=2000)
    reading = pij.measure(x, choice, seeds=2, kinds=scenes.KINDS, mask=mask, **options)
    shown = np.bincount(np.ravel(np.asarray(reading.questions)), minlength=_SCENES)[:, None] * mask
    truth = {
        name: float(entropy(np.bincount(np.ravel(x[name] == 0), shown.ravel())))
        for name in ("colour", "material")
    }
    return _worst(reading, truth)


def _from_the_papers_method() -> tuple[float, bool]:
    """The error of Bernoulli codes at one γ on a noisy XOR, and whether a seed repeats exactly."""
    (problem,) = (each for each in problems.known_answers(rows=8000) if each.name == "noisy xor")
    options: dict[str, Any] = {"channel": pij.channels.Bernoulli(4), "gamma": 0.1, "restarts": 1}
    first, second = (pij.measure(problem.concepts, problem.y, seeds=2, **options) for _ in "12")
    repeats = all(np.array_equal(first.nats[name], second.nats[name]) for name in first.nats)
    return _worst(first, problem.truth), repeats


def _beside_pytorch() -> float:
    """The error in the share of decisions that an edit flips, in a PyTorch model on the device."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(6, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2, bias=False)
    model = torch.nn.Sequential(*layers).to(baseline.DEVICE).eval()
    x = 3 * np.random.default_rng(0).standard_normal((2000, 6), np.float32)
    x[:, 0] = 3 * np.sign(x[:, 0])

    def edit(x: np.ndarray, concept: str, values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.where(values, 3, -3), x[:, 1:]]).astype(np.float32)

    off, on = (
        model(torch.tensor(edit(x, "first", values), device=baseline.DEVICE)).argmax(dim=1)
        for values in (np.full(len(x), False), np.full(len(x), True))
    )
    effects = pij.intervene(model, x, {"first": x[:, 0] > 0}, edit=edit, layers=["1"])
    return effects.flips["first"].value - (off != on).float().mean().item()


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/accelerator"), help="for result.json")
    parser.add_argument("--runs", type=int, nargs="+", default=[1, 30, 240])
    parser.add_argument("--timed-steps", type=int, default=200, help="steps in each timing")
    parser.add_argument("--repeats", type=int, default=3, help="timings with 30 runs")
    options = parser.parse_args(arguments)
    if min(*options.runs, options.timed_steps, options.repeats) < 1:
        parser.error("Counts of runs, steps and repeats must be 1 or more.")
    began, machine = time.perf_counter(), measuring.machine() | baseline.versions()
    result: dict[str, Any] = {"format": FORMAT, "machine": machine}
    print(json.dumps(machine), flush=True)
    if machine["device"] == "cpu":
        print("JAX finds no accelerator, so these are the figures of a CPU.")
    if (machine["device"] == "cpu") != (baseline.DEVICE == "cpu"):
        print("JAX and PyTorch are on different devices, so their times do not compare.")

    reading, result["round_trips"] = round_trips.of_green_and_metal()
    truth = {"colour": float(entropy(np.array([1, 3]))), "metal": np.log(2)}
    errors = {"green and metal": _worst(reading, truth)} | _from_tables()
    errors |= {"the loop": _from_the_loop(), "questions": _from_questions()}
    errors["the paper's method"], result["repeats_exactly"] = _from_the_papers_method()
    errors["flips in a PyTorch model"] = _beside_pytorch()
    if not result["repeats_exactly"]:
        print("A seed does not repeat exactly. Set XLA_FLAGS=--xla_gpu_deterministic_ops=true.")
    wrong = [name for name, error in errors.items() if not abs(error) <= known_answers.TOLERANCE]
    print("\n| known answer | worst error |\n|---|---|")
    print(*(f"| {name} | {error:+.4f} |" for name, error in errors.items()), sep="\n")
    print(f"\nThat first problem made {result['round_trips']} round trips.", flush=True)
    result |= {"errors": errors, "wrong": wrong}
    write_json(options.out / "result.json", result)

    result |= step.measure(options.runs, options.timed_steps, options.repeats)
    result["seconds"] = time.perf_counter() - began
    write_json(options.out / "result.json", result)
    print(*step.lines(result), f"That took {result['seconds']:.0f} s.", sep="\n")
    if wrong:
        print(f"Wrong by over {known_answers.TOLERANCE}: {wrong}", file=sys.stderr)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
