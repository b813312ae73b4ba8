"""One named array of examples: whether it is a category or a number, and how to read it."""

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
_MANY_INTEGERS = 100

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

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Category indices [n], or the numbers themselves [n, width]."""
        if values.shape[1:] != self.shape:
            raise ValueError(
                f"Each example of '{self.name}' has shape {values.shape[1:]}, but earlier steps "
                f"learned from shape {self.shape}. Give it in the same shape."
            )
        if self.categories is None:
            if self.pixels and values.dtype != np.uint8:
                raise ValueError(
                    f"'{self.name}' is read as pixels, which must be uint8, not {values.dtype}."
                )
            if values.dtype.kind == "U":
                raise ValueError(f"'{self.name}' holds text, but is read as continuous.")
            _check_size(self.name, values, self.pixels)
            return large.flat(values)
        index = {category: i for i, category in enumerate(self.categories)}
        present, inverse = np.unique(values, return_inverse=True)
        for value in present.tolist():
            if value not in index:
                raise ValueError(
                    f"'{self.name}' holds {value!r}, a category that earlier steps never saw."
                )
        return np.array([index[value] for value in present.tolist()], np.int32)[inverse.ravel()]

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


def describe(name: str, values: np.ndarray, kind: str | None = None) -> Field:
    """The field for an array: one-dimensional integers, booleans and text are categories."""
    check_kind(name, kind)
    shape = values.shape[1:]
    if kind == PIXELS:
        return Field(name, shape, pixels=True)
    is_text = values.dtype.kind == "U"
    if math.prod(shape) > 1:
        if kind == CATEGORICAL or is_text:
            raise ValueError(
                f"'{name}' has shape {shape} for each example, but a category is one value. "
                "Give each column a name of its own."
            )
        return Field(name, shape)
    if kind == CONTINUOUS:
        return Field(name, shape)
    distinct = np.unique(values)
    doubt = None
    if kind is None and not is_text and (shape or values.dtype.kind == "f"):
        whole = len(distinct) <= 20 and np.array_equal(distinct, np.round(distinct * 1.0))
        if len(distinct) == 2 or (whole and len(distinct) > 2):
            doubt = _doubt(name, f"has only {len(distinct)} values", CONTINUOUS, CATEGORICAL)
        return Field(name, shape, None, doubt)
    if len(distinct) > MAX_CATEGORIES:
        raise ValueError(
            f"'{name}' has {len(distinct):,} categories; the limit is {MAX_CATEGORIES:,}. If it "
            f"is a number, pass kinds={{{name!r}: '{CONTINUOUS}'}}; if it is an ID, leave it out."
        )
    if kind is None and not is_text and len(distinct) > _MANY_INTEGERS:
        doubt = _doubt(name, f"has {len(distinct):,} different integers", CATEGORICAL, CONTINUOUS)
    return Field(name, shape, tuple(distinct.tolist()), doubt)


def _doubt(name: str, reason: str, taken: str, other: str) -> str:
    return (
        f"'{name}' {reason} and was read as {taken}. Pass kinds={{{name!r}: '{other}'}} to "
        f"change that, or '{taken}' to confirm it."
    )
