"""The warnings of a reading. Each check needs only arrays, and yields its `Doubt`s."""

from collections.abc import Iterator, Sequence

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt, with_remedies
from pij._base.types import ELSE
from pij._inputs import holdout, scaling
from pij._inputs.fields import Field
from pij._partitions.probes import Dependence
from pij._readings.reliance import USED
from pij._readings.reliance_estimation import RelianceEstimates
from pij._readings.solution import Answers, Solution
from pij._readings.task import Task
from pij._reliance.verdicts import FEW_ROWS_APART, SUFFICIENT
from pij._stats.uncertainty import estimate

_MOST_NAMED = 4
# A reading may give up its tolerance on purpose, so a shortfall counts from 2.5 times that.
_SHORTFALL_FOR_CLASSES, _SHORTFALL_FOR_NUMBERS = 0.025, 0.1
_LOST_SHARE = 0.1  # Two fits of one task differ by a few percent of their gain anyway.
_NOTABLE_NATS = 0.1  # A seventh of a bit. It is also the leak that He and Toyoizumi accept.
_SHARED_NATS = 0.05  # Half of that, since what two partitions share can move from one to the other.
_FEW_TEST_ROWS = 100  # With fewer, the 95% interval of an accuracy can pass ± 10 points.
_FEW_ROWS_OF_A_KIND = 20  # With fewer, about three are left to validate and three to test.


def doubts(task: Task, solution: Solution, spaces: Sequence[Field]) -> list[Doubt]:
    """The warnings about a solution, given each partition's space of values."""
    answers = solution.answers
    return [
        *_unpredictable(task, answers, solution.gamma),
        *_at_chance(task, answers),
        *_below_ceiling(task, answers),
        *_split_lost(task, solution),
        *_seeds_disagree(task, answers),
        *_dependent(solution.dependence),
        *_few_rows(task, spaces),
        *_unsettled(task, answers, solution.dependence),
        *_loose_bounds(answers),
        *_repeated_rows(task),
        *_doubtful_kinds(task),
        *_target_outliers(task),
    ]


def _seeds(task: Task, where: np.ndarray) -> str:
    seeds = task.seeds[where].tolist()
    if where.all():
        return "every seed" if len(seeds) > 1 else f"seed {seeds[0]}"
    return f"{'seeds' if len(seeds) > 1 else 'seed'} {', '.join(map(str, seeds))}"


def _against(task: Task, first: np.ndarray, second: np.ndarray, where: np.ndarray) -> str:
    one, other = (task.score(predictions)[where].mean() for predictions in (first, second))
    return f"{task.target.metric} {one:.3f} against {other:.3f}"


def _unpredictable(task: Task, answers: Answers, gamma: np.ndarray) -> Iterator[Doubt]:
    gain = task.loss_reduction(answers.chosen.test, answers.closed.test, task.test)
    possible = task.loss_reduction(answers.ceiling.test, answers.closed.test, task.test)
    failed = np.isinf(gamma) | ((gain.mean <= 0) & (possible.mean <= 0))
    if failed.any():
        yield Doubt(
            "unpredictable",
            f"In {_seeds(task, failed)} the partitions predict the target no better than "
            "chance, so a zero does not show that a partition is unneeded. Check that the rows "
            "line up, or give more rows, steps or partitions.",
        )


def _at_chance(task: Task, answers: Answers) -> Iterator[Doubt]:
    credits = task.target.credits(answers.chosen.test, task.test)
    closed = task.target.credits(answers.closed.test, task.test)
    ahead = estimate(credits - closed, task.rows.groups[task.test])
    nats = sum(code.nats for code in answers.codes.values())
    chance = task.chance(answers.closed.test)
    flat = (credits.mean(axis=-1) - chance <= ahead.error) & (nats > _NOTABLE_NATS / 4)
    if flat.any():
        yield Doubt(
            "at_chance",
            f"In {_seeds(task, flat)} the codes carry nats, but their {task.target.metric} of "
            f"{credits[flat].mean():.3f} is not clearly above chance, {chance:.3f}. They may only "
            "shift the odds a little, or be noise. Trust them only where `verdicts` says 'used'.",
        )


