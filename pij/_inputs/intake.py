"""The door through which each step of the loop takes its `x`, and the check that rows line up."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pij._base.doubt import Doubt
from pij._base.types import Data
from pij._inputs import containers
from pij._inputs.examples import BARE, TARGET, Examples, check_rows, real_objects
from pij._inputs.fields import Field, as_array
from pij._inputs.holdout import Past
from pij._inputs.multiple_choice import MultipleChoice


def check_aligned(**inputs: Any) -> None:
    """Refuses inputs, or the parts of mappings and questions, whose pandas indexes differ.

    To sort one by the other would be a guess. Predictions wrapped in a new series get the index
    0, 1, 2…, which a shuffled frame has too, and there it is the positions that are right.
    """
    first: dict[int, tuple[str, Any]] = {}
    for name, index in _indexes(inputs):
        other, theirs = first.setdefault(len(index), (name, index))
        if not index.equals(theirs):
            raise ValueError(
                f"'{other}' and '{name}' have different indexes, so their rows may not line up. "
                "Align them with .loc[other.index], or drop the indexes with "
                ".reset_index(drop=True) to go by position."
            )


def _indexes(inputs: Any) -> Iterator[tuple[str, Any]]:
    for name, value in dict(inputs).items():
        if containers.is_pandas(value):
            yield name, value.index
        elif containers.is_mapping(value):
            yield from _indexes(value)
        elif isinstance(value, MultipleChoice):
            yield from _indexes(vars(value))


def take(
    x: Data,
    expected: Sequence[Field] = (),
    kinds: Mapping[str, str] | None = None,
    mask: ArrayLike | None = None,
    *,
    wanted: Collection[str] | None = (),
    groups: Any = None,
    test: Any = None,
    history: Sequence[Past] = (),
    partitions: Collection[str] = (),
    **beside: Any,
) -> Examples:
    """Checks and encodes an array, a mapping or a table.

    Args:
        expected: The fields that earlier steps fitted, by which those columns are encoded.
        wanted: Columns that the user has named, which are never left out. With None, the step has
            no use for a column that is not expected.
        groups, test: A column of `x` that either names is no input, now or in later steps, unless
            it is among `partitions` or a step in `history` has trained on it. Later steps take
            their groups from it too.
        beside: The step's other inputs with a value for each row, which must line up with `x`.
    """
    from pij._inputs import division, schema  # Late, so that `import pij` loads no table code.

    check_aligned(x=x, mask=mask, groups=groups, test=test, **beside)
    named = containers.columns_of(x) if containers.has_columns(x) else [(BARE, x)]
    earlier = dict(pair for past in history for pair in past.aside)
    if groups is None and earlier.get("groups") in [schema.tidy(name) for name, _ in named]:
        groups = earlier["groups"]
    held = division.read(groups, test, [x])
    trained = {name for past in history for name in past.fields} - {*partitions}
    options = earlier | dict(held.named)
    aside = {*options.values()} - {*partitions, *trained, *(wanted or ())}
    # A column that no step has used yet can still be given another kind.
    retyped = {*(kinds or ())} - {*partitions, *trained}
    expected = [field for field in expected if field.name not in retyped]
    named = [(name, values) for name, values in named if schema.tidy(name) not in aside]
    expected = [field for field in expected if schema.tidy(field.name) not in aside]
    if not named:
        raise ValueError("x has no column to use. Give at least one named array.")
    if not containers.has_columns(x):
        wanted = None if wanted is None else [BARE]
    if [field.name for field in expected] == [BARE] and BARE not in dict(named):
        raise ValueError(f"x has no field '{BARE}'. Earlier steps were given a plain array.")
    if mask is not None:
        mask = _as_mask(mask)
        named = _objects(named, mask)
    found = schema.read(named, expected, kinds, wanted)
    if not containers.has_columns(x) and BARE not in found.fields:
        raise ValueError("x holds a dict in each row. Give a table, or one array.")
    targets = [schema.name_of(beside.get("y"), TARGET), *beside.get("tasks", ())]
    allowed = dict.fromkeys([*(name for name, _ in named), *found.fields, TARGET, *targets])
    if unknown := [name for name in kinds or () if name not in allowed]:
        raise ValueError(f"kinds= names {unknown[0]!r}, which is not one of {list(allowed)}.")
    for name in [name for name in held.columns if name in trained]:
        message = (
            f"'{name}' now holds rows out, but an earlier step learned from it, so it stays an "
            "input. To prevent that, name it from the first step on."
        )
        found.doubts.append(Doubt("doubtful_kind", message))
    examples = Examples(
        found.fields,
        found.values,
        mask,
        tuple(found.doubts),
        held.groups,
        held.test,
        tuple(options.items()),
    )
    held.check_rows("x", examples.rows)
    return examples


def _as_mask(mask: ArrayLike) -> np.ndarray:
    array = as_array("mask", mask)
    if array.dtype != bool or array.ndim < 2 or not array.any():
        raise ValueError("mask= must be a boolean array [rows, objects, ...] with some True in it.")
    return array


def _objects(named: list[tuple[str, Any]], mask: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Each array with a row for each real object."""
    arrays = [(name, as_array(name, values)) for name, values in named]
    for name, array in arrays:
        check_rows(f"'{name}'", len(array), f"'{arrays[0][0]}'", len(arrays[0][1]))
    return [(name, real_objects(name, array, mask)) for name, array in arrays]


def warn(examples: Examples, fields: Sequence[Field] = ()) -> None:
    """Issues the doubts about x and these fields, for a step whose result has no `warnings`."""
    messages = [doubt.message for doubt in examples.doubts] + [field.doubt for field in fields]
    for message in filter(None, messages):
        warnings.warn(message, stacklevel=3)
