"""Problems whose target is a model's output: 600 to develop on, and 200 and 75 to test on.

In most, a model is trained on some columns of a real table, so every other column is null. The
rest are rules on random columns, with a truth from Monte Carlo. No draw is filtered out.
"""

import dataclasses
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn import ensemble, pipeline
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from benchmarks.reliance import tables

Random = np.random.Generator
Rule = Callable[[np.ndarray], np.ndarray]  # From columns [..., count] to a score [...].
SIZES = {"developed": 600, "set aside": 200, "fresh": 75}
_OUTER, _INNER = 4000, 200  # Draws of the other columns, and of one column given them.


@dataclasses.dataclass(frozen=True)
class Problem:
    """A table of concepts and a model's output.

    Attributes:
        truth: The true `unique` of each column for which it is known and finite.
        moves: For each input of the model, the share of decisions that shuffling it changes.
    """

    kind: str
    source: str
    output: str
    concepts: pd.DataFrame
    y: np.ndarray
    truth: dict[str, float]
    moves: dict[str, float]


def _models(seed: int) -> dict[str, Any]:
    linear = LogisticRegression(max_iter=300)
    return {
        "boosted trees": ensemble.HistGradientBoostingClassifier(max_iter=40, max_depth=4),
        "forest": ensemble.RandomForestClassifier(40, min_samples_leaf=5, random_state=seed),
        "network": MLPClassifier((32,), learning_rate_init=0.01, max_iter=40, random_state=seed),
        "kernel": pipeline.make_pipeline(Nystroem(random_state=seed), linear),
        "linear": linear,
        "extra trees": ensemble.ExtraTreesClassifier(40, min_samples_leaf=5, random_state=seed),
        "neighbours": KNeighborsClassifier(40, weights="uniform"),
        "quadratic": QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.1),
        "splines": pipeline.make_pipeline(SplineTransformer(4), linear),
        "one tree": DecisionTreeClassifier(max_depth=6, min_samples_leaf=8, random_state=seed),
        "support vectors": CalibratedClassifierCV(SVC(), ensemble=False),
        "AdaBoost": ensemble.AdaBoostClassifier(random_state=seed),
        "naive Bayes": GaussianNB(var_smoothing=0.01),
        "discriminant": LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1),
        "deep network": MLPClassifier((16, 16, 16), "tanh", max_iter=100, random_state=seed),
    }


def trained(kind: str, source: str, output: str, table: pd.DataFrame, rng: Random) -> Problem:
    """A model of 2 to 5 columns, beside 2 to 4 that it never saw, on up to 2,500 rows.

    It learns whether the table's label is high. A decision flags the 15 to 50% of rows with the
    highest score. The model is trained on a separate sample, which in a small table is all of it.
    """
    names = rng.permutation(table.columns.drop("label")).tolist()
    inputs = names[: rng.integers(2, 6)]
    names = names[: len(inputs) + rng.integers(2, 5)]
    label, size = table["label"], min(rng.integers(1000, 2501), len(table))
    high = label > label.median() if label.median() < label.max() else label == label.max()
    parts = [
        StandardScaler().fit_transform(pd.get_dummies(table[[name]], dtype=float))
        for name in inputs
    ]
    training, rows = rng.permutation(len(table))[:2000], rng.permutation(len(table))[:size]
    with warnings.catch_warnings(action="ignore"):
        model = _models(int(rng.integers(2**31)))[kind]
        model.fit(np.hstack(parts)[training], high.to_numpy()[training])

    def probability(shuffled: int | None) -> np.ndarray:
        x = [part[rng.permutation(rows) if i == shuffled else rows] for i, part in enumerate(parts)]
        return model.predict_proba(np.hstack(x))[:, 1].round(12)  # Equal rows get equal scores.

    p = probability(None)
    cut = min(np.quantile(p, rng.choice([0.5, 0.7, 0.85])), p[p < p.max()].max())
    moves = {
        name: float(np.mean((probability(i) > cut) != (p > cut))) for i, name in enumerate(inputs)
    }
    y = {"decision": p > cut, "probability": p, "logit": special.logit(p.clip(1e-12, 1 - 1e-12))}
    concepts = table.iloc[rows][rng.permutation(names)].reset_index(drop=True)
    nulls = dict.fromkeys(names[len(inputs) :], 0.0)
    return Problem(kind, source, output, concepts, y[output], nulls, moves)


