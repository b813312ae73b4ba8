"""Each concept's three figures, its test, and how far it varies apart from the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._base.estimate import Estimate
from pij._base.sampling import spread_over
from pij._counting import regression
from pij._counting.agreement import stratify
from pij._counting.cells import Cells, crossed
from pij._counting.grid import Grid
from pij._counting.outcome import Outcome
from pij._counting.terms import FEW_COLUMNS
from pij._reliance import loss as losses
from pij._reliance import significance
from pij._reliance.gains import Gain, shapley
from pij._reliance.loss import Loss
from pij._reliance.significance import Test
from pij._reliance.study import NEXT_TO_NOTHING, Study, members
from pij._stats.uncertainty import Mean, estimate
from pij.information import entropy

_SLIGHT = 0.02  # Nats, up to which a test's statistic is in proportion to them.
_NEIGHBOURS = 10  # Rows that are taken to be alike in a number.
_FITTED_LUCK = 3.0  # Nats over all rows, for each weight on a vector's directions. It is empirical.
_SURE = 1e-9  # A gain with so small a chance needs no other test.
_PLAYS = 0.01  # A concept with no sign of a link at this level is left out of the Shapley division.
_SEARCHED_ROWS = 3000
_MOST_LEVELS = 64
_ROWS_A_STRATUM = 10  # With fewer, a stratum's commonest value says little of the next row.


class Concept(NamedTuple):
    """The places of a concept's columns.

    Attributes:
        partial: Whether they are only some directions of a vector, which were fitted to the target.
    """

    places: tuple[int, ...]
    partial: bool = False


class Apartness(NamedTuple):
    """How far a column varies apart from the others. Only that part can show if it is used.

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


class Finding(NamedTuple):
    """About one concept.

    Attributes:
        slight: `unique` as a test gives it, which sees a slight effect more keenly than a
            difference of two losses does.
        gain: Behind `unique`.
        chance: Of such evidence if it added nothing, before any correction for many concepts.
        room: The most that `unique` could have been.
        rows, shared: As in `Apartness`.
    """

    alone: Estimate
    unique: Estimate
    share: Estimate
    slight: Estimate
    gain: Gain
    chance: float
    room: float
    rows: int
    shared: Mean


def assess(study: Study, concepts: Sequence[Concept], whole: Grid) -> list[Finding]:
    """A finding for each concept. `whole` has all the rows; the study may have a sample."""
    every, groups = frozenset(range(len(concepts))), study.outcome.groups
    places = [concept.places for concept in concepts]

    def loss(chosen: frozenset[int]) -> Loss:
        return study.loss(members(places, chosen))

    nothing = loss(frozenset())
    findings = [unique(study, concept, whole) for concept in concepts]
    firsts = [_gain(nothing, loss(frozenset({i})), concepts[i], study) for i in sorted(every)]
    players = frozenset(
        i
        for i, concept in enumerate(concepts)
        if min(findings[i].chance, firsts[i].chance(groups)) <= _PLAYS
        or not study.codes.keys().isdisjoint(concept.places)
    )
    shares = shapley(lambda some: loss(every if some == players else some), sorted(players))
    most = most_possible(study, nothing)
    alones = [gain.estimate(groups, most) for gain in firsts]
    # What the others might add unseen could be shared with any of those that were seen to.
    unseen = sum(max(firsts[i].value, 0.0) for i in every - players) / 2
    for i, (concept, finding, alone) in enumerate(zip(concepts, findings, alones, strict=True)):
        ends = np.array([alone, finding.unique])
        if i in shares:
            gain = shares[i]._replace(below=shares[i].below + unseen)
            gain = _bounded(gain, loss(frozenset({i})), concept, study)
            share = gain.estimate(groups, most)
            # It joins first in one order of every so many, and last in as many.
            low = max(share.low, min(ends[:, 1].sum() / max(len(concepts), 2), share.value))
            share = share._replace(low=low)
        else:
            share = Estimate(ends[:, 0].mean(), ends[:, 1].min(), ends[:, 2].max())
        findings[i] = finding._replace(alone=alone, share=share)
    return findings


def most_possible(study: Study, left: Loss) -> float:
    """The most that anything could add to a loss. For numbers there is no limit."""
    if not study.outcome.classes:
        return np.inf
    return Gain.of([(1.0, left)]).estimate(study.outcome.groups, np.inf).high


def _gain(before: Loss, after: Loss, concept: Concept, study: Study) -> Gain:
    return _bounded(Gain.of([(1.0, before), (-1.0, after)]), after, concept, study)


def _bounded(gain: Gain, left: Loss, concept: Concept, study: Study) -> Gain:
    """A vector may hold more than its directions show: as much as is left to know.

    It may also hold a little less, since each fold's directions were fitted to the others' targets.
    """
    if not concept.partial:
        return gain
    weights = len(concept.places) * len(study.outcome.vectors) + 4
    luck = _FITTED_LUCK * weights / study.outcome.rows
    return gain._replace(below=gain.below + luck, above=gain.above + most_possible(study, left))


