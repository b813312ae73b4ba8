"""The user's labels of the concepts, typed by the rule that every column is."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pij._base.doubt import Doubt
from pij._inputs import arrays, containers, schema
from pij._inputs.column import MISSING, RARE, Column
from pij._inputs.division import HeldOut
from pij._inputs.examples import check_rows
from pij._inputs.fields import CATEGORICAL, CONTINUOUS
from pij._inputs.hints import Hints
from pij._inputs.parse_columns import Columns, doubts
from pij._inputs.sheet import Sheet, listed, tidy
from pij._interventions import coding
from pij._interventions.coding import Coding
from pij._interventions.concepts import Concept

MAX_CONCEPTS, MAX_VALUES = 50, 500
_KNOTS = 5  # Enough for a curve with one or two bends.


@dataclasses.dataclass(frozen=True)
class Labels:
    """The concepts, and their labels in every row.

    Attributes:
        values: [rows, concepts], as `Concept` describes them.
        groups: Numbered from 0.
        cells: Each concept's column, as it came.
        accounts: How each was understood.
        codings: Where each stands in the columns of x, if it does.
        test: The rows on which the user wants the effects scored, if any.
    """

    concepts: tuple[Concept, ...]
    values: np.ndarray
    groups: np.ndarray
    cells: list[pd.Series]
    accounts: dict[str, str]
    doubts: list[Doubt]
    codings: list[Coding | None]
    test: np.ndarray | None = None

    def digest(self, place: int) -> str:
        """The same for two studies with the same groups and this concept, under any codes."""
        return hashlib.sha256(
            np.c_[pd.factorize(self.values[:, place])[0], self.groups].astype("<i8").tobytes()
        ).hexdigest()

    def as_given(self, place: int, values: np.ndarray) -> np.ndarray:
        """Values of one concept, spelt and typed as the user's own are."""
        own = self.values[:, place]
        known = np.flatnonzero(~np.isnan(own))
        distinct, first = np.unique(own[known], return_index=True)
        cells = self.cells[place].iloc[known[first]]
        spelt = np.array(cells.tolist(), object if cells.hasnans else None)
        places = np.searchsorted(distinct, values).clip(max=len(distinct) - 1)
        if spelt.dtype.kind in "fiu" and not np.array_equal(distinct[places], values):
            return values  # Numbers that no row has.
        return spelt[places]


def sheet_of(concepts: Any) -> Sheet:
    if not containers.has_columns(concepts):
        raise ValueError(
            f"concepts must be a table, or map names to labels, not {containers.type_of(concepts)}."
        )
    return Sheet.of_any("concepts", concepts)


def read(
    concepts: Any,
    kinds: Mapping[str, str] | None = None,
    held: HeldOut | None = None,
    inputs: Mapping[Any, pd.Series] | None = None,
    edited: bool = False,
) -> Labels:
    """A column that `held` names is no concept.

    Args:
        inputs: The columns of x.
        edited: Whether there are edits or pairs, which can give even a rare value a figure.
    """
    sheet, held, inputs = sheet_of(concepts), held or HeldOut(), inputs or {}
    names = [name for name in sheet.cells if name not in held.columns]
    if not 0 < len(names) <= MAX_CONCEPTS:
        raise ValueError(f"There are {len(names):,} concepts. Give from 1 to {MAX_CONCEPTS}.")
    held.check_rows(f"'{names[0]}'", len(sheet.places))
    for own in inputs.values():
        check_rows(f"'{names[0]}'", len(sheet.places), "x", len(own))
    typed = Columns.of(sheet, {sheet.find(name): kind for name, kind in (kinds or {}).items()})
    cells = [sheet.cells[name] for name in names]
    copies = {
        label: names.index(tidy(label))
        for label, own in inputs.items()
        if tidy(label) in names and _is_copy(own, sheet.cells[tidy(label)])
    }
    is_input = [place in copies.values() for place in range(len(names))]
    columns = [_parsed(typed, n, own, edited) for n, own in zip(names, is_input, strict=True)]
    accounts = {
        c.name: f"{c.account}; {c.missing.sum():,} missing" if c.missing.any() else c.account
        for c in columns
    }
    columns = [_as_input(c) if own else c for c, own in zip(columns, is_input, strict=True)]
    values = np.stack([np.where(c.missing, np.nan, c.data + c.origin) for c in columns], axis=1)
    found = tuple(map(_concept, columns, cells))
    if (count := sum(concept.width for concept in found)) > MAX_VALUES:
        raise ValueError(f"The concepts have {count} values in all; the limit is {MAX_VALUES}.")
    each = np.arange(len(values)) if held.groups is None else held.groups
    doubted = [*sheet.doubts, *doubts([*map(typed.doubt_missing_text, columns)], typed.hints)]
    codings = coding.find(inputs, found, values, copies)
    return Labels(found, values, each, cells, accounts, doubted, codings, held.test)


