"""Explanations as their libraries give them, brought to [n, ...] or [n, classes, ...]."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pij._base.doubt import Doubt
from pij._inputs import containers
from pij._inputs.fields import as_array
from pij.infoexplain._decoding.columns import unwrapped

_CANCELS = 1e-4  # A sum below this share of the largest entry counts as zero.
_CLEARLY = 0.1  # The lead in accuracy that one choice of class axis needs over the other.
_ASK = "Pass class_axis=1 if the classes come first, or class_axis=-1 if last, as SHAP has them."


class Shaped(NamedTuple):
    """An explanation, with any class axis second. Named columns are left as they came."""

    values: Any
    has_classes: bool = False
    doubts: Sequence[Doubt] = ()


def is_several(values: Any, rows: int) -> bool:
    """Whether `values` is a list of whole arrays, and not a list of rows."""
    listed = isinstance(values, list | tuple) and 0 < len(values) != rows
    return listed and all(
        is_several(one, rows) or getattr(one, "shape", ())[:1] == (rows,) for one in values
    )


def joined(name: str, arrays: Sequence[Any]) -> np.ndarray:
    """The arrays of several inputs, side by side."""
    each = [as_array(name, one) for one in arrays]
    return each[0] if len(each) == 1 else np.hstack([one.reshape(len(one), -1) for one in each])


def shaped(
    name: str, values: Any, like: tuple[int, ...] | None, y: np.ndarray, axis: int | None
) -> Shaped:
    """Finds an explanation's class axis from x's example shape `like`, decisions `y`, or `axis`."""
    if containers.has_columns(values):
        return Shaped(values)
    if is_several(values, len(y)):
        return _of_several(name, values, like, y, axis)
    array = as_array(name, unwrapped(values))
    shape = array.shape[1:]
    if axis is None and np.ndim(getattr(values, "base_values", 0)) == 2 and shape != like:
        axis = -1  # SHAP's own object says that it has several outputs.
    if len(shape) < 2 or shape == like or array.dtype.kind == "U" or len(array) != len(y):
        return Shaped(array)
    if axis is not None:
        return Shaped(np.moveaxis(array, axis, 1), True)
    if (
        shape[:-1] == like
        and shape[1:] != like
        and shape[-1] > y.max() + 1
        and not _cancels(np.moveaxis(array, -1, 1))
    ):
        raise ValueError(
            f"'{name}' has {shape[-1]:,} values for each feature, and the decisions have only "
            f"{y.max() + 1} classes. If those are an embedding's, sum over that axis. If they are "
            "classes, pass class_axis=-1."
        )
    first, last = array, np.moveaxis(array, -1, 1)
    if like is not None and (shape[1:] == like) != (shape[:-1] == like):
        return Shaped(first if shape[1:] == like else last, True)
    if like is not None and shape[1:] != like:
        return Shaped(array)
    for one in (first, last):
        if 1 < one.shape[1] <= y.max() + 1 and _cancels(one):
            return Shaped(one, True)
    if like is None and not (len(shape) == 2 and shape[-1] == y.max() + 1):
        return Shaped(array)
    # The default is that classes come first or are absent. Check whether they fit better last.
    leads = _accuracy(last, y) - _accuracy(first if like else array[:, None], y)
    seen = f"'{name}' has the shape {list(array.shape)}, in which the class axis is ambiguous."
    if leads > _CLEARLY and like is not None:
        raise ValueError(f"{seen} {_ASK}")
    taken = "to come first" if like else "not to be there"
    doubt = Doubt("class_axis", f"{seen} It was taken {taken}. {_ASK}")
    return Shaped(array, like is not None, [doubt] if leads > -_CLEARLY else [])


def _of_several(
    name: str, values: Any, like: tuple[int, ...] | None, y: np.ndarray, axis: int | None
) -> Shaped:
    """Shapes a tuple with an array for each input (Captum), or a list for each class (SHAP)."""
    if isinstance(values, tuple) and len(values) == 2 and np.ndim(values[1]) == 1:
        main = joined(name, values[0] if is_several(values[0], len(y)) else values[:1])
        if main.ndim > 1 and (like is None or main[0].size + 1 != np.prod(like)):
            values = (main,)  # The second is Captum's error of convergence.
    each = [joined(name, one) if is_several(one, len(y)) else as_array(name, one) for one in values]
    if len(each) == 1:
        return shaped(name, each[0], like, y, axis)
    shapes = {one.shape[1:] for one in each}
    if shapes == {like} or (len(shapes) == 1 and like is None and isinstance(values, list)):
        return Shaped(np.stack(each, axis=1), True)
    return Shaped(joined(name, each))


def _cancels(by_class: np.ndarray) -> bool:
    return bool(np.abs(by_class.sum(axis=1)).max() < _CANCELS * np.abs(by_class).max())


def _accuracy(by_class: np.ndarray, y: np.ndarray) -> float:
    """The accuracy for y of the class with the largest sum, or of a lone sum cut at its median."""
    sums = by_class.reshape(*by_class.shape[:2], -1).sum(axis=2)
    guess = sums.argmax(axis=1) if sums.shape[1] > 1 else sums[:, 0] > np.median(sums)
    return accounts_for(guess, y)


def accounts_for(guess: np.ndarray, y: np.ndarray) -> float:
    """The share of the classes y that the best renaming of the guesses gets right."""
    table = np.zeros((int(guess.max()) + 1, y.max() + 1))
    np.add.at(table, (guess.astype(int), y), 1)
    return float(table.max(axis=1).sum() / len(y))
