"""Linear probes: how much of a concept a layer holds, and what a missing label was."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import optimize, sparse, special

from pij._base.estimate import UNKNOWN, Estimate
from pij._interventions.concepts import Concept
from pij._stats.linear import RidgePath, discriminant
from pij._stats.splits import halves
from pij._stats.uncertainty import estimate

_MOST_FEATURES = 1024  # More are summed at random into so many, as a fit's time is cubic in them.
_PENALTIES = 10.0 ** np.arange(-3, 2.1, 0.5)  # Per row, on features of unit variance.
_LEAST_ROWS = 10
_CALIBRATING = 5  # One group in so many calibrates a probe that the others fit.
_LEAST_TO_IMPUTE = 50


@dataclasses.dataclass(frozen=True, eq=False)
class Linear:
    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.bias


def fit_probes(features: np.ndarray, blocks: Sequence[np.ndarray]) -> list[Linear]:
    """A linear probe (Alain and Bengio 2016) for each encoded concept, on its labelled rows.

    It is a ridge regression on standardised features [rows, width], whose penalty is chosen by GCV.
    """
    deviation = features.std(axis=0)
    varies = deviation > 0
    # The floor keeps a feature that is nearly always zero from becoming a spike.
    floor = 0.1 * np.median(deviation[varies]) if varies.any() else 1.0
    sketch = _sketch(varies / np.hypot(deviation, floor))
    mean = features.mean(axis=0)
    reduced = (features - mean) @ sketch
    probes, solved = [], {}
    for block in blocks:
        known = block.any(axis=1)
        if known.sum() < _LEAST_ROWS:
            known = np.ones_like(known)
        centre, prior = reduced[known].mean(axis=0), block[known].mean(axis=0)
        centred = reduced[known] - centre
        if (key := known.tobytes()) not in solved:
            solved[key] = RidgePath(centred.T @ centred)
        path, y = solved[key], block[known] - prior
        moments = centred.T @ y.astype(np.float32)
        strength = path.best(moments, np.square(y).sum(), len(y) - 1, len(y) * _PENALTIES)
        weights = path.weights(moments, strength)
        whole = (sketch @ weights).astype(np.float32)
        probes.append(Linear(whole, prior - centre @ weights - mean @ whole))
    return probes


def _sketch(scales: np.ndarray) -> sparse.csr_array:
    """A count sketch (Charikar et al. 2002) of the scaled features, [width, reduced width]."""
    places, rng = np.arange(len(scales)), np.random.default_rng(0)
    into = rng.permutation(places) % _MOST_FEATURES
    signed = scales * rng.choice([-1, 1], len(scales))
    return sparse.csr_array((signed.astype(np.float32), (places, into)))


def calibrate(scores: np.ndarray, codes: np.ndarray) -> Linear:
    """The map from a probe's held-out scores [rows, classes] to logits.

    It is linear discriminant analysis, with temperature scaling (Guo et al. 2017).
    """
    own = np.eye(scores.shape[1])[codes]
    counts, floor = own.sum(axis=0) + 0.5, 1e-3 * scores.var(axis=0).mean() + 1e-12
    (slopes, offsets), prior = discriminant(scores, codes, counts, floor), np.log(counts)
    evidence = (scores @ slopes + offsets).T.copy()  # Classes first, which is faster to sum over.
    # As if one more row had a wrong label, so that no reading is certain.
    wanted = ((own * len(codes) + 1 / len(counts)) / (len(codes) + 1)).T
    hits = np.vdot(wanted, evidence)

    def loss(log_sharpness: float) -> float:
        logits = np.exp(log_sharpness) * evidence + prior[:, None]
        top = logits.max(axis=0)
        return (top + np.log(np.exp(logits - top).sum(axis=0))).sum() - np.exp(log_sharpness) * hits

    best = np.exp(optimize.minimize_scalar(loss, bounds=(-10, 2), options={"xatol": 0.05}).x)
    return Linear(best * slopes, best * offsets + prior)


def decodable_information(
    concept: Concept, scores: np.ndarray, values: np.ndarray, groups: np.ndarray
) -> Estimate:
    """A lower bound on the nats that a layer holds of a concept, from a probe's held-out scores.

    For a category it is H(c) less the probe's log loss (Barber and Agakov 2003). For a number it is
    -½ log(1 - R²), which assumes that the number is Gaussian.
    """
    known = ~np.isnan(values)
    scores, values, groups = scores[known], values[known], groups[known]
    if len(np.unique(groups)) < _LEAST_ROWS or not np.ptp(values):
        return UNKNOWN
    if concept.knots is None:
        gains = _log_ratios(scores, values.astype(int), groups)
    else:
        errors = np.square(values - scores @ concept.knots)
        spread = np.square(values - values.mean())
        error = max(errors.mean(), 1e-12 * spread.mean())
        gains = (np.log(spread.mean() / error) + spread / spread.mean() - errors / error) / 2
    mean = estimate(gains, groups)
    return Estimate(max(float(mean.mean), 0.0), *mean.interval(0.0).tolist())


def _log_ratios(scores: np.ndarray, codes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """log q(c | scores) - log p(c) of each row. Each half of the groups calibrates the other."""
    first, logs = halves(groups), np.zeros(len(codes))
    for half in (first, ~first):
        logits = calibrate(scores[~half], codes[~half])(scores[half])
        logs[half] = special.log_softmax(logits, axis=1)[np.arange(half.sum()), codes[half]]
    floor = np.log(1 / len(codes))  # One surprise should not outweigh all the other rows.
    return np.maximum(logs, floor) - np.log(np.bincount(codes)[codes] / len(codes))


@dataclasses.dataclass(frozen=True, eq=False)
class Imputer:
    """Regression imputation of missing labels, which it assumes to be missing at random.

    Attributes:
        layer: The layer that is probed, beside the other labels. With None, the output is.
        priors: Each concept's mean encoding, which serves where it has no probe.
        probes: Each gives logits for a category, and the encoding for a number.
    """

    layer: str | None
    priors: tuple[np.ndarray, ...]
    probes: tuple[Linear | None, ...]

    @classmethod
    def of(
        cls,
        layer: str | None,
        concepts: Sequence[Concept],
        blocks: Sequence[np.ndarray],
        features: np.ndarray,
        groups: np.ndarray,
        fitting: np.ndarray,
    ) -> "Imputer":
        calibrating = np.searchsorted(np.unique(groups[fitting]), groups) % _CALIBRATING == 0
        fitted: list[Linear | None] = []
        for place, block in enumerate(blocks):
            known = block.any(axis=1) & fitting
            aside, whole = known & calibrating, block.any(axis=1).all()
            if whole or known.sum() < _LEAST_TO_IMPUTE or not 0 < aside.sum() < known.sum():
                fitted.append(None)
                continue
            seen = _predictors(features, blocks, place)
            (probe,) = fit_probes(seen[known & ~aside], [block[known & ~aside]])
            if concepts[place].knots is None:
                odds = calibrate(probe(seen[aside]), block[aside].argmax(axis=1))
                probe = Linear(probe.weights @ odds.weights, odds(probe.bias))
            fitted.append(probe)
        priors = tuple(b[fitting].sum(axis=0) / max(b[fitting].sum(), 1) for b in blocks)
        return cls(layer, priors, tuple(fitted))

    def __call__(
        self, concepts: Sequence[Concept], blocks: Sequence[np.ndarray], features: np.ndarray
    ) -> list[np.ndarray]:
        filled = []
        for place, (block, probe) in enumerate(zip(blocks, self.probes, strict=True)):
            guess, knots = self.priors[place][None], concepts[place].knots
            if probe is not None:
                scores = probe(_predictors(features, blocks, place))
                if knots is None:
                    guess = special.softmax(scores, axis=1)
                else:
                    guess = concepts[place].encode(scores @ knots)
            filled.append(np.where(block.any(axis=1, keepdims=True), block, guess))
        return filled


def _predictors(features: np.ndarray, blocks: Sequence[np.ndarray], place: int) -> np.ndarray:
    return np.hstack([features, *blocks[:place], *blocks[place + 1 :]], dtype=np.float32)