def _entropy(p: np.ndarray) -> float:
    return float(np.mean(special.entr(p) + special.entr(1 - p)))


def _ruled(kind: str, rng: Random, rule: Rule, inputs: int, derived: float = 0.0) -> Problem:
    """Decisions by a rule on Gaussians, a third of the time with 5% of them flipped.

    There are one or two more Gaussians, all correlated by 0 or 0.5. If `derived` is positive, a
    further null column is the rule's score plus noise of so many of its deviations.
    """
    rows, count = rng.integers(1500, 3001), inputs + int(rng.integers(1, 3))
    covariance = np.eye(count) + rng.choice([0.0, 0.5]) * (1 - np.eye(count))
    x = rng.multivariate_normal(np.zeros(count), covariance, _OUTER + rows)
    score, flip = rule(x[:, :inputs]), rng.choice([0.0, 0.0, 0.05])
    cut, noise = np.median(score), derived * score.std()
    copy = score + noise * rng.normal(size=len(x))
    truth, moves, precision = dict.fromkeys(range(count), 0.0), {}, np.linalg.inv(covariance)
    for i in range(inputs):
        mean = x[:_OUTER, i] - x[:_OUTER] @ precision[i] / precision[i, i]
        steps = (np.arange(_INNER) + rng.random((_OUTER, _INNER))) / _INNER
        tried = np.repeat(x[:_OUTER, None, :inputs], _INNER, axis=1)
        tried[..., i] = mean[:, None] + stats.norm.ppf(steps) / np.sqrt(precision[i, i])
        scores = rule(tried)
        fit = -(((copy[:_OUTER, None] - scores) / noise) ** 2) / 2 if derived else 0 * scores
        p = np.sum(special.softmax(fit, axis=1) * (scores > cut), axis=1).clip(0, 1)
        truth[i] = _entropy(flip + (1 - 2 * flip) * p) - _entropy(np.array(flip))
        shuffled = np.where(np.arange(inputs) == i, rng.permutation(x)[:, :inputs], x[:, :inputs])
        moves[f"x{i}"] = float(np.mean((rule(shuffled) > cut) != (score > cut)))
    concepts = pd.DataFrame(x[_OUTER:]).add_prefix("x")
    named = {f"x{i}": nats for i, nats in truth.items()}
    y, output = (score[_OUTER:] > cut) ^ (rng.random(rows) < flip), "decision"
    if derived:
        concepts["derived"], named["derived"] = copy[_OUTER:], 0.0
        if rng.random() < 0.5:  # The score itself, whose inputs have no finite truth.
            y, output = score[_OUTER:], "logit"
            named = {name: 0.0 for name in named if name not in moves}
    return Problem(kind, "random", output, concepts, y, named, moves)


def _network(rng: Random, inputs: int) -> Rule:
    w, (v, b) = rng.normal(size=(inputs, 12)), rng.normal(size=(2, 12))
    return lambda x: np.tanh(x @ w + b) @ v


def smooth(rng: Random) -> Problem:
    inputs = int(rng.integers(3, 9))
    return _ruled("smooth network", rng, _network(rng, inputs), inputs)


def periods(rng: Random) -> Problem:
    """A wave of 3 to 80 periods over the middle 95% of one column, plus a slope in another."""
    speed, slope = np.exp(rng.uniform(np.log(3), np.log(80))) * np.pi / 2, rng.choice([0.3, 1.0])
    return _ruled("period", rng, lambda x: np.sin(speed * x[..., 0]) + slope * x[..., 1], 2)


def checkerboards(rng: Random) -> Problem:
    """Of 2 to 12 squares a side in two columns, or 2 to 4 in three."""
    inputs = int(rng.integers(2, 4))
    side = rng.integers(2, 13 if inputs == 2 else 5)
    return _ruled(
        "checkerboard", rng, lambda x: np.sin(np.pi * side * special.ndtr(x)).prod(axis=-1), inputs
    )


