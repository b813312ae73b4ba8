"""Arrow's tables and columns, and those of Polars and Hugging Face, as series and arrays."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_LONG_INTEGERS = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def columns(table: Any) -> list[tuple[str, Any]]:
    try:
        table = pa.table(table)
    except (pa.ArrowException, TypeError) as error:
        raise ValueError(f"Arrow cannot read this {type(table).__name__}: {error}") from error
    # pandas stores an index that has no name as a column.
    pairs = zip(table.column_names, table.columns, strict=True)
    return [(name, column(cells)) for name, cells in pairs if not name.startswith("__index_level_")]


def of_dataset(dataset: Any) -> list[tuple[str, Any]]:
    """The rows and columns that it shows, which after a shuffle are not those that it stores."""
    shown = dataset.format
    if shown["type"] == "custom":
        raise ValueError("This Dataset has a transform, which pij does not run. Apply it with map.")
    if not shown["output_all_columns"]:
        dataset = dataset.select_columns(shown["columns"])
    found = columns(dataset.with_format("arrow")[:])
    return [(name, _decoded(cells, dataset, name)) for name, cells in found]


def _decoded(cells: Any, dataset: Any, name: str) -> Any:
    """An `Image` is pixels, and a `ClassLabel` a category."""
    feature = dataset.features[name]
    if type(feature).__name__ == "Image" and feature.decode:
        pictures = dataset.with_format(None)[name]
        return pd.Series([one and np.asarray(one) for one in pictures], dtype=object)
    return class_labels(cells, feature.names) if hasattr(feature, "int2str") else cells


def class_labels(codes: pd.Series, names: list[str]) -> pd.Series:
    """A `ClassLabel` is a category, by its names if they all differ, and -1 is no label."""
    classes = names if len({*names}) == len(names) else range(len(names))
    return pd.Series(pd.Categorical.from_codes(codes.fillna(-1).astype(int), classes))


def column(values: Any) -> pd.Series | np.ndarray:
    """A series, or for lists of numbers that all have one shape an array [n, ...]."""
    cells = pa.chunked_array([values] if hasattr(values, "__arrow_c_array__") else values)
    if isinstance(cells.type, pa.FixedShapeTensorType):
        return cells.combine_chunks().to_numpy_ndarray()
    if not pa.types.is_nested(getattr(cells.type, "storage_type", cells.type)):
        exact = _LONG_INTEGERS.get if cells.null_count else None  # Floats would merge long IDs.
        return cells.to_pandas(types_mapper=exact).reset_index(drop=True)
    inner, shape = cells, [len(cells)]
    if isinstance(cells.type, pa.BaseExtensionType):
        inner = cells = cells.cast(cells.type.storage_type)
    while isinstance(inner.type, _LISTS) and not inner.null_count:
        lengths = pc.unique(pc.list_value_length(inner)).to_pylist()
        if len(lengths) != 1:
            break
        inner, shape = pc.list_flatten(inner), [*shape, *lengths]
    if pa.types.is_primitive(inner.type):
        return inner.to_numpy().reshape(shape)
    return pd.Series(cells.to_pylist(), dtype=object)
