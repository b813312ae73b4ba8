"""An explanation's attribution for each entry of x, and which outputs it is about."""

from typing import Any

import numpy as np

from pij._inputs import containers
from pij._inputs.fields import as_array
from pij.infoexplain._faithfulness.inputs import Inputs


def entries(values: Any, has_classes: bool, inputs: Inputs, rows: np.ndarray) -> np.ndarray | None:
    """[rows, classes or 1, entries], or None if it is not attributions of x."""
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
