"""Estimates `Reading.reliance` for the named partitions and for "else", whatever the solver."""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pij._base.estimate import Estimate
from pij._base.sampling import spread_over
from pij._base.types import ELSE
from pij._counting.cells import Cells
from pij._counting.columns import Column, column_of, is_single
from pij._counting.grid import Codes, Grid
from pij._counting.outcome import Outcome
from pij._engine.feeding import Matrix
from pij._inputs.holdout import TRAIN
from pij._partitions import knowledge
from pij._partitions.knowledge import Given, Knowledge
from pij._readings.reliance import Pairing, Reliance
from pij._readings.solution import Answers, Predictions, Solution
from pij._readings.task import Task
from pij._reliance import assess
from pij._reliance.entropy import ranked
from pij._reliance.gains import Gain
from pij._reliance.study import FEW_COLUMNS, MOST_ROWS, as_classes_if_few, can_count
from pij._reliance.vectors import Concept, with_vector
from pij._reliance.verdicts import LEVEL, SMALL_SHARE, Finding, holm, verdict
from pij._stats.uncertainty import Mean


class ConceptGrid(NamedTuple):
    """One seed's named partitions as columns of all the rows, and their codes if they are known."""

    grid: Grid
    concepts: list[Concept]
    codes: Codes | None

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        known: Knowledge,
        values: Mapping[str, np.ndarray],
        rows: np.ndarray,
        unpooled: Mapping[str, np.ndarray],
    ) -> "ConceptGrid":
        """A vector's columns are sound on `rows`. `unpooled` is as in `Task`."""
        spaces = [partition.space for partition in knowledge.named(known)]
        columns = {
            s.name: column_of(values[s.name], s.width) for s in spaces if is_single(values[s.name])
        }
        columns |= {name: Column(*Cells.of(own + 1)) for name, own in unpooled.items()}
        placed = {name: Concept((place,)) for place, name in enumerate(columns)}
        named = cls(Grid(list(columns.values()), outcome), [], None)
        for space in spaces:
            if space.name not in placed:
                named, placed[space.name], _ = named.beside(values[space.name], rows)
        return named._replace(concepts=[placed[space.name] for space in spaces])

    def search(self, rows: np.ndarray) -> Codes:
        some = self.grid.take(rows)
        return Grid(some.columns, ranked(some.outcome, spread=True)).search()

    def beside(self, x: Matrix, rows: np.ndarray) -> tuple["ConceptGrid", Concept, np.ndarray]:
        """Adds a vector's columns, and also returns their concept and their directions in x."""
        grid, concept, directions = with_vector(self.grid, self.search(rows), x, rows)
        return self._replace(grid=grid, codes=None), concept, directions


