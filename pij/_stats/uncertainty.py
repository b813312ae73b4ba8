"""The 95% intervals of a mean, a proportion and a bootstrap, for rows that may come in groups.

Each assumes that the groups are independent draws, and nothing about the rows within a group.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from pij._base.constants import STANDARD_ERRORS
from pij._base.estimate import Estimate


def student(freedom: float, tail: float = 0.025) -> float:
    """The value that Student's t exceeds with the chance `tail`."""
    return float(-special.stdtrit(max(freedom, 1), tail))


class Mean(NamedTuple):
    """Means and their standard errors, of one shape. `groups` counts the independent draws."""

    mean: np.ndarray
    error: np.ndarray
    groups: float = np.inf

    def exceeds(self, threshold: float | np.ndarray, errors: float = STANDARD_ERRORS) -> np.ndarray:
        """Where the mean is above the threshold, and too far above zero to be chance."""
        return (self.mean > threshold) & (self.mean > errors * self.error)

    def interval(self, low: float = -np.inf, high: float = np.inf) -> np.ndarray:
        """mean ± t × error on groups - 1 degrees of freedom, shape [..., 2], clipped."""
        t = student(self.groups - 1)
        return np.clip(self.mean[..., None] + [-t, t] * self.error[..., None], low, high)

    def proportion_interval(self, tail: float = 0.025) -> np.ndarray:
        """Wilson's (1927) interval for a mean in [0, 1], shape [..., 2]. It has a width at 0 and 1.

        It is (p + e/2 ± √(t² error² + e²/4)) / (1 + e), with e = t² / n and the effective sample
        size n = p (1 - p) / error² (Kish 1965). A rare kind of group may not have been drawn at
        all, so it is widened to hold the same with n cut to the count of groups.
        """
        t, p = student(self.groups - 1, tail), self.mean
        error = np.minimum(self.error, 1e6)  # That of a single group is infinite.
        inverse = error**2 / np.maximum(p * (1 - p), 1e-12)
        extra = t**2 * np.stack([inverse, np.maximum(inverse, 1 / self.groups)])
        half = np.hypot(t * error, extra / 2)
        low, high = ((p + extra / 2 + side) / (1 + extra) for side in (-half, half))
        return np.stack([np.clip(low.min(axis=0), 0, p), np.clip(high.max(axis=0), p, 1)], axis=-1)


def estimate(values: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None) -> Mean:
    """The mean of [..., rows], with a cluster-robust standard error (Liang and Zeger 1986).

    For n rows in G groups, numbered from 0, error² = G / (G - 1) × Σ (a group's residuals)² / n².
    """
    count = int(np.count_nonzero(np.bincount(groups)))
    mean = np.asarray(np.average(values, axis=-1, weights=weights))
    centred = (values - mean[..., None]).reshape(-1, len(groups))
    if weights is not None:
        centred *= weights / weights.mean()
    squares = np.array([np.sum(np.bincount(groups, row) ** 2) for row in centred])
    error = np.sqrt(squares * count / (count - 1)) if count > 1 else np.full_like(squares, np.inf)
    return Mean(mean, error.reshape(mean.shape) / len(groups), count)


def bootstrap_counts(groups: np.ndarray, resamples: int, rng: np.random.Generator) -> np.ndarray:
    """How often each row is drawn, [1 + resamples, rows]: once, and then with its whole group."""
    distinct, owners = np.unique(groups, return_inverse=True)
    size = len(distinct)
    drawn = rng.multinomial(size, np.full(size, 1 / size), resamples)
    return np.vstack([np.ones(size), drawn])[:, owners]


def bootstrap_interval(statistics: np.ndarray) -> Estimate:
    """The percentile interval (Efron 1979), from a statistic for each row of `bootstrap_counts`."""
    value, (low, high) = float(statistics[0]), np.quantile(statistics[1:], [0.025, 0.975]).tolist()
    return Estimate(value, min(low, value), max(high, value))
