"""Signed effects, subgroups and gaps with edits, against brute force, for models of real tables."""

import argparse
import collections
import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pij
from benchmarks import measuring
from benchmarks.interventions import trained
from benchmarks.interventions.trained import Trained
from experiments.store import Store, write_json

_SAMPLE, _ROWS = 1000, 5000
_SAME_ROWS = 0.7  # The share of two subgroups' rows that must be in both.


def _coverage(model: Trained, rng: np.random.Generator) -> dict[str, list[bool]]:
    """The table is the population, and pij sees a sample. In half, each row comes five times."""
    whole, repeats = model.population, int(rng.choice([1, 5]))
    groups = np.arange(_SAMPLE) // repeats
    x = whole.iloc[rng.integers(len(whole), size=_SAMPLE // repeats)[groups]].reset_index(drop=True)
    names = [name for name in model.read if x[name].nunique() > 1][:2]
    kinds = {name: model.kinds[name] for name in names}
    effects = pij.intervene(model, x, x[names], groups=groups, kinds=kinds, outputs="logits")
    found = collections.defaultdict(list)
    for name in names:
        values = rng.choice(x[name].unique(), 2, replace=False)
        if kinds[name] == "continuous":
            values = rng.uniform(x[name].min(), x[name].max(), 2)
        before, after = (model(whole.assign(**{name: value})) for value in values)
        truths = {
            "decision": np.mean(after > 0) - np.mean(before > 0),
            "score": np.mean(after - before),
        }
        for of, truth in truths.items():
            one = effects.difference(name, *values, of=of)
            found[f"covers, {of}s"].append(one.low - 1e-9 <= truth <= one.high + 1e-9)
    return found


def _people(model: Trained, rng: np.random.Generator) -> pd.DataFrame:
    """Rows of the table, with a flag that goes with its first column."""
    x = model.population.sample(_ROWS, replace=True, random_state=rng).reset_index(drop=True)
    return x.assign(flag=1 * (rng.random(_ROWS) < 0.3 + 0.4 * x.iloc[:, 0].rank(pct=True)))


def _rule(x: pd.DataFrame, rng: np.random.Generator) -> dict[str, tuple[float, float]]:
    """Bounds on one or two columns, which hold 1 to 5% of the rows."""
    while True:
        names, bounds = rng.choice(x.columns[:-1], rng.integers(1, 3), replace=False), {}
        for name in names:
            share = rng.uniform(0.01, 0.05) ** (1 / len(names))
            low, high = x[name].quantile([share, 1 - share])
            bounds[str(name)] = (-np.inf, low) if rng.random() < 0.5 else (high, np.inf)
        if 0.01 <= _within(x, bounds).mean() <= 0.05:
            return bounds


def _within(x: pd.DataFrame, bounds: dict[str, tuple[float, float]]) -> np.ndarray:
    return np.all([x[name].between(*ends) for name, ends in bounds.items()], axis=0)


def _subgroups(model: Trained, rng: np.random.Generator) -> dict[str, list[bool]]:
    """The flag decides 70 to 100% of a subgroup. In half, it also shifts every logit."""
    x = _people(model, rng)
    bounds, share = _rule(x, rng), rng.uniform(0.7, 1)
    shift = rng.choice([0, 0.1]) * model(x).std()
    steady = rng.uniform(0.02, 1) * model(x).std()

    def planted(batch: pd.DataFrame) -> np.ndarray:
        # A column of x that no rule can use says which of the subgroup's rows are hit.
        hit = _within(batch, bounds) & (np.sin(1e4 * batch.serial) < np.sin(np.pi * (share - 0.5)))
        return np.where(hit, 16 * batch.flag - 8, model(batch) + shift * batch.flag)

    x["serial"] = rng.random(_ROWS)
    effects = pij.intervene(planted, x, x[["flag"]], outputs="logits")
    worst, true = effects.worst["flag"], np.flatnonzero(_within(x, bounds))
    rows = np.zeros(0) if worst is None else worst.rows
    same = len(np.intersect1d(rows, true)) / len(np.union1d(rows, true)) >= _SAME_ROWS
    even = pij.intervene(lambda b: model(b) + steady * b.flag, x, x[["flag"]], outputs="logits")

    def by_lot(batch: pd.DataFrame) -> np.ndarray:
        return np.where(np.sin(1e4 * batch.serial) > 0.95, 16 * batch.flag - 8, model(batch))

    drawn = pij.intervene(by_lot, x, x[["flag"]], outputs="logits")
    return {
        "subgroup found": [same],
        "and named": [same and worst is not None and all(name in worst.rule for name in bounds)],
        "its concept is unused": [effects.verdicts["flag"] == "unused"],
        "a subgroup for one shift of every logit": [even.worst["flag"] is not None],
        "a subgroup for flips by lot": [drawn.worst["flag"] is not None],
    }


def _gap(model: Trained, rng: np.random.Generator) -> dict[str, list[bool]]:
    """The model also reads a district, of which half have mostly one group. It never reads that."""
    from fairlearn.metrics import MetricFrame, selection_rate

    x = _people(model, rng).drop(columns="flag")
    lean = 0.5 * (x[model.read[1]].rank(pct=True) - 0.5)  # A second column goes with the group too.
    x["group"] = np.where(rng.random(_ROWS) < 0.4 + 0.4 * lean, "b", "a")
    side = (x.group == "b") ^ (rng.random(_ROWS) < rng.uniform(0.1, 0.3))
    x["district"] = [f"d{n}" for n in 10 * side + rng.integers(10, size=_ROWS)]
    logits = model(x)
    weight, middle = rng.uniform(0.5, 1.5) * logits.std(), np.median(logits)

    def biased(batch: pd.DataFrame) -> np.ndarray:
        return model(batch) - middle - weight * (batch.district.str.len() - 2.5)

    effects = pij.intervene(biased, x, x[["group"]], outputs="logits")
    gap, decided = effects.gap("group", "a", "b"), biased(x) > 0
    rates = MetricFrame(
        metrics=selection_rate, y_true=decided, y_pred=decided, sensitive_features=x.group
    ).by_group
    parts = gap.direct.value + sum(part.value for part in gap.through.values())
    return {
        "the parts add up": [abs(parts - gap.total.value) < 1e-9],
        "the total is fairlearn's": [abs(rates["b"] - rates["a"] - gap.total.value) < 1e-9],
        "the proxy comes first": [next(iter(gap.through)) == "district"],
        "the finding names it unasked": ["district" in effects.finding],
    }


def _case(folder: Path, part: str, seed: int) -> dict[str, Any]:
    model, rng = Trained.draw(folder, part, seed), np.random.default_rng(seed)
    found = _coverage(model, rng) | _subgroups(model, rng) | _gap(model, rng)
    return {key: [*map(bool, each)] for key, each in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has tables/ and titanic/")
    parser.add_argument(
        "--out", type=Path, required=True, help="folder to write to and resume from"
    )
    parser.add_argument("--part", choices=trained.TABLES, default=trained.USUAL)
    parser.add_argument("--first", type=int, default=1000, help="the seed of the first model")
    parser.add_argument("--models", type=int, default=200)
    options = parser.parse_args()
    store = Store(options.out, {"part": options.part})
    totals: dict[str, list[bool]] = collections.defaultdict(list)
    for seed in range(options.first, options.first + options.models):
        case = store.result(str(seed), functools.partial(_case, options.data, options.part, seed))
        for key, each in case.items():
            totals[key] += each
    result = {key: f"{sum(each)} of {len(each)}" for key, each in totals.items()}
    print(*(f"{key}: {figure}" for key, figure in result.items()), sep="\n")
    write_json(options.out / "result.json", result | {"machine": measuring.machine()})


if __name__ == "__main__":
    main()
