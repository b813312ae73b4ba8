"""How well a decoder recovers decisions on held-out rows, and how sure that figure is."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pij import information
from pij._stats.splits import split_groups
from pij._stats.uncertainty import Mean, estimate
from pij.infoexplain._decoding import learners

_TEST_SHARE = 0.3  # Decoders need no validation rows, so the test can have those too.
_SHUFFLES = 20  # Their mean has under a quarter of the spread of one.


class Split(NamedTuple):
    """One seed's test rows, as a mask, and the group of each of them."""

    seed: int
    test: np.ndarray
    groups: np.ndarray


class Trial(NamedTuple):
    """One decoder on one split. The arrays are over the test rows."""

    right: np.ndarray
    commonest: np.ndarray
    training: float
    nats: float


@dataclasses.dataclass(frozen=True, eq=False)
class Score:
    """One decoder's agreement with the model. Each array is [seeds].

    Attributes:
        test, training: The share of those rows on which they agree.
        chance: What always answering the commonest class of the test rows scores.
        nats: Mutual information between decoding and decision on the test rows, less its bias.
        interval: The 95% interval of the mean of `test`.
    """

    test: np.ndarray
    training: np.ndarray
    chance: np.ndarray
    nats: np.ndarray
    interval: tuple[float, float]

    @property
    def mean(self) -> float:
        return float(self.test.mean())


def split(seed: int, groups: np.ndarray, test: np.ndarray | None) -> Split:
    """The user's test rows, or else 30% of the rows, in whole groups."""
    if test is None:
        sizes = np.bincount(groups)
        order = np.random.default_rng([seed, 0x70696A]).permutation(len(sizes))
        test = np.isin(groups, split_groups(order, sizes, _TEST_SHARE * len(groups), least=1))
    return Split(seed, test, groups[test])


def trial(learner: Any, table: np.ndarray, y: np.ndarray, rounding: Any, rows: Split) -> Trial:
    seen, index = np.unique(y[~rows.test], return_inverse=True)
    decoder = learners.fit(learner, table[~rows.test], index, rows.seed, rounding)
    decoded = seen[decoder.predict(table)]
    right, truth = decoded == y, y[rows.test]
    nats = _nats(decoded[rows.test], truth, rows.seed)
    commonest = truth == np.bincount(truth).argmax()
    return Trial(right[rows.test], commonest, right[~rows.test].mean(), nats)


def _nats(decoded: np.ndarray, truth: np.ndarray, seed: int) -> float:
    """Mutual information, rescaled to be 0 for shuffled rows and the entropy for perfect ones."""
    count = max(decoded.max(), truth.max()) + 1

    def shared(other: np.ndarray) -> float:
        joint = np.bincount(other * count + truth, minlength=count**2)
        return information.mutual_information(joint.reshape(count, count))

    rng, most = np.random.default_rng(seed), float(information.entropy(np.bincount(truth)))
    bias = float(np.mean([shared(rng.permutation(decoded)) for _ in range(_SHUFFLES)]))
    return max(shared(decoded) - bias, 0.0) * most / max(most - bias, 1e-9)


def _pooled(values: Sequence[np.ndarray], splits: Sequence[Split]) -> Mean:
    """The mean over seeds of means over test rows, with its standard error.

    The seeds share their rows, so more seeds are not taken to lessen the error of sampling.
    """
    each = [estimate(1.0 * v, rows.groups) for v, rows in zip(values, splits, strict=True)]
    means, errors, groups = np.array(each).T
    sampling = np.mean(errors**2)
    fitting = max(means.var(ddof=1) - sampling, 0.0) if len(means) > 1 else 0.0
    return Mean(means.mean(), np.sqrt(sampling + fitting / len(means)), groups[0])


def summarise(trials: Sequence[Trial], splits: Sequence[Split]) -> Score:
    low, high = _pooled([one.right for one in trials], splits).proportion_interval().tolist()
    each = [(t.right.mean(), t.training, t.commonest.mean(), t.nats) for t in trials]
    test, training, chance, nats = np.transpose(each).copy()
    return Score(test, training, chance, nats, (low, high))


def beats(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray], splits: Sequence[Split]
) -> bool:
    """Whether the first is right more often on the same rows: a paired t-test, two-sided at 5%."""
    gains = [1.0 * a - b for a, b in zip(first, second, strict=True)]
    return bool(_pooled(gains, splits).interval()[0] > 0)