def needed_directions(
    known: Knowledge, task: Task, codes: Mapping[str, np.ndarray], x: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """The directions [width, count] of x [rows, width] that add to the named partitions' codes."""
    values = {name: codes[name][rows] for name in known.names if name != ELSE}
    some, every = task.outcome.take(rows), np.arange(len(rows))
    wider, concept, directions = ConceptGrid.of(some, known, values, every, {}).beside(x, every)
    used = wider.search(every)
    return directions[:, [place in used for place in concept.places]]


class RelianceEstimates(NamedTuple):
    """The fields of a reading that are about reliance.

    Attributes:
        overlap: As in `Dependence`, with no seed axis.
        probed: What a probe of x finds beyond the named partitions; None without "else".
        missing: As in `Reading`.
        unchecked: With many concepts, the share of the target's variance that learners left.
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

    Learned partitions are assessed only on rows that did not train them. The p-values have
    Holm's correction for the number of partitions.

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
    outcome = task.outcome
    if task.target.given is not None:
        outcome = dataclasses.replace(outcome, values=task.target.given)
    rows, by_seed = spread_over(unseen, MOST_ROWS), []
    for seed in reversed(seeds):  # It ends with the first, which the rest of this goes on with.
        if solution.search is None or task.unpooled:
            named = ConceptGrid.of(
                outcome, known, knowledge.of_seed(codes, seed), rows, task.unpooled
            )
        else:
            concepts = [Concept((place,)) for place in range(len(names))]
            named = ConceptGrid(
                Grid(solution.search[0].columns, outcome), concepts, solution.search[1]
            )
        columns = named.grid.columns
        if (read := as_classes_if_few(columns, outcome)) is not outcome:
            named = ConceptGrid(Grid(columns, read), named.concepts, None)
        if names == given and ELSE not in known.names and can_count(columns, read):
            rows = unseen
        with assess.studying(named.grid.take(rows), named.codes) as study:
            by_seed.append(assess.assess(study, named.concepts))
    findings = dict(zip(names, map(_pooled, zip(*by_seed, strict=True)), strict=True))
    overlap = {name: found.shared for name, found in findings.items()} if len(names) > 1 else {}
    partial = {name: concept.partial for name, concept in zip(names, named.concepts, strict=True)}
    probed = missing = None
    if ELSE in known.names:
        found = _residual_information(known, task, named, codes[ELSE][0], rows, probe_x)
        probed = found.unique
        findings[ELSE], missing = _with_networks(found, task, named, solution.answers)
        for name in names if findings[ELSE].p_value <= LEVEL else ():
            # It may act only together with "else", as in an XOR, which the named ones cannot show.
            if solution.answers.codes[name].nats.max() > SMALL_SHARE:
                findings[name] = findings[name]._replace(negligible=False)
    p_values = holm([found.p_value for found in findings.values()])
    reliance = {
        name: _reliance(found, p_value, partial.get(name, True))
        for (name, found), p_value in zip(findings.items(), p_values, strict=True)
    }
    best, counted = study.best(study.every), study.fit(study.every).counted
    pairing = Pairing(
        rows.astype(np.int32),
        {name: found.gain for name, found in findings.items()},
        None if outcome.groups is None else outcome.groups.of_row,
        {name: _digest(task.examples.values[name]) for name in given},
        None if counted else best.score,
        bool(read.classes),
    )
    many = len(names) > FEW_COLUMNS and not counted
    unchecked = assess.unexplained(study, best).value if many else 0.0
    return RelianceEstimates(reliance, pairing, overlap, probed, missing, unchecked)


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
        gain._replace(below=gain.below + spread, above=gain.above + spread),
        max(found.p_value for found in findings),
        all(found.negligible for found in findings),
        min(found.rows for found in findings),
        findings[-1].shared,
    )


def _reliance(found: Finding, p_value: float, partial: bool) -> Reliance:
    said, unique = verdict(found, p_value)
    alone, unique, share = (Estimate(*map(float, e)) for e in (found.alone, unique, found.share))
    return Reliance(alone, unique, share, said, p_value, found.rows, partial)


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
    nothing = ConceptGrid(Grid([], named.grid.outcome), [], None)
    return found._replace(alone=_conditional_information(nothing, code, rows).unique)


def _conditional_information(named: ConceptGrid, x: Matrix, rows: np.ndarray) -> Finding:
    """Estimates I(target; x | named partitions) on these rows, for a vector x."""
    wider, concept, _ = named.beside(x, rows)
    with assess.studying(wider.grid.take(rows)) as study:
        return assess.uniques(study, [concept])[0]._replace(rows=len(rows))


def _with_networks(
    probed: Finding, task: Task, named: ConceptGrid, answers: Answers
) -> tuple[Finding, np.ndarray]:
    """Raises the probe's lower bound to what the networks find, and also returns `missing`.

    A network may beat another by the luck of its training. So where one gains in every seed, its
    predictions for the test rows are tested as a concept beside the named ones. That is a second
    test, with a Bonferroni correction.
    """
    assert answers.named is not None
    fits = [fit.test for fit in (answers.ceiling, answers.raw) if isinstance(fit, Predictions)]
    gains = [task.nats_gained(fit, answers.named.test) for fit in fits]
    missing = np.max(
        [np.full(len(task.seeds), probed.unique.value), *(gain.mean for gain in gains)], axis=0
    )
    lows = [gain.interval()[..., 0].min() for gain in gains]
    p_value, low, value = probed.p_value, probed.unique.low, float(missing.mean())
    if max(lows) > 0 and max(lows) > low:
        tested, more = named.grid.take(task.test), fits[np.argmax(lows)] - answers.named.test
        more = more.mean(axis=0)[:, task.outcome.classes == 2 :]
        concepts = [*tested.columns, more]
        (found,) = assess.conditional_information(tested.outcome, concepts, [len(concepts) - 1])
        p_value, low = min(p_value, found.p_value), max(low, found.unique.low)
    unique = Estimate(value, min(low, value), max(probed.unique.high, value))
    return probed._replace(unique=unique, share=unique, p_value=min(2 * p_value, 1.0)), missing
