"""A partition that is one of the fields of x, as given."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import struct

from pij._inputs import examples as example_inputs
from pij._inputs.examples import Examples
from pij._inputs.fields import Field
from pij._partitions import knowledge
from pij._partitions.knowledge import ELSE, Codes, Knowledge


class Given(struct.PyTreeNode):
    space: Field = struct.field(pytree_node=False)

    @property
    def noisy(self) -> bool:
        return False

    def encode(self, examples: Examples, earlier: Codes, draw: int) -> np.ndarray:
        return examples.values[self.space.name][None]


def give(
    known: Knowledge,
    name: str,
    x: Mapping[str, Any],
    *,
    kinds: Mapping[str, str] | None = None,
    mask: Any = None,
) -> Knowledge:
    """Adds the field `name` of `x` as a partition, just as it is.

    Args:
        known: The partitions so far. It must not have been split yet.
        name: The field, and the partition's name.
        x: A mapping of named arrays, each [n, ...].
        kinds: "categorical" or "continuous" for any field whose kind is not to be guessed.
        mask: For sets of objects, which slots of [n, objects, ...] are real.
    """
    knowledge.check(known, "give", needs_partitions=False)
    knowledge.check_name(known, name)
    if ELSE in known.names:
        raise ValueError(f"Give '{name}' before pij.split: the present 'else' may hold it too.")
    examples = example_inputs.read(x, known._fields, kinds, mask)
    if name not in examples.fields:
        raise ValueError(f"x has no field '{name}' to give. It has {list(examples.fields)}.")
    given = Given(dataclasses.replace(examples.fields[name], pixels=False))  # A code is numbers.
    return known.replace(
        _partitions=(*known._partitions, given), _fields=tuple(examples.fields.values())
    )
