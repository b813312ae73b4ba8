"""The fitted type of each column, by which every verb encodes its rows, and later any new ones.

`parse_columns` holds the one rule that types a column. A schema keeps what that rule said of the
first rows, since a guess from other rows could differ.
"""

import dataclasses
import decimal
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from pij._base.doubt import Doubt
from pij._inputs.column import MISSING, RARE, Column, spelt_alike
from pij._inputs.examples import TARGET
from pij._inputs.fields import (
    CATEGORICAL,
    CONTINUOUS,
    MAX_CATEGORIES,
    PIXELS,
    Category,
    Field,
    Gapped,
    Stacked,
    as_array,
)
from pij._inputs.parse_cells import USUALLY_MISSING
from pij._inputs.parse_columns import Columns, doubts
from pij._inputs.sheet import Sheet, tidy

ABSENT, UNSEEN = -1, -2  # In place of a category's number: a missing cell, and a new value.


class Schema(NamedTuple):
    """Fields by name, and the rows that they were last applied to.

    Attributes:
        values: Each field's category numbers [n], or its numbers [n, width].
        doubts: Those that no field holds, such as about a column that was left out.
        sheet: Those rows as they came.
    """

    fields: dict[str, Field]
    values: dict[str, np.ndarray]
    doubts: list[Doubt]
    sheet: Sheet


def read(
    pairs: Sequence[tuple[Any, Any]],
    expected: Sequence[Field] = (),
    kinds: Mapping[str, str] | None = None,
    wanted: Collection[str] | None = (),
    allow_unseen: bool = False,
) -> Schema:
    """Encodes named columns by the `expected` fields, and fits a field to each new one.

    Args:
        wanted: New columns that are never left out. With None, no new column is used.
        allow_unseen: Whether a new category gets a negative number, in place of an error.
    """
    known = {tidy(part.name) for field in expected for part in parts_of(field)}
    if wanted is None:  # A column of records, "a", gives "a.b".
        stems = {name.partition(".")[0] for name in known}
        pairs = [pair for pair in pairs if tidy(pair[0]).partition(".")[0] in stems] or pairs
    sheet, own_name = Sheet.of(pairs), {tidy(n): n for n, _ in pairs if isinstance(n, str)}
    columns = Columns.of(sheet, {tidy(name): kind for name, kind in (kinds or {}).items()})
    found, read = Schema({}, {}, [], sheet), []
    for field in expected:
        if columns.hints.kinds.get(tidy(field.name), field.kind) != field.kind:
            raise ValueError(f"An earlier step read '{field.name}' as {field.kind}; it stays so.")
        found.fields[field.name] = field
        found.values[field.name] = encode(field, columns, allow_unseen)
    shapes = {name: tuple(getattr(cells, "shape", ())[1:]) for name, cells in pairs}
    for key in [] if wanted is None else [key for key in sheet.cells if key not in known]:
        name, column = own_name.get(key, key), columns.parse(key)
        if name in (wanted or ()) and column.values is None:
            column = columns.told(key, column.instead or CONTINUOUS).parse(key)
        if column.values is not None and not column.missing.all():
            field, values = fit(name, column, columns)
            if type(field) is Field and field.kind == CONTINUOUS and not field.shape:
                field = dataclasses.replace(field, shape=shapes.get(name, ()))  # Keeps [n, 1].
            found.fields[name], found.values[name] = field, values
            column = dataclasses.replace(column, doubt=None)
        read.append(column)
    if not found.fields:
        unused = "; ".join(f"'{column.name}' is {column.account}" for column in read[:5])
        raise ValueError(f"No column is left: {unused}. To use one, pass kinds=.")
    return found._replace(doubts=doubts(read, columns.hints))


def fit(name: str, column: Column, columns: Columns) -> tuple[Field, np.ndarray]:
    """The field of a typed column, which takes over its doubt, and the column's encoding."""
    cells, gaps = columns.sheet.cells[column.name], column.missing
    if column.labels is not None:
        return _fit_categories(name, column, cells)
    if gaps.any():
        filled = f"'{name}' is missing in {gaps.sum():,} rows, which get its median and a mark."
        fill = float(np.nanmedian(column.data)) + column.origin
        field: Field = Gapped(name, (2,), None, f"{filled} {column.doubt or ''}".strip(), fill=fill)
    else:
        pixels = columns.hints.kinds.get(column.name) == PIXELS
        field = Field(name, column.data.shape[1:], None, column.doubt, pixels)
    return field, _numbers(field, column, columns)


def _fit_categories(name: str, column: Column, cells: pd.Series) -> tuple[Field, np.ndarray]:
    """They are sorted, and keep the user's own type where each has just one spelling."""
    codes, first, index = np.unique(column.data, return_index=True, return_inverse=True)
    if len(codes) > MAX_CATEGORIES:
        raise ValueError(
            f"'{column.name}' has {len(codes):,} categories; the limit is {MAX_CATEGORIES:,}. If "
            "it is a number, read it as one; if it is an ID, leave it out."
        )
    own = np.asarray(cells.iloc[first])
    typed = types.infer_dtype(own) in ("string", "boolean", "integer", "floating")
    if typed and codes[0] >= 0 and len(codes) == cells.nunique():
        spelt = as_array(name, own)
    else:
        spelt = np.array([*(column.labels or ()), MISSING])[codes]
    categories, places = np.unique(spelt, return_inverse=True)
    return Field(name, (), tuple(categories.tolist()), column.doubt), places.astype(np.int32)[index]


