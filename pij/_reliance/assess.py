"""From the losses of sets of columns to each concept's three figures and its test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._base.estimate import Estimate
from pij._reliance import loss as losses
from pij._reliance import significance
from pij._reliance.apartness import Apartness, apartness
from pij._reliance.cells import Cells, crossed
from pij._reliance.gains import Gain, shapley
from pij._reliance.grid import Grid
from pij._reliance.loss import Loss
from pij._reliance.outcome import Outcome
from pij._reliance.significance import Test
from pij._reliance.study import NEXT_TO_NOTHING, Study, members
from pij._reliance.terms import FEW_COLUMNS
from pij._stats.uncertainty import Mean
from pij.information import entropy

_SLIGHT = 0.02  # Nats, up to which a test's statistic is in proportion to them.
_NEIGHBOURS = 10  # Rows that are taken to be alike in a number.
_FITTED_LUCK = 3.0  # Nats over all rows, for each weight on a vector's directions. It is empirical.
_SURE = 1e-9  # A gain with so small a chance needs no other test.
_PLAYS = 0.01  # A concept with no sign of a link at this level is left out of the Shapley division.


class Concept(NamedTuple):
    """The places of a concept's columns.

    Attributes:
        partial: Whether they are only some directions of a vector, which were fitted to the target.
    """

    places: tuple[int, ...]
    partial: bool = False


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
    luck = (
        _FITTED_LUCK * (len(concept.places) * len(study.outcome.vectors) + 4) / study.outcome.rows
    )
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
        slight = Estimate(
            min(keenest.nats(0.5), high), min(keenest.nats(0.05 / len(chances)), high) / 2, high
        )
    found = Estimate(value, low, high)
    shared = max((one.shared for one in apart), key=lambda one: one.mean)
    rows = max(one.rows for one in apart) * whole.outcome.rows // outcome.rows
    return Finding(
        found,
        found,
        found,
        slight,
        gain,
        min(min(chances) * len(chances), 1.0),
        room(outcome, max(one.own for one in apart)),
        rows,
        shared,
    )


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
