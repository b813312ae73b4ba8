"""A model's decisions, as classes 0…K−1."""

import numpy as np
from numpy.typing import ArrayLike

from pij._inputs.fields import as_array, check_finite
from pij._inputs.whole_numbers import MAX_CLASSES


def as_decisions(decisions: ArrayLike, name: str = "decisions") -> np.ndarray:
    """Checks that there is one class for each row, and returns them unchanged as an array."""
    array = as_array(name, decisions)
    check_finite(name, array)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1 or (array.dtype.kind == "f" and np.any(array % 1)):
        raise ValueError(
            f"'{name}' must be the class that the model chose for each row, not scores of shape "
            f"{array.shape}. Take the argmax of logits, or threshold probabilities."
        )
    return array


def number(decisions: np.ndarray, name: str = "decisions") -> tuple[np.ndarray, np.ndarray]:
    """The distinct classes, and each row's index among them."""
    classes, index = np.unique(decisions, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"The model only ever gives one class, {classes[0].item()!r}, so '{name}' holds "
            "nothing to recover. Give rows on which it decides differently."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"'{name}' has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    return classes, index
