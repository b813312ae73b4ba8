"""What a code looks like: the rows at each of its ends, and the columns that go with it."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from pij._base import formatting
from pij._base.sampling import spread_over
from pij._base.types import ELSE, Json
from pij._discovery.regions import as_images
from pij._inputs.column import FREE_TEXT, MISSING, Column
from pij._inputs.table import Table
from pij._plots import charts
from pij._readings.distinctions import number
from pij._readings.reading import Reading

_ROWS_SHOWN = 5
_COLUMNS_SHOWN = 6
_VALUES = 4_000_000
_LONGEST_CELL = 80


class Companion(NamedTuple):
    """A column, the share of its variance that the code accounts for, and its value at each end."""

    column: str
    share: float
    low: str
    high: str


@dataclasses.dataclass(frozen=True)
class Ends:
    """The lowest and highest symbols of one seed's code, ordered by the target's mean.

    Attributes:
        rows: "low" and "high" -> some rows, each with a cell for every name in `header`.
        pictures: A figure of the same rows' images, if the table has any.
    """

    partition: str
    seed: int
    companions: list[Companion]
    header: list[str]
    rows: dict[str, list[list[str]]]
    pictures: Figure | None

    def to_dict(self) -> dict[str, Json]:
        """With each row's number, and none of its cells."""
        return {
            "partition": self.partition,
            "seed": self.seed,
            "header": self.header[:1],
            "rows": {end: [row[:1] for row in rows] for end, rows in self.rows.items()},
            "columns": [companion._asdict() for companion in self.companions],
        }


def find(table: Table, reading: Reading) -> Ends | None:
    """The ends of "else", or else of the partition with most nats. None for a constant code."""
    name = ELSE if ELSE in reading.nats else max(reading.nats, key=lambda n: reading.nats[n].mean())
    seed = int(np.argsort(reading.nats[name], kind="stable")[len(reading.seeds) // 2])
    code = reading.codes[name][seed]
    common = np.flatnonzero(np.bincount(code) >= min(0.01 * len(code), 20))
    if len(common) < 2:
        return None
    at = {"low": np.flatnonzero(code == common[0]), "high": np.flatnonzero(code == common[-1])}
    pool = table.others or list(table.features.values())
    found = [one for column in pool for one in _companions(column, code, at)]
    companions = sorted(found, key=lambda one: -one.share)[:_COLUMNS_SHOWN]
    unused = [name for name in table.sheet.cells if name not in table.features]
    telling = [n for n in unused if table.unused.get(n) == FREE_TEXT]
    closest = [one.column for one in companions[:3]]
    wanted = [table.target.name, *closest, *table.concepts[:3], *telling[:2]]
    cells = table.sheet.cells
    header = [n for n in dict.fromkeys(wanted) if n in cells and cells[n].ndim == 1]
    shown = {end: spread_over(rows, _ROWS_SHOWN) for end, rows in at.items()}
    pictures = next((p for p in (as_images(c.data) for c in pool) if p is not None), None)
    figure = None if pictures is None else charts.images({e: pictures[r] for e, r in shown.items()})

    def line(row: int) -> list[str]:
        each = (formatting.cell(cells[n].iloc[row], _LONGEST_CELL) for n in header)
        return [f"{table.sheet.places[row]:,}", *each]

    lines = {end: [*map(line, rows)] for end, rows in shown.items()}
    return Ends(name, reading.seeds[seed], companions, [table.sheet.unit, *header], lines, figure)


def _companions(column: Column, code: np.ndarray, at: dict[str, np.ndarray]) -> Iterator[Companion]:
    values, present = column.data, ~column.missing
    rows = spread_over(np.arange(len(code)), max(_VALUES // max(values[0].size, 100), 500))
    if column.labels is not None:
        labels = [MISSING, *column.labels]
        between, total = _variances(np.eye(len(labels))[values[rows] + 1], code[rows])
        shares = [np.bincount(values[end] + 1) / len(end) for end in at.values()]
        low, high = (f"{labels[share.argmax()]} ({share.max():.0%})" for share in shares)
        yield Companion(column.name, float(between.sum() / total.sum()), low, high)
        return
    rows = rows[present[rows]]
    flat = values.reshape(len(values), -1)
    if len(rows) < 2:
        return
    between, total = _variances(flat[rows].astype(float), code[rows])
    for entry in np.argsort(-between / total)[:_COLUMNS_SHOWN]:
        index = [*map(int, np.unravel_index(entry, values.shape[1:]))] if values.ndim > 1 else ""
        each = [flat[end[present[end]], entry].astype(float) for end in at.values()]
        span = np.ptp(flat[rows, entry].astype(float))
        low, high = (number(np.median(v), span) if len(v) else MISSING for v in each)
        yield Companion(f"{column.name}{index}", float(between[entry] / total[entry]), low, high)


def _variances(values: np.ndarray, code: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's variance between the symbols, less its bias, and its total variance.

    Their ratio is the effect size ε² of a one-way analysis of variance (Kelley 1935).
    """
    members = code[:, None] == np.unique(code)
    centred = values - values.mean(axis=0)
    between = np.sum((members.T @ centred) ** 2 / members.sum(axis=0)[:, None], axis=0) / len(code)
    total = np.maximum(centred.var(axis=0), 1e-300)
    by_chance = (total - between) * (members.shape[1] - 1) / max(len(code) - members.shape[1], 1)
    return np.maximum(between - by_chance, 0), total
