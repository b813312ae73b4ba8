"""Trained models whose Shapley values are known exactly. No draw is rejected."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import SplineTransformer

from pij.data import digits

FAMILIES = ("linear", "additive", "trees", "planted network", "linear images", "planted images")
_ROWS, _TRAINING, _BACKGROUND, _PLANTED = 500, 600, 24, 6


class Known(NamedTuple):
    """`shapley` gives the exact values for some rows, with absent features from a background."""

    output: Callable[[np.ndarray], np.ndarray]
    shapley: Callable[[np.ndarray, np.ndarray], np.ndarray]


class Problem(NamedTuple):
    """A model, one that was trained on other rows, and one that has learned nothing."""

    x: np.ndarray
    background: np.ndarray
    model: Known
    other: Known
    untrained: Known


def draw(family: str, seed: int) -> Problem:
    rng = np.random.default_rng([FAMILIES.index(family), seed])
    x, y, players = _images(rng) if "images" in family else _table(rng)
    first, second, rows = np.split(np.arange(len(x)), [_TRAINING, 2 * _TRAINING])
    seeds = rng.integers(2**31, size=3).tolist()

    def fitted(some: np.ndarray, labels: np.ndarray, seed: int) -> Known:
        if "planted" in family:
            return _network(x[some], labels, players, seed)
        if family == "trees":
            return _trees(x[some], labels, seeds[0] % 2 == 0, seed)
        return _additive(x[some], labels, family == "additive")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of fits that stop early, which does no harm here.
        models = [fitted(first, y[first], seeds[0]), fitted(second, y[second], seeds[1])]
        models.append(fitted(first, rng.permutation(y[first]), seeds[2]))
    return Problem(x[rows], x[first[:_BACKGROUND]], *models)


def _table(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """6 to 30 correlated columns, some skewed, of which six set the label."""
    rows, width = 2 * _TRAINING + _ROWS, int(rng.integers(_PLANTED, 31))
    shared = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, width)) * rng.uniform(0, 0.7)
    x = shared + rng.normal(size=(rows, width))
    x = np.where(rng.random(width) < 0.3, np.exp(x / x.std(axis=0) / 2), x)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    used = rng.choice(width, _PLANTED, replace=False)
    z = x[:, used]
    score = (
        z @ rng.normal(size=_PLANTED)
        + np.sin(2 * z[:, 0])
        + np.abs(z[:, 1])
        + z[:, 2] * z[:, 3] / 2
    )
    y = score + rng.logistic(size=rows) / 2 > np.median(score)
    return x, y, [np.array([place]) for place in used]


def _images(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """MNIST's digits at 24 × 24, in two random halves of the classes; and six central squares."""
    images, digit = digits()
    rows = rng.choice(len(digit), 2 * _TRAINING + _ROWS, replace=False)
    cell = np.arange(24)[:, None] // 3 * 8 + np.arange(24) // 3
    squares = rng.choice(np.unique(cell[6:18, 6:18]), _PLANTED, replace=False)
    players = [np.flatnonzero(cell == square) for square in squares]
    return images[rows, 2:26, 2:26].astype(float), rng.permutation(10)[digit[rows]] < 5, players


def _flat(x: np.ndarray) -> np.ndarray:
    return np.asarray(x, float).reshape(len(x), -1)


def _additive(x: np.ndarray, y: np.ndarray, curved: bool) -> Known:
    """Each feature's value is its own term, less that term's mean."""
    basis = SplineTransformer(n_knots=4).fit(x).transform if curved else _flat
    model = LogisticRegression().fit(basis(x), y)

    def terms(rows: np.ndarray) -> np.ndarray:
        return (basis(rows) * model.coef_).reshape(*rows.shape, -1).sum(axis=-1)

    return Known(
        lambda rows: model.decision_function(basis(rows)),
        lambda rows, background: terms(rows) - terms(background).mean(axis=0),
    )


def _trees(x: np.ndarray, y: np.ndarray, boosted: bool, seed: int) -> Known:
    import shap

    kind: Any = GradientBoostingClassifier if boosted else RandomForestClassifier
    model = kind(n_estimators=40, max_depth=3 if boosted else 6, random_state=seed).fit(x, y)

    def shapley(rows: np.ndarray, background: np.ndarray) -> np.ndarray:
        values = shap.TreeExplainer(model, background).shap_values(rows, check_additivity=False)
        return values if boosted else values[..., 1]

    if boosted:
        return Known(model.decision_function, shapley)
    return Known(lambda rows: model.predict_proba(rows)[:, 1] - 0.5, shapley)


def _network(x: np.ndarray, y: np.ndarray, players: list[np.ndarray], seed: int) -> Known:
    """It reads only the planted features, so every coalition of them can be tried."""
    read, count = np.concatenate(players), len(players)
    net = MLPClassifier((16,), learning_rate_init=0.02, max_iter=60, random_state=seed)
    net.fit(_flat(x)[:, read], y)

    def logit(some: np.ndarray) -> np.ndarray:
        return np.maximum(some @ net.coefs_[0] + net.intercepts_[0], 0) @ net.coefs_[1][:, 0]

    def shapley(rows: np.ndarray, background: np.ndarray) -> np.ndarray:
        own, others = _flat(rows)[:, None, read], _flat(background)[:, read]
        values = np.zeros_like(_flat(rows))
        for members in np.ndindex(*[2] * count):
            worth = logit(np.where(np.repeat(members, len(players[0])), own, others)).mean(axis=1)
            for player, inside in zip(players, members, strict=True):
                weight = 1 / count / math.comb(count - 1, sum(members) - inside)
                values[:, player] += (weight * worth * (2 * inside - 1) / len(player))[:, None]
        return values.reshape(rows.shape)

    return Known(lambda rows: logit(_flat(rows)[:, read]) + net.intercepts_[1][0], shapley)
