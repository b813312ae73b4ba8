"""Reading what a new task draws from each partition (He and Toyoizumi, Sec. 4.3)."""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence

import flax.linen as nn
from numpy.typing import ArrayLike

from pij._base.seeds import as_seeds
from pij._base.types import Data
from pij._inputs import containers, targets
from pij._inputs import examples as example_inputs
from pij._inputs.multiple_choice import MultipleChoice
from pij._partitions import knowledge
from pij._partitions.knowledge import Knowledge
from pij._readings.reading import Reading
from pij._readings.task import Task
from pij._solvers.settings import Settings
from pij._steps.read import read
from pij.channels import Channel

MAX_TASKS = 1000
_TASKS_TOGETHER = 16  # Each holds its whole sweep in memory until the last is done.


def interpret(
    known: Knowledge,
    x: Data,
    y: ArrayLike | MultipleChoice,
    *,
    seeds: int | Iterable[int] | None = None,
    gamma: float | Sequence[float] | None = None,
    tolerance: float | None = None,
    sharpen: bool = True,
    steps: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    restarts: int | None = None,
    channel: Channel | Mapping[str, Channel] | None = None,
    network: nn.Module | Mapping[str, nn.Module] | None = None,
    head: nn.Module | None = None,
    auxiliary: bool | None = None,
    raw_check: bool = True,
    kinds: Mapping[str, str] | None = None,
    groups: ArrayLike | str | None = None,
    test: ArrayLike | str | None = None,
    mask: ArrayLike | None = None,
) -> Reading:
    """Measures the least information from each partition that predicts `y` as well as all of it.

    Each partition Yᵢ is compressed into a code Cᵢ, and one head predicts `y` from all the codes. At
    each of several prices γ, training minimises (He and Toyoizumi, Eq. 7)

        loss(y, head(C₁, …, Cₙ)) + γ × Σᵢ I(Yᵢ; Cᵢ).

    The reading is each I(Yᵢ; Cᵢ) at the cheapest result that validates about as well as the best.

    Args:
        known: The partitions, which stay as they are.
        x: An array [n, ...], a mapping of named arrays, or a table.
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
        learning_rate: Its peak in every stage. The default is 0.002 to 0.008 by stage.
        restarts: How many times each seed's bottlenecks are trained from another start. The one
            with the least of the loss above on the validation rows is kept. The default is 3 with
            a Gaussian or Bernoulli channel, and otherwise 1.
        channel: The bottleneck, for all partitions or by name. The default is categorical.
        network: A Flax module from a batch of a partition to features, for all the continuous
            partitions or by name. Categories reach it one-hot.
        head: A Flax module from features [batch, 16 × partitions] to one output for each class
            or number. With `mask` it gets [batch, objects, ..., 16 × partitions] and the mask.
        auxiliary: Whether to first train a copy of "else" on the task and on rebuilding x together,
            which recovers what the split lost and the task needs. By default a seed does so if x
            predicts the validation rows better than the partitions do.
        raw_check: Whether to solve the task from x too, to see what the split has lost. For images
            that can cost more than the reading. Without it, no loss is recovered or warned of.
        kinds: "categorical" or "continuous" for "target", or for a field new to `known`.
        groups: A label for each row, or the name of a column of `x`. Rows that share a label are
            all trained on or all held out.
        test: A mask of the test rows, or the name of a column of `x`.
        mask: For sets of objects, which slots of [n, objects, ...] are real. The reading is then
            in nats per real object.

    Returns:
        A `Reading`. Its `nats` map each partition to the information drawn, for each seed.

    Example:
        Whether the shape is odd takes one fair bit of it, which is ln 2 nats, and nothing else.

        >>> odd = pij.interpret(known, x, shape % 2, steps=200, gamma=[0.02, 0.1])
        >>> odd.nats["shape"].round(2), odd.nats["else"].round(2)
        (array([0.69]), array([0.]))
    """
    knowledge.check(known, "interpret")
    settings = Settings(
        gamma=gamma,
        tolerance=tolerance,
        sharpen=sharpen,
        steps=steps,
        batch=batch,
        learning_rate=learning_rate,
        restarts=restarts,
        channel=channel,
        network=network,
        head=head,
        auxiliary=auxiliary,
        raw_check=raw_check,
    )
    chosen = _check(known, settings, seeds)
    examples = knowledge.take(known, x, kinds=kinds, mask=mask, y=y, groups=groups, test=test)
    rows = example_inputs.divide(examples, known._history)
    return read(known, [Task.of(examples, rows, y, chosen, kinds)], settings)[0]


