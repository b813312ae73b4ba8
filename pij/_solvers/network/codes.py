"""What trained bottlenecks send, and the information in it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pij._engine import runs
from pij._engine.parallel import in_parallel
from pij._engine.train_loop import Run
from pij._partitions.bottleneck import Bottleneck, DiscreteBottleneck
from pij._readings.solution import Code
from pij._readings.task import Task
from pij._solvers.network.fitting import Fitted
from pij._solvers.network.model import Params
from pij._solvers.network.objectives import BottleneckObjective, Emitted
from pij.information import entropy

Labels = tuple[np.ndarray | None, ...]

# Of the codes of several runs, which come back from a device at once.
_VALUES_TOGETHER = 30_000_000


class Drawn(NamedTuple):
    """One run's code for some examples, and the information in it as the rows show them."""

    code: np.ndarray
    bounds: tuple[float, float]


def draw(
    task: Task, objective: BottleneckObjective, params: Params, run: Run, some: np.ndarray
) -> Iterator[list[Drawn]]:
    """For each run, what it draws through each bottleneck, for `some` of the examples."""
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
    task: Task, objective: BottleneckObjective, chosen: Fitted, labels: Labels | None = None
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
    """[seeds, width], or None for a code that has no symbols."""
    if not isinstance(bottleneck, DiscreteBottleneck):
        return None
    y = task.outcomes[task.examples.owner]
    # Training rows alone order the symbols, since a promoted concept keeps the order.
    taught, width, labels = task.training_examples, bottleneck.channel.width, []
    for code, _ in drawn:
        counts = np.bincount(code[taught], minlength=width)
        means = np.bincount(code[taught], y[taught], width) / np.maximum(counts, 1)
        unused = np.bincount(code, minlength=width) == 0
        labels.append(np.argsort(np.lexsort([means, unused])).astype(np.int32))
    return np.stack(labels)
