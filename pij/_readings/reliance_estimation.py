"""Estimates `Reading.reliance` for the named partitions and for "else", whatever the solver."""

import functools
import itertools
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pij._base.estimate import UNKNOWN, Estimate
from pij._base.sampling import spread_over
from pij._base.types import ELSE
from pij._counting.columns import column_of, is_single
from pij._counting.grid import Codes, Grid
from pij._counting.outcome import Outcome
from pij._counting.terms import FEW_COLUMNS
from pij._engine.feeding import Matrix
from pij._inputs.holdout import TRAIN
from pij._partitions import knowledge
from pij._partitions.knowledge import Given, Knowledge
from pij._readings.reliance import CANNOT_TELL, UNUSED, USED, Pairing, Reliance
from pij._readings.solution import Answers, Predictions, Solution
from pij._readings.task import Task
from pij._reliance import assess
from pij._reliance.assess import Concept, Finding
from pij._reliance.gains import Gain
from pij._reliance.loss import blurred
from pij._reliance.study import Study, only_counts, regressed_rows
from pij._reliance.vectors import with_vector
from pij._stats.uncertainty import Mean

LEVEL = 0.05  # The family-wise error rate: the probability that any null concept is called used.
SMALL_SHARE = 0.05  # "Unused" needs `unique` to be under this share of its largest possible value.
FEW_ROWS_APART = 30  # With fewer, a concept that changed one answer in ten could go unseen.
_NO_ROWS_APART = 3
_FIT_NOISE = 0.01  # Nats by which two networks on the same partitions can differ.


class ConceptGrid(NamedTuple):
    """One seed's named partitions as a MODL data grid of all the rows, with a code for each."""

    grid: Grid
    concepts: list[Concept]
    codes: Codes

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        known: Knowledge,
        values: Mapping[str, np.ndarray],
        rows: np.ndarray,
        search: tuple[Grid, Codes] | None = None,
    ) -> "ConceptGrid":
        """Discretises the columns on `rows`, unless a solver passes its own `search`."""
        if search is not None:
            columns, codes = search[0].columns, search[1]
            concepts = [Concept((place,)) for place in range(len(columns))]
            return cls(Grid(columns, blurred(outcome)), concepts, codes)
        spaces = [partition.space for partition in knowledge.named(known)]
        singles = [space for space in spaces if is_single(values[space.name])]
        grid = Grid([column_of(values[s.name], s.width) for s in singles], blurred(outcome))
        placed = {space.name: Concept((place,)) for place, space in enumerate(singles)}
        named = cls(grid, [], grid.take(rows).search())
        for space in spaces:
            if space.name not in placed:
                named, placed[space.name], _ = named.beside(values[space.name], rows)
        return named._replace(concepts=[placed[space.name] for space in spaces])

    def beside(self, x: Matrix, rows: np.ndarray) -> tuple["ConceptGrid", Concept, np.ndarray]:
        """Adds a vector's columns, and also returns their concept and their directions in x."""
        grid, concept, directions = with_vector(self.grid, self.codes, x, rows)
        return self._replace(grid=grid, codes=grid.take(rows).search()), concept, directions


