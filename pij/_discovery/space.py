"""Many regressions on the same vectors at once, each with a score that a row did not help to fit.

The vectors are whitened, so a faint direction counts like any other, and a regression is one
product of matrices.
"""

from typing import NamedTuple

import numpy as np

from pij._stats import pca

_ROUNDING = 1e-10  # A component with so small a share of the first one's variance is not real.
_MOST_LEVERAGE = 0.9  # A row with more is alone in its direction, and no other row can score it.


class Regressed(NamedTuple):
    """For m targets.

    Attributes:
        scores: Each row's prediction by the other rows, less the target's mean, [n, m].
        coefficients: On the components, [components, m].
    """

    scores: np.ndarray
    coefficients: np.ndarray


class Space:
    """The principal components of x [n, width], at unit variance."""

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
