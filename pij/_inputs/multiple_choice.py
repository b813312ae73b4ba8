"""Multiple-choice questions, drawn from the rows of x once those have been divided."""

import dataclasses
import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pij._engine import hosts
from pij._inputs.examples import Rows, check_rows
from pij._inputs.fields import as_array
from pij._inputs.holdout import TEST, TRAIN, VALIDATION

MAX_OPTIONS = 32
MAX_QUESTIONS = 1_000_000
_MOST_VALIDATION = 4096
_MOST_POOLS = 256
_SEED = 0x6D6371
_ROLES = {TRAIN: "training", VALIDATION: "validation", TEST: "test"}


@dataclasses.dataclass(frozen=True, eq=False)
class MultipleChoice:
    """A target for `interpret` and `measure`: which of several rows of x is the one that matches?

    The rows of x are divided first, so no row shows in both a training and a test question. The
    networks are told only which option of each question was right.

    Attributes:
        matches: For each row of x, whether it would be a right answer.
        among: A mask of the rows that may be shown, if not all. Tasks that are read together can
            so draw on different rows of one x.
        options: How many rows a question shows, in shuffled order. Exactly one matches.
        questions: How many to train on.
        test_questions: How many to score.
    """

    matches: Any
    _: dataclasses.KW_ONLY
    among: Any = None
    options: int = 4
    questions: int = 20_000
    test_questions: int = 20_000

    def __post_init__(self) -> None:
        for name, least, most in [
            ("options", 2, MAX_OPTIONS),
            ("questions", 100, MAX_QUESTIONS),
            ("test_questions", 100, MAX_QUESTIONS),
        ]:
            value = getattr(self, name)
            if not (isinstance(value, numbers.Integral) and least <= int(value) <= most):
                raise ValueError(
                    f"{name} must be a whole number from {least} to {most:,}, not {value!r}."
                )


@dataclasses.dataclass(frozen=True)
class Questions:
    """The questions of one task: those for training, then validation, then the test.

    Each takes its options from one pool, and pools share no row or group of x. So the pools are
    independent observations, which questions that share a picture are not.

    Attributes:
        members: The rows of x that each shows, [questions, options].
        answers: The place of the one that matches.
        rows: The role and the pool of each question.
        sources: The role and the pool of each row of x.
        matches: For each row of x.
    """

    members: np.ndarray
    answers: np.ndarray
    rows: Rows
    sources: Rows
    matches: np.ndarray


def draw(choice: MultipleChoice, rows: Rows) -> Questions:
    """Questions for each role that the rows have. They do not depend on the seeds."""
    matches = _as_mask("matches", choice.matches, rows)
    among = np.ones_like(matches) if choice.among is None else _as_mask("among", choice.among, rows)
    hosts.check_same("their questions", (matches, among, choice.options, choice.questions))
    counts = {
        TRAIN: choice.questions,
        VALIDATION: min(choice.test_questions, _MOST_VALIDATION),
        TEST: choice.test_questions,
    }
    pools, drawn = np.zeros(len(matches), np.int32), []
    for role in np.unique(rows.roles).tolist():
        own = np.flatnonzero(among & (rows.roles == role)).astype(np.int32)
        rng = np.random.RandomState([_SEED, role])
        right = int(matches[own].sum())
        if right < 1 or len(own) - right < choice.options - 1:
            raise ValueError(
                f"{right:,} of the {len(own):,} {_ROLES[role]} rows match, and a question needs "
                f"one that does and {choice.options - 1} that do not. Give more rows."
            )
        dealt = _deal(rng, matches[own], rows.groups[own], choice.options)
        pools[own] = role * _MOST_POOLS + dealt
        drawn.append(own[_ask(rng, matches[own], dealt, counts[role], choice.options)])
    members = np.concatenate(drawn)
    answers = matches[members].argmax(axis=1).astype(np.int32)
    asked = Rows(rows.roles[members[:, 0]], pools[members[:, 0]])
    return Questions(members, answers, asked, Rows(rows.roles, pools), matches)


def _as_mask(name: str, values: ArrayLike, rows: Rows) -> np.ndarray:
    mask = as_array(name, values)
    check_rows(f"'{name}'", len(mask), "x", len(rows.roles))
    if mask.dtype != bool or mask.ndim != 1:
        raise ValueError(
            f"{name} must be True or False for each row, not {mask.dtype} of shape {mask.shape}."
        )
    return mask


def _deal(
    rng: np.random.RandomState, matches: np.ndarray, groups: np.ndarray, options: int
) -> np.ndarray:
    """The pool of each row, with whole groups in as many pools as can each make a question."""
    groups = np.unique(groups, return_inverse=True)[1]
    right, wrong = np.bincount(groups, matches), np.bincount(groups, ~matches)
    turn = np.argsort(np.lexsort([rng.permutation(len(right)), wrong, right]))
    count = int(min(_MOST_POOLS, len(right), right.sum(), wrong.sum() // (options - 1)))
    while np.bincount(turn % count, wrong).min() < options - 1 or not (
        np.bincount(turn % count, right).all()
    ):
        count -= 1
    return (turn % count)[groups]


def _ask(
    rng: np.random.RandomState, matches: np.ndarray, pools: np.ndarray, count: int, options: int
) -> np.ndarray:
    """[count, options]. Each matching row is the answer equally often."""
    members = np.zeros((count, options), np.int32)
    members[:, 0] = np.resize(rng.permutation(np.flatnonzero(matches)), count)
    wrong = np.flatnonzero(~matches)
    wrong = wrong[np.argsort(pools[wrong], kind="stable")]
    sizes, own = np.bincount(pools[wrong]), pools[members[:, 0]]
    # Floyd's algorithm draws without replacement, for all the questions at once.
    for option in range(1, options):
        last = sizes[own] - options + option
        place = rng.randint(last + 1)
        taken = (members[:, 1:option] == place[:, None]).any(axis=1)
        members[:, option] = np.where(taken, last, place)
    members[:, 1:] = wrong[(np.cumsum(sizes) - sizes)[own, None] + members[:, 1:]]
    return np.take_along_axis(members, rng.random_sample(members.shape).argsort(axis=1), axis=1)