def stack(name: str, fitted: Sequence[tuple[Field, np.ndarray]]) -> tuple[Field, np.ndarray]:
    """Columns of numbers as one field."""
    fields, values = zip(*fitted, strict=True)
    return Stacked(name, (sum(f.width for f in fields),), parts=fields), np.hstack(values)


def parts_of(field: Field) -> tuple[Field, ...]:
    return field.parts if isinstance(field, Stacked) else (field,)


def encode(field: Field, columns: Columns, allow_unseen: bool = False) -> np.ndarray:
    """The field's values in new rows."""
    if isinstance(field, Stacked):
        return np.hstack([encode(part, columns) for part in field.parts])
    key = tidy(field.name)
    if key not in columns.sheet.cells:
        raise ValueError(f"There is no field '{field.name}', which earlier steps were given.")
    if field.categories is None:
        return _numbers(field, columns.told(key, field.kind).parse(key), columns)
    places = match(field.categories, columns, key)
    if places.min() < 0 and not allow_unseen:
        row = int(np.argmax(places < 0))
        if places[row] == ABSENT:
            raise _newly_missing(field, columns.sheet, row)
        (value,) = columns.sheet.cells[key].iloc[[row]].tolist()
        raise ValueError(
            f"'{field.name}' holds {value!r}, a category that earlier steps never saw."
        )
    return places


def _numbers(field: Field, column: Column, columns: Columns) -> np.ndarray:
    if column.values is None or column.data.ndim > 1:
        return field.flatten(as_array(field.name, columns.sheet.cells[column.name]))
    gaps, cells = column.missing, columns.sheet.cells[column.name]
    if isinstance(field, Gapped):
        return np.column_stack([np.where(gaps, field.fill, column.data + column.origin), gaps])
    if gaps.any():
        raise _newly_missing(field, columns.sheet, int(gaps.argmax()))
    values = np.asarray(cells) if cells.dtype.kind in "iuf" else column.data + column.origin
    return field.flatten(
        values.reshape(-1, *field.shape) if math.prod(field.shape) == 1 else values
    )


def _newly_missing(field: Field, sheet: Sheet, row: int) -> ValueError:
    return ValueError(
        f"'{field.name}' is missing (NaN) in {sheet.place(row)}, and was never so in earlier "
        "steps. Fill it in or drop that row."
    )


def numbers(columns: Columns, name: str) -> np.ndarray:
    """New rows of a column of single numbers, with NaN where one is missing."""
    column = columns.told(_single(columns, name), CONTINUOUS).parse(name)
    return column.data + column.origin


def match(categories: Sequence[Category], columns: Columns, name: str) -> np.ndarray:
    """The place of each new cell among known categories, or else `ABSENT` or `UNSEEN`.

    A cell is matched as it stands, and failing that as the rule for a column would have read it:
    as the same number, as the same word in another case, as missing, or as rare.
    """
    index, distinct = pd.factorize(columns.sheet.cells[_single(columns, name)])
    known: dict[Any, int] = {category: place for place, category in enumerate(categories)}
    places = np.array([*(known.get(cell, UNSEEN) for cell in distinct), UNSEEN], np.int32)[index]
    if places.min() >= 0:
        return places
    column, alike = columns.told(name, CATEGORICAL).parse(name), dict[Any, int]()
    for place, key in enumerate(_keys(categories)):
        alike.setdefault(key, place)
    for place, category in enumerate(categories):  # Many readers of files drop an ID's zeros.
        if isinstance(category, str) and category.isdecimal():
            alike.setdefault(decimal.Decimal(category), place)
    absent, labels = known.get(MISSING, ABSENT), column.labels or ()
    if not columns.hints.missing:
        alike = dict.fromkeys([*USUALLY_MISSING, "NA", ""], absent) | alike
    other = known.get(RARE, UNSEEN)
    read = [known.get(a, alike.get(b, other)) for a, b in zip(labels, _keys(labels), strict=True)]
    loosely = np.array([*read, absent], np.int32)[column.data]
    return np.where(places >= 0, places, loosely)


def _keys(values: Sequence[Category]) -> list[Any]:
    """The same for "Bonn" and "bonn", and for 1, "1.0" and "True". An ID such as "007" stays."""
    texts = [f"{value:.15g}" if isinstance(value, float) else tidy(value) for value in values]
    words = spelt_alike(pd.Series(texts, dtype="string")).replace({"true": "1", "false": "0"})
    number = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d{1,3})?")
    return [decimal.Decimal(word) if number.fullmatch(word) else word for word in words]


def _single(columns: Columns, name: str) -> str:
    if columns.sheet.cells[name].ndim > 1:
        raise ValueError(f"'{name}' had one value in each row, and now has several.")
    return name


def of_target(y: Any, kinds: Mapping[str, str], name: str | None) -> tuple[Field, np.ndarray]:
    """The field of a target that no row may lack, and its encoding. Its name is evidence too."""
    name = name or name_of(y, TARGET)
    sheet, kind = Sheet.of_column(name, y), kinds.get(name, kinds.get(TARGET))
    columns = Columns.of(sheet, {name: kind} if kind else {})
    column = columns.target(name)
    if column.missing.any():
        raise ValueError(
            f"The target is missing (NaN) in row {column.missing.argmax():,}. Drop that row. "
            f"{column.doubt or ''}".strip()
        )
    return fit(TARGET, column, columns)


def name_of(values: Any, default: str) -> str:
    """That of a series, if it has one."""
    name = getattr(values, "name", None)
    return (tidy(name) if isinstance(name, str) else "") or default
