"""The 95% intervals of a mean, a proportion and a bootstrap, for rows that may come in groups.

Each assumes that the groups are independent draws, and nothing about the rows within a group.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pij._base.constants import STANDARD_ERRORS
from pij._base.estimate import Estimate


def student(freedom: float, tail: float = 0.025) -> float:
    """The value that Student's t exceeds with the chance `tail`."""
    return float(-special.stdtrit(max(freedom, 1), tail))


def effective(sizes: np.ndarray) -> float:
    """How many equal groups would tell as much as some of these sizes (Kish 1965)."""
    return float(sizes.sum()) ** 2 / float(np.square(sizes, dtype=float).sum())


def jackknife(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A mean's standard error, from each group's part [..., groups] in its residuals.

    A large group draws the mean towards itself, which hides its residual. So each is left out in
    turn. For equal groups that is Liang and Zeger's (1986) error.
    """
    if (count := np.count_nonzero(sizes)) < 2:
        return np.full(sums.shape[:-1], np.inf)
    squares = np.square(sums) @ (1 - sizes / sizes.sum()) ** -2.0
    return np.sqrt(squares * (count - 1) / count)


def margin(error: Any, groups: float, spread: Any, tail: float = 0.025) -> Any:
    """Half of a mean's interval, for an outcome whose standard deviation is at most `spread`.

    A few rows often agree by chance, and their own error is then zero. So, as in Wilson's (1927)
    interval, t² more rows may have been missed, each off by twice the spread.
    """
    t = student(groups - 1, tail)
    return np.hypot(t * error, t**2 * 2 * spread / (groups + t**2))


class Mean(NamedTuple):
    """Means and their standard errors, of one shape. `groups` is as in `effective`."""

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
    """The mean of [..., rows], with a cluster-robust error. Groups are numbered from 0."""
    sizes = np.bincount(groups)
    mean = np.asarray(np.average(values, axis=-1, weights=weights))
    centred = (values - mean[..., None]).reshape(-1, len(groups))
    if weights is not None:
        centred *= weights / weights.mean()
    error = np.array([jackknife(np.bincount(groups, row), sizes) for row in centred])
    return Mean(mean, error.reshape(mean.shape) / len(groups), effective(sizes))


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
