"""One task to be read: its rows, its target and its seeds."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from pij._base.sampling import spread_over
from pij._counting.cells import Cells
from pij._counting.outcome import Outcome
from pij._inputs import targets
from pij._inputs.examples import TARGET, Examples, Rows
from pij._inputs.fields import Field
from pij._inputs.holdout import TEST, TRAIN, VALIDATION, identify
from pij._inputs.layout import Layout
from pij._inputs.multiple_choice import MultipleChoice, draw
from pij._inputs.targets import Target
from pij._stats.uncertainty import Mean, estimate

_MAX_VALIDATION_ROWS = 8192  # Every point of a sweep keeps a prediction for each.


@dataclasses.dataclass(frozen=True)
class Task:
    """A target to predict, with its examples and their division into training and test rows.

    Attributes:
        rows: The role and group of each row of the task: a row of x, or a question.
        seeds: The seed of each reading, shape [seeds].
        division: The role and group of each row of x.
        sources: The same, with the pools of any questions in place of the groups.
        outcomes: A number for each row of x that rises with the target. It orders a code's symbols.
        index: Its place among the tasks that are read together, which differ only in their targets.
        most_outputs: What the widest of those tasks needs from the head that they share.
        earlier_guess: Stands for `guess` where no row trains.
        keeps_test_out: Whether the user chose the test rows, which then have no say in the codes.
        unpooled: For a field whose rare categories were pooled, each row's own, with -1 if missing.
    """

    examples: Examples
    layout: Layout
    rows: Rows
    target: Target
    seeds: np.ndarray
    division: Rows
    sources: Rows
    outcomes: np.ndarray
    index: int = 0
    most_outputs: int = 0
    earlier_guess: np.ndarray | None = None
    keeps_test_out: bool = False
    unpooled: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        examples: Examples,
        rows: Rows,
        y: ArrayLike | MultipleChoice | Target,
        seeds: tuple[int, ...],
        kinds: Mapping[str, str] | None = None,
        beside: str = "x",
    ) -> "Task":
        """Checks `y` against the divided rows of x, which errors call `beside`."""
        each_seed = np.array(seeds, np.int32)
        if isinstance(y, MultipleChoice):
            asked = draw(y, rows)
            target = Target(Field(TARGET, (), tuple(range(y.options))), asked.answers, None)
            layout = Layout(examples.size, examples.mask, asked.members)
            return cls(
                examples, layout, asked.rows, target, each_seed, rows, asked.sources, asked.matches
            )
        target = y if isinstance(y, Target) else targets.as_target(y, rows, kinds, beside)
        outcomes = target.values.reshape(examples.rows, -1)[:, 0]
        layout = Layout(examples.size, examples.mask)
        return cls(examples, layout, rows, target, each_seed, rows, rows, outcomes)

    @property
    def outputs(self) -> int:
        return max(self.most_outputs, self.target.field.width)

    @functools.cached_property
    def outcome(self) -> Outcome:
        """The target in the form that `_counting` takes, for rows that are single examples."""
        groups, target = Cells.of(self.rows.groups), self.target
        values = target.values.astype(np.intp if target.categorical else np.float64)
        fields = list((self.examples.values | dict(self.unpooled)).values())
        if groups.size == len(values) and any(field.ndim > 1 for field in fields):
            # Where most rows have numbers of their own, rows that are equal are one case twice.
            copies = Cells.of(np.unique(identify(fields), return_inverse=True)[1])
            groups = copies if 0.5 < copies.size / len(values) < 0.98 else groups
        classes = target.field.width * target.categorical
        return Outcome(values, classes, groups if groups.size < len(values) else None)

    @functools.cached_property
    def example_rows(self) -> Rows:
        return self.sources.per_example(self.examples)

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
    def null_loss(self) -> float:
        """The validation loss of the null model `guess`, kept above zero to serve as a scale."""
        return max(float(self.target.losses(self.guess, self.validation).mean()), 1e-4)

    def score(self, on_test: np.ndarray) -> np.ndarray:
        """The accuracy or R² of predictions [..., test rows, width]."""
        return self.target.credits(on_test, self.test).mean(axis=-1)

    def chance(self, closed: np.ndarray) -> float:
        """The chance-level score: the better of a constant's and that of the `closed` model."""
        return max(self.target.chance(self.test), float(self.score(closed).mean()))

    def loss_reduction(self, better: np.ndarray, worse: np.ndarray, rows: np.ndarray) -> Mean:
        """The paired mean of loss(worse) - loss(better), with a cluster-robust standard error."""
        gains = self.target.losses(worse, rows) - self.target.losses(better, rows)
        return estimate(gains, self.rows.groups[rows])

    def nats_gained(self, better: np.ndarray, worse: np.ndarray) -> Mean:
        """The reduction in test log-loss, in nats. Numbers are taken to have Gaussian errors."""
        if self.target.categorical:
            return self.loss_reduction(better, worse, self.test)

        def log_loss(predictions: np.ndarray) -> np.ndarray:
            squares = (predictions - self.target.values[self.test]).astype(np.float64) ** 2 + 1e-6
            variance = squares.mean(axis=-2, keepdims=True)
            return np.sum(squares / variance + np.log(variance), axis=-1) / 2

        return estimate(log_loss(worse) - log_loss(better), self.rows.groups[self.test])
