"""A table's cells as they came, and how its columns are found by name."""

import collections
import dataclasses
import difflib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pij._base.doubt import Doubt
from pij._base.formatting import first_few
from pij._inputs import arrow, containers
from pij._inputs.examples import check_rows
from pij._inputs.hints import Hints

MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000
_NAMES_LISTED = 12
_MOST_KEYS = 100  # A record with more is a bag, such as counts of words, and not some columns.


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Named columns of one length.

    Attributes:
        cells: Name -> a series, or an array [n, ...] of embeddings or images.
        places: Where the user finds each row: a line of a file, or a row counted from 0.
        unit: "line" or "row".
        notes: What was skipped in reading.
        separator: Of a text file.
        families: A name as it came -> its columns, if it was repeated or held records.
        doubts: Why the header may have been misread.
        index: The one that pandas stored in the file, if any.
        hints: What the user has said about its columns.
        origin: The sheet that its columns were selected from, if any.
        parsed: The columns that have been typed so far, which its selections share.
    """

    cells: dict[str, Any]
    places: np.ndarray
    unit: str = "row"
    notes: tuple[str, ...] = ()
    separator: str | None = None
    families: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)
    doubts: tuple[Doubt, ...] = ()
    index: pd.Index | None = None
    hints: Hints = dataclasses.field(default_factory=Hints)
    origin: "Sheet | None" = None
    parsed: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, columns: Iterable[tuple[Any, Any]], notes: Iterable[str] = (), **about: Any
    ) -> "Sheet":
        """From names and their columns, in any container and with any index.

        Columns of one name are told apart by their number, unless they are copies.
        """
        named: dict[str, dict[int, Any]] = collections.defaultdict(dict)
        notes, order = list(notes), []
        for number, (given, values) in enumerate(columns, 1):
            name = tidy(given) or f"column {number}"
            values = _cells(name, values)
            if any(_same(values, earlier) for earlier in named[name].values()):
                notes.append(f"Skipped column {number}, which is a copy of the other '{name}'.")
            else:
                named[name][number] = values
                order.append((name, number))
        if not order:
            raise ValueError("The table has no columns.")
        cells, families = {}, collections.defaultdict(list)
        for name, number in order:
            own = name if len(named[name]) == 1 else f"{name} (column {number})"
            for part, values in _parts(own, named[name][number]):
                if part in cells:
                    raise ValueError(f"2 columns are named '{part}'. Give each a name of its own.")
                cells[part] = values
                families[name].append(part)
        first = next(iter(cells))
        for name, values in cells.items():
            check_rows(f"'{name}'", len(values), f"'{first}'", len(cells[first]))
        about.setdefault("places", np.arange(len(cells[first])))
        several = {name: parts for name, parts in families.items() if parts != [name]}
        return cls(cells, notes=tuple(notes), families=several, **about)

    @classmethod
    def of_column(cls, name: str, values: Any) -> "Sheet":
        sheet = cls.of([(name, values)])
        if sheet.families:
            raise ValueError(f"'{name}' holds a dict in each row. Give a table, or one array.")
        return sheet

    @classmethod
    def of_any(cls, name: str, given: Any) -> "Sheet":
        """A table or a mapping, or else one column of that name."""
        if isinstance(given, Sheet):
            return given
        if containers.has_columns(given):
            return cls.of(containers.columns_of(given))
        return cls.of_column(name, given)

    def select(self, names: Iterable[str]) -> "Sheet":
        cells = {name: self.cells[name] for name in names}
        return dataclasses.replace(self, cells=cells, origin=self.origin or self)

    def take(self, kept: np.ndarray) -> "Sheet":
        """The rows of a boolean mask."""
        if kept.all():
            return self
        cells = {name: values[kept] for name, values in self.cells.items()}
        return dataclasses.replace(
            self, cells=cells, places=self.places[kept], index=None, parsed={}
        )

    def join(self, other: "Sheet") -> "Sheet":
        """With the other's columns after its own, row by row."""
        for name, values in other.cells.items():
            if name in self.cells:
                raise ValueError(f"2 columns are named '{name}'. Give each a name of its own.")
            check_rows(f"'{name}'", len(values), f"'{next(iter(self.cells))}'", len(self.places))
        return dataclasses.replace(
            self,
            cells=self.cells | other.cells,
            notes=(*self.notes, *(note for note in other.notes if note not in self.notes)),
            families={**self.families, **other.families},
            doubts=tuple(dict.fromkeys(self.doubts + other.doubts)),
        )

    def place(self, row: int | np.integer) -> str:
        return f"{self.unit} {self.places[row]:,}"

    def find(self, wanted: str) -> str:
        """The one column of that name."""
        found = self.find_all(wanted)
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are named '{wanted}'. Choose: {listed(found)}.")
        return found[0]

    def find_all(self, wanted: str) -> list[str]:
        """The columns of that name, whatever its case and padding, or else the nearest is named."""
        known = {name: [name] for name in self.cells} | dict(self.families)
        if wanted in known:
            return known[wanted]
        for spelling in (folded(wanted), f"column {wanted}"):
            found = [name for name in known if folded(name) == spelling]
            if len(found) == 1:
                return known[found[0]]
        by_key = {folded(name): name for name in known}
        if near := difflib.get_close_matches(folded(wanted), by_key, n=1):
            raise ValueError(f"There is no column '{wanted}'. Did you mean '{by_key[near[0]]}'?")
        advice = (
            " If those are not its names, pass --header or --separator." if self.separator else ""
        )
        raise ValueError(
            f"There is no column '{wanted}'. The table has {listed(list(self.cells))}.{advice}"
        )


