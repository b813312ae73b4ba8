"""Reading what a new task draws from each partition (He and Toyoizumi, Sec. 4.3)."""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import numpy as np

from pij._base.seeds import read_seeds
from pij._inputs import examples as example_inputs
from pij._inputs.multiple_choice import MultipleChoice
from pij._partitions import knowledge
from pij._partitions.knowledge import Knowledge
from pij._readings.reading import Reading
from pij._readings.task import Problem
from pij._solvers.network.settings import Settings
from pij._solvers.network.solve import read
from pij.channels import Channel

MAX_TASKS = 1000
_TASKS_TOGETHER = 16  # Each holds its whole sweep in memory until the last is done.


def interpret(
    known: Knowledge,
    x: Any,
    y: Any,
    *,
    seeds: int | Iterable[int] | None = None,
    gamma: float | Sequence[float] | None = None,
    tolerance: float | None = None,
    sharpen: bool = True,
    steps: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    channel: Channel | Mapping[str, Channel] | None = None,
    network: nn.Module | Mapping[str, nn.Module] | None = None,
    head: nn.Module | None = None,
    auxiliary: bool = False,
    raw_check: bool = True,
    kinds: Mapping[str, str] | None = None,
    groups: Any = None,
    test: Any = None,
    mask: Any = None,
) -> Reading:
    """Measures the least information from each partition that predicts `y` as well as all of it.

    Args:
        known: The partitions, which stay as they are.
        x: An array [n, ...], or a mapping of named arrays.
        y: Classes [n], numbers [n, ...], or a `MultipleChoice` among the rows.
        seeds: For a one-seed `known`, a count or list of seeds to read it with.
        gamma: The weight of each partition's rate, or a list to choose from. The default is a
            sweep scaled to the task.
        tolerance: The share of what there is to gain that a cheaper code may give up. The default
            is 0.01 for classes and 0.04 for numbers.
        sharpen: Whether to merge symbols of a continuous partition that lead to the same class
            and differ only in how sure they are.
        steps: The most steps in each stage of training.
        batch: Rows in each step. The default is 128 or 256 by stage, and fewer for large sets.
        learning_rate: Its peak in every stage. The default is 0.002 or 0.005 by stage.
        channel: The bottleneck, for all partitions or by name. The default is categorical.
        network: A Flax module from a batch of a partition to features, for all the continuous
            partitions or by name. Categories reach it one-hot.
        head: A Flax module from features [batch, 16 × partitions] to one output for each class
            or number. With `mask` it gets [batch, objects, ..., 16 × partitions] and the mask.
        auxiliary: Whether to first train a copy of "else" on the task and on rebuilding x together,
            which recovers what the split lost and the task needs.
        raw_check: Whether to solve the task from x too, to see what the split has lost. For
            images that can cost more than the reading. Without it, nothing warns `split_lost`.
        kinds: "categorical" or "continuous" for "target", or for a field new to `known`.
        groups: A label for each row. Rows that share one are all trained on or all held out.
        test: A boolean mask of the test rows.
        mask: For sets of objects, which slots of [n, objects, ...] are real. The reading is then
            in nats per real object.
    """
    knowledge.check(known, "interpret")
    settings = Settings.among(locals())
    chosen = _check(known, settings, seeds)
    examples = example_inputs.read(x, known._fields, kinds, mask)
    rows = example_inputs.divide(examples, known._history, groups, test)
    return read(known, rows, [Problem.of(examples, rows, y, chosen, kinds)], settings)[0]


def interpret_each(
    known: Knowledge,
    x: Any,
    tasks: Mapping[str, Any],
    *,
    seeds: int | Iterable[int] | None = None,
    gamma: float | Sequence[float] | None = None,
    tolerance: float | None = None,
    sharpen: bool = True,
    steps: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    channel: Channel | Mapping[str, Channel] | None = None,
    network: nn.Module | Mapping[str, nn.Module] | None = None,
    head: nn.Module | None = None,
    auxiliary: bool = False,
    raw_check: bool = True,
    kinds: Mapping[str, str] | None = None,
    groups: Any = None,
    test: Any = None,
    mask: Any = None,
) -> dict[str, Reading]:
    """`interpret` for several tasks, which train side by side on the run axis.

    Tasks of classes share the size of network that the one with the most classes needs, and a
    `head` must give that many outputs. A task with fewer can then differ from its reading alone, as
    one seed differs from another.

    Args:
        known: The partitions, which stay as they are.
        x: An array [n, ...], or a mapping of named arrays.
        tasks: Name -> a `y` of `interpret`, whose options apply to each.
    """
    knowledge.check(known, "interpret_each")
    settings = Settings.among(locals())
    chosen = _check(known, settings, seeds)
    if not hasattr(tasks, "keys") or not 0 < len(tasks.keys()) <= MAX_TASKS:
        raise ValueError(f"tasks must map from 1 to {MAX_TASKS:,} names to targets.")
    examples = example_inputs.read(x, known._fields, kinds, mask)
    rows = example_inputs.divide(examples, known._history, groups, test)
    alike = collections.defaultdict(list)
    for name, y in dict(tasks).items():
        try:
            problem = Problem.of(examples, rows, y, chosen, kinds)
        except ValueError as error:
            raise ValueError(f"Task {name!r}: {error}") from None
        alike[_form(y, problem)].append((name, problem))
    readings: dict[str, Reading] = {}
    for group in alike.values():
        outputs = max(problem.outputs for _, problem in group)
        for first in range(0, len(group), _TASKS_TOGETHER):
            names, some = zip(*group[first : first + _TASKS_TOGETHER], strict=True)
            problems = [
                dataclasses.replace(problem, task=i, most_outputs=outputs)
                for i, problem in enumerate(some)
            ]
            readings.update(zip(names, read(known, rows, problems, settings), strict=True))
    return {name: readings[name] for name in dict(tasks)}


def _form(y: Any, problem: Problem) -> Hashable:
    """What tasks must have in common to share a compiled program."""
    if isinstance(y, MultipleChoice):
        return y.options, y.questions, y.test_questions
    return "classes" if problem.target.categorical else problem.outputs


def _check(known: Knowledge, settings: Settings, seeds: Any) -> np.ndarray:
    """Checks the options, and gives the seeds to read with."""
    settings.check(known.names)
    chosen = known.seeds if seeds is None else read_seeds(seeds)
    if len(known.seeds) > 1 and chosen != known.seeds:
        raise ValueError(
            f"seeds= is for partitions of one seed, and these have {len(known.seeds)}. Leave it "
            "out, and each seed reads its own partitions."
        )
    return np.array(chosen, np.int32)