def unique(study: Study, concept: Concept, whole: Grid) -> Finding:
    """What a concept adds to all the other columns. That also stands for `alone` and `share`."""
    outcome, every = study.outcome, frozenset(range(len(study.grid.columns)))
    others = sorted(every - {*concept.places})
    before = study.loss(frozenset(others))
    gain = _gain(before, study.loss(every), concept, study)
    apart = [apartness(study, place, others) for place in concept.places]
    by_gain = gain.chance(outcome.groups)
    tests = [] if by_gain <= _SURE else _tests(study, concept, others, apart, whole)
    if concept.partial:  # Each fold's direction was fitted to the other folds' targets.
        tests = [test._replace(statistic=test.statistic / 2) for test in tests]
    chances = [*(test.chance for test in tests), by_gain]
    limit = min(most_possible(study, left) for left in (before, study.loss(frozenset())))
    value, low, high = gain.estimate(outcome.groups, limit)
    slight = Estimate(0.0, 0.0, 0.0)
    if tests:
        keenest = min(tests, key=lambda test: test.chance)
        most = min(max(test.nats(0.9) for test in tests), _SLIGHT, limit)
        high = max(high, most)
        # A test's scale is exact only for slight effects in a dense table, hence the half.
        least = min(keenest.nats(0.05 / len(chances)), high) / 2
        slight = Estimate(min(keenest.nats(0.5), high), least, high)
    found = Estimate(value, low, high)
    shared = max((one.shared for one in apart), key=lambda one: one.mean)
    rows = max(one.rows for one in apart) * whole.outcome.rows // outcome.rows
    chance = min(min(chances) * len(chances), 1.0)
    possible = room(outcome, max(one.own for one in apart))
    return Finding(found, found, found, slight, gain, chance, possible, rows, shared)


def room(outcome: Outcome, own: float) -> float:
    """The most that `unique` could be, given the concept's own nats. It counts up to one nat."""
    return min(own, float(entropy(np.bincount(outcome.values))) if outcome.classes else 1.0, 1.0)


def _tests(
    study: Study, concept: Concept, others: list[int], apart: list[Apartness], whole: Grid
) -> list[Test]:
    (place, *more), companions = concept.places, apart[0].companions
    tests = []
    settled = study.outcome.classes and study.loss(frozenset(others)).value < NEXT_TO_NOTHING
    if study.pool is not None and not settled:
        rows = study.outcome.rows
        closest = [study.grid.columns[i] for i in companions if study.grid.columns[i].ruler][:1]
        near = crossed([column.binned(rows // _NEIGHBOURS + 1) for column in closest], rows)
        tests = significance.by_scores(study.pool, concept.places, others, near)
    # Rows in one bin of a number still differ in it, so they are no fair comparison.
    if more or any(whole.columns[i].ruler for i in companions):
        return [test for test in tests if test.df]
    grid, outcome = whole, whole.outcome
    if not outcome.classes:
        bins = losses.levels_of(study.fit(others).residuals[0], 4)
        grid, outcome = study.grid, Outcome(*bins, study.outcome.groups)

    def binned(i: int) -> Cells:
        return study.binned[i] if grid is study.grid else grid.columns[i].binned()

    codes = {i: code for i, code in study.codes.items() if i in others and i not in companions}
    strata = crossed([grid.cells(codes), *map(binned, companions)], outcome.rows)
    levels = binned(place)
    tests.append(significance.in_each_stratum(levels, outcome, strata))
    if len(others) < FEW_COLUMNS and not any(grid.columns[i].ruler for i in others):
        finest = crossed(map(binned, others), outcome.rows)
        if finest.size > strata.size:
            tests.append(significance.in_each_stratum(levels, outcome, finest))
    if strata.size > 1:
        tests.append(significance.across_strata(levels, outcome, strata))
    return [test for test in tests if test.df]


def apartness(study: Study, place: int, others: Sequence[int]) -> Apartness:
    column, rows = study.grid.columns[place], study.outcome.rows
    levels = study.binned[place]
    if levels.size > _MOST_LEVELS:
        ranks = np.argsort(np.argsort(-levels.counts(), kind="stable"))
        levels = column.coded(np.minimum(ranks, _MOST_LEVELS + ranks % _MOST_LEVELS))
    own = Outcome(levels.of_row, levels.size, study.outcome.groups)
    some = spread_over(np.arange(rows), _SEARCHED_ROWS)
    parts = [study.binned[i].take(some) for i in others]
    _, chosen = stratify(own.take(some), parts, _ROWS_A_STRATUM)
    companions = [others[i] for i in chosen]
    strata = crossed([study.binned[i] for i in companions], rows)
    table = own.table(strata)
    whole = float(entropy(table.sum(axis=0)))
    unusual = rows - int(table.max(axis=1).sum())
    found = Apartness(companions, Mean(np.zeros(()), np.zeros(())), whole, unusual)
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
    left = min(found.own, max(whole - nats, 0.0))
    return Apartness(found.companions, shared, left, min(found.rows, int(rows * share)))
