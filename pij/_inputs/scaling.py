"""Brings continuous arrays to the scale on which networks train well."""

from typing import NamedTuple

import numpy as np

_BLOCK_VALUES = 4_000_000
_FOREIGN = 30


class Scaling(NamedTuple):
    """A shift and a scale for each column, in double precision so that timestamps survive."""

    mean: np.ndarray
    scale: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Standardises [..., n, columns], a block at a time to avoid a copy in double precision."""
        result = np.empty(values.shape, np.float32)
        step = max(_BLOCK_VALUES // values.shape[-1], 1)
        for first in range(0, values.shape[-2], step):
            block = np.s_[..., first : first + step, :]
            result[block] = (values[block] - self.mean) / self.scale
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


def fit(values: np.ndarray, shared: bool = False) -> Scaling:
    """Centres each column of [n, columns], and gives it unit variance.

    Pixels share one scale instead, or a corner that is almost never lit would count as much as
    the centre. Flattened pixels are known by many of their columns spanning the whole range.
    """
    mean = values.mean(axis=0, dtype=np.float64)
    blocks = np.array_split(values, -(-values.size // _BLOCK_VALUES))
    variance = sum(np.sum((block - mean) ** 2, axis=0) for block in blocks) / len(values)
    low, high = values.min(axis=0), values.max(axis=0)
    variance = np.where(low == high, 0.0, variance)
    spans_all = (low == low.min()) & (high == high.max())
    if shared or (len(mean) >= 16 and spans_all.mean() >= 0.25):
        variance = np.full_like(variance, variance.mean())
    return Scaling(mean, np.sqrt(np.where(variance > 0, variance, 1.0)))
