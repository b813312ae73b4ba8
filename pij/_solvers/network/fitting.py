"""Trains several tasks side by side, and computes the trained runs' predictions and codes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pij._base.types import Tree
from pij._engine import runs
from pij._engine.parallel import in_parallel
from pij._engine.train_loop import Objective, Run, Schedule, Trained, train
from pij._partitions.bottleneck import Bottleneck, DiscreteBottleneck
from pij._readings.solution import Code, Predictions
from pij._readings.task import Task
from pij._solvers.network.batching import tuning_for
from pij._solvers.network.model import BottleneckObjective, CeilingObjective, Emitted, Params
from pij.information import entropy

_SLOTS_A_BLOCK = 1_500_000

AnyObjective = BottleneckObjective | CeilingObjective
Labels = tuple[np.ndarray | None, ...]

_VALUES_TOGETHER = 30_000_000  # The most code values to fetch from a device at once.


class FittedRuns(NamedTuple):
    """A trained model for each run.

    Attributes:
        confidence: The factor on its outputs, fitted to the validation rows: the inverse
            temperature of temperature scaling (Guo et al. 2017).
    """

    params: Params
    run: Run
    confidence: np.ndarray


def train_together(
    objective: Objective,
    tasks: Sequence[Task],
    starts: Sequence[tuple[Tree, Run]],
    schedule: Schedule,
    label: str,
    most_runs: int = 0,
) -> list[Trained]:
    """Trains each task's weights and runs, all on one run axis.

    The schedule's thresholds are shares of a task's `null_loss`.
    """
    sizes = [len(run.seed) for _, run in starts]
    scale = np.repeat([task.null_loss for task in tasks], sizes)
    params, run = runs.concatenate(starts)
    trained = train(objective, params, run, tasks[0].training, schedule, label, scale, most_runs)
    ends = np.cumsum(sizes)
    return [runs.take(trained, slice(end - n, end)) for n, end in zip(sizes, ends, strict=True)]


def calibrate(
    task: Task, objective: AnyObjective, params: Params, run: Run
) -> tuple[FittedRuns, np.ndarray]:
    """Calibrates the runs on the validation rows, and gives their predictions there."""
    if tuning_for(task.layout).shares_examples:  # Then the test's examples are left out.
        model, batcher = objective.model, objective.model.batcher
        batcher = batcher.replace(test_listing=batcher.validation_listing)
        objective = objective.replace(model=model.replace(batcher=batcher))
    return _calibrated(task, params, run, _outputs(task, objective, params, run, task.validation))


def _calibrated(
    task: Task, params: Params, run: Run, outputs: np.ndarray
) -> tuple[FittedRuns, np.ndarray]:
    factors = [task.target.confidence(one, task.validation) for one in outputs]
    fitted = FittedRuns(params, run, np.array(factors, np.float32))
    return fitted, _predictions(task, fitted, outputs)


def predict(task: Task, objective: AnyObjective, fitted: FittedRuns) -> np.ndarray:
    """The calibrated predictions on the test rows, [runs, rows, width]."""
    return _predictions(task, fitted, _outputs(task, objective, *fitted[:2], task.test))


def finish(
    task: Task, objective: AnyObjective, params: Params, run: Run
) -> tuple[FittedRuns, Predictions]:
    """Does `calibrate` and `predict` in one pass over the rows."""
    outputs = _outputs(task, objective, params, run, np.concatenate([task.validation, task.test]))
    on_validation, on_test = np.split(outputs, [len(task.validation)], axis=1)
    fitted, calibrated = _calibrated(task, params, run, on_validation)
    return fitted, Predictions(calibrated, _predictions(task, fitted, on_test))


def _outputs(
    task: Task, objective: AnyObjective, params: Params, run: Run, rows: np.ndarray
) -> np.ndarray:
    block = runs.BLOCK
    if tuning_for(task.layout).shares_examples:
        blocks = -(-len(rows) * task.layout.slots // _SLOTS_A_BLOCK)
        block = -(-len(rows) // blocks)
    return runs.map_rows(type(objective).outputs, objective, (params, run), rows, block)


def _predictions(task: Task, fitted: FittedRuns, outputs: np.ndarray) -> np.ndarray:
    predictions = task.target.predictions(outputs * fitted.confidence[:, None, None])
    if not tuning_for(task.layout).counts_objects:  # Then a closed head was never trained.
        predictions[~fitted.run.frozen.open.any(axis=1)] = task.guess
    return predictions


class Drawn(NamedTuple):
    """One run's code for some examples, with lower and upper bounds on its information."""

    code: np.ndarray
    bounds: tuple[float, float]


