"""One pass of the model over the rows, and what is kept of it."""

import dataclasses
import functools

import numpy as np
from scipy import special

from pij._interventions import banks, readers
from pij._interventions.banks import Bank
from pij._interventions.concepts import Concept, encode
from pij._interventions.design import Design
from pij._interventions.filling import Filler
from pij._interventions.readers import Linear
from pij._models.layers import Layers
from pij._models.passes import Passes

MIN_ROWS, MOST_ROWS = 40, 20_000
MAX_KEPT = 250_000_000  # Values of summaries and banks: 1 GB.
_LEAST_SAMPLE = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """Every array has a row for each of `rows`, which are in random order.

    Attributes:
        rows: Of x.
        values: The labels, [rows, concepts].
        blocks: Each concept's encoding, with missing labels filled in.
        fitting: Marks the half of the groups that swaps and readers are fitted to. They are
            tried on the others.
        banks: For each layer of tokens that may be swapped.
    """

    passes: Passes
    layers: Layers
    concepts: tuple[Concept, ...]
    rows: np.ndarray
    groups: np.ndarray
    values: np.ndarray
    blocks: list[np.ndarray]
    fitting: np.ndarray
    logits: np.ndarray
    summaries: dict[str, np.ndarray]
    banks: dict[str, Bank]
    filler: Filler
    _readers: dict[str, list[Linear]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def design(self) -> Design:
        return Design.of(self.blocks)

    @functools.cached_property
    def matrix(self) -> np.ndarray:
        return self.design.matrix(self.blocks)

    @functools.cached_property
    def shares(self) -> np.ndarray:
        """Coefficients for the share of each decision, given the labels."""
        decided = self.logits.argmax(axis=1)[:, None] == np.arange(self.logits.shape[1])
        return self.design.fit(self.matrix[self.fitting], decided[self.fitting])[0]

    def readers(self, layer: str) -> list[Linear]:
        """One for each concept."""
        if layer not in self._readers:
            blocks = encode(self.concepts, self.values[self.fitting])
            self._readers[layer] = readers.fit(self.summaries[layer][self.fitting], blocks)
        return self._readers[layer]


def sample(values: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows that have a label, in random order."""
    rows = rng.permutation(np.flatnonzero(~np.isnan(values).all(axis=1)))
    if len(rows) < MIN_ROWS or len(np.unique(groups[rows])) < 4:
        raise ValueError(
            f"There are {len(rows)} rows with a label, in {len(np.unique(groups[rows]))} groups. "
            f"Give at least {MIN_ROWS} rows in 4 groups, and thousands for a usable result."
        )
    return rows[:MOST_ROWS]


def run(
    passes: Passes,
    layers: Layers,
    concepts: tuple[Concept, ...],
    values: np.ndarray,
    groups: np.ndarray,
    rows: np.ndarray,
) -> Study:
    lengths = passes.x.lengths
    length = layers.tokens if lengths is None else float(lengths[rows].mean())
    wanted = [
        n for n, f in layers.forms.items() if f.tokens and n in (layers.source, *layers.asked)
    ]
    banked = sum(layers.forms[name].width * length * banks.count(length) for name in wanted)
    rows = _within_memory(rows, layers, int(banked))
    values, groups = values[rows], _by_first_row(groups[rows])
    fitting, known = groups % 2 == 0, encode(concepts, values)
    collectors = {name: banks.Collector(known, fitting, length) for name in wanted}
    logits, summaries = passes.summaries(
        rows, layers.forms, {n: c.add for n, c in collectors.items()}
    )
    middle = layers.middle
    features = special.log_softmax(logits, axis=1) if middle is None else summaries[middle]
    filler = Filler.of(middle, concepts, known, features, groups)
    blocks = filler(concepts, known, features)
    kept = {name: collector.bank() for name, collector in collectors.items()}
    found = values, blocks, fitting, logits, summaries, kept, filler
    return Study(passes, layers, concepts, rows, groups, *found)


def _within_memory(rows: np.ndarray, layers: Layers, besides: int) -> np.ndarray:
    width = sum(form.width for form in layers.forms.values())
    room = (MAX_KEPT - besides) // max(width, 1)
    if room < min(len(rows), _LEAST_SAMPLE):
        raise ValueError(
            f"These layers are too wide: the limit of {MAX_KEPT:,} values has room for "
            f"{max(room, 0):,} rows of them. Name fewer layers, or narrower ones."
        )
    return rows[:room]


def _by_first_row(groups: np.ndarray) -> np.ndarray:
    """Numbered from 0 as they appear."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]
