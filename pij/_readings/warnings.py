"""The checks that a reading makes on itself. Each yields its reasons for doubt."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from pij._base import formatting as text
from pij._base.doubt import Doubt
from pij._base.uncertainty import estimate
from pij._inputs import holdout as division
from pij._partitions.knowledge import ELSE
from pij._partitions.probes import Dependence
from pij._readings.reading import Reading
from pij._readings.task import Predictions, Problem
from pij._solvers.network.ceiling import Fit

_MOST_NAMED = 4


@dataclasses.dataclass(frozen=True)
class Findings:
    """A reading that has no warnings yet, and the evidence behind it.

    Attributes:
        flags: Whether advice names the command's flags, or else Python's arguments.
    """

    reading: Reading
    problem: Problem
    chosen: Predictions
    closed: Predictions
    ceiling: Fit
    raw: Fit | None
    dependence: Dependence
    flags: bool = False

    def advice(self, in_python: str, in_flags: str) -> str:
        return in_flags if self.flags else in_python

    def seeds(self, where: np.ndarray) -> str:
        seeds = self.problem.seeds[where].tolist()
        if where.all():
            return "every seed" if len(seeds) > 1 else f"seed {seeds[0]}"
        return f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"

    @property
    def drew_nothing(self) -> np.ndarray:
        return np.isinf(self.reading.gamma)


def doubts(findings: Findings) -> list[Doubt]:
    checks = [
        _unpredictable,
        _below_ceiling,
        _split_lost,
        _seeds_disagree,
        _dependent,
        _few_rows,
        _unsettled,
        _loose_bounds,
        _repeated_rows,
        _doubtful_kinds,
    ]
    return [doubt for check in checks for doubt in check(findings)]


def _unpredictable(f: Findings) -> Iterator[Doubt]:
    gain = f.problem.advantage(f.chosen.test, f.closed.test, f.problem.test)
    useless = f.problem.advantage(f.ceiling.predictions.test, f.closed.test, f.problem.test)
    failed = f.drew_nothing | ((gain.mean <= 0) & (useless.mean <= 0))
    if failed.any():
        yield Doubt(
            "unpredictable",
            f"In {f.seeds(failed)} the partitions predict the target no better than chance, so a "
            "zero does not show that a partition is unneeded. Check that the rows line up, or "
            "give more rows, steps or partitions.",
        )


def _below_ceiling(f: Findings) -> Iterator[Doubt]:
    problem, reading = f.problem, f.reading
    rows, target, top = problem.test, problem.target, f.ceiling.predictions.test
    credits = target.credits(top, rows) - target.credits(f.chosen.test, rows)
    share = 0.025 if target.categorical else 0.1
    margin = np.maximum(share * (reading.ceiling - reading.chance), 0.005)
    short = estimate(credits, problem.rows.groups[rows]).exceeds(margin, errors=2.5)
    # Accuracy is blind to a rare class, and the loss is not.
    gain = problem.advantage(top, f.closed.test, rows)
    short |= gain.exceeds(0) & problem.advantage(top, f.chosen.test, rows).exceeds(gain.mean / 3)
    if short.any():
        yield Doubt(
            "below_ceiling",
            f"In {f.seeds(short)} the codes predict worse than the partitions do with no "
            f"bottleneck ({reading.metric} {reading.score[short].mean():.3f} against "
            f"{reading.ceiling[short].mean():.3f}), so the nats may be too low. "
            + f.advice(
                "Try a lower gamma or tolerance, more steps, or a wider channel.",
                "Try a lower --tolerance, or more --steps.",
            ),
        )


def _split_lost(f: Findings) -> Iterator[Doubt]:
    if f.raw is None or f.reading.raw_score is None:
        return
    rows = np.concatenate([f.problem.validation, f.problem.test])
    raw, top, closed = (
        np.concatenate([predictions.validation, predictions.test], axis=1)
        for predictions in (f.raw.predictions, f.ceiling.predictions, f.closed)
    )
    gain = f.problem.advantage(raw, closed, rows)
    lost = gain.exceeds(0) & f.problem.advantage(raw, top, rows).exceeds(0.1 * gain.mean)
    if lost.any():
        remedy = f.advice("Pass auxiliary=True", "Pass --auxiliary")
        if f.reading.auxiliary:
            remedy = f.advice("Give more steps", "Give more --steps")
        yield Doubt(
            "split_lost",
            f"In {f.seeds(lost)} raw x predicts the target better than the partitions do "
            f"({f.reading.metric} {f.reading.raw_score[lost].mean():.3f} against "
            f"{f.reading.ceiling[lost].mean():.3f}). The split lost something that the task needs, "
            f"so 'else' and `missing` read too low. {remedy}"
            + f.advice(", or split again with a lower gamma.", "."),
        )


def _seeds_disagree(f: Findings) -> Iterator[Doubt]:
    ranges = []
    for name, nats in f.reading.nats.items():
        # A continuous target has no one answer, and seeds stop at different points of its curve.
        allowed = 0.1 if f.problem.target.categorical else 0.25 + 0.2 * nats.mean()
        if np.ptp(nats) > allowed:
            ranges.append(f"{nats.min():.3f} to {nats.max():.3f} nats from '{name}'")
    if ranges:
        yield Doubt(
            "seeds_disagree",
            f"The seeds read {text.first_few(ranges, _MOST_NAMED)}. Report the range and not the "
            "mean, or give more rows or steps.",
        )


def _dependent(f: Findings) -> Iterator[Doubt]:
    shared = {n: e.mean.max() for n, e in f.dependence.overlap.items() if e.exceeds(0.05).any()}
    if shared:
        largest = sorted(shared, key=lambda name: -shared[name])
        amounts = text.first_few([f"{shared[n]:.2f} nats of '{n}'" for n in largest], _MOST_NAMED)
        yield Doubt(
            "overlap",
            f"The named partitions are not independent: the others hold {amounts}. A task can draw "
            "what is shared from either, so the division of nats is not unique. Join them into one "
            "partition, or drop one.",
        )
    for name, found in f.dependence.leak.items():
        if found.exceeds(0.1).any():
            yield Doubt(
                "leak",
                f"'{ELSE}' holds up to {found.mean.max():.2f} nats of '{name}', so nats may be "
                "credited to the wrong one. "
                + f.advice(
                    "Split again with a higher gamma, more steps or more rows.",
                    "Give more --steps or rows.",
                ),
            )


def _few_rows(f: Findings) -> Iterator[Doubt]:
    problem, reasons = f.problem, []
    tested = len(np.unique(problem.rows.groups[problem.test]))
    if tested < 100:
        unit = "rows" if tested == len(problem.test) else "groups"
        unit = "independent pools of questions" if problem.questions else unit
        reasons.append(f"only {tested} {unit} test it")
    categories = problem.target.field.categories
    if categories:
        counts = np.bincount(problem.target.values, minlength=len(categories))
        if counts.min() < 20:
            reasons.append(f"class {categories[counts.argmin()]!r} has only {counts.min()} rows")
    for name, partition in f.reading.known.partitions.items():
        values = len(partition.space.categories or ())
        if values > max(problem.examples.size / 20, 32):
            reasons.append(f"'{name}' has {values:,} categories to learn")
    if reasons:
        yield Doubt(
            "few_rows",
            f"There are too few rows for a firm reading: {'; '.join(reasons)}. Give more rows, or "
            "treat the figures as rough.",
        )


def _unsettled(f: Findings) -> Iterator[Doubt]:
    if not f.ceiling.settled.all():
        yield Doubt(
            "unsettled",
            f"In {f.seeds(~f.ceiling.settled)} the ceiling was still improving when its steps ran "
            "out, so the task may need more than was found. Give more steps.",
        )


def _loose_bounds(f: Findings) -> Iterator[Doubt]:
    for name, bounds in f.reading.bounds.items():
        lower, upper = bounds[np.ptp(bounds, axis=1).argmax()]
        if upper - lower > 0.1:
            yield Doubt(
                "loose_bounds",
                f"The information from '{name}' is only known to lie between {lower:.2f} and "
                f"{upper:.2f} nats. Report `bounds`, or use a discrete channel.",
            )


def _repeated_rows(f: Findings) -> Iterator[Doubt]:
    problem = f.problem
    values = list(problem.examples.values.values())
    grouped = problem.rows.groups.max() + 1 < len(problem.rows.groups)
    if grouped or problem.in_sets or all(v.ndim == 1 for v in values):
        return
    ids = division.identify(values)
    counts = np.unique(ids, return_counts=True)[1]
    twins = np.isin(ids[problem.test], ids[problem.training]).mean()
    # Few distinct rows, each very common, are a discrete variable and not copies.
    if twins > 0.5 and len(counts) > 200:
        yield Doubt(
            "repeated_rows",
            f"{twins:.0%} of the test rows are exact copies of training rows. If copies are one "
            f"case recorded again, the score rewards memory: pass {f.advice('groups=', '--group')} "
            "to keep them together.",
        )


def _doubtful_kinds(f: Findings) -> Iterator[Doubt]:
    for field in [*f.problem.examples.fields.values(), f.problem.target.field]:
        if field.doubt:
            yield Doubt("doubtful_kind", field.doubt)
