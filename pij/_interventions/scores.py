"""How far an output has moved: whether the decision flipped, and the divergence in nats."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from pij._base.estimate import UNKNOWN, Estimate
from pij._stats import uncertainty

MOST = np.array([1.0, math.log(2)])  # That flips and nats can be.
_Z = 1.96


class Effect(NamedTuple):
    flips: Estimate
    nats: Estimate


NO_ANSWER = Effect(UNKNOWN, UNKNOWN)


def moved(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For logits [rows, classes], each row's flip and Jensen-Shannon divergence: [2, rows]."""
    p, q = special.softmax(before, axis=1), special.softmax(after, axis=1)
    nats = (special.entr((p + q) / 2) - (special.entr(p) + special.entr(q)) / 2).sum(axis=1)
    return np.stack([before.argmax(axis=1) != after.argmax(axis=1), np.maximum(nats, 0)])


def sampled(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The means of [2, rows] with Wilson's interval, which has a width at 0 and 1 too: [2, 3]."""
    mean, error = uncertainty.estimate(scores / MOST[:, None], groups)
    extra = _Z**2 / len(np.unique(groups))
    centre, half = mean + extra / 2, np.sqrt((_Z * error) ** 2 + extra**2 / 4)
    ends = (centre - half) / (1 + extra), (centre + half) / (1 + extra)
    return np.stack([mean, *ends], axis=1) * MOST[:, None]


def effect(figures: np.ndarray) -> Effect:
    """From [2, 3], within what is possible and with each value inside its interval."""
    within = np.clip(figures, 0, MOST[:, None]).tolist()
    return Effect(*(Estimate(v, min(low, v), max(high, v)) for v, low, high in within))


def of_rows(scores: np.ndarray, groups: np.ndarray) -> Effect:
    return effect(sampled(scores, groups))
