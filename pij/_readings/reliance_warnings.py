"""The checks that set a solver's codes against what the rows show of each concept."""

from collections.abc import Iterator

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt, with_remedies
from pij._readings.reliance import USED
from pij._readings.relying import FEW_ROWS_APART, Relied
from pij._readings.solution import Solution
from pij._readings.task import Task
from pij._readings.warnings import LOST_SHARE, MOST_NAMED, split_remedies, which_seeds

_UNEXPLAINED = 0.05


def doubts(
    task: Task, solution: Solution, relied: Relied | None, lost: dict[str, np.ndarray]
) -> list[Doubt]:
    if relied is None:
        return []
    return [
        *_cannot_tell(relied),
        *_lost_distinction(task, relied, lost),
        *_missed_by_else(task, solution, relied),
        *_many_concepts(relied),
    ]


def _cannot_tell(relied: Relied) -> Iterator[Doubt]:
    counts = [
        f"{one.rows} for '{name}'"
        for name, one in relied.reliance.items()
        if one.rows < FEW_ROWS_APART and one.verdict != USED
    ]
    if counts:
        yield Doubt(
            "cannot_tell",
            "Only rows in which a concept varies apart from the others can show whether it is "
            f"used, and there are too few: {formatting.first_few(counts, MOST_NAMED)}. Add some.",
        )


def _lost_distinction(task: Task, relied: Relied, lost: dict[str, np.ndarray]) -> Iterator[Doubt]:
    names = [f"'{name}'" for name, where in lost.items() if where.any()]
    if names:
        yield Doubt(
            "lost_distinction",
            f"In {which_seeds(task, np.any(list(lost.values()), axis=0))} the code of "
            f"{formatting.first_few(names, MOST_NAMED)} leaves out a difference that the rows show "
            "plainly, so `nats` is too low there. Go by `reliance` and `nats_interval`.",
        )


def _missed_by_else(task: Task, solution: Solution, relied: Relied) -> Iterator[Doubt]:
    answers = solution.answers
    if relied.probed is None or answers.named is None:
        return
    found = task.nats_gained(answers.ceiling.test, answers.named.test)
    possible = task.nats_gained(answers.named.test, answers.closed.test).mean + relied.probed.value
    missed = relied.probed.low - found.mean - 2 * found.error > LOST_SHARE * possible
    if missed.any():
        yield with_remedies(
            "split_lost",
            f"A probe finds {relied.probed.value:.2f} nats about the target beyond the named "
            f"partitions, and in {which_seeds(task, missed)} 'else' gives only "
            f"{max(found.mean[missed].mean(), 0):.2f}. So `nats` from 'else' reads too low.",
            *split_remedies(solution),
        )


def _many_concepts(relied: Relied) -> Iterator[Doubt]:
    if relied.unchecked > _UNEXPLAINED:
        yield Doubt(
            "many_concepts",
            "With so many concepts, the rows cannot rule out every way in which they might act "
            "together. The intervals take what the search left unexplained to be noise.",
        )