def _below_ceiling(task: Task, answers: Answers) -> Iterator[Doubt]:
    rows, target = task.test, task.target
    chosen, ceiling, closed = answers.chosen.test, answers.ceiling.test, answers.closed.test
    credits = target.credits(ceiling, rows) - target.credits(chosen, rows)
    share = _SHORTFALL_FOR_CLASSES if target.categorical else _SHORTFALL_FOR_NUMBERS
    margin = np.maximum(share * (task.score(ceiling) - task.chance(closed)), 0.005)
    short = estimate(credits, task.rows.groups[rows]).exceeds(margin, errors=2.5)
    # Accuracy is blind to a rare class, and the loss is not.
    gain = task.loss_reduction(ceiling, closed, rows)
    short |= gain.exceeds(0) & task.loss_reduction(ceiling, chosen, rows).exceeds(gain.mean / 3)
    if short.any():
        yield with_remedies(
            "below_ceiling",
            f"In {_seeds(task, short)} the codes predict worse than the partitions do with no "
            f"bottleneck ({_against(task, chosen, ceiling, short)}), so the nats may be too low.",
            "a lower {tolerance}",
            "a lower {gamma}",
            "more {steps}",
            "a wider {channel}",
        )


def _split_remedies(solution: Solution) -> tuple[str, str]:
    """The remedies to suggest when "else" lacks something that the task needs."""
    return "{auxiliary}" if solution.rest is None else "more {steps}", "a lower {split_gamma}"


def lost_in_split(task: Task, answers: Answers, rows: np.ndarray, share: float) -> np.ndarray:
    """The seeds in which the partitions fall short of raw x by over a share of what it gains.

    `rows` are the validation rows, or those followed by the test rows.
    """
    if answers.raw is None:
        return np.zeros(len(task.seeds), bool)
    raw, ceiling, closed = (
        np.concatenate(predictions, axis=1)[:, : len(rows)]
        for predictions in (answers.raw, answers.ceiling, answers.closed)
    )
    gain = task.loss_reduction(raw, closed, rows)
    return gain.exceeds(0) & task.loss_reduction(raw, ceiling, rows).exceeds(share * gain.mean)


def _split_lost(task: Task, solution: Solution) -> Iterator[Doubt]:
    answers = solution.answers
    lost = lost_in_split(task, answers, np.concatenate([task.validation, task.test]), _LOST_SHARE)
    if answers.raw is not None and lost.any():
        yield with_remedies(
            "split_lost",
            f"In {_seeds(task, lost)} raw x predicts the target better than the partitions do "
            f"({_against(task, answers.raw.test, answers.ceiling.test, lost)}). The split lost "
            "something that the task needs, so `nats` from 'else' reads too low.",
            *_split_remedies(solution),
        )


def _seeds_disagree(task: Task, answers: Answers) -> Iterator[Doubt]:
    ranges = []
    for name, code in answers.codes.items():
        nats = code.nats
        # A continuous target has no one answer, and seeds stop at different points of its curve.
        allowed = _NOTABLE_NATS if task.target.categorical else 0.25 + 0.2 * nats.mean()
        if np.ptp(nats) > allowed:
            ranges.append(f"{nats.min():.3f} to {nats.max():.3f} nats from '{name}'")
    if ranges:
        yield Doubt(
            "seeds_disagree",
            f"The seeds read {formatting.first_few(ranges, _MOST_NAMED)}. Report the range and not "
            "the mean, or give more rows or steps.",
        )


