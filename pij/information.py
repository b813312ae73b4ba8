"""Entropy, exact mutual information, and bounds where it has no closed form.

Everything is in nats. These are the figures that get published, so they are computed in NumPy
with double precision, where no device's reduced-precision arithmetic can bend them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["Bounds", "contrastive_bounds", "entropy", "mutual_information"]


class Bounds(NamedTuple):
    """An interval for an amount of information. The ends are equal where it is exact."""

    lower: float
    upper: float


def entropy(weights: ArrayLike) -> np.ndarray:
    """The plug-in Shannon entropy H = -Σ p ln p (Shannon 1948), along the last axis.

    Args:
        weights: Probabilities or counts, shape [..., outcomes].

    Returns:
        Nats, shape [...].

    Example:
        >>> pij.information.entropy([[1, 1], [3, 1]]).round(3)
        array([0.693, 0.562])
    """
    p = np.asarray(weights, np.float64)
    p = p / p.sum(-1, keepdims=True)
    return 0.0 - np.sum(p * np.log(np.where(p > 0, p, 1.0)), axis=-1)


def mutual_information(joint: ArrayLike) -> float:
    """The plug-in estimate I(A; B) = H(A) + H(B) - H(A, B). From few counts it is biased upwards.

    Args:
        joint: Probabilities or counts, shape [values of A, values of B].

    Returns:
        Nats.

    Example:
        >>> round(pij.information.mutual_information([[5, 0], [0, 5]]), 3)
        0.693
    """
    table = np.asarray(joint, np.float64)
    return max(float(entropy(table.sum(0)) + entropy(table.sum(1)) - entropy(table.ravel())), 0.0)


def contrastive_bounds(log_density: ArrayLike) -> Bounds:
    """The InfoNCE lower and leave-one-out upper bounds on I(input; code) (Poole et al. 2019).

    Each is the mean over i of ln p(code i | input i) - ln meanⱼ p(code i | input j). The lower one
    cannot exceed ln n, and the upper one leaves out j = i. They assume independent inputs, and hold
    in expectation over the sample.

    Args:
        log_density: log p(code i | input j), where code i was drawn from input i, shape [n, n].

    Returns:
        `Bounds`, in nats.

    Example:
        A code that is its input, one of two values, carries ln 2 = 0.693 nats.

        >>> value = np.arange(1000) % 2
        >>> bounds = pij.information.contrastive_bounds(np.where(value[:, None] == value, 0, -50))
        >>> round(bounds.lower, 3), round(bounds.upper, 3)
        (0.693, 0.694)
    """
    table = np.array(log_density, np.float64)
    n = len(table)
    own = table.diagonal().copy()
    np.fill_diagonal(table, -np.inf)
    peak = table.max(axis=1)
    others = peak + np.log(np.exp(table - peak[:, None]).sum(axis=1))
    return Bounds(
        lower=float(np.mean(own - np.logaddexp(own, others)) + np.log(n)),
        upper=float(np.mean(own - others) + np.log(n - 1)),
    )
