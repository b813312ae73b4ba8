"""A table's cells as they came, and how its columns are found by name."""

import collections
import dataclasses
import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pij._base.formatting import first_few

MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000
_NAMES_LISTED = 12


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Named columns of one length.

    Attributes:
        cells: Name -> a series, or an array [n, ...] of embeddings or images.
        places: Where the user finds each row: a line of a file, or a row counted from 0.
        unit: "line" or "row".
        notes: What was skipped in reading.
        separator: Of a text file.
    """

    cells: dict[str, Any]
    places: np.ndarray
    unit: str = "row"
    notes: tuple[str, ...] = ()
    separator: str | None = None

    @classmethod
    def of(cls, columns: Iterable[tuple[Any, Any]]) -> "Sheet":
        """From names and their series or arrays, which may have any index."""
        pairs = list(columns)
        if not pairs:
            raise ValueError("The table has no columns.")
        names = distinct_names([name for name, _ in pairs])
        cells = {name: _cells(name, values) for name, (_, values) in zip(names, pairs, strict=True)}
        rows = len(cells[names[0]])
        for name, values in cells.items():
            if len(values) != rows:
                raise ValueError(
                    f"'{name}' has {len(values):,} rows but '{names[0]}' has {rows:,}. "
                    "Give one row per example."
                )
        check_size(rows, len(names))
        return cls(cells, np.arange(rows))

    def take(self, kept: np.ndarray) -> "Sheet":
        """The rows of a boolean mask."""
        if kept.all():
            return self
        cells = {name: values[kept] for name, values in self.cells.items()}
        return dataclasses.replace(self, cells=cells, places=self.places[kept])

    def place(self, row: int | np.integer) -> str:
        return f"{self.unit} {self.places[row]:,}"

    def find(self, wanted: str) -> str:
        """The column of that name, whatever its case and padding, or else the nearest is named."""
        if wanted in self.cells:
            return wanted
        for spelling in (folded(wanted), f"column {wanted}"):
            found = [name for name in self.cells if folded(name) == spelling]
            if len(found) == 1:
                return found[0]
        by_key = {folded(name): name for name in self.cells}
        for near in difflib.get_close_matches(folded(wanted), by_key, n=1):
            raise ValueError(f"There is no column '{wanted}'. Did you mean '{by_key[near]}'?")
        advice = " If those are not its names, pass --header or --separator." * (
            self.unit == "line"
        )
        raise ValueError(
            f"There is no column '{wanted}'. The table has {listed(list(self.cells))}.{advice}"
        )


def _cells(name: str, values: Any) -> Any:
    if isinstance(values, pd.Series):
        first = values.iloc[0] if values.dtype == object and len(values) else None
        if not isinstance(first, list | tuple | np.ndarray):
            return values.reset_index(drop=True)
        try:
            values = np.array(values.tolist())  # Embeddings, as Parquet keeps them.
        except ValueError:
            return values.reset_index(drop=True)  # It is refused only if it is used.
    try:
        array = np.asarray(values, object if isinstance(values, list | tuple) else None)
    except ValueError:
        raise ValueError(f"The rows of '{name}' differ in shape. Give one array.") from None
    if array.ndim == 0:
        raise ValueError(f"'{name}' must have one entry for each row, and is a single value.")
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8")
    if array.size == len(array):
        return pd.Series(array.ravel()).infer_objects()
    return np.array(array.tolist()) if array.dtype == object else array


def tidy(text: Any) -> str:
    """With one form of each accent, and single spaces between words."""
    return " ".join(unicodedata.normalize("NFC", str(text)).split())


def folded(text: str) -> str:
    return tidy(text).casefold()


def distinct_names(header: Sequence[Any]) -> list[str]:
    names = [tidy(name) or f"column {i + 1}" for i, name in enumerate(header)]
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} columns are named '{name}'. Give each a name of its own.")
    return names


def check_size(rows: int, columns: int) -> None:
    sizes = ("rows", rows, MAX_ROWS), ("columns", columns, MAX_COLUMNS)
    for what, found, limit in (*sizes, ("cells", rows * columns, MAX_CELLS)):
        if found > limit:
            raise ValueError(
                f"The table has {found:,} {what}; the limit is {limit:,}. Give a part of it."
            )


def listed(items: Sequence[Any], most: int = _NAMES_LISTED) -> str:
    """The first few, with any text in quotes."""
    shown = [repr(item[:60]) if isinstance(item, str) else f"{item:,}" for item in items]
    return first_few(shown, most)
