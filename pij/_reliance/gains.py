"""Differences between losses, which are nats about the target, and their intervals."""

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from pij._base.estimate import Estimate
from pij._counting.cells import Cells
from pij._reliance.entropy import Loss
from pij._stats.uncertainty import effective, jackknife, student

Coalition = frozenset[int]

_MOST_EXACT = 5  # Concepts whose every subset is fitted. More are taken in random orders.
_ORDERS = 3  # Each is also taken backwards.


class Gain(NamedTuple):
    """Nats, with what is needed to pair them with other nats from the same rows.

    Attributes:
        influence: What each row adds to `value`, beyond the average row.
        below, above: As in `Loss`.
    """

    value: float
    influence: np.ndarray
    below: float
    above: float

    @classmethod
    def of(cls, terms: Iterable[tuple[float, Loss]]) -> "Gain":
        """The sum of some losses, each times a weight."""
        weights, losses = zip(*terms, strict=True)
        rows, below, above = np.zeros(len(losses[0].rows)), 0.0, 0.0
        for weight, loss in zip(weights, losses, strict=True):
            rows += weight * loss.rows
            down, up = (loss.below, loss.above) if weight > 0 else (loss.above, loss.below)
            below, above = below + abs(weight) * down, above + abs(weight) * up
        value = float(rows.mean())
        return cls(value, (rows - value).astype(np.float32) / len(rows), below, above)

    @classmethod
    def mean(cls, gains: Sequence["Gain"]) -> "Gain":
        value, influence, below, above = (np.mean(one, axis=0) for one in zip(*gains, strict=True))
        return cls(float(value), influence, float(below), float(above))

    def _draws(self, groups: Cells | None) -> float:
        return len(self.influence) if groups is None else effective(groups.counts())

    def reach(self, groups: Cells | None, tail: float = 0.025) -> tuple[float, float]:
        """How far the interval goes down and up: Student's t, with the bias as a second error.

        The variance is cluster-robust. A further t² / n allows for what is too rare to have been
        drawn, as in Wilson's interval.
        """
        rows = len(self.influence)
        if (rows if groups is None else groups.size) < 2:
            return math.inf, math.inf
        variance = apart = float(np.einsum("i,i", self.influence, self.influence))
        if groups is not None:
            variance = float(jackknife(groups.sums(self.influence[None])[0], groups.counts())) ** 2
        count = self._draws(groups)
        t = student(count - 1, tail)
        unseen = t**2 / count if apart < 1e-20 else t**2 / rows * max(variance / apart, 1.0)
        down, up = (math.sqrt(t**2 * variance + side**2) for side in (self.below, self.above))
        return float(down + unseen / 2), float(up + unseen)

    def estimate(self, groups: Cells | None, most: float) -> Estimate:
        """For nats that lie between 0 and `most`."""
        down, up = self.reach(groups)
        value = max(self.value, 0.0)
        low, high = np.clip([self.value - down, value + up], 0.0, most).tolist()
        return Estimate(min(value, high), low, high)

    def p_value(self, groups: Cells | None) -> float:
        """Of a one-sided t test that it is no more than its bias could make it."""
        count = self._draws(groups)
        if self.value <= self.below or count < 2:
            return 1.0
        t = self.value / self._replace(below=0.0).reach(groups)[0] * student(count - 1)
        return float(special.stdtr(count - 1, -t * math.sqrt(1 - (self.below / self.value) ** 2)))


def shapley(loss: Callable[[Coalition], Loss], players: Sequence[int]) -> dict[int, Gain]:
    """What each player gains on joining, averaged over the orders in which they could join.

    That is its Shapley value, as in SAGE (Covert, Lundberg and Lee 2020).
    """
    count = len(players)
    if count <= _MOST_EXACT:
        return {p: _sum(loss, _exact(p, players)) for p in players}
    rng = np.random.RandomState(0)
    drawn = [rng.permutation(players).tolist() for _ in range(_ORDERS)]
    steps: dict[int, list[Gain]] = collections.defaultdict(list)
    for order in (way for one in drawn for way in (one, one[::-1])):
        for place, player in enumerate(order):
            steps[player].append(_step(loss, frozenset(order[:place]), player))
    gains = {}
    for player, each in steps.items():
        mean = Gain.mean(each)
        pairs = np.reshape([gain.value for gain in each], (-1, 2)).mean(axis=1)
        # Joining first and last are known. They show a spread that a few orders may all miss.
        first_and_last = frozenset[int](), frozenset(players) - {player}
        ends = [_step(loss, before, player).value for before in first_and_last]
        spread = max(np.std(pairs, ddof=1), np.ptp([*ends, *pairs]) / 4)
        doubt = student(len(pairs)) * spread / np.sqrt(len(pairs))
        below, above = np.hypot([mean.below, mean.above], doubt)
        gains[player] = mean._replace(below=below, above=above)
    return gains


def _step(loss: Callable[[Coalition], Loss], before: Coalition, player: int) -> Gain:
    return _sum(loss, {before: 1.0, before | {player}: -1.0})


def _sum(loss: Callable[[Coalition], Loss], weights: Mapping[Coalition, float]) -> Gain:
    return Gain.of((weight, loss(coalition)) for coalition, weight in weights.items())


def _exact(player: int, players: Sequence[int]) -> dict[Coalition, float]:
    others, weights = [p for p in players if p != player], dict[Coalition, float]()
    for size in range(len(players)):
        for before in map(frozenset, itertools.combinations(others, size)):
            weight = 1 / (len(players) * math.comb(len(others), size))
            weights |= {before: weight, before | {player}: -weight}
    return weights
