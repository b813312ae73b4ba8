"""One task to be read, as the stages of `interpret` share it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pij._base.uncertainty import Estimate, estimate
from pij._engine import runs
from pij._engine.runs import Tree
from pij._engine.train_loop import Objective, Run, Schedule, Trained, train
from pij._inputs import targets
from pij._inputs.examples import TARGET, Examples, Rows
from pij._inputs.fields import Field
from pij._inputs.holdout import TEST, TRAIN, VALIDATION
from pij._inputs.multiple_choice import MultipleChoice, Questions, draw
from pij._inputs.targets import Target
from pij._inputs.view import spread_over

_MAX_VALIDATION_ROWS = 8192
_SLOTS_A_BLOCK = 1_000_000


class Predictions(NamedTuple):
    """Calibrated class probabilities or standardised numbers, [runs, rows, width].

    Attributes:
        confidence: The factor on each run's outputs that calibrated them.
    """

    validation: np.ndarray
    test: np.ndarray
    confidence: np.ndarray


@dataclasses.dataclass(frozen=True)
class Problem:
    """The rows, the target and the seeds.

    Attributes:
        rows: Those of the task: the rows of x, or for multiple choice the questions.
        seeds: The seed of each reading, shape [seeds].
        task: Its place among the tasks that are read together, which differ only in their targets.
        most_outputs: What the widest of those tasks needs from the head that they share.
        earlier_guess: Stands for `guess` where no row trains.
    """

    examples: Examples
    rows: Rows
    target: Target
    seeds: np.ndarray
    questions: Questions | None = None
    task: int = 0
    most_outputs: int = 0
    earlier_guess: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        examples: Examples,
        rows: Rows,
        y: Any,
        seeds: np.ndarray,
        kinds: Mapping[str, str] | None,
        beside: str = "x",
    ) -> "Problem":
        """Checks `y` against the divided rows of x, which errors call `beside`."""
        if not isinstance(y, MultipleChoice):
            return cls(examples, rows, targets.read(y, rows, kinds, beside), seeds)
        asked = draw(y, rows)
        target = Target(Field(TARGET, (), tuple(range(y.options))), asked.answers, None)
        return cls(examples, asked.rows, target, seeds, asked)

    @property
    def outputs(self) -> int:
        return max(self.most_outputs, self.target.field.width)

    @property
    def in_sets(self) -> bool:
        """Whether a row shows more than one example."""
        return self.examples.mask is not None or self.questions is not None

    @functools.cached_property
    def example_rows(self) -> Rows:
        return (self.questions.sources if self.questions else self.rows).per_example(self.examples)

    @functools.cached_property
    def shown(self) -> np.ndarray:
        """How many rows show each example."""
        if self.questions is None:
            return np.ones(self.examples.size)
        times = np.bincount(self.questions.members.ravel(), minlength=self.examples.rows)
        return times[self.examples.owner] * 1.0

    @property
    def slots(self) -> int:
        """How many examples a row has room for."""
        objects = 1 if self.examples.mask is None else self.examples.mask[0].size
        return objects * (self.questions.members.shape[1] if self.questions else 1)

    @property
    def objects(self) -> float:
        """How many examples a row shows, on average."""
        return float(self.shown.sum() / len(self.rows.roles))

    @functools.cached_property
    def training(self) -> np.ndarray:
        return self.rows.of(TRAIN)

    @functools.cached_property
    def training_examples(self) -> np.ndarray:
        return self.example_rows.of(TRAIN)

    @functools.cached_property
    def validation(self) -> np.ndarray:
        return spread_over(self.rows.of(VALIDATION), _MAX_VALIDATION_ROWS)

    @functools.cached_property
    def test(self) -> np.ndarray:
        return self.rows.of(TEST)

    @functools.cached_property
    def guess(self) -> np.ndarray:
        """The best prediction that ignores the input."""
        if self.earlier_guess is not None:
            return self.earlier_guess
        return self.target.constant_guess(self.training)

    @functools.cached_property
    def ignorant_loss(self) -> float:
        """The loss of that guess on the validation rows, kept above zero to serve as a scale."""
        return max(float(self.target.losses(self.guess, self.validation).mean()), 1e-4)

    def answers(
        self, outputs: Callable[..., Tree], reader: Tree, mine: Tree, rows: np.ndarray
    ) -> np.ndarray:
        """`outputs(reader, run, rows)` for each of `mine`, [runs, rows, width]."""
        if self.questions is None:
            return runs.map_rows(outputs, reader, mine, rows)
        # Questions share their examples, so a large block costs little more than a small one.
        block = int(np.clip(_SLOTS_A_BLOCK // self.slots, 1, len(self.test)))
        return runs.map_rows(outputs, reader, mine, rows, block)

    def confidence(self, on_validation: np.ndarray) -> np.ndarray:
        """For each run's outputs [runs, rows, width], the factor that those rows warrant."""
        factors = [self.target.confidence(one, self.validation) for one in on_validation]
        return np.array(factors, np.float32)

    def calibrate(self, confidence: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return self.target.predictions(outputs * confidence[:, None, None])

    def predictions(self, outputs: Callable[..., Tree], reader: Tree, mine: Tree) -> Predictions:
        """The `answers` on the validation and the test rows, calibrated."""
        parts = [self.answers(outputs, reader, mine, r) for r in (self.validation, self.test)]
        confidence = self.confidence(parts[0])
        on_validation, on_test = (self.calibrate(confidence, part) for part in parts)
        return Predictions(on_validation, on_test, confidence)

    def advantage(self, better: np.ndarray, worse: np.ndarray, rows: np.ndarray) -> Estimate:
        """By how much one set of predictions has a lower loss than another on the same rows."""
        gains = self.target.losses(worse, rows) - self.target.losses(better, rows)
        return estimate(gains, self.rows.groups[rows])


def train_together(
    objective: Objective,
    problems: Sequence[Problem],
    starts: Sequence[tuple[Tree, Run]],
    schedule: Schedule,
    label: str,
    room: int = 0,
) -> list[Trained]:
    """Trains each problem's weights and runs, all on one run axis.

    The schedule's thresholds are shares of a problem's `ignorant_loss`.
    """
    sizes = [len(run.seed) for _, run in starts]
    scale = np.repeat([problem.ignorant_loss for problem in problems], sizes)
    params, run = runs.concatenate(starts)
    trained = train(objective, params, run, problems[0].training, schedule, label, scale, room)
    ends = np.cumsum(sizes)
    return [runs.take(trained, slice(end - n, end)) for n, end in zip(sizes, ends, strict=True)]
