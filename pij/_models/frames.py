"""Inputs that have columns: frames, mappings of columns, and matrices.

A model gets each in the library and with the types in which it came.
"""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pij._inputs import containers


def _is_polars(x: Any) -> bool:
    return containers.is_table(x) and hasattr(type(x), "with_columns")


def is_frame(x: Any) -> bool:
    return isinstance(x, pd.DataFrame | pa.Table) or _is_polars(x)


def take(frame: Any, rows: np.ndarray) -> Any:
    """A copy of those rows."""
    return frame[rows] if _is_polars(frame) else frame.take(rows)


def columns(x: Any) -> dict[Any, pd.Series]:
    """Each column with one value in a row, by its label. Those of a matrix are numbered."""
    if is_frame(x) or isinstance(x, dict):
        pairs = containers.columns_of(x)
    elif getattr(x, "ndim", 0) == 2:
        pairs = [*enumerate(containers.to_numpy("x", x).T)]
    else:
        return {}
    found = {}
    for label, cells in pairs:
        if isinstance(cells, pd.Series):
            found[label] = cells.reset_index(drop=True)
        elif isinstance(cells, list):
            found[label] = pd.Series(cells)
        elif cells.ndim == 1:
            found[label] = pd.Series(containers.to_numpy(str(label), cells), copy=False)
    return found


def with_columns(x: Any, changed: Mapping[Any, pd.Series]) -> Any:
    """A copy with other cells in those columns. A type gives way only to hold a fraction."""
    if isinstance(x, dict):
        return x | {label: _like(x[label], cells) for label, cells in changed.items()}
    if hasattr(x, "nnz"):
        return _sparse_with_columns(x.tocoo(), changed)
    if not is_frame(x):
        matrix = containers.to_numpy("x", x)
        widened = matrix.dtype.kind in "iub" and any(map(_has_fractions, changed.values()))
        matrix = matrix.astype(float if widened else matrix.dtype)
        for place, cells in changed.items():
            matrix[:, place] = cells
        return x.new_tensor(matrix) if hasattr(x, "new_tensor") else matrix
    x = x.copy() if isinstance(x, pd.DataFrame) else x
    for label, cells in changed.items():
        free = _has_fractions(cells)
        if isinstance(x, pd.DataFrame):
            kind = x[label].dtype
            x[label] = (cells if free and kind.kind in "iub" else cells.astype(kind)).array
        elif isinstance(x, pa.Table):
            place, new = x.column_names.index(label), pa.array(cells, from_pandas=True)
            kind = x.schema.types[place]
            x = x.set_column(
                place, label, new if free and pa.types.is_integer(kind) else new.cast(kind)
            )
        else:
            new, kind = pa.array(cells, from_pandas=True), x.schema[label]
            series = sys.modules["polars"].Series(label, new)
            x = x.with_columns(series if free and kind.is_integer() else series.cast(kind))
    return x


def _sparse_with_columns(x: Any, changed: Mapping[Any, pd.Series]) -> Any:
    """A zero is left out, since XGBoost tells a stored one from none."""
    kept, new = ~np.isin(x.col, [*changed]), np.stack([*changed.values()], axis=1)
    rows, places = np.nonzero(new)
    where = np.r_[x.row[kept], rows], np.r_[x.col[kept], np.array([*changed])[places]]
    where = tuple(each.astype(x.row.dtype) for each in where)
    return type(x)((np.r_[x.data[kept], new[rows, places]], where), x.shape).tocsr()


def _has_fractions(cells: pd.Series) -> bool:
    return cells.dtype.kind == "f" and bool((cells.dropna().to_numpy(float) % 1).any())


def _like(column: Any, cells: pd.Series) -> Any:
    if isinstance(column, list):
        return cells.tolist()
    if hasattr(column, "new_tensor"):
        return column.new_tensor(cells.to_numpy())
    widened = column.dtype.kind in "iub" and _has_fractions(cells)
    return cells.to_numpy(float if widened else column.dtype)


def _numeric(frame: Any) -> dict[Any, pd.Series]:
    return {label: cells for label, cells in columns(frame).items() if cells.dtype.kind in "fiu"}


def numbers(frame: Any) -> np.ndarray | None:
    """The numeric columns, [rows, columns]."""
    each = [cells.to_numpy(float, na_value=np.nan) for cells in _numeric(frame).values()]
    return np.stack(each, axis=1) if each else None


def with_numbers(frame: Any, values: np.ndarray) -> Any:
    """The inverse of `numbers`. Whole numbers stay whole, and within their type."""
    changed = {}
    for (label, cells), new in zip(_numeric(frame).items(), values.T, strict=True):
        if cells.dtype.kind != "f":
            ends = np.iinfo(getattr(cells.dtype, "numpy_dtype", cells.dtype))
            new = np.clip(np.round(new), ends.min, ends.max)
        changed[label] = pd.Series(new)
    return with_columns(frame, changed)
