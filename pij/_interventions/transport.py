"""A change made on the outputs alone: a row keeps its rank among the rows with like labels.

For each class, its log-odds are regressed on the labels. What is left over has a distribution
that depends on the fitted value, and a row goes to the same quantile of the new one. Part of that
rank is how strongly the row expressed the old value, which the change takes away. So an effect is
taken to vary between rows by about its own size, and the larger it is, the less rank is kept.
"""

import dataclasses

import numpy as np
from scipy import special

from pij._interventions.changes import Change
from pij._interventions.design import Design

_LEVELS = np.linspace(-2.5, 2.5, 41)  # Of the quantiles, as normal scores.
_GRID = 25
_BANDWIDTH = 0.25  # In deviations of the fitted values.


@dataclasses.dataclass(frozen=True, eq=False)
class Transport:
    """Fitted to the outputs of all the rows.

    Attributes:
        coefficients: [columns of the design, classes]. Of two classes only the second is kept.
        grids: Fitted values, [classes, grid].
        quantiles: Of the residuals near each, [classes, grid, levels].
        variances: Of all the residuals, [classes].
    """

    coefficients: np.ndarray
    grids: np.ndarray
    quantiles: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, design: Design, matrix: np.ndarray, logits: np.ndarray) -> "Transport":
        odds = _log_odds(logits)
        (coefficients,) = design.fit(matrix, odds)
        fitted = matrix @ coefficients
        grids = np.linspace(fitted.min(axis=0), fitted.max(axis=0) + 1e-6, _GRID).T
        quantiles = np.stack([*map(_quantiles, fitted.T, (odds - fitted).T, grids)])
        return cls(coefficients, grids, quantiles, (odds - fitted).var(axis=0) + 1e-12)

    def __call__(
        self, logits: np.ndarray, change: Change, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """The median of each row's new logits, or with `rng` a draw of them."""
        odds = _log_odds(logits)
        before, after = change.before @ self.coefficients, change.after @ self.coefficients
        kept = np.exp(-np.square(after - before) / (2 * self.variances))
        noise = np.sqrt(1 - kept**2) * (0 if rng is None else rng.normal(size=kept.shape))
        for k in range(odds.shape[1]):
            old, new = self._near(k, before[:, k]), self._near(k, after[:, k])
            residual = odds[:, k] - before[:, k]
            rank = _rank(old, residual)
            beyond = residual - _at(old, rank)
            level = kept[:, k] * rank + noise[:, k]
            odds[:, k] = after[:, k] + _at(new, level) + kept[:, k] * beyond
        return special.log_expit(np.hstack([-odds, odds]) if odds.shape[1] == 1 else odds)

    def _near(self, k: int, fitted: np.ndarray) -> np.ndarray:
        place = np.interp(fitted, self.grids[k], np.arange(_GRID))
        left = np.minimum(place.astype(int), _GRID - 2)
        share = (place - left)[:, None]
        return (1 - share) * self.quantiles[k, left] + share * self.quantiles[k, left + 1]


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Of each class against all the others."""
    if logits.shape[1] == 2:
        return logits[:, 1:] - logits[:, :1]
    logs = special.log_softmax(logits, axis=1)
    top = logs.argmax(axis=1)[:, None] == np.arange(logs.shape[1])
    others = special.logsumexp(np.where(top, -np.inf, logs), axis=1, keepdims=True)
    return logs - np.where(top, others, np.log1p(-np.exp(np.where(top, -np.inf, logs))))


def _quantiles(fitted: np.ndarray, residuals: np.ndarray, grid: np.ndarray) -> np.ndarray:
    order = np.argsort(residuals)
    distances = (grid[:, None] - fitted[order]) / (_BANDWIDTH * fitted.std() + 1e-6)
    shares = special.softmax(-np.square(distances) / 2, axis=1).cumsum(axis=1)
    return np.stack([np.interp(special.ndtr(_LEVELS), each, residuals[order]) for each in shares])


def _rank(quantiles: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The middle of the levels whose quantile is nearest."""
    below, through = (quantiles < values[:, None]).sum(1), (quantiles <= values[:, None]).sum(1)
    return np.interp((below + through - 1) / 2, np.arange(len(_LEVELS)), _LEVELS)


def _at(quantiles: np.ndarray, levels: np.ndarray) -> np.ndarray:
    place = np.interp(levels, _LEVELS, np.arange(len(_LEVELS)))
    left, rows = np.minimum(place.astype(int), len(_LEVELS) - 2), np.arange(len(levels))
    return quantiles[rows, left] + (place - left) * np.diff(quantiles, axis=1)[rows, left]
