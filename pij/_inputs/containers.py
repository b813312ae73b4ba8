"""The containers that data comes in: which are tables, and what they hold.

Every step converts through here. A container is known by what it offers, so that no library is
imported for one that the user does not use.
"""

import math
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_VALUES = 2_000_000_000


def _offers(value: object, *names: str) -> bool:
    """Asks the type, since a frame answers to the names of its columns."""
    return all(hasattr(type(value), name) for name in names)


def is_pandas(value: object) -> bool:
    return _offers(value, "iloc", "index")


def is_arrow(value: object) -> bool:
    """Whether it is a table or a column that speaks Arrow's protocol, as Polars' do."""
    speaks = _offers(value, "__arrow_c_stream__") or _offers(value, "__arrow_c_array__")
    return speaks and not is_pandas(value)


def _is_dataset(value: object) -> bool:
    """Hugging Face's."""
    return _offers(value, "with_format", "num_rows", "features")


def is_class_label(value: Any) -> bool:
    """Whether it is a column of a Hugging Face dataset, with names for its classes."""
    return type(value).__name__ == "Column" and hasattr(getattr(value, "features", 0), "int2str")


def _is_sheet(value: object) -> bool:
    """Our own, in which the commands pass a file to the verbs."""
    return _offers(value, "find_all", "place")


def _has_splits(value: object) -> bool:
    return _offers(value, "with_format", "keys")


def _is_sparse(value: object) -> bool:
    return _offers(value, "toarray", "nnz")


def is_mapped(array: object) -> bool:
    """Whether it is a file in NumPy's clothing, as from `np.load(path, mmap_mode="r")`."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def is_table(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    return (
        _is_dataset(value)
        or _is_sheet(value)
        or (_offers(value, "columns") and (is_pandas(value) or is_arrow(value)))
    )


def is_mapping(value: object) -> bool:
    """Whether it names arrays. A series, a sparse matrix and a dataset's splits have keys too."""
    other = is_pandas(value) or _is_sparse(value) or _has_splits(value)
    return _offers(value, "keys") and not other


def has_columns(value: object) -> bool:
    return is_table(value) or is_mapping(value)


def is_empty(value: object) -> bool:
    """Whether it is a table or a mapping with no column."""
    return has_columns(value) and not columns_of(value)


def type_of(value: object) -> str:
    """As in "polars.LazyFrame"."""
    package = type(value).__module__.partition(".")[0]
    name = f"{package}.{type(value).__name__}".removeprefix("builtins.")
    return f"{name} (choose one of its splits)" if _has_splits(value) else name


def columns_of(table: Any) -> list[tuple[Any, Any]]:
    """The names and columns of a table or a mapping. A table's names may repeat."""
    if isinstance(table, np.ndarray):
        return [(name, table[name]) for name in table.dtype.names or ()]
    if is_pandas(table):
        return list(table.items())
    if _is_sheet(table):
        return list(table.cells.items())
    if is_mapping(table):
        return list(dict(table).items())
    from pij._inputs import arrow  # Late, so that `import pij` loads no table code.

    return arrow.of_dataset(table) if _is_dataset(table) else arrow.columns(table)


def to_numpy(name: str, values: Any) -> np.ndarray:
    """An array with a first axis of rows. Text, and anything among which it stands, is objects."""
    if np.ma.is_masked(values):
        raise ValueError(f"'{name}' has masked values. Fill them in or drop those rows.")
    if _is_sparse(values) or _offers(values, "to_dense"):
        check_count(name, math.prod(values.shape))  # Before the zeros take any room.
    try:
        array = _converted(values)
    except (TypeError, RuntimeError, KeyError, ValueError) as error:
        raise ValueError(
            f"'{name}', a {type_of(values)}, cannot be read as an array: {error}"
        ) from error
    if array.ndim == 0:
        raise ValueError(
            f"'{name}' must be an array with one row per example, not {type_of(values)}."
        )
    return array


def check_count(name: str, count: int, limit: int = MAX_VALUES) -> None:
    if count > limit:
        raise ValueError(
            f"'{name}' holds {count:,} values; the limit is {MAX_VALUES:,}, or four times as many "
            "for the kind 'pixels'. Keep more in a file, and pass np.load(path, mmap_mode='r')."
        )


def _converted(values: Any) -> np.ndarray:
    if _offers(values, "detach", "to_dense"):
        tensor = values.detach().cpu().to_dense()
        # NumPy has no bfloat16, and no floats of 8 bits.
        narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if narrow else tensor).numpy(force=True)
    if _is_sparse(values):
        return values.toarray()
    if is_table(values):
        return np.column_stack([_converted(column) for _, column in columns_of(values)])
    if is_arrow(values):
        from pij._inputs import arrow

        values = arrow.column(values)
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        return _of_items(values if isinstance(values, list) else list(values))
    array = np.asarray(values)
    if array.dtype == object and array.ndim == 1 and len(array) and is_row(array[0]):
        return _of_items(list(array))
    return array


def is_row(value: object) -> bool:
    """Whether one cell holds several values, as an embedding does."""
    several = _offers(value, "__len__") and not isinstance(value, str | bytes)
    return several and not is_mapping(value) and not isinstance(value, set | frozenset)


def _of_items(items: list[Any]) -> np.ndarray:
    samples = dict(zip(map(type, items), items, strict=True)).values()
    if any(map(is_row, samples)):
        rows = [_converted(item) if is_row(item) else item for item in items]
        if len({getattr(row, "shape", ()) for row in rows}) > 1:
            raise ValueError("Its rows differ in shape. Give one array.")
        return np.asarray(rows)
    # NumPy would spell a NaN among text as "nan".
    return np.asarray(items, object if any(isinstance(s, str) for s in samples) else None)
