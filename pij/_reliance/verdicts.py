"""What is known of one concept, and the verdict that follows from it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._base.estimate import UNKNOWN, Estimate
from pij._reliance.gains import Gain
from pij._stats.uncertainty import Mean

USED, UNUSED, CANNOT_TELL = "used", "unused", "cannot tell"

# These define the words. None is an allowance for error.
LEVEL = 0.05  # The family-wise error rate: the probability that any null concept is called used.
SMALL_SHARE = 0.05  # Of the most that `unique` could be, or of a number's variance.
SUFFICIENT = 0.1  # The others suffice if they leave under this share of the target's variance.
FEW_ROWS_APART = 30  # With fewer, a concept that changed one answer in ten could go unseen.
_NO_ROWS_APART = 3


class Finding(NamedTuple):
    """About one concept.

    Attributes:
        gain: Behind `unique`.
        p_value: That it adds nothing, before any correction for many concepts.
        negligible: Whether the others are shown to suffice, and what it adds to be small.
        rows, shared: As in `Overlap`.
    """

    alone: Estimate
    unique: Estimate
    share: Estimate
    gain: Gain
    p_value: float
    negligible: bool
    rows: int
    shared: Mean


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values corrected for their number by Holm's (1979) step-down method."""
    order, corrected = np.argsort(p_values, kind="stable"), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(
        np.take(p_values, order) * np.arange(len(order), 0, -1)
    )
    return np.minimum(corrected, 1.0).tolist()


def verdict(found: Finding, p_value: float) -> tuple[str, Estimate]:
    """The verdict at a corrected p-value, and `unique` as it is reported."""
    if found.rows < _NO_ROWS_APART:
        return CANNOT_TELL, UNKNOWN
    if p_value <= LEVEL:
        return USED, found.unique
    cleared = found.negligible and found.rows >= FEW_ROWS_APART
    return UNUSED if cleared else CANNOT_TELL, found.unique._replace(low=0.0)
