"""The found concepts, for any rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pij._base.types import Stored
from pij._discovery.blocks import Categories, Numbers, Regions, Vectors, Words, width
from pij._discovery.embedding import Embedded, Tools
from pij._discovery.features import Reader
from pij._discovery.result import Description, Discovery, Found, Typical
from pij._discovery.source import Parsed, Source
from pij._inputs.scaling import Scaling

_ROWS = 4096  # Are turned into features at once.


@dataclasses.dataclass(frozen=True, eq=False)
class Assigner:
    """`tools` are not stored."""

    source: Source
    readers: tuple[Reader, ...]
    tools: Tools = dataclasses.field(default_factory=Tools)

    def assign(
        self, rest: Any, model: Any, encoder: Any, tokenizer: Any, mask: Any
    ) -> list[np.ndarray]:
        given = {"model": model, "encoder": encoder, "tokenizer": tokenizer}
        tools = dataclasses.replace(self.tools, **{k: v for k, v in given.items() if v is not None})
        parsed = self.source.parse(rest, tools, mask)
        return list(read(parsed, self.readers, np.arange(parsed.rows)))


def read(parsed: Parsed, readers: Sequence[Reader], rows: np.ndarray) -> np.ndarray:
    """The values [concepts, rows]. No encoder is run unless a concept reads its vectors."""
    values = np.zeros((len(readers), len(rows)), np.int64)
    if not readers:
        return values
    named = sum(map(width, parsed.source.blocks))
    embeds = any(reader.places.max() >= named for reader in readers)
    for first in range(0, len(rows), _ROWS):
        features = parsed.values(rows[first : first + _ROWS], embeds)
        values[:, first : first + _ROWS] = [reader.read(features) for reader in readers]
    return values


# As in `_storage/tags.py`, these names are the format of a saved discovery.
TAGS = {
    "Discovery": Stored(
        Discovery,
        "concepts descriptions details missing left searched held_out columns warnings "
        "assigner=_assigner",
    ),
    "Found": Stored(Found, "kind shares nats p_value restates description matches examples"),
    "Description": Stored(Description, "sentence agreement removes"),
    "Typical": Stored(Typical, "row value text picture=_picture"),
    "Assigner": Stored(Assigner, "source readers"),
    "Reader": Stored(Reader, "places weights offsets edges symbols"),
    "Source": Stored(Source, "blocks embedded missing decimal"),
    "Numbers": Stored(Numbers, "name fill gaps scaling"),
    "Categories": Stored(Categories, "name labels"),
    "Words": Stored(Words, "name phrases dense"),
    "Regions": Stored(Regions, "name shape peak scaling dense"),
    "Vectors": Stored(Vectors, "name shape scaling"),
    "Embedded": Stored(Embedded, "name encoder layer pixels scaling"),
    "Scaling": Stored(Scaling, "mean scale"),
}
