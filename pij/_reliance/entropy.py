"""Estimates of the conditional entropy H(y | some columns), each with a bound on its own bias."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pij._counting.agreement import stratify
from pij._counting.cells import Cells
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


def normal_scores(values: np.ndarray, spread: bool = False) -> np.ndarray:
    """Φ⁻¹ of the ranks of [n], which no rising function of the values changes (van der Waerden).

    Equal values share their middle rank, or with `spread` take their ranks in a random order. That
    gives them a density, and leaves their information about anything else as it was.
    """
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    within = np.random.RandomState(0).random(len(values)) if spread else 0.5
    ranks = np.cumsum(counts)[places] - 0.5 - within * (counts[places] - 1)
    return special.ndtri(ranks / len(values))


def ranked(outcome: Outcome, spread: bool = False) -> Outcome:
    """The outcome as it is studied: classes as they are, and numbers by their normal scores."""
    if outcome.classes:
        return outcome
    scores = np.column_stack([normal_scores(one) for one in outcome.values.T])
    if outcome.width > _MOST_TARGETS:
        narrow = scores @ pca.principal(scores - scores.mean(axis=0), _MOST_TARGETS).basis
        return ranked(Outcome(narrow, 0, outcome.groups), spread)
    if spread:
        scores = np.column_stack([normal_scores(one, spread) for one in scores.T])
    return Outcome(scores, 0, outcome.groups)


def of_table(cells: Cells, outcome: Outcome) -> Loss:
    """For classes: the counted entropy, less its bias by the jackknife over groups (Zahl 1977).

    The jackknife fails for a class that a cell shows in a single group. Such rows estimate the
    mass of what the cell has not shown (Good 1953), which could be as uncertain as the target
    itself. In a small, mixed cell the jackknife overshoots, by the order of 1 / groups².
    """
    entries = cells.cross(Cells(outcome.values.astype(np.intp, copy=False), outcome.classes))
    of_cell, cell_units = _jackknife(cells, outcome.groups)
    of_entry, units = _jackknife(entries, outcome.groups)
    members, shares = entries.members(), entries.counts() / outcome.rows
    around, classes = cell_units[cells.of_row[members]], outcome.values[members]
    prior = np.bincount(classes, shares)
    # An entry seen twice shows that those seen once are not all of different, unseen kinds.
    once, twice = units == 1, (units == 2) & (around > 2)
    unseen = 1 - min(2 * twice.sum() / max(np.sum(once & (around > 1)), 1), 1.0)
    blind = -special.xlogy(shares * (around == 1), prior[classes]).sum()
    missed = unseen * (shares @ (once & (around > 1))) * np.log(outcome.classes)
    over = shares @ ((units < around) / np.maximum(around, 1.0) ** 2)
    return Loss(of_cell - of_entry, float(over), float(blind + missed))


def _jackknife(cells: Cells, groups: Cells | None) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the log of its cell's count without bias; and how many groups each cell has."""
    parts, counts = cells if groups is None else cells.cross(groups), cells.counts()
    if groups is None:
        whole, own, units = counts, np.ones(cells.size), counts
    else:
        owners, own = parts.within(cells).of_row, parts.counts()
        whole, units = counts[owners], np.bincount(owners, own > 0, cells.size)
    others = np.maximum(whole - own, 0)
    logs = whole * np.log(np.maximum(whole, 1)) - others * np.log(np.maximum(others, 1))
    return (logs / np.maximum(own, 1)).take(parts.of_row), units


def of_residuals(residuals: np.ndarray, parts: list[Cells], outcome: Outcome) -> Loss:
    """For numbers: the entropy of residuals [width, n], of any shape, from their spacings.

    Where one of `parts` changes their spread or shape, each of its cells is taken on its own.
    A little noise keeps the entropy of an exact fit finite.
    """
    noise = np.random.RandomState(1).normal(size=residuals.shape) * np.sqrt(LEAST_VARIANCE)
    residuals = residuals + noise
    root = np.linalg.cholesky(np.atleast_2d(np.cov(residuals)) + 1e-9 * np.eye(len(residuals)))
    groups = outcome.groups
    mates = 1 if groups is None else round(np.sum(groups.counts() ** 2) / outcome.rows)
    rows, doubt = np.zeros(outcome.rows), 0.0
    for one in np.linalg.solve(root / root.diagonal(), residuals):  # This keeps their volume.
        order = np.argsort(one)
        ranks = np.empty(len(one), np.intp)
        ranks[order] = np.arange(len(one))
        shape = Outcome(np.digitize(ranks / len(one), [0.05, 0.2, 0.4, 0.6, 0.8, 0.95]), 7)
        strata = stratify(shape, parts, _ROWS_A_STRATUM * mates)[0].compact()
        order = order[np.argsort(strata.of_row[order], kind="stable")]
        rows[order] += _surprise(one[order], strata.counts(), _SPACING * mates)
        doubt += strata.size * mates / outcome.rows
    return Loss(rows, doubt, doubt)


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
