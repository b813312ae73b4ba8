"""A linear or logistic regression, and the features through which it sees each column."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._counting.columns import Column
from pij._counting.outcome import Outcome
from pij._engine.parallel import blas_threads
from pij._stats import pca

_MOST_STEPS = 150
_CURVED_ROWS = 5000  # From which the curvature is judged. Fewer would miss the rare classes.
_PROGRESS = 0.02  # Nats over all the rows. A fit ends with a step that gains less.
_BLOCK_ROWS = 50_000
_KNOTS = (2, 7, 19)  # Of a number's curves.


class Term(NamedTuple):
    """A block of features: every product of one feature from each of some columns.

    Attributes:
        places: Of those columns.
        tables: For each, the features of each of its levels, [levels, features].
    """

    places: tuple[int, ...]
    tables: tuple[np.ndarray, ...]

    def features(self, levels: Sequence[np.ndarray]) -> np.ndarray:
        """[n, features], given the levels of every column."""
        parts = [table.take(levels[i], axis=0) for i, table in zip(*self, strict=True)]
        return functools.reduce(
            lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), parts
        )


def features_of(terms: Sequence[Term], levels: Sequence[np.ndarray]) -> np.ndarray:
    """[n, 1 + features], with a constant first."""
    constant = np.ones((len(levels[0]), 1), np.float32)
    return np.hstack([constant, *(term.features(levels) for term in terms)])


def indicators(code: np.ndarray) -> np.ndarray:
    """The table of a term that tells every symbol of a code apart."""
    return (code[:, None] == np.arange(code.max() + 1)).astype(np.float32)


class Fit(NamedTuple):
    """Weights [features, width], and what they predict for the fitted rows, [width, n].

    Attributes:
        stray: The share of rows whose class is taken to be random. Without it, a few wrong labels
            would blur a sharp border.
        rank: How many of the features are independent.
    """

    weights: np.ndarray
    predictions: np.ndarray
    stray: float
    rank: int


def whitening(gram: np.ndarray) -> np.ndarray:
    """`pca.whitening` of the standardised features, so that their units do not decide the rank."""
    scale = np.sqrt(np.maximum(gram.diagonal(), 1e-12))
    return pca.whitening(gram / scale / scale[:, None], 1e-5) / scale[:, None]


def gram_of(features: np.ndarray) -> np.ndarray:
    blocks = np.array_split(features, -(-len(features) // 4096))
    return sum((wide.T @ wide for wide in (b.astype(np.float64) for b in blocks)), np.zeros(()))


def fit(features: np.ndarray, outcome: Outcome, gram: np.ndarray, near: Fit | None = None) -> Fit:
    """Least squares for numbers. For classes, the likeliest weights under a wide Gaussian prior.

    Args:
        features: Shape [n, features].
        outcome: For the same rows.
        gram: Of the features.
        near: A fit with other features, from whose predictions this one sets out.
    """
    rows = len(features)
    to_white = whitening(gram / rows).astype(np.float32)
    if not outcome.classes:
        y = outcome.values.astype(np.float32)
        weights, predictions = np.zeros((len(to_white), y.shape[1]), np.float32), 0 * y
        for _ in range(2):  # The second takes up the rounding.
            weights += to_white @ (to_white.T @ (features.T @ (y - predictions))) / rows
            predictions = features @ weights
        return Fit(weights, predictions.T, 0.0, to_white.shape[1])
    white = to_white.T @ features.T
    # The more rows there are for each weight, the sharper a border they can place.
    spread = max(4.0, rows / (25 * len(white) * (outcome.classes - 1)))
    decay = 1 / (rows * spread**2)
    weights, stray = _likeliest(white, outcome, decay, near)
    predictions = _mixed(weights @ white, stray)
    return Fit(to_white @ weights.T, predictions, stray, len(white))


def _likeliest(
    white: np.ndarray, outcome: Outcome, decay: float, near: Fit | None
) -> tuple[np.ndarray, float]:
    """Weights [classes, rank] on orthonormal features [rank, n], and the share of stray rows."""
    rows, classes = outcome.rows, outcome.classes
    right = outcome.values * rows + np.arange(rows)
    shares = (np.bincount(outcome.values, minlength=classes) + 0.1) / (rows + 0.1 * classes)
    if near is None:
        guess, stray = np.repeat(shares[:, None], rows, axis=1), shares.min() / 20
    else:
        guess = 0.9 * near.predictions + 0.1 * shares[:, None]  # Extreme logits would mislead it.
        stray = max(near.stray, 1e-3)
    # In these units the loss curves about equally in every direction, for rare classes too.
    step = -(-rows // _CURVED_ROWS)
    spreads, some = (guess * (1 - guess)).astype(np.float32), np.ascontiguousarray(white[:, ::step])
    curvature = np.array([(some * one[::step]) @ some.T / some.shape[1] for one in spreads], float)
    curvature += (decay + 0.05 * spreads.mean(axis=1))[:, None, None] * np.eye(len(white))
    roots = np.linalg.cholesky(curvature)
    units = np.linalg.inv(roots)

    def unpacked(flat: np.ndarray) -> tuple[np.ndarray, float]:
        weights = (flat[:-1].reshape(classes, 1, -1) @ units)[:, 0]
        return weights - weights.mean(axis=0), float(np.sin(flat[-1] / 2) ** 2)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, stray = unpacked(flat)
        p = _softmax(weights.astype(np.float32) @ white)
        own = p.take(right).astype(np.float64)
        mixed = (1 - stray) * own + stray / classes
        p.ravel()[right] -= 1
        p *= ((1 - stray) * own / mixed).astype(np.float32)
        slope = units @ ((white @ p.T).T / rows + decay * weights)[..., None]
        by_stray = np.mean((own - 1 / classes) / mixed) * np.sin(flat[-1]) / 2
        return decay * np.sum(weights**2) / 2 - np.log(mixed).mean(), np.append(slope, by_stray)

    logits = np.log(guess, dtype=np.float32)
    start = ((logits - logits.mean(axis=0)) @ white.T)[:, None] @ roots / rows
    start = np.append(start, 2 * np.arcsin(np.sqrt(stray)))
    options = {"maxiter": _MOST_STEPS, "ftol": _PROGRESS / rows, "gtol": 1e-6}
    from scipy.optimize import minimize  # Late, as a table of categories never needs it.

    with blas_threads():
        best = minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    weights, stray = unpacked(best)
    return weights.astype(np.float32), max(stray, 1e-9)


def _softmax(logits: np.ndarray) -> np.ndarray:
    """Over the first axis, in place. The floor keeps off subnormal numbers, which are slow."""
    logits -= logits.max(axis=0)
    np.exp(np.maximum(logits, -30, out=logits), out=logits)
    logits /= logits.sum(axis=0)
    return logits


def _mixed(logits: np.ndarray, stray: float) -> np.ndarray:
    return np.float32(1 - stray) * _softmax(logits) + np.float32(stray / len(logits))


@dataclasses.dataclass(frozen=True, eq=False)
class Regression:
    """A fitted regression. `stray` is as in `Fit`, and None for numbers."""

    terms: tuple[Term, ...]
    weights: np.ndarray
    stray: float | None

    @classmethod
    def fit(
        cls, terms: Sequence[Term], levels: Sequence[np.ndarray], outcome: Outcome
    ) -> "Regression":
        """For terms of indicators, whose products are counts and so exact in single precision."""
        features = features_of(terms, levels)
        gram = (features.T @ features).astype(np.float64)
        return cls.of(terms, fit(features, outcome, gram), outcome)

    @classmethod
    def of(cls, terms: Sequence[Term], found: Fit, outcome: Outcome) -> "Regression":
        # Among so few rows, an unlucky one may always be found to have any class.
        stray = max(found.stray, 1 / outcome.rows) if outcome.classes else None
        return cls(tuple(terms), found.weights.astype(np.float32), stray)

    def outputs(self, levels: Sequence[np.ndarray], only: int | None = None) -> np.ndarray:
        """Logits or numbers [n, width], or the part of them from one column's own terms."""
        total, start = np.tile(self.weights[0] * (only is None), (len(levels[0]), 1)), 1
        for term in self.terms:
            end = start + math.prod(table.shape[1] for table in term.tables)
            weights, start = self.weights[start:end], end
            if len(term.places) == 1 and only in (None, term.places[0]):
                total += (term.tables[0] @ weights).take(levels[term.places[0]], axis=0)
            elif only is None:
                for first in range(0, len(total), _BLOCK_ROWS):
                    block = np.s_[first : first + _BLOCK_ROWS]
                    total[block] += term.features([one[block] for one in levels]) @ weights
        return total

    def link(self, outputs: np.ndarray) -> np.ndarray:
        return outputs if self.stray is None else _mixed(outputs.T.copy(), self.stray).T

    def predict(self, levels: Sequence[np.ndarray]) -> np.ndarray:
        """Class probabilities or numbers, [n, width]."""
        return self.link(self.outputs(levels))


