"""The `x` of a step, checked, with its rows divided."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pij._base.doubt import Doubt
from pij._base.types import Data
from pij._engine import hosts
from pij._inputs import containers, holdout, large
from pij._inputs.fields import Field, as_array, check_finite, describe

BARE = "x"  # The name of the one field of an `x` that is a plain array.
TARGET = "target"


@dataclasses.dataclass(frozen=True)
class Examples:
    """Named arrays with one entry an example: a row, or for sets each real object of a row.

    Attributes:
        values: What `Field.encode` makes of each field.
        mask: For sets, which slots [n, ...] hold an object.
        doubts: About the table that they came from, such as a column that was left out.
        placed: For each field, the form that was last sent to the device, under its scaling.
    """

    fields: dict[str, Field]
    values: dict[str, np.ndarray]
    mask: np.ndarray | None
    doubts: tuple[Doubt, ...] = ()
    placed: dict[str, Any] = dataclasses.field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @functools.cached_property
    def ids(self) -> Callable[[tuple[str, ...]], np.ndarray]:
        """From names of fields to a hash of each example. A step reads a large file once for it."""
        values = self.values
        return functools.cache(lambda names: holdout.identify([values[name] for name in names]))

    @property
    def size(self) -> int:
        return len(next(iter(self.values.values())))

    @property
    def rows(self) -> int:
        return self.size if self.mask is None else len(self.mask)

    @property
    def owner(self) -> np.ndarray:
        """The row of each example."""
        return np.arange(self.size) if self.mask is None else np.nonzero(self.mask)[0]

    def pad(self, values: np.ndarray) -> np.ndarray:
        """Lays [seeds, examples, ...] out as the user's rows, with zeros in empty slots."""
        if self.mask is None:
            return values
        padded = np.zeros((len(values), *self.mask.shape, *values.shape[2:]), values.dtype)
        padded[:, self.mask] = values
        return padded


@dataclasses.dataclass(frozen=True)
class Rows:
    """A role and a group for each row, or for each example."""

    roles: np.ndarray
    groups: np.ndarray

    def of(self, role: int) -> np.ndarray:
        return np.flatnonzero(self.roles == role).astype(np.int32)

    def per_example(self, examples: Examples) -> "Rows":
        return Rows(self.roles[examples.owner], self.groups[examples.owner])


def as_examples(
    x: Data,
    expected: Sequence[Field] = (),
    kinds: Mapping[str, str] | None = None,
    mask: ArrayLike | None = None,
) -> Examples:
    """Checks an array or a mapping of arrays against the fields that earlier steps saw."""
    named = as_named(x, BARE)
    if not named:
        raise ValueError("x is an empty mapping. Give at least one named array.")
    fields = {field.name: field for field in expected}
    for name in fields.keys() - named.keys():
        had = "a plain array" if list(fields) == [BARE] else f"the fields {list(fields)}"
        raise ValueError(f"x has no field '{name}'. Earlier steps were given {had}.")
    kinds = dict(kinds or {})
    for name in kinds.keys() - named.keys() - {TARGET}:
        raise ValueError(f"kinds= names {name!r}, which is not one of {[*named, TARGET]}.")

    mask = None if mask is None else _as_mask(mask)
    arrays = {name: as_array(name, values) for name, values in named.items()}
    first = next(iter(arrays))
    values = {}
    for name, array in arrays.items():
        if not isinstance(name, str):
            raise ValueError(f"The names of arrays must be text, not {name!r}.")
        check_rows(f"'{name}'", len(array), f"'{first}'", len(arrays[first]))
        array = real_objects(name, array, mask)
        if name not in fields:
            fields[name] = describe(name, array, kinds.get(name))
        elif kinds.get(name, fields[name].kind) != fields[name].kind:
            raise ValueError(f"An earlier step read '{name}' as {fields[name].kind}; it stays so.")
        values[name] = fields[name].encode(array)
    return Examples(fields, values, mask)


def as_named(x: Data, bare: str) -> dict[str, Any]:
    """The arrays of a mapping, or else a plain array under the name `bare`."""
    return dict(containers.columns_of(x)) if containers.is_mapping(x) else {bare: x}


def real_objects(name: str, array: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """The examples in an array, all finite. Padding may hold anything, or be left out."""
    if mask is None:
        check_finite(name, array)
        return array
    if array.shape[: mask.ndim] == mask.shape:
        array = large.selected(array, mask)
    elif len(array) != mask.sum() or len(array) == len(mask):
        raise ValueError(
            f"'{name}' has shape {array.shape}, which does not begin with the mask's {mask.shape}, "
            f"nor list its {mask.sum():,} real objects."
        )
    check_finite(name, array, np.nonzero(mask)[0])
    return array


def check_rows(name: str, rows: int, other: str, other_rows: int) -> None:
    if rows != other_rows:
        raise ValueError(
            f"{name} has {rows:,} rows but {other} has {other_rows:,}. Give one row per example."
        )


def divide(
    examples: Examples,
    history: Sequence[holdout.Past],
    groups: ArrayLike | None,
    test: ArrayLike | None,
) -> Rows:
    """Divides the rows, honouring earlier steps, the user's groups and the user's test rows."""
    n, owner = examples.rows, examples.owner
    if n < holdout.MIN_ROWS:
        raise ValueError(
            f"{n} rows are too few to train, validate and test on. "
            f"Give at least {holdout.MIN_ROWS}, and hundreds for a usable result."
        )
    earlier, earlier_groups = holdout.recall(history, examples.values, examples.ids)
    if groups is not None:
        groups = as_column("groups", groups, n)
    else:
        groups = np.arange(n)
        if earlier_groups is not None:
            groups[owner] = -1 - earlier_groups
    groups = np.unique(groups, return_inverse=True)[1]
    test = None if test is None else as_test_mask(test, n)
    hosts.check_same("their data", (examples.values, examples.mask, groups, test))
    return Rows(holdout.divide(groups, test, owner, earlier), groups)


def remember(
    history: tuple[holdout.Past, ...], examples: Examples, rows: Rows
) -> tuple[holdout.Past, ...]:
    """The history, once a step has trained on these rows."""
    rows, names = rows.per_example(examples), tuple(examples.fields)
    past = holdout.Past(
        names,
        examples.ids(names).tobytes(),
        rows.roles.astype(np.int8).tobytes(),
        rows.groups.astype(np.int32).tobytes(),
    )
    return history if past in history[-1:] else (*history, past)


def as_test_mask(test: ArrayLike, rows: int, beside: str = "x") -> np.ndarray:
    """The option `test`, which must have as many rows as the argument `beside` it."""
    mask = as_column("test", test, rows, beside)
    if mask.dtype != bool:
        raise ValueError(f"test= must be a boolean mask of rows, not of type {mask.dtype}.")
    if mask.all() or not mask.any():
        raise ValueError("test= must mark some rows, and not all of them.")
    return mask


def as_column(name: str, values: ArrayLike, rows: int, beside: str = "x") -> np.ndarray:
    """An option with one value for each row."""
    array = as_array(name, values)
    check_rows(f"'{name}'", len(array), beside, rows)
    if array.ndim != 1:
        raise ValueError(f"{name}= must have one value for each row, not shape {array.shape}.")
    check_finite(name, array)
    return array


def _as_mask(mask: ArrayLike) -> np.ndarray:
    array = as_array("mask", mask)
    if array.dtype != bool or array.ndim < 2 or not array.any():
        raise ValueError("mask= must be a boolean array [rows, objects, ...] with some True in it.")
    return array
