"""Directions in which the rows fall into two clusters, with a gap between them.

A target only hints at such a direction. The gap then settles it, with no use of the target, which
is how a factor comes out whole from a task that needs it in only some rows.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import special

from pij._stats import pca

_ROUNDING = 1e-10  # A component with so small a share of the first one's variance is not real.
_MOST_LEVERAGE = 0.9  # A row with more is alone in its direction, and no other row can score it.
_SHARES = (0.06, 0.3, 0.5, 0.7, 0.94)  # Of the rows, that each start first takes for one cluster.
_HELD_STEPS, _FREE_STEPS = 8, 10
_MOST_ROWS = 8000  # Enough to place a cluster of 1%.
# So many leading components are unmixed with no hint. Few are surer, and many reach fainter ones.
_UNMIXED, _UNPROMPTED = (8, 20, 48), 14
_CHECKED_SHARE = 0.25
# The rows in a gap, over those in the smaller peak beside it. Two Gaussians that are 4 deviations
# apart give 0.3, and a single peak of any shape gives 1 or more.
_DEEP, _DEEP_WHEN_CHECKED = 0.4, 0.6
_WINDOW = 5  # Bins, which together span a fifth of the distance between the clusters.


class Regressed(NamedTuple):
    """Regressions of m targets, with scores that a row did not help to fit.

    Attributes:
        scores: Each row's prediction by the other rows, less the target's mean, [n, m].
        coefficients: On the components, [components, m].
    """

    scores: np.ndarray
    coefficients: np.ndarray


class Space:
    """The principal components of x [n, width], at unit variance, for many regressions at once.

    Once whitened, a faint direction counts like any other, and a regression is one matrix product.
    """

    def __init__(self, x: np.ndarray) -> None:
        self.mean = x.mean(axis=0, dtype=np.float64).astype(np.float32)
        pcs = pca.principal(x - self.mean, max(min(pca.MOST_COMPONENTS, len(x) // 2), 1))
        self._to_white = pcs.whitening(_ROUNDING * pcs.variances.max(initial=0)).astype(np.float32)
        self.white = (x - self.mean) @ self._to_white
        self._squares = self.white**2
        # Bands of the spectrum, which are narrow at both ends, where unusual directions gather.
        count = self.white.shape[1]
        steps = 2 ** np.arange(2, 11)
        starts = np.concatenate([[0], steps[steps < count / 2], count - steps[steps < count / 2]])
        self._starts = np.unique(starts[starts < count])
        self._sizes = np.diff(self._starts, append=count)

    def regress(self, targets: np.ndarray) -> Regressed:
        """Least squares for [n, m], with each coefficient shrunk by its chance of being noise."""
        rows, count = self.white.shape
        targets = (targets - targets.mean(axis=0)).astype(np.float32)
        plain, variance = self.white.T @ targets / rows, np.mean(targets**2, axis=0)
        left = (variance - np.sum(plain**2, axis=0)) * rows / max(rows - count - 1, 1)
        kept = self._kept(plain**2 * rows / np.maximum(left, 1e-4 * variance + 1e-20))
        leverage = np.minimum(self._squares @ kept / rows, _MOST_LEVERAGE)
        scores = (self.white @ (kept * plain) - leverage * targets) / (1 - leverage)
        return Regressed(scores, kept * plain)

    def _kept(self, statistics: np.ndarray) -> np.ndarray:
        """The share of signal in each coefficient, from its χ² and those of its band."""
        if not len(statistics):
            return statistics
        luck, sizes = 2 * np.log(len(statistics) + 1), self._sizes[:, None]
        usual = np.where(statistics > luck, np.minimum(statistics, 3 * luck), statistics)
        bands = np.add.reduceat(usual, self._starts) / sizes - 1 - np.sqrt(0.5 / sizes)
        signal = np.maximum(np.repeat(bands, self._sizes, axis=0), statistics - luck).clip(0.01)
        return (signal / (1 + signal)).astype(np.float32)

    def weights(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """On x itself, [width, m], and the offsets [m] that go with them."""
        weights = self._to_white @ coefficients
        return weights, -self.mean @ weights


class Split(NamedTuple):
    """A division of the rows.

    Attributes:
        labels: The side of each, [n].
        separation: Between the sides' means, in deviations within them.
    """

    labels: np.ndarray
    separation: float


class Clusters:
    """Looks for gaps in most rows of x [n, width], and checks each on the others.

    Iterating a fit can open a gap among any rows that it sees. Only a real one shows in new rows.
    """

    def __init__(self, x: np.ndarray, order: np.ndarray) -> None:
        """`order` has the rows at random, with each group's together."""
        count = min(round(len(x) * (1 - _CHECKED_SHARE)), _MOST_ROWS)
        self._x, self._fitted, self._checked = x, order[:count], order[count:]
        self._space = Space(x[self._fitted])

    def unprompted(self) -> list[Split]:
        """From the leading independent components, which finds even what no target hints at."""
        most = min(self._space.white.shape[1], len(self._fitted) // 20)
        counts = sorted({min(count, most) for count in _UNMIXED})
        starts = np.hstack([_oddest(self._space.white[:, :count]) for count in counts])
        skew = np.mean(starts**3, axis=0)
        # The share of the upper cluster, if there are two narrow ones with that skew.
        shares = np.clip(0.5 - skew / np.sqrt(skew**2 + 4) / 2, _SHARES[0], _SHARES[-1])
        return self._settled(starts, shares)

    def near(self, hints: np.ndarray) -> list[Split]:
        """From scores [n, m] that may point towards a gap."""
        starts = np.repeat(hints[self._fitted], len(_SHARES), axis=1)
        return self._settled(starts, np.tile(_SHARES, hints.shape[1]))

    def _settled(self, scores: np.ndarray, shares: np.ndarray) -> list[Split]:
        """Labels rows by their scores and scores them by their labels, over and over."""
        if not scores.size:
            return []
        places = (len(scores) * (1 - shares)).astype(int)
        for _ in range(_HELD_STEPS):
            borders = np.sort(scores.T, axis=1)[np.arange(len(places)), places]
            sides = special.expit(6 * (scores - borders) / (scores.std(axis=0) + 1e-20))
            scores = self._space.regress(sides).scores
        for _ in range(_FREE_STEPS):
            sides = _posterior(scores, sides)
            scores, coefficients = self._space.regress(sides)
        weights, offsets = self._space.weights(coefficients)
        every = self._x @ weights + offsets
        every[self._fitted] = scores
        distances = _moments(scores, sides)[1]
        return [
            Split(one > border, _separation(one, one > border))
            for one, distance in zip(every.T, distances, strict=True)
            for border in gaps(one[self._fitted], one[self._checked], distance)
        ]


def _oddest(white: np.ndarray) -> np.ndarray:
    """The independent components of [n, count] that are least like a Gaussian."""
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    if white.shape[1] > 1:
        with warnings.catch_warnings():  # Gaussian components never settle, and need not.
            warnings.simplefilter("ignore", ConvergenceWarning)
            unmixing = FastICA(whiten=False, max_iter=60, random_state=0)
            white = unmixing.fit_transform(white.astype(float))  # In single precision it overflows.
    oddness = np.mean(white**3, axis=0) ** 2 + (np.mean(white**4, axis=0) - 3) ** 2 / 4
    return white[:, np.argsort(-oddness)[:_UNPROMPTED]]


def taught(space: Space, hint: np.ndarray) -> list[Split]:
    """At any gap in a score [n] that a target set, with one step on all the rows to firm it up.

    Further steps could slide off to a neighbouring gap that is wider, and of no use to the task.
    """
    found = []
    for border in gaps(hint, hint, 2 * hint.std()):
        sides = hint > border
        scores = space.regress(sides[:, None]).scores[:, 0]
        labels = _posterior(scores, sides) > 0.5
        if 0 < labels.sum() < len(labels):
            found.append(Split(labels, _separation(scores, labels)))
    return found


def _moments(scores: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, ...]:
    """The upper side's share, the distance between the means, their middle, and the variance."""
    share, mean = sides.mean(axis=0).clip(1e-3, 1 - 1e-3), scores.mean(axis=0)
    distance = (np.mean(sides * scores, axis=0) - share * mean) / (share * (1 - share))
    whole = scores.var(axis=0)
    within = np.maximum(whole - share * (1 - share) * distance**2, 1e-3 * whole + 1e-20)
    return share, distance, mean + (0.5 - share) * distance, within


def _posterior(scores: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """One step of expectation and maximisation, for two Gaussians of one variance."""
    share, distance, middle, variance = _moments(scores, sides)
    return special.expit(distance / variance * (scores - middle) + special.logit(share))


def _separation(scores: np.ndarray, labels: np.ndarray) -> float:
    _, distance, _, variance = _moments(scores, labels)
    return float(distance / np.sqrt(variance))


def gaps(fitted: np.ndarray, checked: np.ndarray, distance: float) -> list[float]:
    """The middle of each gap in some scores that the checked scores bear out."""
    if not distance > 1e-4:
        return []
    low, high = np.quantile(fitted, [0.002, 0.998])
    step = max(distance / 5 / _WINDOW, (high - low) / 1000)
    edges = np.arange(low - _WINDOW * step, high + (_WINDOW + 1) * step, step)
    counts, others = (
        np.convolve(np.histogram(scores, edges)[0], np.ones(_WINDOW), "same")
        for scores in (fitted, checked)
    )
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    deep = (counts < _DEEP * peaks) & (peaks - counts > 3 * np.sqrt(peaks + counts))
    found = []
    for start, end in np.flatnonzero(np.diff(deep, prepend=0, append=0)).reshape(-1, 2):
        # The counts are noisy, so the bottom is the middle of all that are about the least.
        least = counts[start:end].min()
        bottom = start + int(np.median(np.flatnonzero(counts[start:end] <= least + least**0.5 + 1)))
        left, right = counts[:bottom].argmax(), bottom + counts[bottom:].argmax()
        floor = others[left : right + 1].min()
        # Against the floor too, or a gap could pass that lies across the middle one of three peaks.
        level = others[bottom] <= floor + 3 * np.sqrt(floor + 1) + 0.1 * others[left]
        if level and others[bottom] < _DEEP_WHEN_CHECKED * others[[left, right]].min():
            found.append(float(edges[bottom] + step / 2))
    return found
