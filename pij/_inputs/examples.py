"""The `x` of a step, checked, with its rows divided."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pij._base.doubt import Doubt
from pij._engine import hosts
from pij._inputs import holdout, large
from pij._inputs.fields import Field, check_finite

BARE = "x"  # The name of the one field of an `x` that is a plain array.
TARGET = "target"


@dataclasses.dataclass(frozen=True)
class Examples:
    """Named arrays with one entry an example: a row, or for sets each real object of a row.

    Attributes:
        values: Each field's category numbers [n], or its numbers [n, width].
        mask: For sets, which slots [n, ...] hold an object.
        doubts: About the table that they came from, such as a column that was left out.
        groups, test: The user's, for each row, if any.
        aside: Either of those names, with the column of x that gave it now or in an earlier step.
        placed: For each field, the form that was last sent to the device, under its scaling.
    """

    fields: dict[str, Field]
    values: dict[str, np.ndarray]
    mask: np.ndarray | None
    doubts: tuple[Doubt, ...] = ()
    groups: np.ndarray | None = None
    test: np.ndarray | None = None
    aside: tuple[tuple[str, str], ...] = ()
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


def real_objects(name: str, array: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The examples in an array, all finite. Padding may hold anything, or be left out."""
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


def divide(examples: Examples, history: Sequence[holdout.Past] = ()) -> Rows:
    """Divides the rows, honouring earlier steps, the user's groups and the user's test rows."""
    n, owner = examples.rows, examples.owner
    if n < holdout.MIN_ROWS:
        raise ValueError(
            f"{n} rows are too few to train, validate and test on. "
            f"Give at least {holdout.MIN_ROWS}, and hundreds for a usable result."
        )
    earlier, earlier_groups = holdout.recall(history, examples.values, examples.ids)
    groups, test = examples.groups, examples.test
    if groups is None:
        groups = np.arange(n)
        if earlier_groups is not None:
            groups[owner] = -1 - earlier_groups
    groups = np.unique(groups, return_inverse=True)[1]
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
        examples.aside,
    )
    return history if past in history[-1:] else (*history, past)
