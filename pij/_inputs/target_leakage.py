"""Finds columns that give the target away, as one recorded after it or derived from it does."""

import numpy as np

from pij._base.doubt import Doubt
from pij._base.sampling import shuffled
from pij._inputs.column import Column
from pij._inputs.sheet import listed
from pij._inputs.table import Table

_ROWS = 10_000
_UNLESS_INPUT = "If the target is a model's output, keep its inputs, and use unseen rows."
_SHARE = 0.9
_ROWS_A_BIN = 3
_MOST_TRIED = 200


def doubts(table: Table) -> list[Doubt]:
    rows = shuffled(np.arange(table.rows))[:_ROWS]
    y = table.target.data[rows]
    if y.ndim > 1 or len(y) < 40 or not np.ptp(y):
        return []
    columns = [column for column in table.features.values() if column.data.ndim == 1]
    found = []
    for column in columns[:_MOST_TRIED]:
        share = _gain_alone(column.data[rows], y, table.target.labels is not None)
        if share >= _SHARE:
            found.append(
                f"'{column.name}' alone removes {share:.0%} of the error in guessing "
                f"'{table.target.name}'. If it was recorded afterwards or derived from the target, "
                f"{table.sheet.hints.to_leave_out(column.name)}. {_UNLESS_INPUT}"
            )
    numbers = [column for column in columns if column.labels is None]
    terms = _linear_terms(numbers, rows, y) if table.target.labels is None else []
    if len(terms) > 1:
        found.append(
            f"'{table.target.name}' is a weighted sum of {listed(terms)}. If they are its parts, "
            f"{table.sheet.hints.to_leave_out(','.join(terms))}. {_UNLESS_INPUT}"
        )
    return [Doubt("gives_away", message) for message in found]


def _gain_alone(x: np.ndarray, y: np.ndarray, classes: bool) -> float:
    """The share of a constant guess's error that x removes, each half judging the other."""
    first = np.arange(len(y)) % 2 == 0
    x = np.unique(x, return_inverse=True)[1]  # Ranks, with NaN above all.
    guess = np.empty_like(y)
    for half in (first, ~first):
        known = np.sort(x[~half])
        # A value that is common has a bin to itself.
        starts = known[_ROWS_A_BIN::_ROWS_A_BIN]
        common = np.flatnonzero(np.bincount(known) >= _ROWS_A_BIN)
        bins = np.searchsorted(np.union1d(starts, [*common, *(common + 1)]), x, side="right")
        sums = np.zeros((bins.max() + 1, y.max() + 1 if classes else 2))
        if classes:
            np.add.at(sums, (bins[~half], y[~half]), 1)
            guess[half] = (sums + np.bincount(y) / len(y)).argmax(axis=1)[bins[half]]
        else:
            np.add.at(sums, bins[~half], np.column_stack([y - y.mean(), np.ones(len(y))])[~half])
            guess[half] = y.mean() + (sums[:, 0] / np.maximum(sums[:, 1], 1))[bins[half]]
    if classes:
        return float(1 - np.sum(guess != y) / (len(y) - np.bincount(y).max()))
    return float(1 - np.mean((guess - y) ** 2) / y.var())


def _linear_terms(columns: list[Column], rows: np.ndarray, y: np.ndarray) -> list[str]:
    """The columns of which y is a linear function, to a thousandth of its spread."""
    if not 0 < len(columns) < len(rows) / 10:
        return []
    x = np.column_stack([column.data[rows] for column in columns])
    whole = ~np.isnan(x).any(axis=1)
    if whole.sum() < 10 * len(columns) or not np.ptp(y[whole]):
        return []
    x, y = (a - a.mean(axis=0) for a in (x[whole], y[whole]))
    x, y = x / np.maximum(x.std(axis=0), 1e-300), y / y.std()
    weights = np.linalg.lstsq(x, y)[0]
    exact = np.std(x @ weights - y) < 1e-3
    return [c.name for c, w in zip(columns, weights, strict=True) if exact and abs(w) > 0.01]
