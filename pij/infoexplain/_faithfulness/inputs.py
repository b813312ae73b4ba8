"""A model's input and its attributions as rows of numbers, and the units that are replaced."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pij._inputs import containers
from pij._inputs.fields import as_array
from pij._inputs.one_hot import one_hot_groups
from pij._models import frames
from pij.infoexplain._decoding.columns import BLOCKS, regions_of

_CHANNELS = 4  # An axis of an image that is no longer than this is never cut.
_MOST_UNPOOLED = 64


class Part(NamedTuple):
    """An array of x, or a column of a table.

    Attributes:
        values: Numbers [n, ...]. For a column that holds none, places among `cells`.
        coded: Whether they are codes, such as tokens, which have no mean.
        tensor: The part as it came, if that was PyTorch's.
    """

    name: Any
    values: np.ndarray
    coded: bool
    cells: pd.Series | None = None
    tensor: Any = None


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
    """An entry is one number of a row. Those of all the parts lie side by side.

    Attributes:
        form: "array", "tuple", "mapping" or "table", as the model takes them.
        held: The other arrays of a mapping, such as a mask, which no explanation is about.
        table: The one that x is.
    """

    parts: Sequence[Part]
    form: str
    held: dict[Any, np.ndarray]
    table: Any = None

    @classmethod
    def of(cls, x: Any, explained: Sequence[Any] = ()) -> "Inputs":
        """`explained` has the keys of any explanation that is a mapping."""
        if containers.is_table(x):
            frame = x if frames.is_frame(x) else pd.DataFrame(dict(containers.columns_of(x)))
            return cls(
                [_column(*item) for item in frames.columns(frame).items()], "table", {}, frame
            )
        if containers.is_mapping(x):
            arrays = {name: containers.to_numpy(name, one) for name, one in dict(x).items()}
            flat = all(one.ndim == 1 for one in arrays.values())
            moved = [n for n in arrays if n in explained or flat] or [next(iter(arrays))]
            return cls([_array(name, arrays.pop(name)) for name in moved], "mapping", arrays)
        if isinstance(x, tuple) and all(hasattr(one, "shape") for one in x):
            return cls([_array(i, one) for i, one in enumerate(x)], "tuple", {})
        return cls([_array("x", x)], "array", {})

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an explanation of one row."""
        shapes = [part.values.shape[1:] for part in self.parts]
        return shapes[0] if len(shapes) == 1 and shapes[0] else (sum(map(math.prod, shapes)),)

    def each_entry(self, values: Sequence[Any]) -> np.ndarray:
        """A value for each part, repeated for each of its entries."""
        return np.repeat(values, [math.prod(part.values.shape[1:]) for part in self.parts])

    def flat(self, rows: np.ndarray) -> np.ndarray:
        """[rows, entries], in double precision unless single holds them all."""
        parts = [part.values[rows].reshape(len(rows), -1) for part in self.parts]
        return np.hstack(parts, dtype=np.result_type(np.float32, *parts))

    def batch(self, flat: np.ndarray, owners: np.ndarray) -> Any:
        """What the model takes. `owners` are the rows of x that these were made from."""
        ends = np.cumsum([math.prod(part.values.shape[1:]) for part in self.parts])[:-1]
        arrays = []
        for part, block in zip(self.parts, np.split(flat, ends, axis=1), strict=True):
            block = block if part.values.dtype.kind == "f" else np.round(block)
            block = block.astype(part.values.dtype).reshape(-1, *part.values.shape[1:])
            block = block if part.tensor is None else part.tensor.new_tensor(block)
            arrays.append(block if part.cells is None else part.cells.to_numpy()[block])
        if self.form in ("array", "tuple"):
            return arrays[0] if self.form == "array" else tuple(arrays)
        named = dict(zip((part.name for part in self.parts), arrays, strict=True))
        if self.form == "table":
            cells = {name: pd.Series(values) for name, values in named.items()}
            return frames.with_columns(frames.take(self.table, owners), cells)
        return named | {name: values[owners] for name, values in self.held.items()}

    def units(self, sample: np.ndarray, regions: Any) -> np.ndarray:
        """The unit of each entry, from 0: a feature, a one-hot group, or a region of an image."""
        if not (regions is None or isinstance(regions, numbers.Integral)):
            return regions_of(self.shape, regions, "")[0]
        found, start = list[np.ndarray](), 0
        for part in self.parts:
            found.append(start + _pooled(part.values.shape[1:], regions))
            start = found[-1].max() + 1
        units = np.concatenate(found)
        if len(self.shape) == 1 and start == len(units):
            for group in one_hot_groups(sample):
                units[group] = units[group[0]]
        return np.unique(units, return_inverse=True)[1]


