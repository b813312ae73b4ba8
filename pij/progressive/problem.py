"""One task to be read, as the stages of `interpret` share it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij import runs
from pij.inputs.division import TEST, TRAIN, VALIDATION
from pij.inputs.examples import Examples, Rows
from pij.inputs.targets import Target
from pij.inputs.view import spread_over
from pij.runs import Tree
from pij.training import Objective, Run, Schedule, Trained, train
from pij.uncertainty import Estimate, estimate

_MAX_VALIDATION_ROWS = 8192


class Predictions(NamedTuple):
    """Calibrated class probabilities or standardised numbers, [runs, rows, width]."""

    validation: np.ndarray
    test: np.ndarray


@dataclasses.dataclass(frozen=True)
class Problem:
    """The rows, the target and the seeds.

    Attributes:
        seeds: The seed of each reading, shape [seeds].
        steps: The user's limit on the steps of each stage of training.
        task: Its place among the tasks that are read together, which differ only in their targets.
        most_outputs: What the widest of those tasks needs from the head that they share.
    """

    examples: Examples
    rows: Rows
    target: Target
    seeds: np.ndarray
    steps: int | None
    task: int = 0
    most_outputs: int = 0

    @property
    def outputs(self) -> int:
        return max(self.most_outputs, self.target.field.width)

    @functools.cached_property
    def training(self) -> np.ndarray:
        return self.rows.of(TRAIN)

    @functools.cached_property
    def training_examples(self) -> np.ndarray:
        return self.rows.per_example(self.examples).of(TRAIN)

    @functools.cached_property
    def validation(self) -> np.ndarray:
        return spread_over(self.rows.of(VALIDATION), _MAX_VALIDATION_ROWS)

    @functools.cached_property
    def test(self) -> np.ndarray:
        return self.rows.of(TEST)

    @functools.cached_property
    def guess(self) -> np.ndarray:
        """The best prediction that ignores the input."""
        return self.target.constant_guess(self.training)

    @functools.cached_property
    def ignorant_loss(self) -> float:
        """The loss of that guess on the validation rows, kept above zero to serve as a scale."""
        return max(float(self.target.losses(self.guess, self.validation).mean()), 1e-4)

    def calibrate(self, on_validation: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Predictions from outputs [runs, rows, width], as sure as the validation rows warrant."""
        factors = [self.target.confidence(one, self.validation) for one in on_validation]
        return self.target.predictions(outputs * np.array(factors, np.float32)[:, None, None])

    def predictions(self, on_validation: np.ndarray, on_test: np.ndarray) -> Predictions:
        both = self.calibrate(on_validation, np.concatenate([on_validation, on_test], axis=1))
        return Predictions(*np.split(both, [len(self.validation)], axis=1))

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
) -> list[Trained]:
    """Trains each problem's weights and runs, all on one run axis.

    The schedule's thresholds are shares of a problem's `ignorant_loss`.
    """
    sizes = [len(run.seed) for _, run in starts]
    scale = np.repeat([problem.ignorant_loss for problem in problems], sizes)
    params, run = runs.concatenate(starts)
    trained = train(objective, params, run, problems[0].training, schedule, label, scale)
    ends = np.cumsum(sizes)
    return [runs.take(trained, slice(end - n, end)) for n, end in zip(sizes, ends, strict=True)]
