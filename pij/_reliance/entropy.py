"""Estimates of the conditional entropy H(y | some columns), each with a bound on its own bias."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pij._counting.agreement import stratify
from pij._counting.cells import Cells
from pij._counting.columns import Column
from pij._counting.outcome import LEAST_VARIANCE, Outcome
from pij._stats import pca

_MOST_TARGETS = 8  # Of a wider target, the principal components.
_SPACING = 4  # Neighbours on each side, from whose distance a density is judged.
_ROWS_A_STRATUM = 40


class Loss(NamedTuple):
    """Each row's surprise in nats, whose mean is the estimate.

    Attributes:
        below, above: How far the truth may lie on each side, beyond that mean's sampling error.
    """

    rows: np.ndarray
    below: float
    above: float

    @property
    def value(self) -> float:
        return float(self.rows.mean())


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Φ⁻¹ of the ranks of [n], which no rising function of the values changes."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return special.ndtri((np.cumsum(counts) - counts / 2) / len(values))[places]


def random_scores(values: np.ndarray) -> np.ndarray:
    """A Gaussian sample in the order of the values, with ties at random (Bell and Doksum 1965).

    Unlike normal scores it has a density and the spacings of a sample. It holds the same
    information about anything else as the values do.
    """
    rng, scores = np.random.RandomState(0), np.empty(len(values))
    scores[np.lexsort([rng.random(len(values)), values])] = np.sort(rng.normal(size=len(values)))
    return scores


def ranked(outcome: Outcome, spread: bool = False) -> Outcome:
    """Classes as they are, and numbers by their normal scores, or with `spread` random ones."""
    if outcome.classes:
        return outcome
    values = outcome.values
    if outcome.width > _MOST_TARGETS:
        values = np.column_stack([normal_scores(one) for one in values.T])
        values = values @ pca.principal(values - values.mean(axis=0), _MOST_TARGETS).basis
    scores = random_scores if spread else normal_scores
    return Outcome(np.column_stack([scores(one) for one in values.T]), 0, outcome.groups)


def of_table(cells: Cells, outcome: Outcome) -> Loss:
    """For classes: the counted entropy, less its bias by the jackknife over groups (Zahl 1977).

    The jackknife fails for a class that a cell shows in a single group. Such counts are taken to
    be Poisson, at Chao's (1984) rate of 2 f₂ / f₁. The bias that is left at that rate is added, and
    is also the doubt. A cell of one group could be as uncertain as the target itself. In a small,
    mixed cell the jackknife overshoots, by the order of 1 / groups².
    """
    groups, labels = (
        outcome.groups,
        Cells(outcome.values.astype(np.intp, copy=False), outcome.classes),
    )
    entries = cells.cross(labels)
    members, counts = entries.members(), entries.counts()
    homes, classes, shares = cells.of_row[members], outcome.values[members], counts / outcome.rows
    if groups is None:
        units, around = counts, np.bincount(homes, counts)[homes]
        rows = (_step(around, 1) - _step(counts, 1)).take(entries.of_row)
    else:
        (of_cell, cell_units), (of_entry, units) = (_grouped(c, groups) for c in (cells, entries))
        rows, around = of_cell - of_entry, cell_units[homes]
    prior = np.bincount(classes, shares)
    once, twice = (units == 1) & (around > 1), (units == 2) & (around > 2)
    rate = min((2 * twice.sum() + 1) / (once.sum() + 1), 1.0)
    k = np.arange(1, 12)
    bias = _step(k, 1) @ (rate ** (k - 1) / special.gamma(k)) - np.exp(rate) * (np.log(rate) + 1)
    surprises = -np.log(np.maximum(prior[classes], 1e-300))
    missed = float((shares * once) @ np.minimum(bias, surprises))
    blind = float((shares * (around == 1)) @ surprises)
    over = float(shares @ ((units < around) / np.maximum(around, 1.0) ** 2))
    return Loss(np.add(rows, missed, out=rows), missed + over, missed + blind)


def _step(whole: np.ndarray, own: np.ndarray | int) -> np.ndarray:
    """The jackknife's log of a count: what n log n loses without `own` rows, for each of them."""
    others = np.maximum(whole - own, 0)
    return (special.xlogy(whole, whole) - special.xlogy(others, others)) / np.maximum(own, 1)


def _grouped(cells: Cells, groups: Cells) -> tuple[np.ndarray, np.ndarray]:
    """That for each row's cell and group, and how many groups each cell has."""
    parts = cells.cross(groups)
    owners, own = parts.within(cells).of_row, parts.counts()
    units = np.bincount(owners, own > 0, cells.size)
    return _step(cells.counts()[owners], own).take(parts.of_row), units


def of_residuals(residuals: np.ndarray, strata: Cells, outcome: Outcome) -> Loss:
    """For numbers: the entropy of residuals [width, n], of any shape, from their spacings.

    Each stratum is taken on its own, so they may differ in spread and shape. A little noise
    keeps the entropy of an exact fit finite.
    """
    noise = np.random.RandomState(1).normal(size=residuals.shape) * np.sqrt(LEAST_VARIANCE)
    residuals = residuals + noise
    root = np.linalg.cholesky(np.atleast_2d(np.cov(residuals)) + 1e-9 * np.eye(len(residuals)))
    mates, rows, strata = _mates(outcome), np.zeros(outcome.rows), strata.compact()
    for one in np.linalg.solve(root / root.diagonal(), residuals):  # This keeps their volume.
        order = np.lexsort([one, strata.of_row])
        rows[order] += _surprise(one[order], strata.counts(), _SPACING * mates)
    doubt = len(residuals) * strata.size * mates / outcome.rows  # From each stratum's two ends.
    return Loss(rows, doubt, doubt)


def strata_of(
    residuals: np.ndarray, predictions: np.ndarray, parts: list[Cells], outcome: Outcome
) -> Cells:
    """The cells of those `parts` that change the shape of residuals [n], by bins of predictions."""
    least, ranks = _ROWS_A_STRATUM * _mates(outcome), special.ndtr(normal_scores(residuals))
    shape = Outcome(np.digitize(ranks, [0.05, 0.2, 0.4, 0.6, 0.8, 0.95]), 7)
    cells = stratify(shape, parts, least)[0].compact()
    bins = int(np.clip(outcome.rows**0.5 / 3, 1, max(outcome.rows / least / cells.size, 1)))
    return cells.cross(Column.of_numbers(predictions).binned(bins))


def _mates(outcome: Outcome) -> int:
    """The size of a typical row's group."""
    groups = outcome.groups
    return 1 if groups is None else round(np.sum(groups.counts() ** 2) / outcome.rows)


def _surprise(ordered: np.ndarray, sizes: np.ndarray, reach: int) -> np.ndarray:
    """Minus the log-density at values, sorted within runs of those sizes (Vasicek 1976)."""
    ends, place = np.repeat(np.cumsum(sizes), sizes), np.arange(len(ordered))
    size = np.repeat(sizes, sizes)
    # A window that is even on both sides is right to second order, so it narrows towards the ends.
    side = np.clip(np.minimum(place - (ends - size), ends - 1 - place), 1, reach)
    low, high = np.maximum(place - side, ends - size), np.minimum(place + side, ends - 1)
    spans = np.maximum(ordered[high] - ordered[low], 1e-12)
    digammas = special.digamma(np.arange(1, 2 * reach + 1))
    found = np.log(spans) - digammas[np.maximum(high - low, 1) - 1]
    found += np.repeat(special.digamma(sizes + 1), sizes)
    return np.where(size > 1, found, found[size > 1].mean())
