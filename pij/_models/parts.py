"""The places in a model that can be patched."""

from collections.abc import Sequence
from typing import NamedTuple

KINDS = HEADS, BRANCHES, BLOCKS = "heads", "branches", "blocks"


class Part(NamedTuple):
    """The output of a layer; or with `heads`, its input, which is so many of them side by side.

    Attributes:
        block: The number of the block that it lies in, if any.
        kind: "head", "attention", "MLP", "block" or "layer".
    """

    layer: str
    block: int | None
    kind: str
    heads: int = 0

    @classmethod
    def named(cls, layer: str, blocks: Sequence[str]) -> "Part":
        around = (i for i, name in enumerate(blocks) if f"{layer}.".startswith(f"{name}."))
        return cls(layer, next(around, None), "block" if layer in blocks else "layer")
