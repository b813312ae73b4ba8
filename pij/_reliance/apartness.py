"""How far a column varies apart from the others. Only that part can show whether it is used."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._base.sampling import spread_over
from pij._reliance import loss as losses
from pij._reliance import regression
from pij._reliance.agreement import stratify
from pij._reliance.cells import Cells, crossed
from pij._reliance.outcome import Outcome
from pij._reliance.study import Study
from pij._stats.uncertainty import Mean, estimate
from pij.information import entropy

_SEARCHED_ROWS = 3000
_MOST_LEVELS = 64
_ROWS_A_STRATUM = 10  # With fewer, a stratum's commonest value says little of the next row.


class Apartness(NamedTuple):
    """Of one column.

    Attributes:
        companions: The columns that go with it.
        shared: The nats of it that the others hold.
        own: The nats that they leave, with a number taken in eight bins.
        rows: For a category, the rows in which it is not what the others suggest. For a number, the
            rows times the share of its variance that they leave.
    """

    companions: list[int]
    shared: Mean
    own: float
    rows: int


def apartness(study: Study, place: int, others: Sequence[int]) -> Apartness:
    column, rows = study.grid.columns[place], study.outcome.rows
    levels = study.binned[place]
    if levels.size > _MOST_LEVELS:
        ranks = np.argsort(np.argsort(-levels.counts(), kind="stable"))
        levels = column.coded(np.minimum(ranks, _MOST_LEVELS + ranks % _MOST_LEVELS))
    own = Outcome(levels.of_row, levels.size, study.outcome.groups)
    some = spread_over(np.arange(rows), _SEARCHED_ROWS)
    _, chosen = stratify(
        own.take(some), [study.binned[i].take(some) for i in others], _ROWS_A_STRATUM
    )
    companions = [others[i] for i in chosen]
    strata = crossed([study.binned[i] for i in companions], rows)
    table = own.table(strata)
    whole = float(entropy(table.sum(axis=0)))
    found = Apartness(
        companions, Mean(np.zeros(()), np.zeros(())), whole, rows - int(table.max(axis=1).sum())
    )
    groups = np.arange(rows) if own.groups is None else own.groups.of_row
    if companions:
        left = losses.of_table(strata, own)
        shared = estimate(losses.of_table(Cells.one(rows), own).rows - left.rows, groups)
        found = found._replace(shared=shared, own=left.value)
    if study.pool is None or not others:
        return found
    return _by_regression(study, place, others, found, whole, groups)


def _by_regression(
    study: Study,
    place: int,
    others: Sequence[int],
    found: Apartness,
    whole: float,
    groups: np.ndarray,
) -> Apartness:
    """Bins miss a close smooth link, such as that of a sum to its parts."""
    pool, rows = study.pool, study.outcome.rows
    assert pool is not None
    terms = [
        t for t, term in enumerate(pool.terms) if len(term.places) == 1 and term.places[0] in others
    ]
    held = pool.columns_of(terms)
    held = held if len(held) < rows / 5 else pool.columns_of(others)
    if study.grid.columns[place].ruler is None or len(held) > rows / 2:
        return found
    own = pool.spans[place][0]
    to_white = regression.whitening(pool.gram[np.ix_(held, held)])
    weights = np.zeros(len(pool.gram), np.float32)
    weights[held] = to_white @ (to_white.T @ pool.gram[held, own])
    z = pool.features[:, own].astype(np.float64)
    before, after = (z - z.mean()) ** 2, (z - pool.features @ weights) ** 2
    if not before.any():
        return found
    share = max(after.mean() / before.mean() * (rows - 1) / (rows - to_white.shape[1]), 1e-6)
    error = estimate((before / before.mean() - after / max(after.mean(), 1e-12)) / 2, groups).error
    nats = max(-np.log(share) / 2, 0.0)
    shared = max(found.shared, Mean(np.array(nats), error), key=lambda one: one.mean)
    return Apartness(
        found.companions,
        shared,
        min(found.own, max(whole - nats, 0.0)),
        min(found.rows, int(rows * share)),
    )