def _dependent(dependence: Dependence) -> Iterator[Doubt]:
    overlap = dependence.overlap
    shared = {name: e.mean.max() for name, e in overlap.items() if e.exceeds(_SHARED_NATS).any()}
    if shared:
        largest = sorted(shared, key=lambda name: -shared[name])
        amounts = [f"{shared[name]:.2f} nats of '{name}'" for name in largest]
        yield Doubt(
            "overlap",
            "The named partitions are not independent: the others hold "
            f"{formatting.first_few(amounts, _MOST_NAMED)}. The target can draw what they share "
            "from either, so the nats could be divided in another way. Go by `reliance`, and let "
            "all of them stay in, since one that is left out gives its credit to the others.",
        )
    for name, found in dependence.leak.items():
        if found.exceeds(_NOTABLE_NATS).any():
            yield with_remedies(
                "leak",
                f"'{ELSE}' holds up to {found.mean.max():.2f} nats of '{name}', so nats may be "
                "credited to the wrong one.",
                "a higher {split_gamma}",
                "more {steps}",
                "more rows",
            )


def _few_rows(task: Task, spaces: Sequence[Field]) -> Iterator[Doubt]:
    reasons = []
    tested = len(np.unique(task.rows.groups[task.test]))
    if tested < _FEW_TEST_ROWS:
        unit = "rows" if tested == len(task.test) else "groups"
        unit = unit if task.layout.questions is None else "independent pools of questions"
        reasons.append(f"only {tested} {unit} test it")
    categories = task.target.field.categories
    if categories:
        counts = np.bincount(task.target.values, minlength=len(categories))
        if counts.min() < _FEW_ROWS_OF_A_KIND:
            reasons.append(f"class {categories[counts.argmin()]!r} has only {counts.min()} rows")
    for space in spaces:
        values = len(space.categories or ())
        if values > max(task.examples.size / _FEW_ROWS_OF_A_KIND, 32):
            reasons.append(f"'{space.name}' has {values:,} categories to learn")
    if reasons:
        yield Doubt(
            "few_rows",
            f"There are too few rows for a firm reading: {'; '.join(reasons)}. Give more rows, or "
            "treat the figures as rough.",
        )


def _unsettled(task: Task, answers: Answers, dependence: Dependence) -> Iterator[Doubt]:
    if not np.all(answers.settled):
        yield with_remedies(
            "unsettled",
            f"In {_seeds(task, ~np.asarray(answers.settled))} the ceiling was still improving "
            "when its steps ran out, so the task may need more than was found.",
            "more {steps}",
        )
    elif not dependence.settled:
        yield with_remedies(
            "unsettled",
            "A probe was still improving when its steps ran out, so `leak` and `overlap` may read "
            "too low.",
            "more {steps}",
        )


def _loose_bounds(answers: Answers) -> Iterator[Doubt]:
    for name, code in answers.codes.items():
        lower, upper = code.bounds[np.ptp(code.bounds, axis=1).argmax()]
        if upper - lower > _NOTABLE_NATS:
            yield Doubt(
                "loose_bounds",
                f"The information from '{name}' is only known to lie between {lower:.2f} and "
                f"{upper:.2f} nats. Report `bounds`, or use a discrete channel.",
            )


def _repeated_rows(task: Task) -> Iterator[Doubt]:
    values = list(task.examples.values.values())
    grouped = task.rows.groups.max() + 1 < len(task.rows.groups)
    if grouped or not task.layout.single or all(v.ndim == 1 for v in values):
        return
    ids = holdout.identify(values)
    twins = np.isin(ids[task.test], ids[task.training]).mean()
    # Few distinct rows, each very common, are a discrete variable and not copies.
    if twins > 0.5 and len(np.unique(ids)) > 200:
        yield with_remedies(
            "repeated_rows",
            f"{twins:.0%} of the test rows are exact copies of training rows. If copies are one "
            "case recorded again, the score rewards memory.",
            "{groups} to keep them together",
        )


