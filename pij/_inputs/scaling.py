"""Brings continuous arrays to the scale on which networks train well."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pij._base.sampling import blocks, spread_over

_FENCE_VALUES = 1_000_000
_FOREIGN = 30
# Deviations. A value further out is pulled in to this, or it would swamp the others.
OUTLIER = 30.0
_SWAMPED = 9  # Outliers that multiply a variance by so much are left out of it.


class Scaling(NamedTuple):
    """A shift and a scale for each column, in double precision so that timestamps survive."""

    mean: np.ndarray
    scale: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Standardises [..., n, columns], a block at a time to avoid a copy in double precision."""
        result = np.empty(values.shape, np.float32)
        for rows in blocks(values.swapaxes(0, -2)):
            block = np.s_[..., rows, :]
            result[block] = np.clip((values[block] - self.mean) / self.scale, -OUTLIER, OUTLIER)
        return result

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.mean

    def is_foreign(self, values: np.ndarray) -> bool:
        """Whether most of [n, columns] lies far outside the fitted range, or all has shrunk.

        This catches pixels of 0 to 255 given for 0 to 1, and the reverse.
        """
        distances = np.sqrt(np.mean(((values - self.mean) / self.scale) ** 2, axis=1))
        # A column that was constant has a stand-in scale of one, which says nothing of its size.
        size = np.sqrt(np.mean(self.mean**2 + self.scale**2 * (self.scale != 1)))
        # The rows of a narrow field can all be small by chance.
        shrunk = values.shape[1] >= 16 and 0 < np.abs(values).max() < size / _FOREIGN
        return bool(np.median(distances) > _FOREIGN or shrunk)


def fences(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of each column of [n, ...] beyond which a value is an outlier.

    They lie 3 times the span of the middle 96% outside it: 14 deviations out, for a Gaussian. A
    column that is almost always one value has none, since its few others are all that it says.
    """
    low, high = np.quantile(
        spread_over(values, max(_FENCE_VALUES // values[0].size, 500)).astype(np.float64),
        [0.02, 0.98],
        axis=0,
    )
    reach = np.where(high > low, 3 * (high - low), np.inf)
    return low - reach, high + reach


def fit(values: np.ndarray, shared: bool = False) -> Scaling:
    """Centres each column of [n, columns], and gives it unit variance.

    Pixels share one scale instead, or a corner that is almost never lit would count as much as
    the centre. Flattened pixels are known by many of their columns spanning the whole range.
    """
    low, high = values.min(axis=0), values.max(axis=0)
    spans_all = (low == low.min()) & (high == high.max())
    shared = shared or (len(low) >= 16 and spans_all.mean() >= 0.25)
    mean, variance = _moments(values, low, high, shared)
    # One column's few bright pixels are no outliers, so pixels are judged all together.
    inner, outer = fences(spread_over(values, 200).reshape(-1, 1) if shared else values)
    if np.any((low < inner) | (high > outer)):
        tame_mean, tame = _moments(
            values, np.clip(low, inner, outer), np.clip(high, inner, outer), shared
        )
        swamped = variance > _SWAMPED * tame
        mean, variance = np.where(swamped, tame_mean, mean), np.where(swamped, tame, variance)
    return Scaling(mean, np.sqrt(np.where(variance > 0, variance, 1.0)))


def _moments(
    values: np.ndarray, low: np.ndarray, high: np.ndarray, shared: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each column, once it is kept within those ends."""

    def total(term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        parts = (term(np.clip(values[rows], low, high)) for rows in blocks(values))
        return np.sum([part.sum(axis=0, dtype=np.float64) for part in parts], axis=0)

    mean = total(np.asarray) / len(values)
    variance = total(lambda part: (part - mean) ** 2) / len(values)
    variance = np.where(low == high, 0.0, variance)
    return mean, np.full_like(variance, variance.mean()) if shared else variance
