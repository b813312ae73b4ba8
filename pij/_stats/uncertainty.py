"""Sampling error of a mean over rows that may come in groups."""

from typing import NamedTuple

import numpy as np

from pij._base.constants import STANDARD_ERRORS


class Mean(NamedTuple):
    """Means and their standard errors, of one shape."""

    mean: np.ndarray
    error: np.ndarray

    def exceeds(self, threshold: float | np.ndarray, errors: float = STANDARD_ERRORS) -> np.ndarray:
        """Where the mean is above the threshold, and too far above zero to be chance."""
        return (self.mean > threshold) & (self.mean > errors * self.error)

    def interval(self, low: float = -np.inf, high: float = np.inf) -> np.ndarray:
        """The 95% interval, shape [..., 2], kept within what is possible."""
        return np.clip(self.mean[..., None] + [-1.96, 1.96] * self.error[..., None], low, high)


def estimate(values: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None) -> Mean:
    """The mean of [..., rows], with an error that counts each group, numbered from 0, once."""
    count = np.count_nonzero(np.bincount(groups))
    mean = np.asarray(np.average(values, axis=-1, weights=weights))
    centred = (values - mean[..., None]).reshape(-1, len(groups))
    if weights is not None:
        centred *= weights / weights.mean()
    squares = np.array([np.sum(np.bincount(groups, row) ** 2) for row in centred])
    error = np.sqrt(squares * count / (count - 1)) if count > 1 else np.full_like(squares, np.inf)
    return Mean(mean, error.reshape(mean.shape) / len(groups))
