"""Results as a text table and as plain JSON."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from pij._base.estimate import Estimate
from pij._base.types import Json

_MAX_SEEDS_SHOWN = 8
_MAX_COLUMNS_SHOWN = 60
_MOST_NAMED = 4
METRICS = {"accuracy": "accuracy", "r2": "R²"}
QUOTE = {"quote": True}  # The metadata of a dataclass's field that quotes a row of the user's data.


def table(
    seeds: Sequence[int],
    lines: Sequence[tuple[str, np.ndarray]],
    intervals: Mapping[str, str] | None = None,
) -> str:
    """A line for each quantity: its mean and deviation, then each seed or else their range.

    Seeds that all agree get one column, since a deviation of 0 would pass for certainty.
    """
    few = len(seeds) <= _MAX_SEEDS_SHOWN
    cells = [["", "mean ± sd", *([f"seed {seed}" for seed in seeds] if few else ["min", "max"])]]
    for label, values in lines:
        shown = values if few else [values.min(), values.max()]
        cells.append([label, summary(values), *(f"{value:.3f}" for value in shown)])
    if len(seeds) > 1 and not any(np.ptp(values) for _, values in lines):
        cells = [["", "every seed"], *([label, summary(values)] for label, values in lines)]
    if intervals:
        cells = [[*row, {"": "95% interval", **intervals}.get(row[0], "")] for row in cells]
    return aligned(cells)


def aligned(cells: Sequence[Sequence[str]]) -> str:
    """Rows of cells in columns, the first to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rows = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join("  ".join(row).rstrip() for row in rows)


def accounts(columns: Mapping[str, str], notes: Sequence[str]) -> str:
    """How each column of a table was understood. A run of numbers in a wide table is cut short."""
    shown = list(columns)
    if len(shown) > _MAX_COLUMNS_SHOWN:
        plain = [name for name in shown if columns[name].startswith("numbers")][10:]
        shown = sorted({*shown} - {*plain}, key=shown.index)
        notes = [f"{len(plain):,} more columns are numbers.", *notes] if plain else notes
    width = max(map(len, shown))
    return "\n".join([*(f"{name:{width}}  {columns[name]}" for name in shown), *notes])


def first_few(items: Sequence[str], most: int, between: str = ", ") -> str:
    """The first `most` items, and how many more there are."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return between.join(items[:most]) + more


def cell(value: object, most: int) -> str:
    """A cell of a user's table, cut short after `most` characters."""
    text = f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)
    return text if len(text) <= most else text[:most] + "…"


def either(items: Sequence[str], word: str = "or") -> str:
    """As in "a, b or c"."""
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def joined(items: Sequence[str]) -> str:
    """As in "a, b and c". A long list is cut short."""
    return first_few(items, _MOST_NAMED) if len(items) > _MOST_NAMED + 1 else either(items, "and")


def quoted(names: Sequence[str]) -> str:
    return joined([f"“{name}”" for name in names])


def summary(values: np.ndarray) -> str:
    """The mean over seeds, with the sample deviation if they differ."""
    spread = f" ± {values.std(ddof=1):.3f}" if np.ptp(values) else ""
    return f"{values.mean():.3f}{spread}"


def plain(value: object, quotes: bool = True) -> Json:
    """The fields that a repr would show, arrays and tuples, as dicts and lists.

    JSON has no infinity: that is None. Without `quotes`, so is each field that is marked `QUOTE`.
    """
    if dataclasses.is_dataclass(value):
        return {
            f.name: plain(getattr(value, f.name), quotes) if quotes or f.metadata != QUOTE else None
            for f in dataclasses.fields(value)
            if f.repr and not f.name.startswith("_")
        }
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Estimate):
        return plain(value._asdict())
    if isinstance(value, Mapping):
        return {key: plain(item, quotes) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, quotes) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
