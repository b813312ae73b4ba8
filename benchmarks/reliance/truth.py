"""The true information in a problem, by enumeration or in closed form. It uses none of pij."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import entr

Value = Callable[[frozenset[int]], float]  # I(y; the concepts at those places)


@dataclasses.dataclass(frozen=True)
class Problem:
    """Sampled rows, and each concept's true figures, with `nats` only where it has one value."""

    concepts: dict[str, np.ndarray]
    y: np.ndarray
    truth: dict[str, dict[str, float]]
    groups: np.ndarray | None = None


def figures(value: Value, count: int) -> list[dict[str, float]]:
    """`alone`, `unique` and `share` of each concept, from their definitions."""
    value, every = functools.cache(value), frozenset(range(count))

    def share(i: int) -> float:
        return (
            sum(
                (value(frozenset(some) | {i}) - value(frozenset(some))) / math.comb(count - 1, size)
                for size in range(count)
                for some in itertools.combinations(every - {i}, size)
            )
            / count
        )

    found = [
        {
            "alone": value(frozenset({i})),
            "unique": value(every) - value(every - {i}),
            "share": share(i),
        }
        for i in range(count)
    ]
    return [{kind: nats * (nats > 1e-11) for kind, nats in one.items()} for one in found]


def enumerated(weights: np.ndarray, odds: np.ndarray) -> list[dict[str, float]]:
    """From the joint distribution of the concepts, and p(y | concepts) on a further axis."""
    joint, count = weights[..., None] * odds, weights.ndim

    def value(some: frozenset[int]) -> float:
        kept = joint.sum(axis=tuple(set(range(count)) - some)).reshape(-1, joint.shape[-1])
        return float(entr(kept.sum(axis=0)).sum() + entr(kept.sum(axis=1)).sum() - entr(kept).sum())

    return figures(value, count)


def needed(weights: np.ndarray, odds: np.ndarray, axis: int) -> tuple[float, int]:
    """The entropy and the number of the groups of one concept's values that y tells apart."""
    slices = np.moveaxis(odds, axis, 0).reshape(odds.shape[axis], -1).round(12)
    numbers: dict[bytes, int] = {}
    groups = [numbers.setdefault(one.tobytes(), len(numbers)) for one in slices]
    shares = np.moveaxis(weights, axis, 0).reshape(len(slices), -1).sum(axis=1)
    return float(entr(np.bincount(groups, shares)).sum()), len(numbers)


def gaussian(covariance: np.ndarray, slopes: np.ndarray, noise: float) -> list[dict[str, float]]:
    """For y = slopes · x + Gaussian noise of that variance, with x Gaussian."""
    total = slopes @ covariance @ slopes + noise

    def value(some: frozenset[int]) -> float:
        at: Sequence[int] = sorted(some)
        links = (covariance @ slopes)[at]
        return -np.log1p(-links @ np.linalg.solve(covariance[np.ix_(at, at)], links) / total) / 2

    return figures(value, len(slopes))
