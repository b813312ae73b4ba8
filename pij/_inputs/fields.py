"""What has been fitted to one column: whether it is a category or a number, and of what shape."""

import dataclasses
import math
from typing import Any

import numpy as np

from pij._base.sampling import blocks
from pij._inputs import large
from pij._inputs.containers import MAX_VALUES, check_count, is_mapped, to_numpy, type_of

CATEGORICAL = "categorical"
CONTINUOUS = "continuous"
PIXELS = "pixels"
MAX_CATEGORIES = 10_000
MAX_PIXELS = 4 * MAX_VALUES  # They stay bytes, and other numbers take four each.
MAX_MAPPED = 10**12  # A step reads them all, to know its rows again.

Category = str | int | float | bool


@dataclasses.dataclass(frozen=True)
class Field:
    """What a step has learned to expect of one array.

    Attributes:
        shape: Of one example.
        categories: Its values in order, or None if it is continuous.
        doubt: Why the kind may have been guessed wrongly, if it may.
        pixels: Whether it is continuous and kept as bytes, which networks see from 0 to 1.
    """

    name: str
    shape: tuple[int, ...]
    categories: tuple[Category, ...] | None = None
    doubt: str | None = None
    pixels: bool = False

    @property
    def kind(self) -> str:
        if self.pixels:
            return PIXELS
        return CONTINUOUS if self.categories is None else CATEGORICAL

    @property
    def width(self) -> int:
        """Numbers an example, with a category written one-hot."""
        return math.prod(self.shape) if self.categories is None else len(self.categories)

    def flatten(self, values: np.ndarray) -> np.ndarray:
        """Checks the numbers of a continuous field, and gives them as [n, width]."""
        if values.shape[1:] != self.shape:
            raise ValueError(
                f"Each example of '{self.name}' has shape {values.shape[1:]}, but earlier steps "
                f"learned from shape {self.shape}. Give it in the same shape."
            )
        if self.pixels and values.dtype != np.uint8:
            raise ValueError(
                f"'{self.name}' is read as pixels, which must be uint8, not {values.dtype}."
            )
        _check_size(self.name, values, self.pixels)
        return large.flat(values)

    def decode(self, values: np.ndarray) -> np.ndarray:
        """From [..., width] back to the user's form: the likeliest category, or the shape."""
        if self.categories is not None:
            values = np.array(self.categories)[values.argmax(axis=-1, keepdims=True)]
        return values.reshape((*values.shape[:-1], *self.shape))


@dataclasses.dataclass(frozen=True)
class Gapped(Field):
    """A table's column of numbers with some missing. An example is a value, and a mark if missing.

    Attributes:
        fill: The value of a missing one: the median, in the step that first saw the column.
    """

    fill: float = 0.0


@dataclasses.dataclass(frozen=True)
class Stacked(Field):
    """Many columns of numbers side by side, as those of an embedding that was saved in a table."""

    parts: tuple[Field, ...] = ()


def as_array(name: str, values: Any) -> np.ndarray:
    """An array of numbers or text with at least one row, whatever container it came in."""
    array = to_numpy(name, values)
    if len(array) == 0:
        raise ValueError(f"'{name}' has no rows.")
    if array.size == 0:
        raise ValueError(f"'{name}' has shape {array.shape}, so its rows are empty.")
    _check_size(name, array, array.dtype == np.uint8)
    if array.dtype.kind in "OT":
        array = _unbox(name, array)
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8")
    if array.dtype.kind not in "biufU":
        if not np.can_cast(array.dtype, np.float32):
            raise ValueError(f"'{name}' has type {array.dtype}. Give real numbers or text.")
        return array.astype(np.float32)  # bfloat16 and its kin
    return array


def _check_size(name: str, array: np.ndarray, pixels: bool) -> None:
    if not is_mapped(array):
        check_count(name, array.size, MAX_PIXELS if pixels else MAX_VALUES)
    elif array.size > MAX_MAPPED:
        raise ValueError(
            f"'{name}' holds {array.size:,} values; the limit for a file is {MAX_MAPPED:,}."
        )


def _unbox(name: str, array: np.ndarray) -> np.ndarray:
    """An array of Python objects as one of text or of numbers."""
    items = array.ravel().tolist()
    text = [isinstance(item, str) for item in items]
    for i, item in enumerate(items):
        number = isinstance(item, int | float | np.number | np.bool_)
        if text[i] or (number and item == item):
            continue
        row = np.unravel_index(i, array.shape)[0]
        raise ValueError(
            f"'{name}' holds a missing value (NaN, None) or an object that is neither a number "
            f"nor text, in row {row}: {item!r:.40}, a {type_of(item)}. Fill it in or drop that row."
        )
    if any(text) and not all(text):
        raise ValueError(f"'{name}' mixes text with numbers. Give one or the other.")
    return np.array(items).reshape(array.shape)


def check_finite(name: str, values: np.ndarray, rows: np.ndarray | None = None) -> None:
    """Refuses NaN and infinity. `rows` numbers the examples as the user would."""
    if values.dtype.kind != "f":
        return
    finite = [np.isfinite(values[b]).all(axis=tuple(range(1, values.ndim))) for b in blocks(values)]
    bad = np.flatnonzero(~np.concatenate(finite))
    if len(bad):
        what = "NaN" if np.isnan(values[bad[0]]).any() else "infinity"
        raise ValueError(
            f"'{name}' holds {what}, first in row {bad[0] if rows is None else rows[bad[0]]}. "
            "Fill in or drop the values that are not finite."
        )


def check_kind(name: str, kind: str | None) -> None:
    if kind not in (None, CATEGORICAL, CONTINUOUS, PIXELS):
        raise ValueError(
            f"The kind of '{name}' must be '{CATEGORICAL}' or '{CONTINUOUS}', or '{PIXELS}' for "
            f"bytes, not {kind!r}."
        )
