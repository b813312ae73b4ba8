"""The worst group's accuracy after each method, and whether pij's verdicts are true.

Every figure is from rows that no method saw, each with both values of the cue.
"""

import argparse
import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import pij
from benchmarks import measuring
from benchmarks.removal import peers, shortcuts
from benchmarks.removal.shortcuts import Problem
from experiments.store import read_json, write_json

_INNOCENT, _PEERS = 0.5, ["LEACE", "DFR", "refit"]


def _both(problem: Problem) -> list[Any]:
    rows = problem.judging
    return [rows.plant(rows.plain, np.full(len(rows.y), value)) for value in (0, 1)]


def _worst(problem: Problem, decided: list[np.ndarray]) -> float:
    y = problem.judging.y
    return peers.worst_group(np.concatenate(decided), np.r_[y, y], np.repeat([0, 1], len(y)))


def _truth(problem: Problem, model: Any) -> dict[str, Any]:
    """`unused` is by the limits on flips, rates and scores."""
    first, second = (peers.margins(problem, model, x) for x in _both(problem))
    rates = np.array([[np.mean(one > 0), np.mean(one <= 0)] for one in (first, second)])
    flips, shift = np.mean((first > 0) != (second > 0)), np.mean(second - first)
    small = flips < 0.05 and abs(shift) < 0.1 * np.r_[first, second].std()
    unused = small and (np.ptp(rates, axis=0) < 0.1 * rates.min(axis=0)).all()
    worst = _worst(problem, [1 * (first > 0), 1 * (second > 0)])
    return {"worst": worst, "flips": float(flips), "unused": bool(unused)}


def _slowdown(problem: Problem, model: Any) -> float:
    """The least of fifteen times of the fixed model over the original's, in turns."""
    seconds = np.zeros((15, 2))
    for turn, which in np.ndindex(seconds.shape):
        began = time.process_time()
        peers.margins(problem, (problem.model, model)[which], problem.judging.x[:255])
        seconds[turn, which] = time.process_time() - began
    return float(seconds[:, 1].min() / seconds[:, 0].min())


def _case(kind: str, data: Path, cue: float, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng([seed, round(100 * cue)])
    torch.manual_seed(seed)
    problem = shortcuts.KINDS[kind](data, cue, rng)
    given, layers = problem.given, dict[Any, None]()
    found: dict[str, Any] = {
        "kind": kind,
        "cue": cue,
        "seed": seed,
        "model": _truth(problem, problem.model),
    }
    for name, edit in {"pij": None, "pij with edits": given.edit}.items():
        began = time.process_time()
        options = {"edit": edit, "tokenizer": problem.tokenizer, "groups": given.groups}
        fix = pij.remove(problem.model, given.x, {"cue": given.cue}, "cue", y=given.y, **options)
        own: dict[str, Any] = {
            "seconds": time.process_time() - began,
            "verdict": fix.verdict,
            "layer": fix.layer,
        }
        own |= found["model"] if fix.layer is None else _truth(problem, fix.model)
        found[name] = own | {"slowdown": 1 if fix.folded else _slowdown(problem, fix.model)}
        layers |= dict.fromkeys(one.layer for one in fix.choices[1:])
    for name, (decide, seconds) in peers.fitted(problem, [*layers], rng).items():
        found[name] = {"worst": _worst(problem, [*map(decide, _both(problem))]), "seconds": seconds}
    return found


def _summarise(cases: list[dict[str, Any]]) -> None:
    methods = ["model", "pij", "pij with edits", *_PEERS]
    table = pd.DataFrame(
        {"method": name} | {key: case[key] for key in ("kind", "cue", "seed")} | case[name]
        for case in cases
        for name in methods
    ).set_index(["kind", "cue", "seed", "method"])
    worst = table.worst.unstack()[methods]
    print(worst.groupby(["kind", "cue"]).agg(["mean", "std"]).round(3).to_string())
    guilty = worst.drop(_INNOCENT, level="cue", errors="ignore")
    print(guilty.groupby(lambda key: key[0].split(",")[0]).mean().mean().round(3).to_string())
    lost = worst.rsub(worst["model"], axis=0).drop(guilty.index)
    print("Lost by innocent models:", lost.agg(["mean", "max"]).round(3).to_string(), sep="\n")
    for name in methods[1:3]:
        own = table.xs(name, level="method")
        print(name, pd.crosstab(own.verdict, own.unused), sep="\n")
        gains = own.verdict[own.worst - worst["model"] >= 0.1]
        print("With a gain of 10 points:", gains.value_counts().to_dict())
        print(f"The slowest forward pass takes {own.slowdown.max():.3f} times the original's.")
    print(table.seconds.drop(_INNOCENT, level="cue").groupby(["kind", "method"]).median().unstack())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has mnist, fashion-mnist, cebab")
    parser.add_argument("--out", type=Path, required=True, help="a run resumes from this folder")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(200, 205))
    parser.add_argument("--kinds", nargs="+", default=[*shortcuts.KINDS], choices=shortcuts.KINDS)
    options, cases = parser.parse_args(), []
    for seed, kind in itertools.product(options.seeds, options.kinds):
        for cue in (_INNOCENT, 0.95, 0.99) if "digits" in kind else (_INNOCENT, 0.95):
            if not (file := options.out / f"{kind} {cue} {seed}.json").exists():
                write_json(file, _case(kind, options.data, cue, seed))
                print(read_json(file), flush=True)
            cases.append(read_json(file))
    write_json(options.out / "result.json", {"machine": measuring.machine(), "cases": cases})
    _summarise(cases)


if __name__ == "__main__":
    main()
