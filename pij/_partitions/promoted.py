"""A partition that a task drew from "else"."""

import numpy as np
from flax import struct
from jax import Array

from pij._base.types import AnyArray
from pij._engine import runs
from pij._inputs.examples import Examples
from pij._inputs.fields import Field
from pij._partitions.bottleneck import Bottleneck, BottleneckParams
from pij._partitions.knowledge import Codes
from pij._partitions.rest import Rest, code_space


class ConceptEncoder(struct.PyTreeNode):
    """The encoder through which a reading drew on "else".

    Attributes:
        open: 0 for a seed that drew nothing, and 1 otherwise.
        labels: The number that each symbol goes by; None if the code is not discrete.
    """

    bottleneck: Bottleneck = struct.field(pytree_node=False)
    stream: int = struct.field(pytree_node=False)
    seed: Array
    params: BottleneckParams
    merged: Array
    open: Array
    labels: AnyArray | None


def _emit(stream: Array, run: tuple[ConceptEncoder, Array], rows: Array) -> Array:
    concept, source = run
    keys = runs.row_keys(concept.seed, stream, rows)
    code, _ = concept.bottleneck.emit(concept.params, concept.merged, source[rows], keys)
    code = code * concept.open.astype(code.dtype)
    return code if concept.labels is None else concept.labels[code]


class Promoted(struct.PyTreeNode):
    """A concept, with the "else" that it was drawn from."""

    name: str = struct.field(pytree_node=False)
    source: Rest
    concept: ConceptEncoder

    @property
    def space(self) -> Field:
        return code_space(self.name, self.concept.bottleneck.channel)

    @property
    def noisy(self) -> bool:
        return True

    def encode(self, examples: Examples, earlier: Codes, draw: int) -> np.ndarray:
        run = self.concept, self.source.encode(examples, earlier, draw)
        stream = np.uint32((self.concept.stream + draw) % 2**32)
        return runs.map_rows(_emit, stream, run, np.arange(examples.size))
