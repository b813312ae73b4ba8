"""A solver's result. A reading is made from this alone, whichever solver found it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from pij._counting.grid import Codes, Grid
from pij._inputs.holdout import Past
from pij._inputs.layout import Layout
from pij._inputs.targets import Target
from pij._partitions.code_samples import Views
from pij._partitions.probes import Dependence
from pij._partitions.rest import ConceptEncoder, Rest
from pij._readings.task import Task


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """What each price γ of a nat buys, on the validation rows.

    Each array is [seeds, points], by rising γ. The last point is at infinite γ, where no
    information passes.

    Attributes:
        gamma: The price at each point.
        nats: Name -> the information that passes from that partition.
        score: Accuracy or R².
        loss: Log-loss in nats, or half the squared error of the standardised target.
    """

    gamma: np.ndarray
    nats: dict[str, np.ndarray]
    score: np.ndarray
    loss: np.ndarray

    def order(self) -> list[str]:
        """The partitions in the order in which they come in as γ falls, over all seeds.

        One has come in once it passes a tenth of the most that it ever does.
        """

        def earliness(name: str) -> tuple[float, float]:
            nats = self.nats[name]
            is_in = nats > np.maximum(nats.max(axis=1, keepdims=True) / 10, 0.01)
            return is_in.sum(), nats.sum()

        return sorted(self.nats, key=earliness, reverse=True)


class Predictions(NamedTuple):
    """Calibrated class probabilities or standardised numbers, [seeds, rows, width]."""

    validation: np.ndarray
    test: np.ndarray


class Code(NamedTuple):
    """The code that passed through one partition's bottleneck.

    Attributes:
        values: Symbols [seeds, examples], or a noisy code [seeds, examples, width].
        bounds: Lower and upper bounds on its information in nats, [seeds, 2].
    """

    values: np.ndarray
    bounds: np.ndarray

    @property
    def nats(self) -> np.ndarray:
        return self.bounds.mean(axis=1)


@dataclasses.dataclass(frozen=True)
class Answers:
    """A solver's codes and predictions for the rows of one task.

    Attributes:
        codes: By partition, at the point of the sweep that each seed chose.
        chosen: The predictions from those codes.
        closed: The predictions with no information from any partition.
        ceiling: The predictions from all the partitions, with no bottleneck.
        named: The ceiling without "else"; None if there is no "else".
        raw: The ceiling with x in place of "else"; None if it was not fitted.
        settled: Whether each seed's ceiling had stopped improving.
    """

    codes: dict[str, Code]
    chosen: Predictions
    closed: Predictions
    ceiling: Predictions
    named: Predictions | None = None
    raw: Predictions | None = None
    settled: np.ndarray | bool = True


class Row(NamedTuple):
    """One row of a task, as one seed's codes.

    Attributes:
        codes: By partition, for each slot of the rows of x that it shows.
        mask: What a head gets; None where a row is one example.
        typical: By partition, the codes of some typical examples.
    """

    codes: Mapping[str, np.ndarray]
    mask: np.ndarray | None
    typical: Mapping[str, np.ndarray]


class Predictor(Protocol):
    """The fitted models behind a reading, which `example`, `retest` and `promote` consult."""

    def answer(self, task: Task, codes: Mapping[str, np.ndarray]) -> Answers:
        """Predicts a task that has only test rows, from its partitions' standardised codes."""

    def replacer(
        self, record: "TaskRecord", place: int, row: Row
    ) -> Callable[[int, str | None], np.ndarray]:
        """A function of a slot and a partition that ablates one code of the seed at `place`.

        It gives the mean prediction [width] with that one code replaced by each typical one, or
        with no code replaced if the partition is None.
        """

    def concept(self, name: str) -> ConceptEncoder:
        """The encoder through which each seed drew on a partition."""


@dataclasses.dataclass(frozen=True)
class Solution:
    """A solved task.

    Attributes:
        gamma: The price of a nat that each seed chose; infinite if it drew nothing.
        rest: An "else" that was trained again beside the task, and read in place of the user's.
        search: The partitions as a grid and the codes found in it, if the solver has them already.
    """

    answers: Answers
    gamma: np.ndarray
    curve: Curve
    dependence: Dependence
    predictor: Predictor | None = None
    rest: Rest | None = None
    search: tuple[Grid, Codes] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class TaskRecord:
    """The parts of a task that a reading keeps: everything but x.

    Attributes:
        guess: The best prediction that ignores the input.
        typical: Some examples, each as likely to be among them as it is to be shown.
        mistakes: For each seed, the test rows that it got wrong, the most confident first.
        history: The rows that it and earlier steps saw, with their roles.
        views: How the partitions' continuous codes were standardised.
        dependence, rest: As in `Solution`.
    """

    layout: Layout
    target: Target
    guess: np.ndarray
    typical: np.ndarray
    mistakes: list[np.ndarray]
    history: tuple[Past, ...]
    views: Views
    dependence: Dependence
    rest: Rest | None
