"""Textbook likelihood-ratio tests, which say what effects there were to be found."""

import warnings

import numpy as np
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from benchmarks.reliance.truth import Problem

_ROWS_A_CELL = 5  # With fewer, the ratio is not χ².


def chances(problem: Problem) -> dict[str, float]:
    """For each concept, the lesser p-value of a test in the full table and one of its main effect.

    With groups they take one row of each, since they assume independent rows.
    """
    rows = (
        slice(None) if problem.groups is None else np.unique(problem.groups, return_index=True)[1]
    )
    concepts, y = {name: x[rows] for name, x in problem.concepts.items()}, problem.y[rows]
    if not np.ptp(y):
        return dict.fromkeys(concepts, 1.0)
    matter = [name for name in concepts if problem.truth[name]["unique"]]
    blocks = {name: _block(x) for name, x in concepts.items()}
    whole, size = _regressed(list(blocks.values()), y)
    found = {}
    for name in matter:
        without, smaller = _regressed([b for n, b in blocks.items() if n != name], y)
        main = stats.chi2.sf(2 * (whole - without), max(size - smaller, 1))
        found[name] = min(
            main if size * _ROWS_A_CELL <= len(y) else 1.0, _tabled(concepts, name, y)
        )
    return found


def _block(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), -1) if x.dtype.kind == "f" else x[:, None] == np.unique(x)[1:]


def _regressed(blocks: list[np.ndarray], y: np.ndarray) -> tuple[float, int]:
    """The log-likelihood of a linear or logistic regression, and its number of weights."""
    x = np.column_stack([np.ones(len(y)), *blocks])
    if y.dtype.kind == "f":
        return -len(y) / 2 * np.log(np.var(y - x @ np.linalg.lstsq(x, y)[0])), x.shape[1]
    with warnings.catch_warnings(action="ignore"):
        model = LogisticRegression(C=1e6, solver="newton-cholesky", fit_intercept=False).fit(x, y)
    own = model.predict_proba(x)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    return np.log(own).sum(), x.shape[1] * (len(model.classes_) - 1)


def _tabled(concepts: dict[str, np.ndarray], name: str, y: np.ndarray) -> float:
    columns = [*(x for n, x in concepts.items() if n != name), concepts[name], y]
    if any(x.dtype.kind == "f" for x in columns):
        return 1.0
    sizes = [int(x.max()) + 1 for x in columns]
    if np.prod(sizes, dtype=float) * _ROWS_A_CELL > len(y):
        return 1.0
    seen = np.bincount(np.ravel_multi_index(columns, sizes), minlength=np.prod(sizes)).reshape(
        -1, *sizes[-2:]
    )
    a, b = seen.sum(axis=2, keepdims=True), seen.sum(axis=1, keepdims=True)
    expected = a * b / np.maximum(a.sum(axis=1, keepdims=True), 1)
    df = np.sum(np.maximum((a > 0).sum(axis=1) - 1, 0) * np.maximum((b > 0).sum(axis=2) - 1, 0))
    return stats.chi2.sf(2 * special.rel_entr(seen, expected).sum(), max(df, 1))
