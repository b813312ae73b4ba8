"""Sets pij's reliance beside SAGE's values and hidimstat's LOCO, on problems of known truth.

It needs `pip install '.[peers]'`. Both peers explain a gradient-boosted model with log-loss.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, train_test_split

import pij
from benchmarks import measuring
from benchmarks.reliance import families, likelihood
from benchmarks.reliance.coverage import FOUND
from benchmarks.reliance.truth import Problem

FAMILIES = ("tables", "correlated", "weak", "shortcuts", "numbers")
_BACKGROUND = 64  # Rows that stand in for a missing concept in SAGE. Its time is in proportion.
_PERMUTATIONS = 2048

# For each concept: value, low, high, and whether it is called used.
Found = dict[str, np.ndarray]


def _ours(problem: Problem) -> Found:
    each = pij.measure(problem.concepts, problem.y).reliance.values()
    return {
        kind: np.array([[*getattr(one, kind), one.verdict == "used"] for one in each])
        for kind in ("unique", "share")
    }


def _arrays(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    return np.column_stack(list(problem.concepts.values())), np.unique(
        problem.y, return_inverse=True
    )[1]


def _model() -> HistGradientBoostingClassifier:
    """Early stopping spares it time, and on few rows much overconfidence."""
    return HistGradientBoostingClassifier(early_stopping=True, random_state=0)


def _loco(problem: Problem) -> Found:
    """Five folds, with Nadeau and Bengio's test and interval, and our Bonferroni correction."""
    from hidimstat import LOCOCV
    from scipy import stats

    x, y = _arrays(problem)
    loco = LOCOCV(
        _model(),
        KFold(5, shuffle=True, random_state=0),
        method="predict_proba",
        loss=lambda truth, p: log_loss(truth, p, labels=np.arange(p.shape[1])),
    )
    folds = loco.fit_importance(x, y)
    value = folds.mean(axis=1)
    reach = stats.t.ppf(0.975, 4) * folds.std(axis=1, ddof=1) * np.sqrt(1 / 5 + 1 / 4)
    used = loco.pvalues_ * len(value) <= 0.05
    return {"unique": np.column_stack([value, value - reach, value + reach, used])}


def _sage(problem: Problem) -> Found:
    import sage

    x, held, y, answers = train_test_split(*_arrays(problem), random_state=0)
    imputer = sage.MarginalImputer(_model().fit(x, y), x[:_BACKGROUND])
    estimator = sage.PermutationEstimator(imputer, "cross entropy", random_state=0)
    found = estimator(held, answers, n_permutations=_PERMUTATIONS, bar=False)
    low, high = found.values - 1.96 * found.std, found.values + 1.96 * found.std
    return {"share": np.column_stack([found.values, low, high, np.full(len(low), np.nan)])}


METHODS: dict[str, Callable[[Problem], Found]] = {"pij": _ours, "hidimstat": _loco, "SAGE": _sage}


def score(family: str, seed: int) -> list[dict[str, Any]]:
    problem, records = families.draw(family, seed), []
    chances = likelihood.chances(problem)
    for method, run in METHODS.items():
        began = time.perf_counter()
        try:
            with warnings.catch_warnings(action="ignore"):
                found = run(problem)
        except (ValueError, IndexError) as error:  # A class has too few rows for every split.
            print(f"{method} failed on {family} {seed}, which is left out for all: {error}")
            return []
        about = {
            "method": method,
            "problem": f"{family} {seed}",
            "seconds": time.perf_counter() - began,
        }
        for kind, rows in found.items():
            for (name, truth), (value, low, high, used) in zip(
                problem.truth.items(), rows, strict=True
            ):
                record = {"kind": kind, "error": abs(value - truth[kind]), "width": high - low}
                record |= {"covers": low - 1e-9 <= truth[kind] <= high + 1e-9}
                record |= {"idle used": used if not truth["unique"] else np.nan}
                records.append(
                    about
                    | record
                    | {"found used": used if chances.get(name, 1) < FOUND else np.nan}
                )
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--problems", type=int, default=8, help="of each family")
    parser.add_argument("--first", type=int, default=50_000, help="seed of the first of them")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.problems)
    records = pd.DataFrame([r for f in FAMILIES for seed in seeds for r in score(f, seed)])
    lines = records.groupby(["kind", "method"], sort=False).agg(
        problems=("problem", "nunique"),
        median_error=("error", "median"),
        mean_error=("error", "mean"),
        covers=("covers", "mean"),
        median_width=("width", "median"),
        idle_used=("idle used", "sum"),
        idle=("idle used", "count"),
        found_used=("found used", "sum"),
        found=("found used", "count"),
    )
    once = records.drop_duplicates(["method", "problem"]).groupby("method")["seconds"]
    lines = lines.reset_index().merge(
        once.agg(median_seconds="median", most_seconds="max").reset_index()
    )
    print(lines.round(4).to_string(index=False))
    options.out.mkdir(parents=True, exist_ok=True)
    report = {"machine": measuring.machine(), "summary": lines.to_dict("records")}
    (options.out / "result.json").write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
