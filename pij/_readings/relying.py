"""From a task's partitions to `Reading.reliance`, whichever solver found the codes."""

import itertools
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pij._base.estimate import UNKNOWN, Estimate
from pij._base.sampling import spread_over
from pij._base.types import ELSE
from pij._inputs.holdout import TRAIN
from pij._partitions import knowledge
from pij._partitions.given import Given
from pij._partitions.knowledge import Knowledge
from pij._readings.beyond import assess_else, with_networks
from pij._readings.named import Named
from pij._readings.reliance import CANNOT_TELL, UNUSED, USED, Pairing, Reliance
from pij._readings.solution import Solution
from pij._readings.task import Task
from pij._reliance import assess
from pij._reliance.assess import Finding
from pij._reliance.gains import Gain
from pij._reliance.study import Study, only_counts, regressed_rows
from pij._reliance.terms import FEW_COLUMNS
from pij._stats.uncertainty import Mean

LEVEL = 0.05  # The chance that any idle concept of a reading is called used.
SMALL_SHARE = 0.05  # Of what `unique` could have been. An interval must end below it for "unused".
FEW_ROWS_APART = 30  # With fewer, a concept that changed one answer in ten could go unseen.
_NO_ROWS_APART = 3


class Relied(NamedTuple):
    """What goes into a reading.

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


def rely(
    known: Knowledge,
    task: Task,
    codes: Mapping[str, np.ndarray],
    solution: Solution,
    probe_x: bool,
) -> Relied:
    """Assesses each seed's partitions, unless they are all given, and pools what it finds.

    Args:
        known, task, solution: Of plain rows.
        codes: Each partition's values, [seeds, n, ...], where one seed may stand for all.
        probe_x: Whether to look in what "else" was split from, and not only in its code.
    """
    given = [p.space.name for p in known._partitions if isinstance(p, Given)]
    names = [name for name in known.names if name != ELSE]
    # A learned partition fits its own training rows better than it will any others.
    fair = np.flatnonzero((task.rows.roles != TRAIN) | (names == given))
    seeds = range(max(len(codes[name]) for name in names))
    first = Named.of(task.outcome, known, knowledge.of_seed(codes, 0), fair, solution.search)
    later = (Named.of(task.outcome, known, knowledge.of_seed(codes, i), fair) for i in seeds[1:])
    many = len(names) > FEW_COLUMNS
    counted = only_counts(first.grid) and not many and ELSE not in known.names
    rows = fair if counted else spread_over(fair, regressed_rows(first.grid))
    by_seed = []
    for named in itertools.chain([first], later):
        study = Study(named.grid.take(rows), named.codes)
        by_seed.append(assess.assess(study, named.concepts, named.grid.take(fair)))
    findings = dict(zip(names, map(_pooled, zip(*by_seed, strict=True)), strict=True))
    overlap = {name: found.shared for name, found in findings.items()} if len(names) > 1 else {}
    partial = {name: concept.partial for name, concept in zip(names, first.concepts, strict=True)}
    probed = missing = None
    if ELSE in known.names:
        found = assess_else(known, task, first, codes[ELSE][0], rows, probe_x)
        probed = found.unique
        findings[ELSE], missing = with_networks(found, task, solution.answers)
    reliance = {
        name: judged(found, min(float(found.chance) * len(findings), 1.0), partial.get(name, True))
        for name, found in findings.items()
    }
    groups = task.outcome.groups
    pairing = Pairing(
        rows.astype(np.int32),
        {name: found.gain for name, found in findings.items()},
        None if groups is None else groups.of_row,
        {name: _digest(task.examples.values[name]) for name in given},
    )
    return Relied(reliance, pairing, overlap, probed, missing, _unexplained(study) if many else 0.0)


def _unexplained(study: Study) -> float:
    """Nats of the target; or for numbers, which have no least entropy, a share of the variance."""
    left = study.loss(frozenset(range(len(study.grid.columns)))).value
    return left if study.outcome.classes else math.exp(2 * (left - study.loss(frozenset()).value))


def _digest(values: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(values, np.float32).data)


def _pooled(findings: Sequence[Finding]) -> Finding:
    """The mean over seeds, with intervals that span all of theirs, and the weakest evidence."""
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


def judged(found: Finding, chance: float, partial: bool) -> Reliance:
    unique, verdict = found.unique, CANNOT_TELL
    if found.rows < _NO_ROWS_APART:
        unique = UNKNOWN
    elif chance <= LEVEL:
        verdict = USED
        if unique.low < found.slight.low:
            unique = Estimate(max(unique.value, found.slight.value), found.slight.low, unique.high)
    elif (
        found.rows >= FEW_ROWS_APART and unique.low == 0 and unique.high < SMALL_SHARE * found.room
    ):
        verdict = UNUSED
    figures = (Estimate(*map(float, one)) for one in (found.alone, unique, found.share))
    alone, unique, share = figures
    return Reliance(alone, unique, share, verdict, chance, found.rows, partial)
