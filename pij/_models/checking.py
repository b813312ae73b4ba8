"""The proof that what pij reads from a model is what the user's own call gives.

pij runs rows in batches, often padded, and sometimes by a shorter way than the model's own. Every
verb that runs a model first compares that with the own call on some rows, each alone.
"""

from collections.abc import Callable

import numpy as np

from pij._models.model import Model
from pij._models.rows import Rows

ROWS = 6
_SPREAD = 0.05  # Of the outputs' deviation. A quantised model differs by nearly that between calls.

Read = Callable[[np.ndarray], np.ndarray]  # From some row numbers to [rows, ...].


def check_model(model: Model, x: Rows, rows: np.ndarray, read: Read | None = None) -> None:
    """Checks a model's outputs on a few of those rows, or else what `read` takes from it."""
    some = rows[:ROWS]
    if x.lengths is not None:  # Padding shows in the shortest row, and truncation in the longest.
        lengths = x.lengths[rows]
        some = np.unique([*some[:-2], rows[lengths.argmin()], rows[lengths.argmax()]])
    model.settle(x, rows)
    if read is not None:
        return check(read, some, model.rounding)

    def outputs(rows: np.ndarray) -> np.ndarray:
        batches = list(x.batches(rows, model.options.batch))
        every = np.concatenate([model.raw(x, rows[places]) for places in batches])
        return every[np.argsort(np.concatenate(batches))]

    return check(outputs, some, model.rounding, lambda row: model.own(x, row), model.own_call)


def check(
    read: Read,
    rows: np.ndarray,
    rounding: float = Model.rounding,
    own: Callable[[int], np.ndarray] | None = None,
    what: str = "the model",
) -> None:
    """Refuses, with the cause, unless `read` gives for the rows together what `own` gives for each.

    The default for `own` is `read` on that row alone. Where it gives NaN it does not say.
    """
    together = read(rows).astype(float)
    real = np.where(np.isfinite(together), together, 0)
    allowed = _SPREAD * real.std(axis=0).max() + rounding * np.abs(real).max() + 1e-6

    def apart(one: np.ndarray, other: np.ndarray) -> bool:
        if one.shape != other.shape:
            return True
        known = np.isfinite(one) & np.isfinite(other)
        return bool((np.abs(one[known] - other[known]) > allowed).any())

    for place, row in enumerate(rows.tolist()):
        single = rows[place : place + 1]
        if not apart(read(single)[0] if own is None else own(row), together[place]):
            continue
        if apart(read(rows), together):
            cause = (
                f"Twice on the same rows, {what} gives different outputs. Put it in evaluation "
                "mode, and turn off any dropout, sampling or random transform of the input."
            )
        elif apart(read(single)[0], together[place]):
            cause = (
                f"Alone and in a batch, {what} gives other outputs for the same rows, such as row "
                f"{row:,}. Put it in evaluation mode: it must use no statistics of the batch, and "
                "must ignore padding."
            )
        else:
            cause = (
                f"For row {row:,}, {what} gives another answer than pij reads from its network, so "
                "it does something of its own before or after. Pass a function that calls it."
            )
        raise ValueError(cause)
