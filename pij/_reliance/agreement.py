"""Whether rows that share a cell share more of the outcome than a fit expects.

This works in a table of any sparseness, since it needs only pairs of rows: it is the correlation
of their residuals, as in a one-way analysis of variance. Rows of one group make no pair.
"""

from typing import NamedTuple

import numpy as np

from pij._reliance.cells import Cells


class Agreement(NamedTuple):
    """The share of the residual variance that lies between cells, and its error if that is 0.

    Attributes:
        rows: How many rows the figure rests on, in effect. A few large residuals make it few.
    """

    share: float
    error: float
    rows: float

    @property
    def z(self) -> float:
        return self.share / self.error


def agreements(
    cells: Cells,
    residuals: np.ndarray,
    base: Cells | None,
    groups: Cells | None,
    small: int = 0,
) -> tuple[list[Agreement], np.ndarray]:
    """For the cells of more than `small` independent rows, and then for any others.

    Args:
        cells: They divide the cells of `base`, if there is one.
        residuals: Shape [dims, n].
        base: The cells within which the residuals were centred, which makes them disagree a little.
        groups: As in `Outcome`.
        small: A count.

    Returns:
        The agreements, and whether each cell is small.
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

    is_small = members <= small
    found = []
    for some in [~is_small, is_small][: 1 + bool(small)]:
        scale = (spread * free) @ some
        if scale < 1e-9:
            found.append(Agreement(0.0, np.inf, 0.0))
            continue
        rows = ((own * free) @ some) ** 2 / max((fourth * free) @ some, 1e-300)
        error = np.sqrt((noise * free) @ some) / scale
        found.append(Agreement(excess @ some / scale, max(error, 0.1 / max(rows, 1)), rows))
    return found, is_small
