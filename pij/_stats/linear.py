"""Ridge regression and linear discriminant analysis.

scikit-learn's take no sums in place of rows, no penalty for each feature, and no empty class.
"""

import numpy as np

# Guards of GCV: single precision cannot tell smaller shares of the variance apart, and the
# criterion is noise where a fit spends nearly every row.
_LEAST_LEFT, _LEAST_SPARE = 1e-5, 0.05


def ridge(gram: np.ndarray, moments: np.ndarray, penalty: float | np.ndarray) -> np.ndarray:
    """(X'X + diag(penalty))⁻¹ X'Y, from `gram` X'X and `moments` X'Y (Hoerl and Kennard 1970)."""
    return np.linalg.solve(gram + np.diag(np.broadcast_to(penalty, len(gram))), moments)


class RidgePath:
    """`ridge` at the penalty λ / variances for any λ, from one eigendecomposition of X'X."""

    def __init__(self, gram: np.ndarray, variances: np.ndarray | None = None) -> None:
        scale = (
            np.ones((len(gram), 1), gram.dtype) if variances is None else variances[:, None] ** 0.5
        )
        spectrum, axes = np.linalg.eigh(gram * scale * scale.T)
        self._spectrum, self._axes = np.maximum(spectrum, 0), scale * axes

    def best(self, moments: np.ndarray, total: float, rows: float, grid: np.ndarray) -> float:
        """The λ of a rising grid that generalised cross-validation picks (Golub et al. 1979).

        It minimises RSS / (rows - tr H)², with H the hat matrix and `total` the sum of Y². It
        assumes independent rows with equal noise.
        """
        inverses = 1 / (self._spectrum + grid[:, None])
        squares = np.square(self._axes.T @ moments, dtype=float).sum(axis=1)
        left = total - (2 * inverses - self._spectrum * inverses**2) @ squares
        spare = 1 - inverses @ self._spectrum / rows
        errors = np.maximum(left, _LEAST_LEFT * total) / np.maximum(spare, _LEAST_SPARE) ** 2
        allowed = spare > _LEAST_SPARE
        return float(grid[allowed][errors[allowed].argmin()] if allowed.any() else grid[-1])

    def weights(self, moments: np.ndarray, strength: float) -> np.ndarray:
        return self._axes @ (self._axes.T @ moments / (self._spectrum[:, None] + strength))


def discriminant(
    x: np.ndarray, codes: np.ndarray, counts: np.ndarray, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fisher's (1936) slopes [width, classes] and offsets, for Gaussians with one covariance Σ.

    A class's log-likelihood is x'Σ⁻¹μ - μ'Σ⁻¹μ / 2 up to a constant, with `floor` added to Σ's
    diagonal. Each class's count must be positive. One above its rows shrinks μ to the overall mean.
    """
    centre = x.mean(axis=0, dtype=float)
    means = (codes == np.arange(len(counts))[:, None]) @ (x - centre) / counts[:, None]
    slopes = ridge(np.atleast_2d(np.cov((x - means[codes]).T, bias=True)), means.T, floor)
    return slopes, -centre @ slopes - np.sum(means * slopes.T, axis=1) / 2
