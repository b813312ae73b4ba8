"""From a model and some explanations to the faithfulness of each, and of the controls."""

import dataclasses
import functools
import numbers
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from pij._inputs.fields import as_array
from pij._stats.uncertainty import bootstrap_counts
from pij.infoexplain._faithfulness import replacing
from pij.infoexplain._faithfulness.inputs import Inputs, aligned, explained, usual
from pij.infoexplain._faithfulness.replacing import BASELINE, NEAR, Rows, Scorer, Trial

SIGNED, UNSIGNED, SLOPE = "signed", "unsigned", "slope"
ROWS = 256  # Give an interval of about ±0.02.
LEAST_ROWS = 10
_DONORS, _DONOR_VALUES = 2000, 5_000_000
_RESAMPLES = 1000
_LUCKY_MODELS, _LUCKY_VALUES = 400, 400_000_000

Scores = dict[str, np.ndarray]  # Way -> the score, and then that of each resample.


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `compare` that only faithfulness needs."""

    model: Any
    target: Any = None
    baseline: Any = None
    slopes: Collection[str] = ()
    sample: int | None = None

    def check(self, x: Any, names: Collection[str]) -> None:
        options = self.target, self.baseline, self.slopes or None, self.sample
        if self.model is None and any(option is not None for option in options):
            raise ValueError(
                "target=, baseline=, slopes= and sample= are for faithfulness. Pass model=."
            )
        if self.model is not None and x is None:
            raise ValueError("model= needs its inputs, as x=.")
        if unknown := [name for name in self.slopes if name not in names]:
            raise ValueError(f"slopes names {unknown[0]!r}, which is not among {[*names]}.")
        whole = isinstance(self.sample, numbers.Integral)
        if self.sample is not None and not (whole and self.sample >= LEAST_ROWS):
            raise ValueError(f"sample must be a count from {LEAST_ROWS} up, not {self.sample!r}.")


class Tested(NamedTuple):
    """One explanation: how it was read, and its scores."""

    read_as: str
    scores: Scores


class Bench:
    """Runs the model once, and then scores any number of explanations.

    Args:
        among: The rows that may be tested.
        groups: Of every row.

    Attributes:
        own: The model's outputs for the tested rows.
    """

    def __init__(
        self,
        request: Request,
        inputs: Inputs,
        regions: Any,
        among: np.ndarray,
        groups: np.ndarray,
        seed: int,
    ) -> None:
        self._request, self._inputs, self._count = request, inputs, len(groups)
        self._rng = rng = np.random.default_rng([seed, 0x66616974])
        places = np.sort(rng.permutation(among)[: request.sample or ROWS])
        self.rows = rows = _rows(request, inputs, regions, places, len(groups), rng)
        outputs, sharing_cores = replacing.caller(request.model, inputs, rows)
        with sharing_cores():
            self.own = outputs(rows.values, places)
            self._trials = replacing.trials(outputs, rows, self.own, rng)
        self._counts = bootstrap_counts(groups[places], _RESAMPLES, rng)
        self.groups = len(np.unique(groups[places]))
        self._scorers = functools.cache(self._of_outputs)

    def _of_outputs(self, classes: int) -> dict[str, Scorer]:
        """A scorer of explanations of so many classes, for each way in which the output moves."""
        outputs, rows = self.own.shape[1], self.rows
        if classes not in (1, outputs) and (classes, outputs) != (2, 1):
            raise ValueError(
                f"An explanation is of {classes} classes, and the model has {outputs}."
            )

        def chosen(trial: Trial, way: str) -> np.ndarray:
            falls = trial.falls[way]
            if classes > 1:  # A lone logit is for class 1, and against class 0.
                return falls if outputs > 1 else falls * np.reshape([-1, 1], (1, 1, 1, 2))
            target = explained(self._request.target, self.own, rows.places, self._count)
            return np.take_along_axis(falls, target[None, :, None], axis=3)

        distances = rows.by_unit(np.abs(rows.apart(rows.values, rows.baseline)))
        falls = {way: [chosen(trial, way) for trial in self._trials] for way in (BASELINE, NEAR)}
        scorers = {
            way: Scorer(self._trials, own, falls[BASELINE], distances, self._counts)
            for way, own in falls.items()
        }
        return {way: scorer for way, scorer in scorers.items() if scorer.moves}

    def entries(self, values: Any, has_classes: bool) -> np.ndarray | None:
        return aligned(values, has_classes, self._inputs, self.rows.places)

    def test(self, entries: np.ndarray, is_slope: bool = False) -> Tested:
        """Scores attributions [rows, classes or 1, entries]."""
        read_as = SLOPE if is_slope else UNSIGNED if entries.min() >= 0 else SIGNED
        if is_slope:
            entries = entries * np.nan_to_num(self.rows.values - self.rows.baseline)[:, None]
        return Tested(read_as, self._scores(entries, read_as == UNSIGNED))

    def _scores(self, entries: np.ndarray, unsigned: bool, resamples: int | None = None) -> Scores:
        units, score = self.rows.by_unit(entries), Scorer.unsigned if unsigned else Scorer.signed
        scorers = self._scorers(entries.shape[1])
        return {way: score(one, units, resamples) for way, one in scorers.items()}

    def controls(self, classes: int) -> Mapping[str, Tested]:
        """Explanations that know nothing of how the model works."""
        rows, shape = self.rows, (len(self.own), classes, len(self.rows.units))
        own = self.own if classes > 1 else self._explained()
        own = own if own.shape[1] == classes else np.hstack([-own, own])
        fakes = {
            "random attributions": self._rng.standard_normal(shape, np.float32),
            "output only": (own - own.mean(axis=0))[..., None],
            "the input itself": np.nan_to_num(rows.values)[:, None],
        }
        return {name: self.test(np.broadcast_to(one, shape)) for name, one in fakes.items()}

    def _explained(self) -> np.ndarray:
        target = explained(self._request.target, self.own, self.rows.places, self._count)
        return np.take_along_axis(self.own, target, axis=1)

    def luck(self, classes: int, unsigned: bool) -> np.ndarray:
        """The scores of the attributions of many linear models with random weights.

        With few features, a model that has learned nothing can be much like any other by chance.
        """
        rows, found = self.rows, []
        forms = [rows.apart(rows.values, rows.baseline), np.nan_to_num(rows.values)]
        forms += [np.ones_like(forms[0])] if unsigned else []
        count = int(np.clip(_LUCKY_VALUES // (classes * forms[0].size * 8), 30, _LUCKY_MODELS))
        for number in range(count):
            weights = self._rng.standard_normal((1, classes, len(rows.units)), np.float32)
            entries = forms[number % len(forms)][:, None] * weights
            scores = self._scores(np.abs(entries) if unsigned else entries, unsigned, resamples=1)
            found.append(np.mean([*scores.values()]))
        return np.array(found)


def _rows(
    request: Request,
    inputs: Inputs,
    regions: Any,
    places: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> Rows:
    values = inputs.flat(places)
    donors = rng.permutation(count)[: np.clip(_DONOR_VALUES // values.shape[1], 100, _DONORS)]
    pool = inputs.flat(donors)
    centre = usual(inputs, pool)
    variance = np.nan_to_num((pool - centre) ** 2).mean(axis=0)
    # Pixels share one scale, or a corner that is almost never lit would set the distances.
    variance = np.full_like(variance, variance.mean()) if len(inputs.shape) > 1 else variance
    baseline = np.broadcast_to(centre, values.shape)
    if request.baseline is not None:
        baseline = _baseline(request.baseline, inputs, places, count).astype(values.dtype)
    coded = inputs.each_entry([part.coded for part in inputs.parts])
    scale = np.sqrt(np.where(variance > 0, variance, 1))
    return Rows(places, donors, values, pool, baseline, inputs.units(pool, regions), coded, scale)


def _baseline(given: Any, inputs: Inputs, places: np.ndarray, count: int) -> np.ndarray:
    array = as_array("baseline", given) if np.ndim(given) else np.array(given)
    try:
        if array.dtype.kind not in "fiub" or any(p.cells is not None for p in inputs.parts):
            raise ValueError
        return np.broadcast_to(array, (count, *inputs.shape))[places].reshape(len(places), -1)
    except ValueError:
        raise ValueError(
            f"baseline must be a number, one example of shape {inputs.shape}, or an array like x, "
            f"and x must be all numbers. It has the shape {array.shape}."
        ) from None
