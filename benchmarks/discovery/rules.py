"""Whether the first slice of a real table is a rule that was planted in it, and is said as one.

A rule has one to three conditions: a category, one side of a number, or both sides of one. It holds
in 5% to 30% of the rows, which err six times as often as the others. The peer is the worst leaf of
a decision tree of depth three. Each table also has as many problems with no rule.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

import pij
from benchmarks import measuring
from benchmarks.reliance import tables
from experiments.store import write_json
from experiments.tables import markdown

_RATES, _PRECISE = (0.6, 0.1), 0.8
_PARTS = {"developed": tables.DEVELOPED, "set aside": tables.SET_ASIDE}


def planted(table: pd.DataFrame, conditions: int, rng: np.random.Generator) -> np.ndarray:
    """The rows of a random rule, each of whose conditions excludes a fifth of the others' rows."""
    while True:
        flags = []
        for name in rng.choice(table.columns, conditions):
            x, value = table[name], table[name].iloc[rng.integers(len(table))]
            if pd.api.types.is_numeric_dtype(x):
                flags.append((x > value) == (rng.random() < 0.5))
            else:
                flags.append(x == value)
        rows, without = np.all(flags, axis=0), np.sum(flags, axis=0) - flags == conditions - 1
        if 0.05 < rows.mean() < 0.3 and np.all(rows.sum() < 0.8 * without.sum(axis=1)):
            return rows


def _worst_leaf(table: pd.DataFrame, wrong: np.ndarray, searched: np.ndarray) -> np.ndarray:
    """A split needs about the z-score that a condition of pij's does."""
    x = pd.get_dummies(table).to_numpy(float)
    least = 4 * np.log(40 * table.shape[1]) * wrong[searched].var() / searched.sum()
    tree = DecisionTreeClassifier(
        max_depth=3, min_samples_leaf=10, min_impurity_decrease=least, random_state=0
    )
    leaves = tree.fit(x[searched], wrong[searched]).apply(x)
    rates = pd.Series(wrong[searched]).groupby(leaves[searched])
    return leaves == (rates.mean() - rates.size() ** -0.5).idxmax()


def _run(name: str, data: Path, seed: int) -> dict[str, Any]:
    table, rng = tables.load(name, data).drop(columns="label"), np.random.default_rng(seed)
    failing = planted(table, 1 + seed % 3, rng)
    wrong = rng.random(len(table)) < np.where(failing, *_RATES)
    found = pij.discover({}, wrong, rest=table)
    said = found.slices[0].sentence if found.slices else ""
    rows = found.slices[0].rows if found.slices else np.arange(0)
    run: dict[str, Any] = {"table": name, "seed": seed, "said": said}
    run["in columns"] = bool(said) and "“found" not in said
    run["false"] = bool(pij.discover({}, rng.permutation(wrong), rest=table).slices)
    ours, truth = np.isin(np.arange(len(table)), rows), failing[found.held_out]
    for method, first in {"pij": ours, "tree": _worst_leaf(table, wrong, found.searched)}.items():
        first = first[found.held_out]
        run[f"{method} precision"] = np.sum(first & truth) / max(first.sum(), 1)
        run[f"{method} recall"] = np.sum(first & truth) / truth.sum()
    print(name, seed, np.round([*run.values()][-4:], 2), said, flush=True)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--part", choices=_PARTS, default="set aside", help="which tables")
    parser.add_argument("--rules", type=int, default=9, help="how many in each table")
    options, rows = parser.parse_args(), []
    names, seeds = _PARTS[options.part], range(options.rules)
    runs = [_run(name, options.data, seed) for name in names for seed in seeds]
    frame = pd.DataFrame(runs)
    scores, counts = frame.columns[-4:], ["in columns", "false"]
    for name, some in [*frame.groupby("table", sort=False), ("all", frame)]:
        precise = np.sum(some["pij precision"] >= _PRECISE)
        cells = [f"{some[score].mean():.2f}" for score in scores]
        rows.append([name, *map(str, [len(some), precise, *some[counts].sum()]), *cells])
    print(markdown(["table", "runs", "precise", *counts, *scores], rows))
    write_json(options.out / "result.json", {"runs": runs, "machine": measuring.machine()})


if __name__ == "__main__":
    main()