def _cells(name: str, values: Any) -> Any:
    if containers.is_class_label(values):
        values = arrow.class_labels(
            pd.Series(containers.to_numpy(name, values)), values.features.names
        )
    elif containers.is_arrow(values) and not containers.is_table(values):
        values = arrow.column(values)
    elif isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        values = arrow.column(values.array.__arrow_array__())
    if isinstance(values, pd.Series):
        values = values.reset_index(drop=True)
        if not (values.dtype == object and len(values) and containers.is_row(values[0])):
            return values
        try:
            values = containers.to_numpy(name, values)
        except ValueError:
            return values  # Its rows differ in shape, and it is refused only if it is used.
    array = containers.to_numpy(name, values)
    if len(array) == 0:
        raise ValueError(f"'{name}' has no rows.")
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8")
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):
        array = array.astype(np.float32)  # bfloat16 and its kin
    if array.size == len(array):
        half = array.dtype == np.float16  # Which pandas cannot index by.
        native = np.dtype(np.float32) if half else array.dtype.newbyteorder("=")
        return pd.Series(array.ravel().astype(native)).infer_objects()
    return array


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, pd.Series) and isinstance(other, pd.Series):
        return one.equals(other)
    return np.array_equal(one, other)


def _parts(name: str, values: Any) -> Iterator[tuple[str, Any]]:
    """A column, or if it holds records, a column for each of their keys."""
    present = values.dropna() if values.ndim == 1 and values.dtype == object else None
    if present is not None and all(isinstance(cell, dict) for cell in present):
        keys = dict.fromkeys(key for cell in present for key in cell)
        if 0 < len(keys) <= _MOST_KEYS:
            for key in keys:
                inner = present.map(lambda cell, key=key: cell.get(key)).reindex(values.index)
                yield from _parts(tidy(f"{name}.{key}"), _cells(name, inner))
            return
    yield name, values


def tidy(text: Any) -> str:
    """With one form of each accent, and single spaces between words."""
    return " ".join(unicodedata.normalize("NFC", str(text)).split())


def folded(text: str) -> str:
    return tidy(text).casefold()


def check_size(rows: int, columns: int) -> None:
    sizes = ("rows", rows, MAX_ROWS), ("columns", columns, MAX_COLUMNS)
    for what, found, limit in (*sizes, ("cells", rows * columns, MAX_CELLS)):
        if found > limit:
            raise ValueError(
                f"The table has at least {found:,} {what}; the limit is {limit:,}. Give a part of "
                "it."
            )


def listed(items: Sequence[Any], most: int = _NAMES_LISTED) -> str:
    """The first few, with any text in quotes."""
    shown = [repr(item[:60]) if isinstance(item, str) else f"{item:,}" for item in items]
    return first_few(shown, most)
