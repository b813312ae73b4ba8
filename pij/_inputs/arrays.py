"""Understood columns as the arrays that networks take."""

from collections.abc import Iterable

import numpy as np

from pij._inputs.column import Column


def filled(column: Column) -> np.ndarray:
    """With a category for missing cells, or the median in their place and a mark beside it."""
    values, missing = column.data, column.missing
    if not missing.any():
        return values
    if column.labels is not None:
        return np.where(missing, len(column.labels), values)
    return np.column_stack([np.where(missing, np.nanmedian(values), values), missing])


def matrix(columns: Iterable[Column], rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Some rows of the columns side by side, with categories one-hot."""
    parts = []
    for column in columns:
        values = filled(column)[rows]
        if column.labels is not None:
            values = values[:, None] == np.arange(len(column.labels) + column.missing.any())
        parts.append(values.reshape(len(values), -1))
    return np.hstack(parts)