def forms_of(column: Column, categories: int) -> list[np.ndarray]:
    """The tables of a column's plain term, and for a number those of ever finer curves.

    A category's plain term tells apart so many of its commonest values.
    """
    if column.ruler is None:
        ranks = np.argsort(np.argsort(-column.counts, kind="stable"))
        return [indicators(np.where(ranks < categories, ranks, 0))[:, column.size > 1 :]]
    z, present = column.ruler.marks, np.arange(column.size) >= column.ruler.gaps
    forms = [np.column_stack([z, ~present]) if column.ruler.gaps else z[:, None]]
    if column.size > 2:
        forms.append(z[:, None] ** 2)
    middles = (np.cumsum(column.counts) - column.counts / 2) / len(column.levels)
    for count in _KNOTS:
        if column.size > count / 2 + 2:
            # Half way between even shares of the rows and even steps, so the tails get some too.
            shares = np.linspace(0, 1, count + 2)[1:-1]
            ranks = (middles + (z - z.min()) / np.ptp(z)) / 2
            knots = np.interp(shares, ranks[present], z[present])
            forms.append(_splines(z, knots, column.counts * present) * present[:, None])
    return [form.astype(np.float32) for form in forms]


def _splines(z: np.ndarray, knots: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Cubic splines with those knots, made orthonormal over the rows."""
    beyond = np.maximum(z[:, None] - knots, 0)
    powers = np.column_stack([z**0, z, z * z, z * z * z, beyond * beyond * beyond])
    triangle = np.linalg.qr(powers * np.sqrt(counts / counts.sum())[:, None], "r")
    _, sizes, turn = np.linalg.svd(triangle, full_matrices=False)
    real = sizes > 1e-7 * sizes[0]
    return np.clip(powers @ turn[real].T / sizes[real], -100, 100)
