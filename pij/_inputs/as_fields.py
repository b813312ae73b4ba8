"""A table as the fields of a step that will meet other rows later: the loop's, or a decoder's.

The first step understands each column as `measure` does, and keeps that in a `Field`. Later steps
read by the field, since a guess from other rows could differ.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from pij._base.doubt import Doubt
from pij._inputs import containers
from pij._inputs.column import MISSING, RARE, Column, spelt_alike
from pij._inputs.examples import TARGET
from pij._inputs.fields import (
    CATEGORICAL,
    CONTINUOUS,
    PIXELS,
    Field,
    Gapped,
    as_array,
    check_kind,
    describe,
)
from pij._inputs.hints import Hints
from pij._inputs.parse_columns import Columns, doubts
from pij._inputs.sheet import Sheet, tidy


class Named(NamedTuple):
    """Arrays by name, the fields that they follow, and the doubts that no field holds."""

    arrays: dict[str, Any]
    fields: dict[str, Field]
    doubts: list[Doubt]


def read(
    table: Any,
    expected: Sequence[Field],
    kinds: Mapping[str, str],
    wanted: Collection[str] | None = (),
    floats_stay: bool = False,
) -> Named:
    """As `intake.take` describes. A column of arrays is passed on as it is.

    Args:
        floats_stay: Whether floats with no gaps are numbers, however few values they have.
    """
    pairs = containers.columns_of(table)
    sheet = Sheet.of(pairs)
    as_given = {tidy(name): name for name, _ in pairs if isinstance(name, str)}
    arrays, fields, seen = {}, {field.name: field for field in expected}, []
    guesses = Columns(sheet, Hints())
    for key, cells in sheet.cells.items():
        name = as_given.get(key, key)
        field, kind = fields.get(name), kinds.get(name)
        if field is None and wanted is None:
            continue
        if cells.ndim > 1 or PIXELS in (kind, field and field.kind):
            arrays[name] = cells
            continue
        if field is None:
            if kind is None and types.is_float_dtype(cells) and not cells.hasnans:
                kind = CONTINUOUS if floats_stay or cells.min() == cells.max() else None
            field, column = _guess(name, key, _told(guesses, key, kind), name in (wanted or ()))
            seen.append(column)
            if field is None:
                continue
        elif kind not in (None, field.kind):
            raise ValueError(f"An earlier step read '{name}' as {field.kind}; it stays so.")
        elif field.categories is None:
            column = _told(guesses, key, field.kind).parse(key)
            seen.append(column)
        fields[name] = field
        if field.categories is None:
            arrays[name] = _numbers(field, column, cells)
        else:
            arrays[name] = _categories(field, key, _told(guesses, key, field.kind))
    if not arrays and wanted is not None:
        unused = "; ".join(f"'{column.name}' is {column.account}" for column in seen[:5])
        raise ValueError(f"No column of the table is left: {unused}. To use one, pass kinds=.")
    return Named(arrays, fields, doubts(seen, guesses.hints))


def _told(columns: Columns, key: str, kind: str | None) -> Columns:
    if kind is None:
        return columns
    check_kind(key, kind)
    return Columns(columns.sheet, Hints({key: kind}))


def _guess(name: str, key: str, columns: Columns, wanted: bool) -> tuple[Field | None, Column]:
    """The field of a new column, if it is used. That takes over the column's doubt."""
    # Like a target, a column that is said to be categories has none of them pooled.
    column = columns.parse(key, is_target=columns.hints.kinds.get(key) == CATEGORICAL)
    if wanted and column.instead:
        return _guess(name, key, _told(columns, key, column.instead), False)
    if column.values is None or column.missing.all():
        return None, column
    doubt, gaps, column = column.doubt, column.missing, dataclasses.replace(column, doubt=None)
    if column.labels is not None:
        cells = columns.sheet.cells[key]
        typed = types.infer_dtype(np.asarray(cells)) in ("string", "boolean", "integer", "floating")
        if typed and not gaps.any() and len(column.labels) == cells.nunique():
            categories = as_array(name, cells.drop_duplicates())
        else:
            categories = np.array([*column.labels, *[MISSING] * bool(gaps.any())])
        return dataclasses.replace(describe(name, categories, CATEGORICAL), doubt=doubt), column
    if not gaps.any():
        return Field(name, (), None, doubt), column
    filled = f"'{name}' is missing in {gaps.sum():,} rows, which get its median and a mark."
    fill = float(np.nanmedian(column.data)) + column.origin
    return Gapped(name, (2,), None, f"{filled} {doubt or ''}".strip(), fill=fill), column


def _numbers(field: Field, column: Column, cells: pd.Series) -> np.ndarray:
    gaps = column.missing
    if isinstance(field, Gapped):
        return np.column_stack([np.where(gaps, field.fill, column.data + column.origin), gaps])
    if gaps.any():
        raise ValueError(
            f"'{field.name}' is missing in row {gaps.argmax():,}, and was never so in earlier "
            "steps. Fill it in or drop that row."
        )
    values = np.asarray(cells) if types.is_integer_dtype(cells) else column.data + column.origin
    return values[:, None] if field.shape == (1,) else values


def _categories(field: Field, key: str, columns: Columns) -> np.ndarray:
    """Each row's category, spelt as the field has it. One that is new stays as it came."""
    cells, categories = columns.sheet.cells[key], field.categories or ()
    if not isinstance(categories[0], str) or (exact := cells.astype(object).isin(categories)).all():
        return as_array(field.name, cells)
    column = columns.parse(key, is_target=True)  # Which pools none.
    known, found = (pd.Series(c, dtype="string") for c in (categories, column.labels or ()))
    by_spelling = dict(zip([*spelt_alike(known), *known], categories * 2, strict=True))
    pooled = RARE if RARE in categories else None
    labels = [
        by_spelling.get(label) or by_spelling.get(alike) or pooled or label
        for label, alike in zip(found, spelt_alike(found), strict=True)
    ]
    return np.where(exact, cells.astype(object), np.array([*labels, MISSING])[column.data]).astype(
        str
    )


def target_doubts(y: Any) -> list[Doubt]:
    """A target of the loop is an array, whose integers are classes. A table's may be a number."""
    if y is None or isinstance(y, str):
        return []
    columns = Columns(Sheet.of([(TARGET, y)]), Hints())
    cells = columns.sheet.cells.get(TARGET)
    if cells is None or cells.ndim > 1 or not types.is_integer_dtype(cells):
        return []
    doubted_anyway = describe(TARGET, np.asarray(cells)).doubt
    if doubted_anyway or columns.parse(TARGET, is_target=True).kind == CATEGORICAL:
        return []
    return [
        Doubt(
            "doubtful_kind",
            f"The target has {cells.nunique()} different integers and was read as classes. Pass "
            "kinds={'target': 'continuous'} to change that, or 'categorical' to confirm it.",
        )
    ]
