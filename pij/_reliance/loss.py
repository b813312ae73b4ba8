"""Estimates of H(y | some concepts), and of how far off each may be."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pij._counting.agreement import Agreement, agreements, stratify
from pij._counting.cells import Cells
from pij._counting.columns import Column
from pij._counting.outcome import LEAST_VARIANCE, Outcome
from pij._inputs.scaling import fences
from pij._stats import pca

_SMALL_CELL = 4  # Rows in cells up to this size stand in for those that are alone in theirs.
_MOST_TARGETS = 8  # Of a wider target, the principal components.
_SPACING = 4  # Neighbours on each side, from whose distance a density is judged.
_ROWS_A_STRATUM = 40
# A share of variance is turned into nats as if cells varied like a Dirichlet or a Gaussian. Other
# shapes of variation give between these multiples of that.
_LEAST_SHAPE, _MOST_SHAPE = 0.6, 1.4


class Loss(NamedTuple):
    """Each row's surprise, whose mean is the estimate.

    Attributes:
        below, above: How far the truth may lie on each side, beyond that mean's sampling error.
    """

    rows: np.ndarray
    below: float
    above: float

    @property
    def value(self) -> float:
        return float(self.rows.mean())

    def shifted(self, by: float, below: float = 0.0, above: float = 0.0) -> "Loss":
        return Loss(self.rows + by, self.below + below, self.above + above)


def blurred(outcome: Outcome) -> Outcome:
    """Numbers with a density: wild ones are pulled in, and each is spread over its rounding step.

    That leaves the information in rounded numbers as it was, and keeps that of an exact fit finite.
    """
    if outcome.classes:
        return outcome
    values = np.clip(outcome.values, *fences(outcome.values))
    if values.shape[1] > _MOST_TARGETS:
        centred = values - values.mean(axis=0)
        values = centred @ pca.principal(centred, _MOST_TARGETS).basis
    values = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-30)
    steps = [np.diff(np.unique(one)) for one in values.T]
    widths = [np.median(step) if 0 < len(step) < len(values) / 2 else 0.0 for step in steps]
    noise = np.random.RandomState(0).uniform(-0.5, 0.5, values.shape)
    noise *= np.maximum(widths, np.sqrt(12 * LEAST_VARIANCE))
    return Outcome(values + noise, 0, outcome.groups)


def of_table(cells: Cells, outcome: Outcome) -> Loss:
    """For classes, by the jackknife over groups, which takes out what counting flatters.

    It fails only for a class that a cell shows in a single group. Those rows set the doubt.
    """
    entries = cells.cross(Cells(outcome.values.astype(np.intp, copy=False), outcome.classes))
    of_cell, cell_units = _jackknife(cells, outcome.groups)
    of_entry, units = _jackknife(entries, outcome.groups)
    members, counts = entries.members(), entries.counts() / outcome.rows
    around = cell_units[cells.of_row[members]]
    shares = np.bincount(outcome.values[members], counts)
    blind = -special.xlogy(counts * (around == 1), shares[outcome.values[members]]).sum()
    rare = (units == 1) & (around > 1)
    # The rate of such classes, after Chao, and what the jackknife misses of a Poisson at that rate.
    rate = min((2 * np.sum((units == 2) & (around > 2)) + 1) / (rare.sum() + 1), 1.0)
    missed = counts @ rare * min(rate - 0.7 - np.log(rate), np.log(outcome.classes))
    likely = float(blind / 2 + missed * 0.7)
    # In a small, mixed cell the jackknife overshoots a little.
    over = float(counts @ ((units < around) / np.maximum(around, 1.0) ** 2))
    return Loss(of_cell - of_entry + likely, likely + over, float(blind / 2 + missed))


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


def of_probabilities(probabilities: np.ndarray, outcome: Outcome) -> Loss:
    """From [classes, n]."""
    own = probabilities[outcome.values, np.arange(outcome.rows)]
    return Loss(-np.log(own, dtype=np.float64), 0.0, 0.0)


def of_residuals(residuals: np.ndarray, parts: list[Cells], outcome: Outcome) -> Loss:
    """For numbers: the entropy of residuals [width, n], of any shape, from their spacings.

    Where one of `parts` changes their spread or shape, each of its cells is taken on its own.
    """
    covariance = np.atleast_2d(np.cov(residuals)) + LEAST_VARIANCE * 1e-3 * np.eye(len(residuals))
    root = np.linalg.cholesky(covariance)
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
    """Minus the log-density at values that are sorted within runs of those sizes (Vasicek)."""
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


def checked(
    loss: Loss, cells: Cells, residuals: np.ndarray, base: Cells | None, outcome: Outcome
) -> tuple[Loss, float]:
    """A fit's loss, less what finer cells show that it missed, and with what they could hide.

    Returns:
        That loss, and how many standard errors of misfit there were.
    """
    found, is_small = agreements(cells, residuals, base, outcome.groups, _SMALL_CELL)
    small = is_small.take(cells.of_row)
    free = np.ones(outcome.rows)
    if base is not None:
        free -= cells.counts().take(cells.of_row) / base.counts().take(base.of_row)
    nats = np.zeros(3)
    for agreement, weights in zip(found, (free * ~small, free * small), strict=True):
        if weights.any():
            nats += _nats(_shares(agreement), loss, weights, outcome)
    least, likely, most = nats * [_LEAST_SHAPE, 1, _MOST_SHAPE]
    most = min(most, loss.value) if outcome.classes else most
    likely = min(likely, most)
    return loss.shifted(-likely, most - likely, max(likely - least, 0)), max(a.z for a in found)


def _shares(agreement: Agreement) -> np.ndarray:
    """The least, the likely and the most share of the residual variance that the cells explain."""
    share, rows = max(agreement.share, 0.0), max(agreement.rows, 1e-9)
    reach = 1.7 * np.sqrt(agreement.error**2 + 4 * share / rows)
    return np.clip([share - reach, share * (agreement.z > 2), share + reach + 3 / rows], 0, 0.9999)


def _nats(shares: np.ndarray, loss: Loss, weights: np.ndarray, outcome: Outcome) -> np.ndarray:
    """What explaining each share of the variance would gain, over rows with those weights."""
    if not outcome.classes:
        return -np.log1p(-shares) / 2 * outcome.width * weights.mean()
    surprises = np.maximum(loss.rows, 0)
    steps = (np.sqrt(surprises) * 12).astype(np.intp)
    mass = np.bincount(steps, weights)
    surprise = np.bincount(steps, weights * surprises) / np.maximum(mass, 1e-12)
    strength = 1 / np.maximum(shares[:, None], 1e-9) - 1
    left = special.digamma(strength + 1) - special.digamma(strength * np.exp(-surprise) + 1)
    return np.maximum((surprise - left) @ mass / outcome.rows, 0)


def levels_of(values: np.ndarray, count: int) -> Cells:
    """Numbers [n], in so many bins of about equal counts."""
    return Column.of_numbers(values).binned(count)