def _doubtful_kinds(task: Task) -> Iterator[Doubt]:
    for field in [*task.examples.fields.values(), task.target.field]:
        if field.doubt:
            yield Doubt("doubtful_kind", field.doubt)
    yield from task.examples.doubts


def _target_outliers(task: Task) -> Iterator[Doubt]:
    if task.target.categorical:
        return
    outliers = np.flatnonzero(np.any(np.abs(task.target.values) >= scaling.OUTLIER, axis=1))
    if len(outliers):
        yield Doubt(
            "wild_target",
            f"In {len(outliers):,} rows, first in row {outliers[0]:,}, the target is over "
            f"{scaling.OUTLIER:.0f} deviations from its usual values, and was pulled in to that. "
            "If they stand for missing values, leave those rows out.",
        )


def reliance_doubts(
    task: Task, solution: Solution, estimates: RelianceEstimates, lost: dict[str, np.ndarray]
) -> list[Doubt]:
    """The warnings that come from comparing a solver's codes with the reliance estimates."""
    return [
        *_cannot_tell(estimates),
        *_lost_distinction(task, lost),
        *_missed_by_else(task, solution, estimates),
        *_many_concepts(estimates),
    ]


def _cannot_tell(estimates: RelianceEstimates) -> Iterator[Doubt]:
    counts = [
        f"{one.rows} for '{name}'"
        for name, one in estimates.reliance.items()
        if one.rows < FEW_ROWS_APART and one.verdict != USED
    ]
    if counts:
        yield Doubt(
            "cannot_tell",
            "Only rows in which a concept varies apart from the others can show whether it is "
            f"used, and there are too few: {formatting.first_few(counts, _MOST_NAMED)}. Add such "
            "rows. Do not drop a concept, since the others would get its credit.",
        )


def _lost_distinction(task: Task, lost: dict[str, np.ndarray]) -> Iterator[Doubt]:
    names = [f"'{name}'" for name, where in lost.items() if where.any()]
    if names:
        yield Doubt(
            "lost_distinction",
            f"In {_seeds(task, np.any(list(lost.values()), axis=0))} the code of "
            f"{formatting.first_few(names, _MOST_NAMED)} leaves out something that the target "
            "uses, so the nats drawn are too low there. Report their interval, or `reliance`.",
        )


def _missed_by_else(
    task: Task, solution: Solution, estimates: RelianceEstimates
) -> Iterator[Doubt]:
    answers = solution.answers
    if estimates.probed is None or answers.named is None:
        return
    found = task.nats_gained(answers.ceiling.test, answers.named.test)
    named = task.nats_gained(answers.named.test, answers.closed.test)
    levels = named.mean + np.stack(
        np.broadcast_arrays(
            found.mean + 2 * found.error, estimates.probed.low, estimates.probed.value
        )
    )
    if not task.target.categorical:  # Its nats grow without end, so shares of variance compare.
        levels = -np.expm1(-2 * levels / task.target.field.width)
    reached, least, possible = levels
    missed = least - reached > _LOST_SHARE * possible
    if missed.any():
        yield with_remedies(
            "split_lost",
            f"A probe finds {estimates.probed.value:.2f} nats about the target beyond the named "
            f"partitions, and in {_seeds(task, missed)} 'else' gives only "
            f"{max(found.mean[missed].mean(), 0):.2f}. So `nats` from 'else' reads too low.",
            *_split_remedies(solution),
        )


def _many_concepts(estimates: RelianceEstimates) -> Iterator[Doubt]:
    if estimates.unchecked > SUFFICIENT:
        yield Doubt(
            "many_concepts",
            "With so many concepts, the rows cannot rule out every way in which they might act "
            f"together. They leave {min(estimates.unchecked, 1):.0%} of the target's variance "
            "unexplained, so none is called unused, and the intervals take most of that for noise. "
            "Add more rows, or any concept that is missing. If you have the model, use intervene.",
        )
