"""The test that can refute a swap: does what it leaves unchanged still depend on the concept?

If a swap is right, a swapped row is like a real row with the new labels, whatever it had before. So
real and swapped rows are pooled, and two conditional independences are tested given those labels:

- the output does not depend on the old value;
- "else", the layer less its regression on the labels, does not show which rows were swapped. That
  is a classifier two-sample test (Lopez-Paz and Oquab 2017). It matters as far as the output rests
  on "else", so it is weighted by the share of the output that the labels leave unexplained.

Each compares two forests of extremely randomised trees (Geurts et al. 2006) on held-out groups.
"""

import numpy as np

from pij._stats import pca, uncertainty
from pij._stats.splits import halves

_TREES, _LEAF = 24, 5
_COMPONENTS = 12
_BLUR = 0.05  # Of a feature's deviation. Trees would find any trace, however faint.
_TOLERATED = 0.05  # Of the output's variance.


def errors(features: np.ndarray, target: np.ndarray, fitting: np.ndarray) -> np.ndarray:
    """The squared error of a forest in each row that did not fit it. `target` is [rows, width]."""
    from sklearn.ensemble import ExtraTreesRegressor  # Late, as it is slow to import.

    tried = min(features.shape[1], 2 * _COMPONENTS)
    forest = ExtraTreesRegressor(_TREES, min_samples_leaf=_LEAF, max_features=tried, random_state=0)
    forest.fit(features[fitting], target[fitting] if target.shape[1] > 1 else target[fitting, 0])
    guesses = forest.predict(features[~fitting]).reshape(-1, target.shape[1])
    return np.square(target[~fitting] - guesses).sum(axis=1)


def dependence(
    labels: np.ndarray,
    old: np.ndarray,
    scores: np.ndarray,
    rest: np.ndarray,
    groups: np.ndarray,
    cut: bool,
    rng: np.random.Generator,
) -> float:
    """The larger of the two shares of the output's variance, each less two standard errors.

    Every array has the real rows, and then the same rows swapped.

    Args:
        labels, old: The concepts after the swap, and the swapped one before it, [rows, ...].
        rest: "Else", in units of the layer's deviations.
        cut: Whether the layer alone settles the output. If not, the old value reaches the output
            by other paths, and only "else" is tested.
    """
    fitting = halves(groups)
    scores = _leading(scores, 3)
    total = scores.var(axis=0).sum()
    if not total > 0 or fitting.all():
        return 0.0
    told = errors(np.c_[labels, old], scores, fitting)
    plain = errors(labels, scores, fitting) if cut else told
    swapped = 1.0 * (np.arange(len(groups)) >= len(groups) // 2)[:, None]
    seen = np.c_[_leading(rest, _COMPONENTS), cut * scores / np.sqrt(total)]
    seen += _BLUR * rng.standard_normal(seen.shape)
    blind = errors(labels, swapped, fitting)
    sighted = errors(np.c_[labels, seen], swapped, fitting)
    weight = min(plain.mean() / total, 1) / max(blind.mean(), 1e-9)
    shares = np.stack([(plain - told) / total, (blind - sighted) * weight])
    return float(uncertainty.estimate(shares, groups[~fitting]).interval(0)[:, 0].max())


def refutes(share: float) -> bool:
    return share > _TOLERATED


def _leading(values: np.ndarray, count: int) -> np.ndarray:
    """The columns themselves if they are few, and otherwise their principal components."""
    centred = values - values.mean(axis=0)
    return centred if values.shape[1] <= count else centred @ pca.principal(centred, count).basis