def _is_copy(column: pd.Series, cells: Any) -> bool:
    return cells.ndim == 1 and column.astype(object).equals(cells.astype(object))


def _parsed(typed: Columns, name: str, is_input: bool, edited: bool) -> Column:
    """A model tells apart every spelling of a category that it reads, and every rare value."""
    column = typed.parse(name)
    pooled = RARE in (column.labels or ())
    left_out = column.values is None and column.instead == CATEGORICAL
    few = (pooled or left_out) and typed.sheet.cells[name].nunique() <= MAX_VALUES
    if ((is_input or edited) and few) or (is_input and column.labels and not pooled):
        column = typed.told(name, CATEGORICAL).parse(name)
    return _checked(column, typed.hints)


def _as_input(column: Column) -> Column:
    """To a model that reads a category, a missing cell is one more value, and no unknown label."""
    if column.labels is None or not column.missing.any():
        return column
    return dataclasses.replace(
        column, values=arrays.filled(column), labels=(*column.labels, MISSING)
    )


def _checked(column: Column, hints: Hints) -> Column:
    name = column.name
    if column.values is None:
        raise ValueError(
            f"The concept '{name}' would be {column.account}. To use it, "
            f"{hints.to_read(name, column.instead or CATEGORICAL)}."
        )
    if column.values.ndim > 1:
        raise ValueError(f"The concept '{name}' has several values in a row. Give one label each.")
    count = len(np.unique(column.values[~column.missing]))
    if count < 2:
        raise ValueError(
            f"The concept '{name}' has {'only one value' if count else 'no label'}, and is changed "
            "only to values that some row has. Add rows with another, or leave it out."
        )
    if column.labels and count > MAX_VALUES:
        raise ValueError(
            f"The concept '{name}' has {count} values; the limit is {MAX_VALUES}. Merge some, or "
            f"{hints.to_read(name, CONTINUOUS)}."
        )
    return column


def _concept(column: Column, cells: pd.Series) -> Concept:
    if column.labels is None:
        known = column.data[~column.missing] + column.origin
        knots = np.unique(np.quantile(known, np.linspace(0, 1, _KNOTS)))
        return Concept(column.name, None, knots, {}, column.origin != 0)
    first = np.flatnonzero(~cells.duplicated() & cells.notna())
    spellings = {str(cells.iloc[row]): int(column.data[row]) for row in first}
    shown = {label: place for place, label in enumerate(column.labels)}
    return Concept(column.name, column.labels, None, shown | spellings)


def as_before(concept: Concept, cells: Any, rows: int) -> np.ndarray:
    """New labels of a known concept, or one for every row."""
    name = concept.name
    if not containers.is_row(cells) or getattr(cells, "ndim", 1) == 0:
        cells = [cells.item() if hasattr(cells, "item") else cells] * rows
    columns = Columns.of(Sheet.of_column(name, cells))
    check_rows(f"'{name}'", len(columns.sheet.places), "x", rows)
    if concept.labels is None:
        return schema.numbers(columns, name)
    places = schema.match(list(concept.spellings), columns, name)
    if np.any(places == schema.UNSEEN):
        value = str(columns.sheet.cells[name].iloc[np.argmax(places == schema.UNSEEN)])
        raise ValueError(
            f"'{name}' has the value {value!r:.40}, which was not among those that the effects "
            f"were found with: {listed(concept.labels)}."
        )
    values = np.array([*concept.spellings.values(), schema.ABSENT])[places]
    return np.where(values < 0, np.nan, values)


def all_as_before(known: Sequence[Concept], concepts: Any, rows: int) -> np.ndarray:
    sheet = sheet_of(concepts)
    return np.stack([as_before(c, sheet.cells[sheet.find(c.name)], rows) for c in known], axis=1)
