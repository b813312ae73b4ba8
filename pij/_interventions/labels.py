"""The user's labels, read as a table's columns are."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pij._base.doubt import Doubt
from pij._inputs import containers, table
from pij._inputs.column import Column
from pij._inputs.examples import check_rows
from pij._inputs.fields import CATEGORICAL, CONTINUOUS
from pij._inputs.hints import Hints
from pij._inputs.parse_columns import Columns, doubts
from pij._inputs.sheet import Sheet, listed, tidy
from pij._interventions.concepts import Concept

MAX_CONCEPTS, MAX_VALUES, MAX_ALL_VALUES = 50, 100, 500
_KNOTS = 5  # Enough for a curve with one or two bends.


@dataclasses.dataclass(frozen=True)
class Labels:
    """Of every row.

    Attributes:
        values: [rows, concepts], as `Concept` describes them.
        groups: Numbered from 0.
        cells: Each concept's column, as it came.
        accounts: How each was understood.
        test: The rows on which the user wants the effects scored, if any.
    """

    concepts: tuple[Concept, ...]
    values: np.ndarray
    groups: np.ndarray
    cells: list[pd.Series]
    accounts: dict[str, str]
    doubts: list[Doubt]
    test: np.ndarray | None = None

    def as_given(self, place: int, values: np.ndarray) -> np.ndarray:
        """Values of one concept, spelt and typed as the user's own are."""
        own = self.values[:, place]
        known = np.flatnonzero(~np.isnan(own))
        distinct, first = np.unique(own[known], return_index=True)
        cells = self.cells[place].iloc[known[first]].to_numpy()
        if self.concepts[place].labels is None and cells.dtype.kind not in "iuf":
            return values
        return np.array(cells.tolist())[np.searchsorted(distinct, values)]


def sheet_of(concepts: Any) -> Sheet:
    if not containers.has_columns(concepts):
        raise ValueError(
            f"concepts must be a table, or map names to labels, not {containers.type_of(concepts)}."
        )
    return Sheet.of(containers.columns_of(concepts))


def of_python(concepts: Any, kinds: Mapping[str, str] | None, groups: Any) -> Labels:
    """As in `measure`, a mapping's integers are categories, and `groups` may name a column."""
    sheet = sheet_of(concepts)
    group = sheet.find(groups) if isinstance(groups, str) else None
    names = [name for name in sheet.cells if name != group]
    if groups is not None and group is None:
        group = "groups" if "groups" not in sheet.cells else "groups (as groups)"
        sheet = sheet.join(Sheet.of([(group, groups)]))
    stated = {sheet.find(name): kind for name, kind in (kinds or {}).items()}
    for name, cells in sheet.cells.items() if containers.is_mapping(concepts) else ():
        if cells.dtype.kind in "iu" and len(np.unique(cells)) <= MAX_VALUES:
            stated.setdefault(name, CATEGORICAL)
    return read(sheet, names, group, Hints(stated))


def read(sheet: Sheet, names: Sequence[str], group: str | None, hints: Hints) -> Labels:
    table.check_kinds(hints)
    if not 0 < len(names) <= MAX_CONCEPTS:
        raise ValueError(f"There are {len(names):,} concepts. Give from 1 to {MAX_CONCEPTS}.")
    columns = [_checked(Columns(sheet, hints).parse(name), hints) for name in names]
    values = np.stack([np.where(c.missing, np.nan, c.data) for c in columns], axis=1)
    cells = [sheet.cells[name] for name in names]
    concepts = tuple(map(_concept, columns, cells))
    if (count := sum(concept.width for concept in concepts)) > MAX_ALL_VALUES:
        raise ValueError(f"The concepts have {count} values in all; the limit is {MAX_ALL_VALUES}.")
    accounts = {
        c.name: c.account + f"; {c.missing.sum():,} missing" * bool(c.missing.any())
        for c in columns
    }
    groups = np.arange(len(values)) if group is None else table.groups(sheet, group, hints)
    doubted = [*sheet.doubts, *doubts(columns, hints)]
    return Labels(concepts, values, groups, cells, accounts, doubted)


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
        has = "only one value" if count else "no label"
        raise ValueError(f"The concept '{name}' has {has}, so it cannot be changed. Leave it out.")
    if column.labels and count > MAX_VALUES:
        raise ValueError(
            f"The concept '{name}' has {count} values; the limit is {MAX_VALUES}. Merge some, or "
            f"{hints.to_read(name, CONTINUOUS)}."
        )
    return column


def _concept(column: Column, cells: pd.Series) -> Concept:
    if column.labels is None:
        known = column.data[~column.missing]
        return Concept(
            column.name, None, np.unique(np.quantile(known, np.linspace(0, 1, _KNOTS))), {}
        )
    first = np.flatnonzero(~cells.duplicated() & cells.notna())
    spellings = {_spelling(cells.iloc[row]): int(column.data[row]) for row in first}
    shown = {_spelling(label): place for place, label in enumerate(column.labels)}
    return Concept(column.name, column.labels, None, shown | spellings)


def _spelling(cell: Any) -> str:
    """The same for 1, 1.0, "1" and True."""
    try:
        return f"{float(cell):.15g}"
    except (TypeError, ValueError):
        return tidy(cell)


def as_before(concept: Concept, cells: Any, rows: int) -> np.ndarray:
    """New labels of a known concept, or one for every row."""
    name = concept.name
    if not containers.is_row(cells) or getattr(cells, "ndim", 1) == 0:
        cells = [cells.item() if hasattr(cells, "item") else cells] * rows
    sheet = Sheet.of([(name, cells)])
    check_rows(f"'{name}'", len(sheet.places), "x", rows)
    if concept.labels is None:
        return Columns(sheet, Hints({name: CONTINUOUS})).parse(name).data.astype(float)
    index, distinct = pd.factorize(sheet.cells[name])
    folded = {spelling.casefold(): place for spelling, place in concept.spellings.items()}
    known = {"": -1, "nan": -1} | folded | concept.spellings
    places = []
    for spelling in map(_spelling, distinct):
        if (place := known.get(spelling, known.get(spelling.casefold()))) is None:
            raise ValueError(
                f"'{name}' has the value {spelling!r:.40}, which was not among those that the "
                f"effects were found with: {listed(concept.labels)}."
            )
        places.append(place)
    values = np.array([*places, -1])[index]
    return np.where(values < 0, np.nan, values)


def all_as_before(known: Sequence[Concept], concepts: Any, rows: int) -> np.ndarray:
    sheet = sheet_of(concepts)
    return np.stack([as_before(c, sheet.cells[sheet.find(c.name)], rows) for c in known], axis=1)