def scores(rng: Random) -> Problem:
    """A network, a product or a staircase, beside a noisy copy of its score."""
    w = rng.normal(size=(3, 3))
    rules: list[Rule] = [
        _network(rng, 3),
        lambda x: (x @ w[0]) * (x @ w[1]) + np.sin(x @ w[2]),
        lambda x: np.floor(2 * x) @ w[0] + np.sign(x[..., 0]) * (x @ w[1] > 0) + 0.01 * x @ w[2],
    ]
    return _ruled("derived score", rng, rules[rng.integers(3)], 3, rng.choice([0.2, 0.5]))


def postcodes(rng: Random) -> Problem:
    """100 to 500 codes with a risk each, and a number. A null region goes with the code."""
    rows, size, slope = rng.integers(2000, 4001), rng.integers(100, 501), rng.choice([0.5, 1.5])
    home, shares = np.arange(size) % 8, rng.dirichlet(np.full(size, rng.choice([2.0, 50.0])))
    risk = rng.normal(size=8)[home] + rng.normal(size=size)
    regions = 0.8 * np.eye(8)[home] + 0.2 / 8
    code, (x, idle) = rng.choice(size, rows, p=shares), rng.normal(size=(2, rows))
    region = np.where(rng.random(rows) < 0.8, home[code], rng.integers(8, size=rows))
    y = risk[code] + slope * x > 0
    joint, steps = shares[:, None] * regions, stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    by_region = ((risk + slope * steps[:, None] > 0) @ joint / joint.sum(axis=0)).clip(0, 1)
    truth = {
        "code": sum(w * _entropy(p) for w, p in zip(joint.sum(axis=0), by_region.T, strict=True)),
        "x": sum(w * _entropy(p) for w, p in zip(shares, special.ndtr(risk / slope), strict=True)),
    }
    moves = {
        "code": float(np.mean((risk[rng.permutation(code)] + slope * x > 0) != y)),
        "x": float(np.mean((risk[code] + slope * rng.permutation(x) > 0) != y)),
    }
    texts = {"code": [f"p{i}" for i in code], "region": [f"r{i}" for i in region]}
    concepts = pd.DataFrame(texts | {"x": x, "idle": idle})
    truth |= {"region": 0.0, "idle": 0.0}
    return Problem("many categories", "random", "decision", concepts, y, truth, moves)


def bumps(rng: Random) -> Problem:
    inputs = int(rng.integers(2, 6))
    centres, heights = rng.normal(size=(8, inputs)), rng.normal(size=8)

    def rule(x: np.ndarray) -> np.ndarray:
        squares = np.sum(x**2, axis=-1, keepdims=True) - 2 * x @ centres.T + np.sum(centres**2, 1)
        return np.exp(-squares / inputs) @ heights

    return _ruled("radial bumps", rng, rule, inputs)


def facets(rng: Random) -> Problem:
    """The larger of three planes, less the larger of three others."""
    inputs = int(rng.integers(3, 7))
    first, second = rng.normal(size=(2, inputs, 3))
    return _ruled("maxout", rng, lambda x: (x @ first).max(-1) - (x @ second).max(-1), inputs)


def draw(part: str, number: int, data: Path) -> Problem:
    """Kinds, tables and outputs take turns, so that any run of numbers is a fair sample."""
    aside = list(SIZES).index(part)
    rng, (turn, place) = np.random.default_rng([31, aside, number]), divmod(number, 10)
    rules = (bumps, facets) if aside else (smooth, periods, checkerboards, scores, postcodes)
    real = (7, 8, 10)[aside]
    if place >= real:
        return rules[(turn * (10 - real) + place - real) % len(rules)](rng)
    count = turn * real + place
    kind = list(_models(0))[5 * aside + count % 5]
    source = (tables.DEVELOPED, tables.SET_ASIDE, tables.FRESH)[aside][(count + count // 5) % 5]
    output = ("decision", "probability", "logit")[count % 3]
    return trained(kind, source, output, tables.load(source, data), rng)
