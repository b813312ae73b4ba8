"""The agglomerative information bottleneck (Slonim and Tishby 1999): greedy merging of symbols.

It minimises loss + γ H(code), the objective of the deterministic bottleneck (Strouse and Schwab
2017). Gradient descent alone leaves equivalent symbols apart, which overstates the rate. We assume
that a merged symbol predicts its members' weighted mean, so no merge needs the head retrained.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from pij._base import constants
from pij.information import entropy


@dataclasses.dataclass(frozen=True)
class Evidence:
    """The head's prediction for each example under each symbol of one code.

    Attributes:
        symbols: The symbol of each example, from 0 with none skipped, shape [n].
        predictions: The head's prediction had the example had each symbol, [n, symbols, width].
        truth: Class probabilities or numbers to score them against, [n, width].
        categorical: Whether the loss is log-loss or squared error.
    """

    symbols: np.ndarray
    predictions: np.ndarray
    truth: np.ndarray
    categorical: bool


class Stage(NamedTuple):
    """A grouping of the symbols: the group of each, and the loss and entropy that it has."""

    groups: np.ndarray
    loss: float
    nats: float


class _Groups:
    """The present groups, and the loss of each one's examples were it to join each other one."""

    def __init__(self, evidence: Evidence, groups: np.ndarray) -> None:
        self.evidence = evidence
        self.groups = groups.copy()
        counts = np.bincount(evidence.symbols)
        self.counts = np.bincount(groups, counts, minlength=len(groups))
        self.sums = np.zeros_like(evidence.predictions)
        for symbol, group in enumerate(groups):
            self.sums[:, group] += np.float32(counts[symbol]) * evidence.predictions[:, symbol]
        self.losses = np.zeros((len(groups), len(groups)))
        for group in self.alive:
            self._price_members(group)

    @property
    def alive(self) -> np.ndarray:
        return np.flatnonzero(self.counts)

    @property
    def stage(self) -> Stage:
        loss = self.losses.diagonal()[self.alive].sum() / self.counts.sum()
        return Stage(self.groups.copy(), float(loss), float(entropy(self.counts)))

    def members(self, group: int) -> np.ndarray:
        return np.flatnonzero(self.groups[self.evidence.symbols] == group)

    def joined(self, rows: np.ndarray, group: int) -> np.ndarray:
        """Predictions for a group's rows were it to join each live group, [rows, alive, width]."""
        sums, alive = self.sums[rows], self.alive
        counts = (self.counts[alive] + self.counts[group]).astype(np.float32)
        return (sums[:, alive] + sums[:, group, None]) / counts[:, None]

    def _price_members(self, group: int) -> None:
        rows = self.members(group)
        losses = loss(self.evidence, self.joined(rows, group), rows)
        self.losses[group, self.alive] = losses.sum(axis=0)

    def costs(self) -> np.ndarray:
        """The rise in mean loss from each merge, [alive, alive]."""
        return _both_ways(self.losses[np.ix_(self.alive, self.alive)]) / self.counts.sum()

    def savings(self) -> np.ndarray:
        """The fall in entropy from each merge, [alive, alive]."""
        p = self.counts[self.alive] / self.counts.sum()
        both = p[:, None] + p
        return both * np.log(both) - (p * np.log(p))[:, None] - p * np.log(p)

    def merge_least(self, prices: np.ndarray) -> None:
        """Merges the pair of live groups whose price is least."""
        prices = np.where(np.eye(len(prices), dtype=bool), np.inf, prices)
        kept, gone = self.alive[list(divmod(int(prices.argmin()), len(prices)))]
        self.groups[self.groups == gone] = kept
        self.sums[:, kept] += self.sums[:, gone]
        self.counts[kept] += self.counts[gone]
        self.counts[gone] = 0
        own = self.groups[self.evidence.symbols]
        rows = np.arange(len(own))
        counts = self.counts[own] + self.counts[kept]
        joined = (self.sums[rows, own] + self.sums[:, kept]) / counts[:, None]
        losses = loss(self.evidence, joined[:, None], rows)[:, 0]
        self.losses[:, kept] = np.bincount(own, losses, minlength=len(self.groups))
        self._price_members(kept)


def _both_ways(totals: np.ndarray) -> np.ndarray:
    """The rise in loss from merging a and b, given totals[a, b] over a's examples alone."""
    rise = totals - totals.diagonal()[:, None]
    return rise + rise.T


def loss(evidence: Evidence, predictions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The loss of predictions [rows, options, width] -> [rows, options]."""
    truth = evidence.truth[rows]
    if evidence.categorical:
        logs = np.log(predictions + constants.LEAST_PROBABILITY)
        return -np.einsum("row,rw->ro", logs, truth).astype(np.float64)
    return ((predictions - truth[:, None]) ** 2).mean(axis=-1, dtype=np.float64) / 2


def path(evidence: Evidence) -> list[Stage]:
    """Every stage from no merge to a single symbol, taking the least loss per nat saved first."""
    state = _Groups(evidence, np.arange(evidence.predictions.shape[1]))
    stages = [state.stage]
    while len(state.alive) > 1:
        state.merge_least(state.costs() / state.savings())
        stages.append(state.stage)
    return stages


def best(stages: list[Stage], gamma: float) -> Stage:
    """The stage with the least loss + γ × entropy, and the coarsest of any that tie."""
    return min(reversed(stages), key=lambda stage: stage.loss + gamma * stage.nats)


def sharpen(evidence: Evidence, stage: Stage, worst_loss: float) -> Stage:
    """Also merges symbols that lead to the same decisions and differ only in how sure they are.

    A continuous partition always offers a "near the border" symbol, which lowers the log-loss and
    would be read as information that the task needs. Sharpening keeps at least two symbols, and
    gives up at most a quarter of what the code is worth, so a real change of odds survives.

    Args:
        evidence: Its target must be categorical.
        stage: Where to start.
        worst_loss: The loss with all symbols merged.
    """
    state = _Groups(evidence, stage.groups)
    limit = stage.loss + constants.SHARPEN_LOSS * (worst_loss - stage.loss)
    whole = state.sums.sum(axis=1).argmax(axis=-1)
    rows = np.arange(len(whole))
    own = evidence.predictions[rows, evidence.symbols]
    # The accuracy that the code adds, as the head expects it. Labels would make it far noisier.
    allowed = constants.SHARPEN_ACCURACY * np.mean(own.max(axis=-1) - own[rows, whole])
    while len(state.alive) > 2:
        misses = np.zeros((len(state.alive),) * 2)
        for i, group in enumerate(state.alive):
            members = state.members(group)
            decisions = state.joined(members, group).argmax(axis=-1)
            misses[i] = -np.take_along_axis(own[members], decisions, axis=1).sum(axis=0)
        costs = state.costs()
        possible = (_both_ways(misses) / len(rows) <= allowed) & (state.stage.loss + costs <= limit)
        np.fill_diagonal(possible, False)
        if not possible.any():
            break
        state.merge_least(np.where(possible, costs, np.inf))
    return state.stage


def representatives(evidence: Evidence, groups: np.ndarray) -> np.ndarray:
    """Maps each symbol to the member of its group that predicts best for the whole group."""
    chosen = groups.copy()
    for group in np.unique(groups):
        symbols = np.flatnonzero(groups == group)
        rows = np.flatnonzero(groups[evidence.symbols] == group)
        losses = loss(evidence, evidence.predictions[np.ix_(rows, symbols)], rows)
        chosen[symbols] = symbols[losses.sum(axis=0).argmin()]
    return chosen
