"""Faithfulness correlation (Bhatt et al. 2020): corr(Σ attributions in S, f(x) - f(x without S)).

It is taken within each row, over random sets S of one size, so that knowing the output is worth
nothing. Each score comes for the rows as they are, and then for each bootstrap resample.
"""

from collections.abc import Sequence

import numpy as np

from pij.infoexplain._faithfulness.replacing import Trial

# A row counts fully once its output moves by about this share of the usual variance. So one
# wild row cannot lead, and one that hardly moves adds no noise.
_FLOOR = 0.25
_ROUNDING = 1e-5  # Of a size. Less variation than that is none.
_UNEXPLAINED = 0.1  # Of a variance. An explanation gets less credit for predicting a smaller part.
_LEAST_COMMON = 0.1  # Of a draw's variance. Dividing by less would only magnify luck.


def _centred(values: np.ndarray) -> np.ndarray:
    """[..., rows, sets, outputs] as [..., rows, sets × outputs], less each output's mean."""
    centred = values - values.mean(axis=-2, keepdims=True)
    real = np.abs(centred).max(axis=(-2, -1)) > _ROUNDING * np.abs(values).max(axis=(-2, -1))
    return (centred * real[..., None, None]).reshape(*values.shape[:-2], -1)


def _unit(values: np.ndarray) -> np.ndarray:
    centred = _centred(values)
    return centred / np.maximum(np.linalg.norm(centred, axis=-1, keepdims=True), 1e-300)


def _predicted(trial: Trial, units: np.ndarray) -> np.ndarray:
    """From [rows, outputs, units], each set's sum, as a direction for each row."""
    return _unit(trial.sets @ units.swapaxes(1, 2))


class Scorer:
    """Scores attributions for one way of replacing, and one choice of outputs.

    Args:
        falls, steady: For each trial, [draws, rows, sets, outputs], in this way and by baseline.
        distances: [rows, units]: how far each unit is from the baseline.
        counts: [resamples, rows]: how often each row is drawn.
    """

    def __init__(
        self,
        trials: Sequence[Trial],
        falls: Sequence[np.ndarray],
        steady: Sequence[np.ndarray],
        distances: np.ndarray,
        counts: np.ndarray,
    ) -> None:
        self._trials, self._counts = trials, counts
        self._signed = [_Changes(*pair, counts) for pair in zip(falls, steady, strict=True)]
        self._sizes = _Changes(np.abs(falls[0]), np.abs(steady[0]), counts)
        for_each_output = np.repeat(distances[:, None], falls[0].shape[-1], axis=1)
        self._plain = _predicted(trials[0], for_each_output)

    @property
    def moves(self) -> bool:
        return any(changes.moves for changes in self._signed)

    def signed(self, units: np.ndarray, resamples: int | None = None) -> np.ndarray:
        """For attributions [rows, outputs, units], the mean over the sizes of set."""
        scores = [
            changes.correlation(_predicted(trial, units), resamples)
            for trial, changes in zip(self._trials, self._signed, strict=True)
            if changes.moves
        ]
        return np.clip(np.mean(scores, axis=0), -1, 1)

    def unsigned(self, units: np.ndarray, resamples: int | None = None) -> np.ndarray:
        """The correlation with the size of the change, in small sets, where little cancels.

        Any model moves more when its input does, so this is the partial correlation given that.
        """
        own, sizes = _predicted(self._trials[0], units), self._sizes
        direct, trivial = (sizes.correlation(one, resamples) for one in (own, self._plain))
        shared = sizes.mean(np.sum(own * self._plain, axis=1), resamples)
        room = np.maximum(1 - shared**2, _UNEXPLAINED) * np.maximum(1 - trivial**2, _UNEXPLAINED)
        return np.clip((direct - shared * trivial) / np.sqrt(room), -1, 1)


class _Changes:
    """The changes in the model's output, [draws, rows, sets, outputs].

    No explanation can predict which donor is drawn, so only the variance that two draws have in
    common counts (Spearman's correction). A row's weight goes by its `steady` changes, those from
    the baseline: by its own, the rows where two draws happen to agree would count less.
    """

    def __init__(self, falls: np.ndarray, steady: np.ndarray, counts: np.ndarray) -> None:
        draws, self._counts = _centred(falls), counts
        self._mean, self.moves = draws.mean(axis=0), bool(draws.any())
        variance = np.sum(_centred(steady[0]) ** 2, axis=1)
        damped = variance + _FLOOR * (np.median(variance[variance > 0]) if variance.any() else 1)
        self._weights = (variance if len(draws) == 1 else damped) / damped
        self._scale = np.sqrt(self._weights / damped)
        common, whole = (counts @ (np.sum(draws[0] * draws[i], axis=1) / damped) for i in (-1, 0))
        self._norm = np.sqrt(np.maximum(common, _LEAST_COMMON * whole) * (counts @ self._weights))

    def mean(self, values: np.ndarray, resamples: int | None) -> np.ndarray:
        counts = self._counts[:resamples]
        return counts @ (self._weights * values) / np.maximum(counts @ self._weights, 1e-300)

    def correlation(self, predicted: np.ndarray, resamples: int | None) -> np.ndarray:
        together = self._counts[:resamples] @ (self._scale * np.sum(predicted * self._mean, axis=1))
        return together / np.maximum(self._norm[:resamples], 1e-300)
