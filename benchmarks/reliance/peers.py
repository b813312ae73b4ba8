"""Sets pij's verdicts beside those of hidimstat's CFI and LOCO, on the test bed and in one run.

It needs `pip install '.[peers]'`. The peers get pij's own trees, network and stack, and its normal
scores of a number, and they stop boosting by the same rule. They use five folds, their default
test, and a Bonferroni correction.
"""

import contextlib
import io
import time
import warnings
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pij
from benchmarks.reliance import outputs
from benchmarks.reliance.testbed import Problem
from pij._counting.columns import Column
from pij._counting.outcome import Outcome
from pij._reliance import assess, learners, network
from pij._reliance.entropy import normal_scores
from pij._reliance.learners import MANY_VALUES, ROUNDS_A_CHECK, THOROUGH

_CODED = 1e6  # Added to a category's codes, by which a learner knows it in a bare array.


class Learner(BaseEstimator):
    """pij's learners as one estimator. An eighth of its rows stop the trees and set the stack."""

    classes = 0

    def fit(self, x: np.ndarray, y: np.ndarray) -> "Learner":
        self.n_features_in_, self.classes_ = x.shape[1], np.arange(2)
        outcome = Outcome(y if self.classes else y[:, None], self.classes)
        own = np.arange(len(x)) % 8 > 0
        self.columns_ = [_column(values) for values in x.T]
        self.tables_, blocks = [], []
        for column in self.columns_:
            blocks.append(learners.network_inputs(column, outcome, own))
            sums = np.zeros((column.size, blocks[-1].shape[1]))
            np.add.at(sums, column.levels, blocks[-1])
            self.tables_.append(sums / np.maximum(column.counts, 1)[:, None])
        inputs = np.hstack([*blocks, np.ones((len(x), 1))], dtype=np.float32)[own]
        targets = learners.responses(outcome)[own]
        self.network_ = network.train(inputs, targets, bool(self.classes), THOROUGH.steps, 0)
        levels = np.column_stack([column.levels for column in self.columns_])
        categories = learners.unordered(self.columns_)
        data = lightgbm.Dataset(levels[own], y[own], categorical_feature=categories)
        held = learners.responses(outcome)[~own]
        others = np.hstack([*blocks, np.ones((len(x), 1))], dtype=np.float32)[~own]
        rival = learners.mean_loss(learners.linked(self.network_(others), outcome), held, outcome)
        options = learners.tree_options(self.classes, THOROUGH) | {"metric": ""}
        data.params = options
        self.trees_ = lightgbm.Booster(options, data)
        self.trees_.add_valid(data.create_valid(levels[~own], y[~own]), "held")
        best = np.inf
        for checks_left in reversed(range(THOROUGH.rounds // ROUNDS_A_CHECK)):
            for _ in range(ROUNDS_A_CHECK):
                self.trees_.update()
            loss = self.trees_.eval_valid()[0][2]
            if loss < best:
                self.trees_.best_iteration = self.trees_.current_iteration()
            pace, best = loss / best, min(loss, best)
            if learners.is_done(best, pace, checks_left, rival):
                break
        self.stack_ = learners.stack(self._members(x[~own]), outcome.take(np.flatnonzero(~own)))
        return self

    def _members(self, x: np.ndarray) -> list[np.ndarray]:
        levels = [
            c.ruler.levels(v) if c.ruler else (v - _CODED).round().clip(0, c.size - 1).astype(int)
            for c, v in zip(self.columns_, x.T, strict=True)
        ]
        blocks = [table[each] for table, each in zip(self.tables_, levels, strict=True)]
        trees = self.trees_.predict(np.column_stack(levels), raw_score=True, num_threads=1)
        inputs = np.hstack([*blocks, np.ones((len(x), 1))], dtype=np.float32)
        return [np.reshape(trees, (-1, 1)), self.network_(inputs)]

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.stack_(self._members(x))[:, 0]


class Regressor(RegressorMixin, Learner):
    pass


class Classifier(ClassifierMixin, Learner):
    classes = 2

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        p = self.predict(x)
        return np.column_stack([1 - p, p])


def _column(values: np.ndarray) -> Column:
    if values.min() < _CODED:
        return Column.of_numbers(values)
    return Column((values - _CODED).astype(np.intp), int(values.max() - _CODED) + 1)


def _arrays(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    columns = [
        values if values.dtype.kind in "if" else pd.factorize(values)[0] + _CODED
        for _, values in problem.concepts.items()
    ]
    y = problem.y.astype(int) if problem.output == "decision" else normal_scores(problem.y)
    return np.column_stack(columns).astype(float), y


def _log_loss(y: np.ndarray, p: np.ndarray) -> float:
    return float(-np.log(p[np.arange(len(y)), y]).mean())


def _hidimstat(problem: Problem, method: str, permutations: int = 50) -> np.ndarray:
    import hidimstat

    (x, y), folds = _arrays(problem), KFold(5, shuffle=True, random_state=0)
    options: dict[str, Any] = {"estimators": Regressor()}
    if problem.output == "decision":
        options = {"estimators": Classifier(), "method": "predict_proba", "loss": _log_loss}
    if method == "CFICV":
        few = [_CODED <= values.max() < _CODED + MANY_VALUES for values in x.T]
        options |= {
            "n_permutations": permutations,
            "feature_types": ["categorical" if each else "continuous" for each in few],
            "imputation_model_continuous": make_pipeline(StandardScaler(), RidgeCV()),
            "imputation_model_categorical": make_pipeline(StandardScaler(), LogisticRegression()),
            "random_state": 0,
        }
    found = getattr(hidimstat, method)(cv=folds, **options)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        found.fit_importance(x, y)
    return found.pvalues_ * x.shape[1] <= 0.05


def _measure(problem: Problem) -> np.ndarray:
    verdicts = pij.measure(problem.concepts, problem.y).verdicts
    return np.array([verdicts.get(name) == "used" for name in problem.concepts])


def _unique_only(problem: Problem) -> np.ndarray:
    """The part of `measure` that answers the peers' question: no `alone`, `share` or `nats`."""
    (x, y), classes = _arrays(problem), 2 * (problem.output == "decision")
    outcome = Outcome(y if classes else y[:, None], classes)
    found = assess.conditional_information(outcome, [_column(values) for values in x.T])
    return np.array([one.p_value * len(found) <= 0.05 for one in found])


METHODS: dict[str, Callable[[Problem], np.ndarray]] = {
    "pij.measure": _measure,
    "pij, unique only": _unique_only,
    "CFI": lambda problem: _hidimstat(problem, "CFICV"),
    "CFI, 10 permutations": lambda problem: _hidimstat(problem, "CFICV", 10),
    "LOCO": lambda problem: _hidimstat(problem, "LOCOCV"),
}


def score(problem: Problem) -> outputs.Records:
    records = []
    for method, run in METHODS.items():
        began = time.process_time()
        used = run(problem)
        about = {"method": method, "seconds": time.process_time() - began}
        records += [
            outputs.about(problem, name) | about | {"used": bool(one)}
            for name, one in zip(problem.concepts, used, strict=True)
        ]
    return records


def summarise(records: pd.DataFrame) -> dict[str, Any]:
    null, used = records["null"], records["used"]
    seconds = records.groupby("number")["seconds"].first()
    return {
        "problems": len(seconds),
        "with a null used": (null & used).groupby(records["number"]).any().sum(),
        "nulls used": used[null].sum(),
        "nulls": null.sum(),
        "inputs used": used[~null].sum(),
        "inputs": (~null).sum(),
        "seconds, median": seconds.median(),
        "seconds, mean": seconds.mean(),
    }


def main() -> None:
    import hidimstat  # noqa: F401  So that no method's time includes it.

    options = outputs.parser_of(__doc__, 11).parse_args()
    by_method = outputs.run(options, score).groupby("method", sort=False)
    outputs.report(((name, summarise(some)) for name, some in by_method), options.out)


if __name__ == "__main__":
    main()
