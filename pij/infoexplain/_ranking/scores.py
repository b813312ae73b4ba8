"""How well a decoder recovers decisions on held-out rows, and how sure that figure is."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from pij import information
from pij._stats.splits import split_groups
from pij._stats.uncertainty import estimate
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
    """Counts overstate information. This scales from what shuffled rows show up to the entropy."""
    count = max(decoded.max(), truth.max()) + 1

    def shared(other: np.ndarray) -> float:
        joint = np.bincount(other * count + truth, minlength=count**2)
        return information.mutual_information(joint.reshape(count, count))

    rng, most = np.random.default_rng(seed), float(information.entropy(np.bincount(truth)))
    bias = float(np.mean([shared(rng.permutation(decoded)) for _ in range(_SHUFFLES)]))
    return max(shared(decoded) - bias, 0.0) * most / max(most - bias, 1e-9)


def _error(values: Sequence[np.ndarray], splits: Sequence[Split]) -> float:
    """The standard error of a mean over seeds of means over test rows.

    The seeds share their rows, so more seeds are not taken to lessen the error of sampling.
    """
    each = [estimate(1.0 * v, rows.groups) for v, rows in zip(values, splits, strict=True)]
    means, errors = np.transpose(each)
    sampling = np.mean(errors**2)
    fitting = max(means.var(ddof=1) - sampling, 0.0) if len(means) > 1 else 0.0
    return float(np.sqrt(sampling + fitting / len(means)))


def summarise(trials: Sequence[Trial], splits: Sequence[Split]) -> Score:
    test = np.array([one.right.mean() for one in trials])
    mean, error = test.mean(), _error([one.right for one in trials], splits)
    # Wilson's interval, for as many independent rows as would give that error.
    rows = mean * (1 - mean) / error**2 if error else len(np.unique(splits[0].groups))
    pull = 1.96**2 / max(rows, 1e-9)
    reach = np.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    low, high = np.clip((mean + pull / 2 + np.array([-reach, reach])) / (1 + pull), 0, 1).tolist()
    return Score(
        test,
        np.array([one.training for one in trials]),
        np.array([one.commonest.mean() for one in trials]),
        np.array([one.nats for one in trials]),
        (min(low, float(mean)), max(high, float(mean))),
    )


def beats(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray], splits: Sequence[Split]
) -> bool:
    """Whether the first is right more often on the same test rows, at the two-sided 5% level."""
    gains = [1.0 * a - b for a, b in zip(first, second, strict=True)]
    critical = stats.t.ppf(0.975, max(len(np.unique(splits[0].groups)) - 1, 1))
    return bool(np.mean([gain.mean() for gain in gains]) > critical * _error(gains, splits))
