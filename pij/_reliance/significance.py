"""Tests of whether a concept tells anything about the target that other concepts do not."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pij._counting import regression
from pij._counting.cells import Cells
from pij._counting.outcome import Outcome
from pij._stats import pca

_MOST_SCORES = 400
_MOST_WORK = 2_000_000_000


class Test(NamedTuple):
    """A statistic that is χ² with `df` degrees of freedom if the concept adds nothing.

    Attributes:
        rows: How many independent rows it rests on. It grows by twice that for each nat added.
    """

    statistic: float
    df: float
    rows: float

    @property
    def p_value(self) -> float:
        if self.df <= 0:
            return 1.0
        # A design effect from few groups is itself uncertain, which an F test allows for.
        freedom = max(self.rows * self.df**0.5, 1)
        return float(special.fdtrc(self.df, freedom, self.statistic / self.df))

    def nats(self, tail: float) -> float:
        """The effect that would give a larger statistic with the chance `tail`."""
        if self.df <= 0 or special.chdtrc(self.df, self.statistic) >= tail:
            return 0.0
        if self.statistic > 1e5:
            return (self.statistic - self.df) / 2 / self.rows
        return float(special.chndtrinc(self.statistic, self.df, 1 - tail)) / 2 / self.rows


def in_each_stratum(levels: Cells, outcome: Outcome, strata: Cells) -> Test:
    """For any link between levels and classes, which may differ from stratum to stratum.

    Pearson's χ² has an exact mean and variance in tables of any sparseness (Haldane; Dawson), but a
    long tail where a rare level meets a rare class. The likelihood ratio has the opposite faults.
    This is the more cautious of the two.
    """
    labels = Cells(outcome.values.astype(np.intp, copy=False), outcome.classes)
    by_level, by_class = strata.cross(levels), strata.cross(labels)
    entries = by_level.cross(labels)
    n, a, b, seen = (one.counts().astype(float) for one in (strata, by_level, by_class, entries))
    homes = [cells.within(strata) for cells in (by_level, by_class)]
    (r, of_r), (c, of_c) = (
        home.sums(np.stack([counts > 0, (counts > 0) / np.maximum(counts, 1)]))
        for home, counts in zip(homes, (a, b), strict=True)
    )
    live = (r > 1) & (c > 1)
    if not live.any():
        return Test(0.0, 0.0, outcome.rows)
    row, column = (entries.within(cells).of_row[seen > 0] for cells in (by_level, by_class))
    seen, home = seen[seen > 0], homes[0].of_row[row]
    ratios = seen * n[home] / (a[row] * b[column])
    pearson, likelihood = seen @ (ratios - 1), 2 * seen @ np.log(ratios)
    n, r, of_r, c, of_c = (each[live] for each in (n, r, of_r, c, of_c))
    df, mean = np.sum((r - 1) * (c - 1)), np.sum((r - 1) * (c - 1) * n / (n - 1))
    (nu, sigma), (mu, tau) = (
        ((k - 1) * (n - k) / (n - 1), (n * inverses - k**2) / np.maximum(n - 2, 1))
        for k, inverses in ((r, of_r), (c, of_c))
    )
    variance = 2 * n / np.maximum(n - 3, 1) * (nu - sigma) * (mu - tau)
    variance += n**2 / (n - 1) * sigma * tau
    scale = max(variance.sum(), 1e-9) / 2 / mean
    effect = _design_effect(levels, outcome, strata)
    rows = outcome.rows / effect
    tests = Test(pearson / scale / effect, mean / scale, rows), Test(likelihood / effect, df, rows)
    cautious = max(tests, key=lambda test: test.p_value)
    if cautious is tests[1]:
        return cautious
    # On the likelihood ratio's scale, where a statistic can be read as nats.
    return Test(min(special.chdtri(df, cautious.p_value), likelihood / effect), df, rows)


def across_strata(levels: Cells, outcome: Outcome, strata: Cells) -> Test:
    """For a link that is the same in every stratum (Mantel and Haenszel 1959)."""
    scores = levels.size * outcome.classes
    if scores > _MOST_SCORES or strata.size * scores**2 > _MOST_WORK:
        return Test(0.0, 0.0, outcome.rows)
    of_level = Outcome(levels.of_row, levels.size)
    a, b = of_level.table(strata), outcome.table(strata)
    live = (np.count_nonzero(a, axis=1) > 1) & (np.count_nonzero(b, axis=1) > 1)
    n = np.maximum(strata.counts(), 1.0)[:, None]
    excess = outcome.table(levels) - (a / n).T @ b

    def spread(counts: np.ndarray) -> np.ndarray:
        each = counts[:, :, None] * (np.eye(counts.shape[1]) - (counts / n[live])[:, None])
        return each.reshape(len(counts), counts.shape[1] ** 2)

    joint = (spread(a[live]) / (n[live] - 1)).T @ spread(b[live])
    joint = joint.reshape(levels.size, levels.size, outcome.classes, -1).swapaxes(1, 2)
    # A count that is expected less than once is nothing like a Gaussian.
    white = excess.ravel() @ pca.whitening(joint.reshape(scores, scores), least=1)
    effect = _design_effect(levels, outcome, strata)
    return Test(white @ white / effect, len(white), outcome.rows / effect)


def _design_effect(levels: Cells, outcome: Outcome, strata: Cells) -> float:
    """By how much the groups inflate a χ² (Rao and Scott 1981)."""
    if outcome.groups is None:
        return 1.0
    own = strata.centred(Outcome(levels.of_row, levels.size).vectors)[:4]
    products = (own[:, None] * strata.centred(outcome.vectors)[:4]).reshape(-1, outcome.rows)
    # Centring hides a group's part in its own stratum, the more so the more of it the group is.
    parts = strata.cross(outcome.groups)
    others = 1 - (parts.counts()[parts.of_row] - 1) / strata.counts()[strata.of_row]
    apart = np.sum(parts.sums(products / np.sqrt(others)) ** 2) / max(np.sum(products**2), 1e-300)
    return max(outcome.clustering(products), float(apart))


def within_strata(target: np.ndarray, concept: np.ndarray, strata: Cells) -> Test:
    """The covariance of residuals [dims, n] and [features, n], against shuffles within strata.

    The rows must be independent, and those of a stratum alike in all else. The variance is then
    known (Mantel 1963), which makes this keener than `covariance` where a class is rare.
    """
    target, concept = strata.centred(target), strata.centred(concept)
    variance = np.zeros((len(concept) * len(target),) * 2)
    order = np.argsort(strata.of_row, kind="stable")
    for rows in np.split(order, np.cumsum(strata.counts())[:-1]):
        if len(rows) > 1:
            x, y = concept[:, rows], target[:, rows]
            variance += np.kron(x @ x.T, y @ y.T) / (len(rows) - 1)
    white = (concept @ target.T).ravel() @ regression.whitening(variance)
    return Test(float(white @ white), len(white), len(order))


def covariance(target: np.ndarray, concept: np.ndarray, bias: np.ndarray, outcome: Outcome) -> Test:
    """The generalised covariance measure (Shah and Peters 2020), less an estimate of its bias.

    If the concept adds nothing, its residuals given the others are uncorrelated with the target's,
    but for the product of the two fits' errors. That product is not small where the target is an
    exact function, and the concept a noisy copy of it. The same product of the differences between
    two kinds of learner stands in for it, and is taken off where it would help the concept.

    Args:
        target, concept: Residuals, [dims, n] and [features, n].
        bias: The sum over the rows of that product, [features, dims].
        outcome: For its groups.
    """
    products = (concept[:, None] * target).reshape(-1, outcome.rows)
    units = products if outcome.groups is None else outcome.groups.sums(products)
    to_white = regression.whitening(units @ units.T)
    found, error = units.sum(axis=1) @ to_white, bias.ravel() @ to_white
    size = float(np.linalg.norm(found))
    size = max(size - max(found @ error, 0.0) / max(size, 1e-12), 0.0)
    return Test(size**2, len(found), outcome.rows / outcome.clustering(products))
