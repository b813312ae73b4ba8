"""Whether rows that share a cell share more of the outcome than a fit expects.

This works in a table of any sparseness, since it needs only pairs of rows: it is the intraclass
correlation of their residuals. Rows of one group make no pair.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._counting.cells import Cells, crossed
from pij._counting.outcome import Outcome

_SURELY = 4.0  # Nats of evidence, for a part to count.
_MOST_ENTRIES = 20_000_000


class Agreement(NamedTuple):
    """The share of the residual variance that lies between cells, and its error if that is 0."""

    share: float
    error: float

    @property
    def z(self) -> float:
        return self.share / self.error


def agreement(
    cells: Cells, residuals: np.ndarray, base: Cells | None, groups: Cells | None
) -> Agreement:
    """How far residuals agree within cells.

    Args:
        cells: They divide the cells of `base`, if there is one.
        residuals: Shape [dims, n].
        base: The cells within which the residuals were centred, which makes them disagree a little.
        groups: As in `Outcome`.
    """
    counts = cells.counts().astype(float)
    units, owners, sizes = residuals, cells, np.ones(len(cells.of_row))
    if groups is not None:
        parts = cells.cross(groups)
        units, owners, sizes = parts.sums(residuals), parts.within(cells), parts.counts()
    squares = np.einsum("ij,ij->j", units, units)
    own, fourth = owners.sums(np.stack([squares, squares**2]))
    spread, alike, members = own, counts, counts
    if groups is not None:
        spread = np.bincount(cells.of_row, np.einsum("ij,ij->j", residuals, residuals), cells.size)
        alike, members = owners.sums(np.stack([sizes**2, sizes > 0]))
    sums = cells.sums(residuals)
    pairs = counts**2 - alike
    weights = (pairs > 0) * counts / np.maximum(pairs, 1)
    excess = weights * (np.einsum("ij,ij->j", sums, sums) - own)
    free = (pairs > 0) * 1.0
    if base is not None:
        around = base.counts()[cells.within(base).of_row]
        mean_size = alike / np.maximum(counts, 1)
        excess += free * own / np.maximum(around / np.maximum(mean_size, 1) - 1, 1)
        free *= 1 - counts / np.maximum(around, 1)
    covariance = residuals @ residuals.T
    dims = np.trace(covariance) ** 2 / max(np.sum(covariance**2), 1e-300)
    noise = 2 * weights**2 * np.maximum(own**2 - fourth, own**2 / 2 * (members > 8)) / max(dims, 1)

    scale = spread @ free
    if scale < 1e-9:
        return Agreement(0.0, np.inf)
    rows = (own @ free) ** 2 / max(fourth @ free, 1e-300)  # A few large residuals make it few.
    return Agreement(excess.sum() / scale, max(np.sqrt(noise @ free) / scale, 0.1 / max(rows, 1)))


def stratify(
    outcome: Outcome, parts: Sequence[Cells], least_rows: int = 0
) -> tuple[Cells, list[int]]:
    """The cells of those parts, each taken whole, that have the most evidence; and which they are.

    Args:
        outcome: Of classes.
        parts: What there is to choose from.
        least_rows: Cells must hold so many rows on average.
    """

    def worth(cells: Cells) -> float:
        too_fine = cells.size * max(least_rows, 1) > outcome.rows
        if too_fine or cells.size * outcome.classes > _MOST_ENTRIES:
            return -np.inf
        table = outcome.table(cells)
        return float(outcome.prior(table).evidence(table))

    def joined(places: Sequence[int]) -> Cells:
        return crossed([cells, *(parts[i] for i in places)], outcome.rows)

    cells, chosen = Cells.one(outcome.rows), list[int]()
    best = worth(cells)
    while left := [i for i in range(len(parts)) if i not in chosen]:
        score, added = max((worth(joined([i])), [i]) for i in left)
        # Two parts may settle it together, as those of an XOR do. All of them would then show it.
        if score <= best + _SURELY and 1 < len(left) <= 5 and _agree(joined(left), cells, outcome):
            score, added = max((worth(joined(s)), [*s]) for s in itertools.combinations(left, 2))
        if score <= best + _SURELY:
            break
        best, chosen, cells = score, chosen + added, joined(added)
    return cells, chosen


def _agree(cells: Cells, base: Cells, outcome: Outcome) -> bool:
    """Whether rows that share a cell agree more than those that share only a cell of the base."""
    residuals = base.centred(outcome.vectors[:2])
    return agreement(cells, residuals, base, outcome.groups).z > 3
