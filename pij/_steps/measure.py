"""The loop in one call, for concepts that are already columns."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import numpy as np
from numpy.typing import ArrayLike

from pij._base.types import ELSE
from pij._inputs import containers, intake, targets
from pij._inputs.examples import TARGET, Examples, divide
from pij._inputs.fields import Gapped
from pij._inputs.multiple_choice import MultipleChoice
from pij._partitions import bottleneck, knowledge
from pij._partitions.knowledge import Given, Knowledge
from pij._partitions.rest import Recipe, extend
from pij._readings.reading import Reading
from pij._readings.reliance_estimation import needed_directions
from pij._readings.task import Task
from pij._solvers.counting import solve as counting
from pij._solvers.network.solve import solve as solve_by_network
from pij._solvers.settings import MAX_PARTITIONS, Settings
from pij._steps.read import read
from pij.channels import Categorical, Channel
from pij.networks import MLP

if TYPE_CHECKING:
    from pij._inputs.table import Table

_MOST_APART = 32  # More columns of numbers in "else" become one field, as each is compiled.


def measure(
    concepts: Any,
    y: ArrayLike | str | MultipleChoice,
    *,
    rest: Any = None,
    seeds: int | Iterable[int] = 5,
    solver: str = "auto",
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
    auxiliary: bool = False,
    raw_check: bool = True,
    kinds: Mapping[str, str] | None = None,
    groups: ArrayLike | str | None = None,
    test: ArrayLike | str | None = None,
    mask: ArrayLike | None = None,
) -> Reading:
    """Measures how much `y` relies on each concept, and the nats of it that `y` must know.

    It takes the other options of `interpret`. With the network solver it is `start`, `give` for
    each concept, `split` if there is a `rest`, and `interpret`, except that the split keeps any
    faint direction of `rest` that `y` needs. To control the split, make those calls yourself.

    Columns are typed as `pij interpret` types a file's, and `y`, `groups` and `test` may name
    columns. Rows that have no target are left out, and counted in `notes`.

    Args:
        concepts: A table, or name -> array [n, ...]. Each column is a partition.
        y: Classes [n], numbers [n, ...], or a `MultipleChoice` among the rows.
        rest: An array [n, ...] such as embeddings, a table, or a mapping of named arrays. What the
            concepts leave of it becomes the partition "else".
        seeds: A count, or a list of seeds. Counting has no randomness, so its seeds all agree.
        solver: "counting" trains no network and compiles nothing. It takes categories and single
            numbers, with no `rest`, sets or multiple choice, and for classes its default
            `tolerance` is 0.
            "network" takes anything. "auto" counts where it can, unless `steps`, `batch`,
            `learning_rate`, `restarts`, `channel`, `network` or `head` is given.

    Returns:
        A `Reading`, as `interpret` defines it.

    Example:
        >>> odd = shape % 2
        >>> xor = pij.measure({"odd": odd, "bright": bright}, odd ^ bright, seeds=1)
        >>> one = xor.reliance["odd"]
        >>> one.verdict, round(one.alone.value, 2), round(one.unique.value, 2)
        ('used', 0.0, 0.69)
        >>> xor.nats["odd"].round(2), xor.nats["bright"].round(2)
        (array([0.69]), array([0.69]))
    """
    settings = Settings(
        solver=solver,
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
    known = knowledge.start(seeds)
    intake.check_aligned(concepts=concepts, rest=rest, y=y, groups=groups, test=test, mask=mask)
    if containers.is_empty(concepts) or not containers.has_columns(concepts):
        raise ValueError(
            "concepts must map at least one name to an array, like {'colour': colour}, or be a "
            f"table. It is a {containers.type_of(concepts)} with no named column."
        )
    by_hand = containers.is_mapping(concepts)
    for name in dict(concepts) if by_hand else ():
        knowledge.check_name(known, name)
    if mask is None and not isinstance(y, MultipleChoice):
        # Late, so that `import pij` loads no table code.
        from pij._inputs import table, target_leakage

        typed = table.of_arguments(concepts, y, rest, kinds, groups, test)
        reading = _of_table(typed, known, settings)
        leaks = [] if by_hand else target_leakage.doubts(typed)
        return dataclasses.replace(reading, warnings=[*leaks, *reading.warnings])
    if mask is not None and (containers.is_table(concepts) or containers.is_table(rest)):
        raise ValueError("mask= is for arrays of sets. A table has one example in each row.")
    named = dict(containers.columns_of(concepts))
    others: dict[str, Any] = {} if rest is None else {ELSE: rest}
    others = dict(containers.columns_of(rest)) if containers.has_columns(rest) else others
    if shared := [name for name in others if name in named]:
        raise ValueError(f"'{shared[0]}' is in both concepts and rest. Give it in one only.")
    examples = intake.take(named | others, (), kinds, mask, y=y, groups=groups, test=test)
    task = Task.of(examples, divide(examples), y, known.seeds, kinds, f"'{next(iter(named))}'")
    return _read(task, [name for name in named if name in examples.fields], known, settings)


def _of_table(table: "Table", known: Knowledge, settings: Settings) -> Reading:
    from pij._inputs import schema
    from pij._inputs.parse_columns import Columns
    from pij._readings import distinctions

    named, columns = table.partitions, Columns.of(table.sheet)
    if len(named) > MAX_PARTITIONS:
        raise ValueError(
            f"{len(named):,} columns would each be a partition; the limit is {MAX_PARTITIONS}. "
            f"Name the concepts among them {table.sheet.hints.to_name_concepts}."
        )
    every = named | {column.name: column for column in table.others}
    fitted = {name: schema.fit(name, column, columns) for name, column in every.items()}
    numbers = [c.name for c in table.others if c.labels is None and c.data.ndim == 1]
    if len(numbers) > _MOST_APART:
        name = f"{ELSE}: {numbers[0]} to {numbers[-1]}"
        fitted[name] = schema.stack(name, [fitted.pop(number) for number in numbers])
    # The table's own doubts are reported, in place of each field's.
    fields = {name: dataclasses.replace(field, doubt=None) for name, (field, _) in fitted.items()}
    values = {name: encoded for name, (_, encoded) in fitted.items()}
    examples = Examples(fields, values, None, tuple(table.doubts), *table.held)
    rows, (field, y) = divide(examples), schema.fit(TARGET, table.target, columns)
    target = targets.scaled(dataclasses.replace(field, doubt=None), y, rows)
    unpooled = {name: c.unpooled for name, c in named.items() if c.unpooled is not None}
    task = dataclasses.replace(Task.of(examples, rows, target, known.seeds), unpooled=unpooled)
    reading = _read(task, list(named), known, settings)
    return dataclasses.replace(
        reading,
        kinds={p.name: p.kind for f in fields.values() for p in schema.parts_of(f)}
        | {TARGET: field.kind},
        columns=table.accounts,
        notes=table.notes,
        used_rows=table.sheet.places,
        distinctions={
            name: distinctions.by_seed(column, reading.codes[name])
            for name, column in named.items()
            if reading.codes[name].ndim == 2
        },
        target=None if table.target.name == TARGET else table.target.name,
        _has_schema=True,
    )


def _read(task: Task, names: list[str], known: Knowledge, settings: Settings) -> Reading:
    """Gives each of `names` as a partition, splits off any other fields, and reads the task."""
    examples = task.examples
    has_rest = len(examples.fields) > len(names)
    settings.check([*names, ELSE] if has_rest else names)
    task = dataclasses.replace(task, keeps_test_out=examples.test is not None)
    counts = _can_count(task, settings, has_rest)
    given = tuple(Given.of(examples.fields[name]) for name in names)
    known = Knowledge(known.seeds, given, tuple(examples.fields.values()))
    if has_rest:
        found: list[np.ndarray] = []

        def find(seed: int, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            if not found:  # Given partitions are the same in every seed.
                found.append(needed_directions(known, task, examples.values, x, rows))
            return found[0]

        needed = find if task.layout.single else None
        known = extend(known, None, examples, task.division, Recipe(steps=settings.steps), needed)
    if not counts and task.layout.single:
        settings = _for_columns(settings, task, names)
    return read(known, [task], settings, counting.solve if counts else solve_by_network)[0]


def _can_count(task: Task, settings: Settings, has_rest: bool) -> bool:
    """Whether counting applies, and the user has not asked for networks."""
    obstacles = [f"{option}=" for option in settings.for_networks()]
    if has_rest:
        obstacles.append("a rest")
    if not task.layout.single:
        obstacles.append("sets or multiple choice")
    obstacles += [f"the vector '{name}'" for name in counting.vectors_among(task.examples)]
    if obstacles and settings.solver == "counting":
        raise ValueError(f"The counting solver cannot take {obstacles[0]}. Use the network solver.")
    return not obstacles and settings.solver != "network"


def _for_columns(settings: Settings, task: Task, names: list[str]) -> Settings:
    """A table has many partitions, and one that is a single number needs little machinery."""
    fields = [task.examples.fields[name] for name in names]
    numbers = [
        f.name for f in fields if f.categories is None and (not f.shape or isinstance(f, Gapped))
    ]
    classes = task.target.field.width if task.target.categorical else 0
    defaults = {"network": MLP((32,)), "channel": Categorical(bottleneck.symbols_for(classes, 16))}
    # Each partition adds to the cost of a step, so with many a round takes fewer steps.
    options: dict[str, Any] = {"round_steps": int(np.clip(2400 // len(names), 200, 800))}
    for option, default in defaults.items():
        given = getattr(settings, option)
        if given is None or isinstance(given, Mapping):
            options[option] = dict.fromkeys(numbers, default) | dict(given or {})
    return dataclasses.replace(settings, **options)