def _array(name: Any, given: Any) -> Part:
    values = containers.to_numpy(str(name), given)
    if values.dtype.kind not in "fiub":
        if values.ndim > 1 or name == "x":
            raise ValueError(
                "To test faithfulness, x must be numbers or a table, as the attributions are. For "
                "texts, give the tokenizer's output, and an attribution for each token."
            )
        return _column(name, pd.Series(values))
    pixels = values.dtype == np.uint8 and values.ndim > 2
    tensor = given if hasattr(given, "new_tensor") else None
    return Part(name, values, values.dtype.kind != "f" and not pixels, None, tensor)


def _column(name: Any, cells: pd.Series) -> Part:
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "fiu":
        return Part(name, cells.to_numpy(), False)
    codes = pd.factorize(cells, use_na_sentinel=False)[0]
    return Part(name, codes, True, cells.iloc[np.unique(codes, return_index=True)[1]])


def _pooled(shape: tuple[int, ...], blocks: Any) -> np.ndarray:
    size = math.prod(shape)
    if len(shape) < 2 or (blocks is None and size <= _MOST_UNPOOLED):
        return np.arange(size)
    counts = [1 if side <= _CHANNELS else min(blocks or BLOCKS, side) for side in shape]
    along = [np.arange(side) * count // side for side, count in zip(shape, counts, strict=True)]
    return np.ravel_multi_index(np.ix_(*along), counts).ravel()


def usual(inputs: Inputs, sample: np.ndarray) -> np.ndarray:
    """The mean of each entry, or its commonest value if it is a code."""
    present = np.isfinite(sample)
    row = np.sum(sample, axis=0, where=present, dtype=float) / np.maximum(present.sum(axis=0), 1)
    for place in np.flatnonzero(inputs.each_entry([part.coded for part in inputs.parts])):
        values, counts = np.unique(sample[:, place], return_counts=True)
        row[place] = values[counts.argmax()]
    return row.astype(sample.dtype)


def aligned(values: Any, has_classes: bool, inputs: Inputs, rows: np.ndarray) -> np.ndarray | None:
    """An explanation as [rows, classes or 1, entries], or None if it is not attributions of x."""
    if containers.has_columns(values):
        return _by_name(dict(containers.columns_of(values)), inputs, rows)
    if values.dtype.kind not in "fiub":
        return None
    array, shape = (values[rows] if has_classes else values[rows, None]).astype(float), inputs.shape
    own = array.shape[2:]
    if own == shape or (np.prod(own) == np.prod(shape) and min(len(own), len(shape)) < 2):
        return array.reshape(*array.shape[:2], -1)
    # A heat map has no channels.
    for axis in (0, len(shape) - 1) if len(shape) == 3 else ():
        if own in (shape[:axis] + shape[axis + 1 :], (*shape[:axis], 1, *shape[axis + 1 :])):
            flat = (*array.shape[:2], *shape[:axis], 1, *shape[axis + 1 :])
            whole = np.broadcast_to(array.reshape(flat), (*array.shape[:2], *shape))
            return whole.reshape(*array.shape[:2], -1) / shape[axis]
    return None


def _by_name(columns: dict[Any, Any], inputs: Inputs, rows: np.ndarray) -> np.ndarray | None:
    names = [part.name for part in inputs.parts]
    if {*columns} != {*names}:
        if inputs.form != "array" or (len(columns),) != inputs.shape:
            return None
        names = [*columns]  # A plain x has no names to go by.
    arrays = [containers.to_numpy(str(name), columns[name]) for name in names]
    if any(one.dtype.kind != "f" for one in arrays):
        return None
    flat = np.hstack([one[rows].reshape(len(rows), -1) for one in arrays]).astype(float)
    return flat[:, None] if flat.shape[1] == np.prod(inputs.shape) else None


def explained(target: Any, own: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """The output [rows, 1] that an explanation of one class is about. x has `count` rows."""
    outputs = own.shape[1]
    if isinstance(target, str) and target == "predicted":
        return own.argmax(axis=1, keepdims=True)
    if target is None and outputs > 2:
        raise ValueError(
            f"The model has {outputs} classes, and an explanation is of one. Say which, as "
            "target=: its number, one for each row, or 'predicted'."
        )
    given = outputs - 1 if target is None else target
    array = as_array("target", given) if np.ndim(given) else np.full(count, given)
    fits = array.dtype.kind in "iu" and array.shape == (count,)
    if not (fits and array.min() >= 0 and array.max() < outputs):
        raise ValueError(
            f"target must be a number from 0 to {outputs - 1}, one such for each of the {count:,} "
            "rows, or 'predicted'."
        )
    return array[rows, None]
