"""The loop in one call, for concepts that are already arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import numpy as np

from pij._inputs import examples as example_inputs
from pij._inputs.multiple_choice import MultipleChoice
from pij._partitions import knowledge
from pij._partitions.given import Given
from pij._partitions.knowledge import ELSE, Knowledge
from pij._partitions.rest import Recipe, extend
from pij._readings.reading import Reading
from pij._readings.task import Problem
from pij._solvers.network.settings import Settings
from pij._solvers.network.solve import read
from pij.channels import Channel


def measure(
    concepts: Mapping[str, Any],
    y: Any,
    *,
    rest: Any = None,
    seeds: int | Iterable[int] = 5,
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
    """Measures the nats that `y` draws from each concept.

    It is `start`, `give` for each concept, `split` if there is a `rest`, and `interpret`, whose
    other options it takes. To control the split, make those calls yourself.

    Args:
        concepts: Name -> array [n, ...]. Each is a partition.
        y: Classes [n], numbers [n, ...], or a `MultipleChoice` among the rows.
        rest: An array [n, ...] such as embeddings, or a mapping of named arrays. What the concepts
            leave of it becomes the partition "else".
        seeds: A count, or a list of seeds.

    If `concepts` or `rest` is a pandas DataFrame, the columns are understood as `pij interpret`
    understands a file's, and `y`, `groups` and `test` may name columns.
    """
    settings = Settings.among(locals())
    if not (_is_frame(concepts) or _is_frame(rest)):
        return measure_arrays(concepts, y, rest, seeds, settings, kinds, groups, test, mask)
    if mask is not None:
        raise ValueError("mask= is for arrays of sets. A data frame has one example in each row.")
    if isinstance(y, MultipleChoice):
        raise ValueError("MultipleChoice is for arrays. Give a mapping of the frame's columns.")
    # Late, so that `import pij` loads no table code.
    from pij._steps.measure_table import measure_table
    from pij._tables import frames

    return measure_table(frames.understand(concepts, y, rest, kinds, groups, test), seeds, settings)


def _is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def measure_arrays(
    concepts: Mapping[str, Any],
    y: Any,
    rest: Any,
    seeds: int | Iterable[int],
    settings: Settings,
    kinds: Mapping[str, str] | None,
    groups: Any,
    test: Any,
    mask: Any = None,
) -> Reading:
    known = knowledge.start(seeds)
    if not hasattr(concepts, "keys") or not len(concepts.keys()):
        raise ValueError(
            "concepts must map at least one name to an array, like {'colour': colour}."
        )
    x = dict(concepts)
    names = list(x)
    for name in names:
        knowledge.check_name(known, name)
    if rest is not None:
        for name, values in (dict(rest) if hasattr(rest, "keys") else {ELSE: rest}).items():
            if name in names:
                raise ValueError(f"'{name}' is in both concepts and rest. Give it in one only.")
            x[name] = values
    settings.check(names if rest is None else [*names, ELSE])
    examples = example_inputs.read(x, (), kinds, mask)
    rows = example_inputs.divide(examples, (), groups, test)
    problem = Problem.of(examples, rows, y, np.array(known.seeds, np.int32), kinds, f"'{names[0]}'")

    given = tuple(Given(examples.fields[name]) for name in names)
    known = Knowledge(known.seeds, given, tuple(examples.fields.values()))
    if rest is not None:
        known = extend(known, None, examples, rows, Recipe(steps=settings.steps))
    return read(known, rows, [problem], settings)[0]
