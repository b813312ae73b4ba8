"""Faithfulness correlation (Bhatt et al. 2020): corr(Σ attributions in S, f(x) - f(x without S)).

The model is run once with random sets S of units replaced, and every explanation shares that. The
correlation is taken within each row, over sets of one size, so that knowing the output is worth
nothing. Each score comes for the rows as they are, and then for each bootstrap resample.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from tqdm.auto import tqdm

from pij._models import adapt, checking
from pij._models.options import Options
from pij._models.rows import Ready
from pij.infoexplain._faithfulness.inputs import Inputs

BASELINE, NEAR = "baseline", "near rows"
_SETS = 16  # Of each size, for each row.
# Shares of the units. Small sets tell units apart, and large ones show interactions.
_SMALL, _LARGE = 1 / 16, 1 / 4
_NEAREST = 16  # Rows among which two donors are drawn. Fewer would be nearer, and add more luck.
_BATCH_VALUES, _BATCH_ROWS, _BATCH_TOKENS = 2**21, 4096, 4096

Outputs = Callable[[np.ndarray, np.ndarray], np.ndarray]
# A row counts fully once its output moves by about this share of the usual variance. So one
# wild row cannot lead, and one that hardly moves adds no noise.
_FLOOR = 0.25
_ROUNDING = 1e-5  # Of a size. Less variation than that is none.
_UNEXPLAINED = 0.1  # Of a variance. An explanation gets less credit for predicting a smaller part.
_LEAST_COMMON = 0.1  # Of a draw's variance. Dividing by less would only magnify luck.


class Refused(ValueError):
    """The model takes the rows as they are, and not with features replaced."""


class Trial(NamedTuple):
    """The model's response to the replaced sets of one size.

    Attributes:
        sets: Which units each replaces, [rows, sets, units].
        falls: Way -> the output less that after replacing, [draws, rows, sets, outputs].
    """

    sets: np.ndarray
    falls: dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """The rows that are tested, and those that may lend their values.

    Attributes:
        places, donors: Among the rows of x.
        values, pool, baseline: [places, entries], [donors, entries], and like `values`.
        units, coded, scale: Each entry's unit, whether it is a code, and its standard deviation.
    """

    places: np.ndarray
    donors: np.ndarray
    values: np.ndarray
    pool: np.ndarray
    baseline: np.ndarray
    units: np.ndarray
    coded: np.ndarray
    scale: np.ndarray

    def by_unit(self, entries: np.ndarray) -> np.ndarray:
        """Sums [..., entries] to [..., units]."""
        count = len(self.units)
        members = sparse.csr_array((np.ones(count, np.float32), (np.arange(count), self.units)))
        return (entries.reshape(-1, count) @ members).reshape(*entries.shape[:-1], -1)

    def apart(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Standardised differences. Two codes that differ are 1 apart, and so is a gap."""
        apart = (one - other) / self.scale
        odd = self.coded | np.isnan(apart)
        if not odd.any():
            return apart
        return np.where(odd, (one != other) & ~(np.isnan(one) & np.isnan(other)), apart)


def caller(model: Any, inputs: Inputs, rows: Rows) -> tuple[Outputs, Callable[[], Any]]:
    """From flat rows and their owners to the model's own outputs; and a block to run it in.

    An estimator's margin is what SHAP explains if it has one, and otherwise its probabilities, or
    else its numbers. The model is first checked on some of `rows`.
    """
    methods = (n for n in ("decision_function", "predict_proba", "predict") if hasattr(model, n))
    adapted = adapt.adapt(
        model if callable(model) else getattr(model, next(methods, ""), model), Options()
    )
    entries = int(np.prod(inputs.shape))
    tokens = inputs.parts[0].coded and inputs.parts[0].values.ndim > 1
    size = int(np.clip((_BATCH_TOKENS if tokens else _BATCH_VALUES) // entries, 4, _BATCH_ROWS))

    def outputs(flat: np.ndarray, owners: np.ndarray) -> np.ndarray:
        parts = [slice(first, first + size) for first in range(0, len(flat), size)]
        each = [adapted.raw(Ready(inputs.batch(flat[p], owners[p])), owners[p]) for p in parts]
        return np.concatenate(each)

    some = np.arange(min(len(rows.places), checking.ROWS))
    checking.check(lambda at: outputs(rows.values[at], rows.places[at]), some, adapted.rounding)
    return outputs, adapted.sharing_cores


def trials(outputs: Outputs, rows: Rows, own: np.ndarray, rng: np.random.Generator) -> list[Trial]:
    """The small sets first. `own` is the output for the rows as they are."""
    count = int(rows.units.max()) + 1
    small = max(round(count * _SMALL), 1)
    sizes = [small, max(round(count * _LARGE), small + 1)] if count >= 4 else [small]
    drawn = [np.array([_sets(count, size, rng) for _ in rows.places]) for size in sizes]
    every = np.concatenate(drawn, axis=1)
    step = max(min(_BATCH_VALUES // len(rows.units), _BATCH_ROWS) // (3 * every.shape[1]), 1)
    falls = []
    for first in tqdm(range(0, len(own), step), "Replacing features", leave=False, disable=None):
        some = np.arange(first, min(first + step, len(own)))
        changed = np.array([_replaced(rows, row, every[row], rng) for row in some])
        owners = np.repeat(rows.places[some], 3 * every.shape[1])
        try:
            after = outputs(changed.reshape(len(owners), -1), owners)
        except ValueError as error:
            raise Refused(f"With some features replaced, the model fails: {error}") from error
        falls.append(own[some, None, None] - after.reshape(*changed.shape[:3], -1))
    parts = np.split(np.concatenate(falls).swapaxes(0, 1), [drawn[0].shape[1]], axis=2)
    each = zip(drawn, parts, strict=False)
    return [Trial(sets, {BASELINE: part[:1], NEAR: part[1:]}) for sets, part in each]


def _sets(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """[sets, units], cut from random orders so that the units are covered evenly."""
    each = count // size
    wanted = min(_SETS, count) if size == 1 else _SETS
    orders = [rng.permutation(count)[: each * size] for _ in range(-(-wanted // each))]
    members = np.reshape(orders, (-1, size))[:wanted]
    sets = np.zeros((wanted, count), bool)
    np.put_along_axis(sets, members, True, axis=1)
    return sets


def _replaced(rows: Rows, row: int, sets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[3, sets, entries]: by the baseline, and by two rows that are alike in what is kept."""
    distances = ~sets @ rows.by_unit(rows.apart(rows.pool, rows.values[row]) ** 2).T
    distances[:, rows.donors == rows.places[row]] = np.inf
    count = int(np.clip(len(rows.pool) // 20, 2, _NEAREST))
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    donors = rng.permuted(nearest, axis=1)[:, :2].T
    baseline = np.broadcast_to(rows.baseline[row], (len(sets), len(rows.units)))
    others = np.stack([baseline, *rows.pool[donors]])
    return np.where(sets[:, rows.units], others, rows.values[row])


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
        """The correlation of attributions [rows, outputs, units], as a mean over sizes of set."""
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
