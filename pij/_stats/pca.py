"""Principal components and whitening, in time and memory that grow linearly with the data."""

from typing import NamedTuple

import numpy as np

from pij._base.sampling import spread_over

MOST_COMPONENTS = 1024
_FIT_VALUES = 30_000_000


class Components(NamedTuple):
    """Orthonormal directions [width, count] and the variance along each."""

    basis: np.ndarray
    variances: np.ndarray

    def whitening(self, least: float) -> np.ndarray:
        """PCA whitening, U Λ^-½ (Kessy et al. 2018), without variances of `least` or less."""
        real = self.variances > least
        return self.basis[:, real] / np.sqrt(self.variances[real])


def rows_to_fit(rows: np.ndarray, width: int) -> np.ndarray:
    """As many of the rows as a fit needs and memory allows."""
    return spread_over(rows, int(np.clip(_FIT_VALUES // width, 500, 20_000)))


def principal(centred: np.ndarray, most: int) -> Components:
    """The leading components of [n, width]; if wide, by subspace iteration (Halko et al. 2011)."""
    n, width = centred.shape
    if width <= 2 * most:
        span, reduced = np.eye(width), centred.astype(np.float64)
    else:
        span = np.random.RandomState(0).normal(size=(width, 2 * most))
        for _ in range(3):
            span = np.linalg.qr(centred.T @ (centred @ span.astype(centred.dtype))).Q
        reduced = (centred @ span).astype(np.float64)
    variances, directions = np.linalg.eigh(reduced.T @ reduced / n)
    order = np.argsort(-variances)[:most]
    basis = (span @ directions[:, order]).astype(np.float32)
    return Components(basis, np.maximum(variances[order], 0.0))


def whitener(centred: np.ndarray, most: int) -> np.ndarray:
    """A map [width, count] to components of unit variance. Rounding error is mapped to zero."""
    found = principal(centred, most)
    real = found.whitening(1e-9 * found.variances[0]).astype(np.float32)
    return np.pad(real, [(0, 0), (0, len(found.variances) - real.shape[1])])


def whitening(gram: np.ndarray, least: float) -> np.ndarray:
    """A map [features, rank] after which features with this Gram matrix are orthonormal."""
    return Components(*np.linalg.eigh(gram)[::-1]).whitening(least)
