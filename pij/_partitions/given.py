"""A partition that is one of the fields of x, as given."""

import dataclasses

import numpy as np
from flax import struct

from pij._inputs.examples import Examples
from pij._inputs.fields import Field
from pij._partitions.knowledge import Codes


class Given(struct.PyTreeNode):
    space: Field = struct.field(pytree_node=False)

    @classmethod
    def of(cls, field: Field) -> "Given":
        """The partition for a field. Pixels are standardised like any other numbers."""
        return cls(dataclasses.replace(field, pixels=False))

    @property
    def noisy(self) -> bool:
        return False

    def encode(self, examples: Examples, earlier: Codes, draw: int) -> np.ndarray:
        return examples.values[self.space.name][None]