def needed_directions(known: Knowledge, task: Task, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The directions [width, count] of x [rows, width] that add to the given partitions."""
    values = {name: task.examples.values[name][rows] for name in known.names}
    some, every = task.outcome.take(rows), np.arange(len(rows))
    wider, concept, directions = ConceptGrid.of(some, known, values, every).beside(x, every)
    return directions[:, [place in wider.codes for place in concept.places]]


class RelianceEstimates(NamedTuple):
    """The fields of a reading that are about reliance.

    Attributes:
        overlap: As in `Dependence`, with no seed axis.
        probed: What a probe of x finds beyond the named partitions; None without "else".
        missing: As in `Reading`.
        unchecked: Nats of the target that could lie in interactions which no search could reach.
    """

    reliance: dict[str, Reliance]
    pairing: Pairing
    overlap: dict[str, Mean]
    probed: Estimate | None
    missing: np.ndarray | None
    unchecked: float


def estimate_reliance(
    known: Knowledge, task: Task, codes: Mapping[str, np.ndarray], solution: Solution, probe_x: bool
) -> RelianceEstimates:
    """Estimates I(target; partition | other partitions) for each, and pools over the seeds.

    Learned partitions are assessed only on rows that did not train them. The p-values have a
    Bonferroni correction for the number of partitions.

    Args:
        known, task, solution: The task must have one example in each row.
        codes: Each partition's values, [seeds, n, ...], where one seed may stand for all.
        probe_x: Whether to look in what "else" was split from, and not only in its code.
    """
    given = [p.space.name for p in known._partitions if isinstance(p, Given)]
    names = [name for name in known.names if name != ELSE]
    # A learned partition fits its own training rows better than it will any others.
    unseen = np.flatnonzero((task.rows.roles != TRAIN) | (names == given))
    seeds = range(max(len(codes[name]) for name in names))
    grid_of = functools.partial(ConceptGrid.of, task.outcome, known)
    first = grid_of(knowledge.of_seed(codes, 0), unseen, solution.search)
    later = (grid_of(knowledge.of_seed(codes, i), unseen) for i in seeds[1:])
    many = len(names) > FEW_COLUMNS
    counted = only_counts(first.grid) and not many and ELSE not in known.names
    rows = unseen if counted else spread_over(unseen, regressed_rows(first.grid))
    by_seed = []
    for named in itertools.chain([first], later):
        study = Study(named.grid.take(rows), named.codes)
        by_seed.append(assess.assess(study, named.concepts, named.grid.take(unseen)))
    findings = dict(zip(names, map(_pooled, zip(*by_seed, strict=True)), strict=True))
    overlap = {name: found.shared for name, found in findings.items()} if len(names) > 1 else {}
    partial = {name: concept.partial for name, concept in zip(names, first.concepts, strict=True)}
    probed = missing = None
    if ELSE in known.names:
        found = _residual_information(known, task, first, codes[ELSE][0], rows, probe_x)
        probed = found.unique
        findings[ELSE], missing = _with_network_estimates(found, task, solution.answers)
    reliance = {
        name: with_verdict(
            found, min(float(found.chance) * len(findings), 1.0), partial.get(name, True)
        )
        for name, found in findings.items()
    }
    groups = task.outcome.groups
    pairing = Pairing(
        rows.astype(np.int32),
        {name: found.gain for name, found in findings.items()},
        None if groups is None else groups.of_row,
        {name: _digest(task.examples.values[name]) for name in given},
    )
    unchecked = _unexplained(study) if many else 0.0
    return RelianceEstimates(reliance, pairing, overlap, probed, missing, unchecked)


def _unexplained(study: Study) -> float:
    """The target's conditional entropy in nats, or for numbers the share of variance left."""
    left = study.loss(frozenset(range(len(study.grid.columns)))).value
    return left if study.outcome.classes else math.exp(2 * (left - study.loss(frozenset()).value))


def _digest(values: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(values, np.float32).data)


def _pooled(findings: Sequence[Finding]) -> Finding:
    """The mean over seeds, with intervals that span all of theirs, and the largest p-value."""
    if len(findings) == 1:
        return findings[0]
    spans = np.array([found[:3] for found in findings]).swapaxes(0, 1)
    alone, unique, share = (
        Estimate(float(each[:, 0].mean()), float(each[:, 1].min()), float(each[:, 2].max()))
        for each in spans
    )
    gain = Gain.mean([found.gain for found in findings])
    spread = float(np.ptp(spans[1, :, 0])) / 2
    return Finding(
        alone,
        unique,
        share,
        min(found.slight for found in findings),
        gain._replace(below=gain.below + spread, above=gain.above + spread),
        max(found.chance for found in findings),
        min(found.room for found in findings),
        min(found.rows for found in findings),
        findings[0].shared,
    )


def with_verdict(found: Finding, p_value: float, partial: bool) -> Reliance:
    """A finding as a `Reliance`: "used" if significant, and "unused" if shown to be small."""
    unique, verdict = found.unique, CANNOT_TELL
    if found.rows < _NO_ROWS_APART:
        unique = UNKNOWN
    elif p_value <= LEVEL:
        verdict = USED
        if unique.low < found.slight.low:
            unique = Estimate(max(unique.value, found.slight.value), found.slight.low, unique.high)
    elif (
        found.rows >= FEW_ROWS_APART and unique.low == 0 and unique.high < SMALL_SHARE * found.room
    ):
        verdict = UNUSED
    figures = (Estimate(*map(float, one)) for one in (found.alone, unique, found.share))
    alone, unique, share = figures
    return Reliance(alone, unique, share, verdict, p_value, found.rows, partial)


def _residual_information(
    known: Knowledge,
    task: Task,
    named: ConceptGrid,
    code: np.ndarray,
    rows: np.ndarray,
    probe_x: bool,
) -> Finding:
    """The residual conditional information I(target; x | named partitions), by a probe.

    It probes x if `probe_x`, and otherwise one seed's `code` of "else". A probe gives a lower
    bound.
    """
    rest = known.partitions[ELSE]
    code = np.eye(rest.space.width, dtype=np.float32)[code] if rest.space.categories else code
    found = _conditional_information(named, rest.source(task.examples) if probe_x else code, rows)
    nothing = ConceptGrid(Grid([], named.grid.outcome), [], {})
    return found._replace(alone=_conditional_information(nothing, code, rows).unique)


def _conditional_information(named: ConceptGrid, x: Matrix, rows: np.ndarray) -> Finding:
    """Estimates I(target; x | named partitions) on these rows, for a vector x."""
    wider, concept, _ = named.beside(x, rows)
    grid = wider.grid.take(rows)
    found = assess.unique(Study(grid, wider.codes), concept, grid)
    return found._replace(rows=len(rows), room=assess.room(grid.outcome, np.inf))


def _with_network_estimates(
    probed: Finding, task: Task, answers: Answers
) -> tuple[Finding, np.ndarray]:
    """Raises the probe's lower bound to what the networks find, and also returns `missing`.

    If a network gains over three standard errors plus `_FIT_NOISE` in every seed, the p-value is
    capped at 0.001. That figure is nominal, and not the result of a test.
    """
    assert answers.named is not None
    gains = [
        task.nats_gained(fit.test, answers.named.test)
        for fit in (answers.ceiling, answers.raw)
        if isinstance(fit, Predictions)
    ]
    missing = np.max(
        [np.full(len(task.seeds), probed.unique.value), *(gain.mean for gain in gains)], axis=0
    )
    # A network that happens to fit worse without "else" would otherwise pass for a finding.
    lower = max(float(np.min(gain.mean - 3 * gain.error)) for gain in gains) - _FIT_NOISE
    value = float(missing.mean())
    unique = Estimate(value, max(probed.unique.low, lower), max(probed.unique.high, value))
    p_value = min(probed.chance, 0.001) if lower > 0 else probed.chance
    return probed._replace(unique=unique, share=unique, chance=p_value), missing
