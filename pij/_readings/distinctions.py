"""Describes a code in words, by the values of its column that it tells apart."""

import numpy as np

from pij._base import formatting
from pij._base.sampling import spread_over
from pij._counting import columns
from pij._counting.grid import Grid
from pij._counting.outcome import Outcome
from pij._inputs.column import MISSING, Column

_ROWS = 20_000
_MOST_NAMED = 6


def by_seed(column: Column, codes: np.ndarray) -> list[str]:
    """Describes each seed's symbols [seeds, n]."""
    if (codes == codes[0]).all():
        return [describe(column, codes[0])] * len(codes)
    return [describe(column, code) for code in codes]


def describe(column: Column, code: np.ndarray) -> str:
    """Describes one seed's symbols [n], as in "{green} against the rest"."""
    rows = spread_over(np.arange(len(code)), _ROWS)
    values, missing, code = column.data[rows], column.missing[rows], code[rows]
    if np.ptp(code) == 0:
        return "nothing"
    if values.ndim > 1:
        return f"{len(np.unique(code))} groups of rows"
    members: dict[int, list[str]] = {}
    if column.labels is None:
        parts = _ranges(values[~missing], code[~missing])
    else:
        present = np.unique(values[~missing])
        parts = [(column.labels[v], _usual(code[values == v])) for v in present.tolist()]
    for label, symbol in parts + ([(MISSING, _usual(code[missing]))] if missing.any() else []):
        members.setdefault(symbol, []).append(label)
    if len(members) == 1:
        return "a few rows against the rest"
    sets = list(members.values())
    if column.labels is not None and len(sets) == sum(map(len, sets)) > 2:
        return "each value against every other"
    largest = max(sets, key=len)
    unnamed = (
        column.labels is not None
        and len(largest) > 1
        and sum(len(s) == len(largest) for s in sets) == 1
    )
    shown = [_braced(labels) for labels in sets if not (unnamed and labels is largest)]
    return " against ".join([*shown, "the rest"] if unnamed else shown)


def _usual(code: np.ndarray) -> int:
    return int(np.bincount(code).argmax())


def _braced(labels: list[str]) -> str:
    return "{" + formatting.first_few(labels, _MOST_NAMED) + "}"


def _ranges(values: np.ndarray, code: np.ndarray) -> list[tuple[str, int]]:
    """Runs of values that mostly send one symbol, each named by its least and greatest."""
    if not len(values):
        return []
    distinct, first = np.unique(values, return_index=True)
    grid = Grid([columns.Column.of_numbers(values)], Outcome(code, int(code.max()) + 1))
    cells = grid.cells(grid.search())
    symbols = grid.outcome.table(cells).argmax(axis=1)[cells.of_row[first]]
    starts = np.flatnonzero(np.diff(symbols, prepend=-1))
    ranges = []
    for start, run in zip(starts, np.split(distinct, starts[1:]), strict=True):
        ends = dict.fromkeys(number(value, np.ptp(distinct)) for value in (run[0], run[-1]))
        ranges.append((" to ".join(ends), int(symbols[start])))
    return ranges


def number(value: float, span: float) -> str:
    """Formats a value with the digits that matter in a column of that span."""
    decimals = 3 - int(np.floor(np.log10(span))) if span else 6
    return f"{round(float(value), max(decimals, 0)):.12g}"
