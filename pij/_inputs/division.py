"""The options `groups=` and `test=`, which every verb reads alike: an array, or a column's name."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pij._inputs import containers
from pij._inputs.examples import check_rows
from pij._inputs.parse_cells import Text
from pij._inputs.sheet import Sheet, tidy

_IS_TEST = {"1", "1.0", "true", "yes", "test"}
_IS_NOT_TEST = {"0", "0.0", "false", "no", "train", "training", "val", "valid", "validation", "dev"}


class HeldOut(NamedTuple):
    """What the user has said about holding rows out.

    Attributes:
        groups: Each row's group, numbered from 0.
        test: A mask of the test rows.
        named: Each option that named a column, with that column.
    """

    groups: np.ndarray | None = None
    test: np.ndarray | None = None
    named: tuple[tuple[str, str], ...] = ()

    @property
    def columns(self) -> list[str]:
        return [name for _, name in self.named]

    def without_columns(self, table: Any) -> Any:
        """A table that has any of `columns`, less those. Anything else is returned as it is."""
        pairs = (
            containers.columns_of(table) if self.columns and containers.has_columns(table) else []
        )
        kept = {name: cells for name, cells in pairs if tidy(name) not in self.columns}
        if len(kept) == len(pairs):
            return table
        if containers.is_mapping(table):
            return kept
        return table[list(kept)] if containers.is_pandas(table) else pd.DataFrame(kept)

    def check_rows(self, beside: str, rows: int) -> None:
        for option, values in {"groups": self.groups, "test": self.test}.items():
            if values is not None:
                check_rows(f"'{option}'", len(values), beside, rows)


def read(groups: Any, test: Any, tables: Iterable[Any] = ()) -> HeldOut:
    """A name is sought in each of `tables` that has columns, in order."""
    tables = [table for table in tables if containers.has_columns(table)]
    found, names = {}, list[tuple[str, str]]()
    for option, given, reader in [("groups", groups, group_numbers), ("test", test, _test_mask)]:
        if isinstance(given, str):
            sheet = column_named(given, tables)
            names += [(option, name) for name in sheet.cells]
        elif given is not None:
            sheet = Sheet.of_column(option, given)
        else:
            continue
        ((name, cells),) = sheet.cells.items()
        if cells.ndim > 1:
            raise ValueError(f"'{name}' must have one value for each row, not shape {cells.shape}.")
        found[option] = reader(sheet, name)
    held = HeldOut(found.get("groups"), found.get("test"), tuple(names))
    if held.groups is not None and held.test is not None:
        held.check_rows("'groups'", len(held.groups))
        if np.isin(held.groups[held.test], held.groups[~held.test]).any():
            raise ValueError(
                "The test rows divide a group. Put each group wholly in them or wholly out."
            )
    return held


def column_named(wanted: str, tables: list[Any]) -> Sheet:
    """A sheet of that one column. The other columns are not converted."""
    if not tables:
        raise ValueError(f"'{wanted}' would be the name of a column, and no table was given.")
    owners = {tidy(n): (t, c) for t in tables[::-1] for n, c in containers.columns_of(t)}
    name = Sheet(owners, np.zeros(0)).find(wanted)
    table, cells = owners[name]
    return table.select([name]) if isinstance(table, Sheet) else Sheet.of_column(name, cells)


def group_numbers(sheet: Sheet, name: str) -> np.ndarray:
    """Labels are compared exactly. They are numbered as they appear, so their spelling is moot."""
    cells = sheet.cells[name]
    if sheet.unit == "line":  # Text has no type of its own for padding, or for a missing cell.
        text = Text.of(cells, sheet.hints)
        cells = cells.astype("string").str.strip().mask(text.missing[text.index])
    try:
        numbers, labels = pd.factorize(cells)
    except TypeError:
        raise ValueError(f"'{name}' must have one label for each row, and has lists.") from None
    missing = np.array([*(label == "" for label in labels), True])[numbers]
    if missing.any():
        raise ValueError(
            f"The group '{name}' is missing in {sheet.place(missing.argmax())}. Fill it in."
        )
    return numbers


def _test_mask(sheet: Sheet, name: str) -> np.ndarray:
    text = Text.of(sheet.cells[name], sheet.hints)
    words = text.distinct.str.lower()
    unknown = ~words.isin([*_IS_TEST, *_IS_NOT_TEST]).to_numpy(bool)[text.index]
    if unknown.any():
        row = unknown.argmax()
        raise ValueError(
            f"'{name}' marks the test rows, but {sheet.place(row)} holds "
            f"'{text.distinct[text.index[row]]:.40}'. Give a boolean mask, test and train, or 1 "
            "and 0."
        )
    mask = words.isin(_IS_TEST).to_numpy(bool)[text.index]
    if mask.all() or not mask.any():
        raise ValueError(f"'{name}' must mark some rows for the test, and not all of them.")
    return mask