def interpret_each(
    known: Knowledge,
    x: Data,
    tasks: Mapping[str, ArrayLike | MultipleChoice],
    *,
    seeds: int | Iterable[int] | None = None,
    gamma: float | Sequence[float] | None = None,
    tolerance: float | None = None,
    sharpen: bool = True,
    steps: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    restarts: int | None = None,
    channel: Channel | Mapping[str, Channel] | None = None,
    network: nn.Module | Mapping[str, nn.Module] | None = None,
    head: nn.Module | None = None,
    auxiliary: bool | None = None,
    raw_check: bool = True,
    kinds: Mapping[str, str] | None = None,
    groups: ArrayLike | str | None = None,
    test: ArrayLike | str | None = None,
    mask: ArrayLike | None = None,
) -> dict[str, Reading]:
    """`interpret` for several tasks, which train side by side on the run axis.

    Tasks of classes share the size of network that the one with the most classes needs, and a
    `head` must give that many outputs. A task with fewer can then differ from its reading alone, as
    one seed differs from another.

    Args:
        known: The partitions, which stay as they are.
        x: An array [n, ...], a mapping of named arrays, or a table.
        tasks: Name -> a `y` of `interpret`, whose options apply to each.

    Returns:
        Name -> `Reading`, in the order of `tasks`.

    Example:
        >>> given = pij.give(pij.start(1), "s", {"s": shape})
        >>> tasks = {"odd": shape % 2, "which": shape}
        >>> each = pij.interpret_each(given, {"s": shape}, tasks, steps=200)
        >>> {task: one.nats["s"].round(2).item() for task, one in each.items()}
        {'odd': 0.69, 'which': 1.39}
    """
    knowledge.check(known, "interpret_each")
    settings = Settings(
        gamma=gamma,
        tolerance=tolerance,
        sharpen=sharpen,
        steps=steps,
        batch=batch,
        learning_rate=learning_rate,
        restarts=restarts,
        channel=channel,
        network=network,
        head=head,
        auxiliary=auxiliary,
        raw_check=raw_check,
    )
    chosen = _check(known, settings, seeds)
    named = dict(containers.columns_of(tasks)) if containers.has_columns(tasks) else {}
    if not 0 < len(named) <= MAX_TASKS:
        raise ValueError(
            f"tasks must map from 1 to {MAX_TASKS:,} names to targets, and is a "
            f"{containers.type_of(tasks)} with {len(named):,}."
        )
    examples = knowledge.take(
        known, x, kinds=kinds, mask=mask, tasks=named, groups=groups, test=test
    )
    rows = example_inputs.divide(examples, known._history)
    alike = collections.defaultdict(list)
    for name, y in named.items():
        try:
            is_choice = isinstance(y, MultipleChoice)
            target = y if is_choice else targets.as_target(y, rows, kinds, name=str(name))
            task = Task.of(examples, rows, target, chosen)
        except ValueError as error:
            raise ValueError(f"Task {name!r}: {error}") from None
        alike[_form(y, task)].append((name, task))
    readings: dict[str, Reading] = {}
    for group in alike.values():
        outputs = max(task.outputs for _, task in group)
        for first in range(0, len(group), _TASKS_TOGETHER):
            names, some = zip(*group[first : first + _TASKS_TOGETHER], strict=True)
            together = [
                dataclasses.replace(task, index=i, most_outputs=outputs)
                for i, task in enumerate(some)
            ]
            readings.update(zip(names, read(known, together, settings), strict=True))
    return {name: readings[name] for name in named}


def _form(y: ArrayLike | MultipleChoice, task: Task) -> Hashable:
    """What tasks must have in common to share a compiled program."""
    if isinstance(y, MultipleChoice):
        return y.options, y.questions, y.test_questions
    return "classes" if task.target.categorical else task.outputs


def _check(
    known: Knowledge, settings: Settings, seeds: int | Iterable[int] | None
) -> tuple[int, ...]:
    """Checks the options, and gives the seeds to read with."""
    settings.check(known.names)
    chosen = known.seeds if seeds is None else as_seeds(seeds)
    if len(known.seeds) > 1 and chosen != known.seeds:
        raise ValueError(
            f"seeds= is for partitions of one seed, and these have {len(known.seeds)}. Leave it "
            "out, and each seed reads its own partitions."
        )
    return chosen