def draw(
    task: Task, objective: BottleneckObjective, params: Params, run: Run, some: np.ndarray
) -> Iterator[list[Drawn]]:
    """Yields each run's code from each bottleneck, for `some` of the examples."""
    noisy = [b for b in objective.model.bottlenecks if not isinstance(b, DiscreteBottleneck)]
    width = len(objective.model.bottlenecks) + sum(3 * each.channel.width for each in noisy)
    together = max(_VALUES_TOGETHER // (width * len(some)), 1)
    for first in range(0, len(run.seed), together):
        group = runs.take((params, run), slice(first, first + together))
        emitted = runs.map_rows(BottleneckObjective.emit, objective, group, some)
        each = [runs.take((group[1], emitted), i) for i in range(runs.count(group))]
        yield from in_parallel(lambda one: _measured(task, objective, one[0], one[1], some), each)


def _measured(
    task: Task, objective: BottleneckObjective, run: Run, emitted: Emitted, some: np.ndarray
) -> list[Drawn]:
    codes, stats = emitted
    shown = task.layout.shown[some]
    drawn = []
    for i, (bottleneck, code) in enumerate(zip(objective.model.bottlenecks, codes, strict=True)):
        if not run.frozen.open[i]:
            drawn.append(Drawn(np.zeros_like(code), (0.0, 0.0)))
        elif isinstance(bottleneck, DiscreteBottleneck):
            nats = float(entropy(np.bincount(code, shown)))
            drawn.append(Drawn(code, (nats, nats)))
        else:
            # As many examples again, each in proportion to how often it is shown.
            at = np.searchsorted(np.cumsum(shown), (np.arange(len(some)) + 0.5) * shown.mean())
            drawn.append(Drawn(code, bottleneck.channel.carried(stats[i][at], code[at])))
    return drawn


def finished(
    task: Task, objective: BottleneckObjective, chosen: FittedRuns, labels: Labels | None = None
) -> tuple[list[Code], Labels]:
    """Each partition's code for every example and seed, and the number that each symbol goes by.

    Without `labels`, the symbols are numbered in the order of the target's mean.
    """
    every, bottlenecks = np.arange(task.examples.size), objective.model.bottlenecks
    by_seed = draw(task, objective, chosen.params, chosen.run, every)
    by_partition = list(zip(*by_seed, strict=True))
    if labels is None:
        labels = tuple(_labels(task, *each) for each in zip(bottlenecks, by_partition, strict=True))
    codes = []
    for drawn, numbers in zip(by_partition, labels, strict=True):
        values = np.stack([one.code for one in drawn])
        values = values if numbers is None else np.take_along_axis(numbers, values, 1)
        codes.append(Code(values, np.array([one.bounds for one in drawn])))
    return codes, labels


def _labels(task: Task, bottleneck: Bottleneck, drawn: Sequence[Drawn]) -> np.ndarray | None:
    """Each symbol's rank by mean target, [seeds, width], or None if the code is not discrete."""
    if not isinstance(bottleneck, DiscreteBottleneck):
        return None
    y = task.outcomes[task.examples.owner]
    # Training rows alone order the symbols, since a promoted concept keeps the order.
    training, width, labels = task.training_examples, bottleneck.channel.width, []
    for code, _ in drawn:
        counts = np.bincount(code[training], minlength=width)
        means = np.bincount(code[training], y[training], width) / np.maximum(counts, 1)
        unused = np.bincount(code, minlength=width) == 0
        labels.append(np.argsort(np.lexsort([means, unused])).astype(np.int32))
    return np.stack(labels)
