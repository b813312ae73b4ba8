"""Sampling error of a mean over rows that may come in groups."""

from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """Means and their standard errors, of one shape."""

    mean: np.ndarray
    error: np.ndarray

    def exceeds(self, threshold: float | np.ndarray, errors: float = 3.0) -> np.ndarray:
        """Where the mean is above the threshold, and too far above zero to be chance."""
        return (self.mean > threshold) & (self.mean > errors * self.error)

    def interval(self, low: float = -np.inf, high: float = np.inf) -> np.ndarray:
        """The 95% interval, shape [..., 2], kept within what is possible."""
        return np.clip(self.mean[..., None] + [-1.96, 1.96] * self.error[..., None], low, high)


def estimate(values: np.ndarray, groups: np.ndarray) -> Estimate:
    """The mean of [..., rows], with an error that counts each group as one observation."""
    index = np.unique(groups, return_inverse=True)[1]
    count = index.max() + 1
    mean = values.mean(axis=-1)
    centred = (values - mean[..., None]).reshape(-1, len(index))
    squares = np.array([np.sum(np.bincount(index, row) ** 2) for row in centred])
    error = np.sqrt(squares * count / (count - 1)) if count > 1 else np.full_like(squares, np.inf)
    return Estimate(np.asarray(mean), error.reshape(np.shape(mean)) / len(index))
