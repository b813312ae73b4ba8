"""The trained networks behind a reading, which can be asked about other rows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from pij._engine import runs
from pij._engine.runs import Tree
from pij._engine.train_loop import Run
from pij._partitions import code_samples as samples
from pij._partitions.bottleneck import Port
from pij._partitions.knowledge import ELSE, Knowledge
from pij._partitions.probes import Dependence
from pij._readings.task import Predictions, Problem
from pij._solvers.network.ceiling import Fit
from pij._solvers.network.model import Head, Limited, Reader, Unlimited, Weights
from pij._solvers.network.sweep import Sweep


@dataclasses.dataclass(frozen=True)
class Solution:
    """For each seed: the chosen point of the sweep, the closed one, and the controls.

    Attributes:
        source: The partitions, with any "else" that was trained again beside the task.
        views: The scaling of their continuous codes.
        streams: As in `Limited`.
        labels: For each port, the number that each symbol goes by, [seeds, width]; None for a code
            that is not symbolic. It is empty until the codes have been drawn.
    """

    source: Knowledge
    views: samples.Views
    ports: tuple[Port, ...]
    head: Head
    streams: np.ndarray
    chosen: Fit
    closed: Fit
    ceiling: Fit
    without_else: Fit | None
    raw: Fit | None
    dependence: Dependence
    labels: tuple[Any, ...] = ()

    def kept(self) -> "Solution":
        """Without what belongs to the rows of one problem."""

        def bare(fit: Fit) -> Fit:
            nothing = np.zeros(0, np.float32)
            return fit._replace(
                predictions=Predictions(nothing, nothing, fit.predictions.confidence)
            )

        without_else = self.without_else and bare(self.without_else)
        chosen, closed, ceiling = map(bare, (self.chosen, self.closed, self.ceiling))
        return dataclasses.replace(
            self, chosen=chosen, closed=closed, ceiling=ceiling, without_else=without_else, raw=None
        )

    def on(self, known: Knowledge, problem: Problem) -> tuple["Solution", Limited]:
        """With predictions for a problem that has only test rows, and the reader of those."""
        codes = samples.draw(known._partitions, problem.examples, enough=0)
        if self.source is not known:
            codes[ELSE] = samples.draw(self.source._partitions, problem.examples, enough=0)[ELSE]
        codes = samples.standardise(codes, self.views)
        reader = Reader.of([problem], self.ports, list(codes.values()), self.head.network)
        limited, unlimited = Limited(reader, self.streams), Unlimited(reader)

        def again(fit: Fit, outputs: Callable[..., Tree], network: Tree) -> Fit:
            wiring = fit.run.frozen._replace(task=np.zeros_like(fit.run.frozen.task))
            run = fit.run._replace(frozen=wiring)
            confidence = fit.predictions.confidence
            answers = problem.answers(outputs, network, (fit.weights, run), problem.test)
            test = problem.calibrate(confidence, answers)
            predictions = _or_guess(problem, run, Predictions(test[:, :0], test, confidence))
            return fit._replace(run=run, predictions=predictions)

        solution = dataclasses.replace(
            self,
            chosen=again(self.chosen, Limited.outputs, limited),
            closed=again(self.closed, Limited.outputs, limited),
            ceiling=again(self.ceiling, Unlimited.outputs, unlimited),
            without_else=self.without_else
            and again(self.without_else, Unlimited.outputs, unlimited),
        )
        return solution, limited


def at_points(problem: Problem, limited: Limited, swept: Sweep, points: np.ndarray) -> Fit:
    """For each seed, the network at one point of its sweep."""
    count, width = swept.gamma.shape
    mine: tuple[Weights, Run] = runs.take(
        (swept.weights, swept.run), np.arange(count) * width + points % width
    )
    predictions = _or_guess(problem, mine[1], problem.predictions(Limited.outputs, limited, mine))
    return Fit(*mine, predictions, np.ones(count, bool))


def _or_guess(problem: Problem, run: Run, predictions: Predictions) -> Predictions:
    """A head with every port closed has not been trained, unless it can count objects."""
    if not problem.in_sets:
        for part in (predictions.validation, predictions.test):
            part[~run.frozen.open.any(axis=1)] = problem.guess
    return predictions
