"""The state of the loop: frozen partitions, for several seeds."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import jax
import numpy as np
from flax import struct

from pij._base.seeds import as_seeds
from pij._base.types import ELSE
from pij._engine import runs
from pij._inputs import intake
from pij._inputs.examples import BARE, TARGET, Examples
from pij._inputs.fields import Field
from pij._inputs.holdout import Past

Codes = Mapping[str, np.ndarray]


class Partition(Protocol):
    """A frozen pytree that computes one code from x. Each leaf has a leading seed axis."""

    @property
    def space(self) -> Field:
        """The code's name, and its categories or its shape."""

    @property
    def noisy(self) -> bool:
        """Whether two draws of the code differ."""

    def encode(self, examples: Examples, earlier: Codes, draw: int) -> np.ndarray:
        """Indices [seeds, n] or numbers [seeds, n, width]. One row of seeds may stand for all."""


class Knowledge(struct.PyTreeNode):
    """What a model knows, as an immutable pytree whose arrays all have a leading seed axis.

    Attributes:
        seeds: The seed of each entry along that axis.
    """

    seeds: tuple[int, ...] = struct.field(pytree_node=False)
    _partitions: tuple[Partition, ...] = ()
    _fields: tuple[Field, ...] = struct.field(pytree_node=False, default=())
    _history: tuple[Past, ...] = struct.field(pytree_node=False, default=())

    @property
    def partitions(self) -> dict[str, Any]:
        """Each partition by name, in the order in which they came, with "else" last."""
        return {partition.space.name: partition for partition in self._partitions}

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the partitions, in the same order."""
        return tuple(self.partitions)

    def __repr__(self) -> str:
        return f"Knowledge(partitions={list(self.names)}, seeds={list(self.seeds)})"


def start(seeds: int | Iterable[int] = 5) -> Knowledge:
    """Knowledge with no partitions yet.

    Args:
        seeds: A count, which means the seeds 0, 1, 2 and so on, or a list of seeds.

    Returns:
        A `Knowledge` to pass to `learn` or `give`.

    Example:
        >>> pij.start(3)
        Knowledge(partitions=[], seeds=[0, 1, 2])
    """
    return Knowledge(as_seeds(seeds))


def check(known: object, step: str, needs_partitions: bool = True) -> None:
    """Refuses anything but Knowledge that is ready for this step."""
    if not isinstance(known, Knowledge):
        raise ValueError(
            f"pij.{step} takes the Knowledge from pij.start or a later step, "
            f"not {type(known).__name__}."
        )
    if needs_partitions and not known.names:
        raise ValueError(
            f"pij.{step} needs partitions, and there are none yet. "
            "Call pij.learn or pij.give first."
        )


def check_name(known: Knowledge, name: object) -> None:
    """Refuses a name that a new partition cannot have."""
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"A partition's name must be some text, not {name!r}.")
    if name in (ELSE, TARGET):
        raise ValueError(f"The name '{name}' is reserved. Choose another for this partition.")
    if name in known.names:
        raise ValueError(f"There is already a partition named '{name}'. Choose another name.")


def take(known: Knowledge, x: Any, **options: Any) -> Examples:
    """The `x` of a step that follows `known`. The options are those of `intake.take`."""
    options.setdefault("history", known._history)
    return intake.take(x, known._fields, partitions=known.names, **options)


def named(known: Knowledge) -> tuple[Partition, ...]:
    """All the partitions but "else"."""
    return tuple(partition for name, partition in known.partitions.items() if name != ELSE)


def for_seeds(known: Knowledge, seeds: tuple[int, ...]) -> Knowledge:
    """`known` with an entry for each of a reading's seeds: its own, or copies of its only one."""
    return runs.take(known, np.arange(len(seeds)) % len(known.seeds)).replace(seeds=seeds)


def select(known: Knowledge, places: Sequence[int]) -> Knowledge:
    """`known` with the seeds at these places on its seed axis."""
    return runs.take(known, places).replace(seeds=tuple(known.seeds[place] for place in places))


def is_bare(known: Knowledge) -> bool:
    """Whether x is a plain array."""
    return [field.name for field in known._fields] == [BARE]


def draw_codes(partitions: Iterable[Partition], examples: Examples) -> dict[str, np.ndarray]:
    """One joint sample of the partitions' codes."""
    codes: dict[str, np.ndarray] = {}
    for partition in partitions:
        codes[partition.space.name] = partition.encode(examples, codes, 0)
    return codes


def of_seed(codes: Codes, index: int) -> dict[str, np.ndarray]:
    return {name: code[index % len(code)] for name, code in codes.items()}


def fingerprint(known: Knowledge) -> str:
    """A digest of the partitions, which survives saving and loading."""
    digest = hashlib.sha256(repr((known.seeds, [p.space for p in known._partitions])).encode())
    for leaf in jax.tree.leaves(known):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


class Given(struct.PyTreeNode):
    """A partition that is one of the fields of x, as given."""

    space: Field = struct.field(pytree_node=False)

    noisy = False

    @classmethod
    def of(cls, field: Field) -> "Given":
        """The partition for a field. Pixels are standardised like any other numbers."""
        return cls(dataclasses.replace(field, pixels=False))

    def encode(self, examples: Examples, earlier: Codes, draw: int) -> np.ndarray:
        return examples.values[self.space.name][None]
