"""Each concept's three figures, with their intervals."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pij._base.estimate import Estimate
from pij._base.progress import progress
from pij._base.sampling import spread_over
from pij._counting.columns import Column
from pij._counting.grid import Codes, Grid
from pij._counting.outcome import Outcome
from pij._engine.feeding import Matrix
from pij._engine.parallel import blas_threads
from pij._reliance import independence, ties, vectors
from pij._reliance.entropy import Loss, ranked
from pij._reliance.gains import Gain, shapley
from pij._reliance.independence import Evidence
from pij._reliance.study import MOST_ROWS, Fit, Study, can_count
from pij._reliance.vectors import Concept
from pij._reliance.verdicts import FEW_ROWS_APART, LEVEL, SMALL_SHARE, SUFFICIENT, Finding, holm


def conditional_information(
    outcome: Outcome,
    concepts: Sequence[Column | tuple[Column, ...] | Matrix],
    tested: Sequence[int] | None = None,
) -> list[Finding]:
    """What each of some concepts adds to all the others: its `unique` and `p_value`.

    Args:
        outcome: Classes or numbers, with any groups.
        concepts: Each is a column, some columns that count as one, or a vector [n, width].
        tested: Places among them. The default is all.
    """
    kept = spread_over(np.arange(outcome.rows), MOST_ROWS)
    grid, placed = Grid([], outcome), {}
    for i, concept in enumerate(concepts):
        if isinstance(concept, Column | tuple):
            more = [concept] if isinstance(concept, Column) else concept
            placed[i] = Concept(tuple(range(len(grid.columns), len(grid.columns) + len(more))))
            grid = Grid([*grid.columns, *more], outcome)
    for i, concept in enumerate(concepts):
        if not isinstance(concept, Column | tuple):
            codes = Grid(grid.columns, ranked(outcome, spread=True)).take(kept).search()
            grid, placed[i], _ = vectors.with_vector(grid, codes, concept, kept)
    chosen = [placed[i] for i in (range(len(concepts)) if tested is None else tested)]
    with studying(grid if can_count(grid.columns, outcome) else grid.take(kept)) as study:
        return uniques(study, chosen)


@contextlib.contextmanager
def studying(grid: Grid, codes: Codes | None = None) -> Iterator[Study]:
    """A study that shows its progress once it has taken a moment."""
    counted = can_count(grid.columns, grid.outcome)
    # The network's matrices are small, and a pool of threads would only slow them.
    threads = contextlib.nullcontext() if counted else blas_threads()
    with threads, progress("Measuring reliance", "fits") as step:
        yield Study(grid, codes, step)


def assess(study: Study, concepts: Sequence[Concept]) -> list[Finding]:
    """A finding for each concept, with all three figures."""
    findings, groups = uniques(study, concepts), study.outcome.groups

    def loss(chosen: frozenset[int]) -> Loss:
        places = frozenset(place for i in chosen for place in concepts[i].places)
        return study.loss(places, rough=len(chosen) > 1)

    nothing, every = loss(frozenset()), frozenset(range(len(concepts)))
    singles = [loss(frozenset({i})) for i in sorted(every)]
    firsts = [Gain.of([(1.0, nothing), (-1.0, single)]) for single in singles]
    # A concept with no sign of a link to the target is left out of the Shapley division.
    signs = [min(findings[i].p_value, firsts[i].p_value(groups)) <= LEVEL for i in sorted(every)]
    players = frozenset(i for i in every if signs[i])
    shares = shapley(lambda some: loss(every if some == players else some), sorted(players))
    unseen = sum(max(firsts[i].value, 0.0) for i in every - players) / 2
    most = most_possible(study, nothing)
    for i, (concept, finding) in enumerate(zip(concepts, findings, strict=True)):
        hidden = most_possible(study, singles[i]) if concept.partial else 0.0
        alone = firsts[i]._replace(above=firsts[i].above + hidden).estimate(groups, most)
        alone = finding.unique if len(concepts) == 1 else alone
        ends = np.array([alone, finding.unique])
        if len(concepts) <= 2:
            share = Estimate(*ends.mean(axis=0))
        elif i in shares:
            # It joins first in one order of every so many, and last in as many.
            above = shares[i].above + hidden + finding.gain.above / len(players)
            share = (
                shares[i]
                ._replace(below=shares[i].below + unseen, above=above)
                .estimate(groups, most)
            )
            least = min(ends[:, 1].sum() / len(concepts), share.value)
            share = share._replace(low=max(share.low, least))
        else:
            share = Estimate(ends[:, 0].mean(), ends[:, 1].min(), ends[:, 2].max())
        held = _own_entropy(study, concept)
        findings[i] = finding._replace(alone=_within(alone, held), share=_within(share, held))
    return findings


def _own_entropy(study: Study, concept: Concept) -> float:
    """The most that a category can tell of numbers, whose own entropy sets no limit."""
    columns = [study.columns[i] for i in concept.places]
    if study.outcome.classes or concept.partial or any(column.ruler for column in columns):
        return math.inf
    return math.log(np.count_nonzero(study.cells(concept.places).counts()))


def _within(found: Estimate, most: float, least: float = 0.0) -> Estimate:
    """An interval that is wholly over the most possible is biased, so its low end is unknown."""
    low = min(least, most) if found.low > most else found.low
    return Estimate(min(found.value, most), low, min(found.high, most))


def most_possible(study: Study, left: Loss) -> float:
    """The most that anything could add to a loss. For numbers there is no limit."""
    if not study.outcome.classes:
        return math.inf
    return Gain.of([(1.0, left)]).estimate(study.outcome.groups, math.inf).high


def uniques(study: Study, concepts: Sequence[Concept]) -> list[Finding]:
    """What each concept adds to all the other columns. That also stands for `alone` and `share`."""
    places = [frozenset(concept.places) for concept in concepts]
    study.leave_out(places)
    evidence = [independence.tested(study, concept, *_fits(study, concept)) for concept in concepts]
    best = study.best(study.every)
    if not best.counted and unexplained(study, best).value > SUFFICIENT:
        for i in np.flatnonzero(ties.refuted(study, places, best)):
            evidence[i] = evidence[i]._replace(p_value=1.0)
    used = np.less_equal(holm([one.p_value for one in evidence]), LEVEL)
    level = LEVEL / min(np.sum(~used) + 1, len(used))  # That of the last step of Holm's method.
    return [
        _unique(study, *each, level) for each in zip(concepts, evidence, used.tolist(), strict=True)
    ]


def _fits(study: Study, concept: Concept) -> tuple[Fit, Fit]:
    """The best fit without a concept, and the best with it."""
    best = study.best(study.every)
    within = best if best.places & {*concept.places} else study.fit(study.every)
    return study.best(study.every - {*concept.places}), within


def _unique(
    study: Study, concept: Concept, evidence: Evidence, used: bool, level: float
) -> Finding:
    """The best loss without a concept less the best with it. `level` is that of its own test."""
    outcome, groups = study.outcome, study.outcome.groups
    (without, within), (p_value, keenest, overlaps) = _fits(study, concept), evidence
    gain = Gain.of([(1.0, without.loss), (-1.0, within.loss)])
    # Half of the optimism is a fit's expected error (Akaike 1974).
    gain = gain._replace(below=gain.below - without.optimism / 2)
    gain = _with_hidden(study, gain, within, used)
    limit = min(most_possible(study, left) for left in (without.loss, study.loss(frozenset())))
    if concept.partial:
        gain = gain._replace(above=gain.above + most_possible(study, within.loss))
    value, low, high = gain.estimate(groups, limit)
    least, most = keenest.nats(level / 3), keenest.nats(0.975)
    high = max(high, min(most, limit))
    low = min(max(low, least), high) if used else 0.0
    if used and not outcome.classes:
        least = max(least, _by_pinsker(study, without, within))
    unique = _within(Estimate(max(value, low), low, high), _own_entropy(study, concept), least)

    entropy = study.loss(frozenset()).value if outcome.classes else 1.0
    small = SMALL_SHARE * min(max(one.own for one in overlaps), entropy, 1.0)
    if concept.partial or study.fit(study.every).counted:
        negligible = high < small
    else:  # Each is a one-sided test, as for equivalence.
        found = gain.value + gain._replace(above=0.0).reach(groups, LEVEL)[1]
        left = unexplained(study, without)
        suffice = left.value + left.reach(groups, LEVEL)[1] < SUFFICIENT
        negligible = suffice and max(found, keenest.nats(1 - LEVEL)) < small
    shared = max((one.shared for one in overlaps), key=lambda one: one.mean)
    rows = max(one.rows for one in overlaps)
    undecided = not used and not (negligible and rows >= FEW_ROWS_APART)
    if undecided and not outcome.classes and not within.counted and _is_exact(study, within):
        unique = unique._replace(high=_own_entropy(study, concept))
    return Finding(unique, unique, unique, gain, p_value, negligible, rows, shared)


def _by_pinsker(study: Study, without: Fit, within: Fit) -> float:
    """A loose bound that assumes no shape: twice the variance gained, over the squared range."""
    target = study.outcome.vectors
    gained = unexplained(study, without).value - unexplained(study, within).value
    return float(2 * gained * target.var(axis=1).sum() / np.sum(np.ptp(target, axis=1) ** 2))


def _is_exact(study: Study, fit: Fit) -> bool:
    """Whether a number may be an exact function, so that any input, however slight, tells all."""
    return unexplained(study, fit).value < SUFFICIENT


def unexplained(study: Study, fit: Fit) -> Gain:
    """The share of the target's variance that a fit leaves. For classes it is by Brier's score."""
    squares = np.sum(study.residuals(fit) ** 2, axis=0)
    share = Loss(squares / max(study.outcome.vectors.var(axis=1).sum(), 1e-12), 0.0, 0.0)
    return Gain.of([(1.0, share)])


def _with_hidden(study: Study, gain: Gain, within: Fit, used: bool) -> Gain:
    """Sets how much the fit with the concept may have missed, which the concept would then add.

    A model's output is often an exact function, and then all that a fit leaves is its own error.
    That is allowed for if neighbours have shown a miss, and for classes also in so far as the fit
    explains its training rows.

    A number that is an exact function has infinite information from each input, however slight. So
    for a concept that is not shown to be used, the number is read through a little noise.
    """
    full = study.fit(study.every)
    if full.counted:
        return gain
    missed, rest = within.missed or full.missed, gain.above - within.optimism
    # A table of a few of the columns has no error of its own, and is no evidence about the others.
    optimism = max(within.optimism, within.score - (full.score - full.optimism))
    if study.outcome.classes:
        left = within.loss.value
        hidden = left if missed else min(optimism * left / max(left - optimism, 1e-12), left)
        hidden = max(hidden, study.unseen(within) - rest)
    elif used:
        hidden = math.inf if missed else optimism
    else:
        variance, half = unexplained(study, within).value, study.outcome.width / 2
        noise = 0.0 if missed else variance * math.exp(-optimism / half)
        hidden = half * math.log((variance + SMALL_SHARE) / (noise + SMALL_SHARE))
        kept = variance / (variance + SMALL_SHARE)
        gain = Gain(gain.value * kept, gain.influence * np.float32(kept), gain.below * kept, 0.0)
        rest *= kept
    # What it lost against the fit without the concept is known to be its own error.
    return gain._replace(above=rest + max(hidden + min(gain.value, 0.0), 0.0))
