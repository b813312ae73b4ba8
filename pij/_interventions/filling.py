"""Missing labels, filled in with the odds that the other labels and a layer give them."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import special

from pij._interventions import readers
from pij._interventions.concepts import Concept
from pij._interventions.readers import Linear

_CALIBRATING = 5  # One group in so many calibrates a reader that the others fit.
_LEAST_ROWS = 50


@dataclasses.dataclass(frozen=True, eq=False)
class Filler:
    """A reader for each concept that lacks some labels.

    Attributes:
        layer: Whose summary is read. With None, the model's output is.
        priors: For a concept that has no reader.
        readers: Of logits for a category, and of the encoding for a number.
    """

    layer: str | None
    priors: tuple[np.ndarray, ...]
    readers: tuple[Linear | None, ...]

    @classmethod
    def of(
        cls,
        layer: str | None,
        concepts: Sequence[Concept],
        blocks: Sequence[np.ndarray],
        features: np.ndarray,
        groups: np.ndarray,
    ) -> "Filler":
        fitted: list[Linear | None] = []
        for place, block in enumerate(blocks):
            known = block.any(axis=1)
            aside = known & (groups % _CALIBRATING == 0)
            if known.all() or known.sum() < _LEAST_ROWS or not aside.any():
                fitted.append(None)
                continue
            seen = _seen(features, blocks, place)
            (reader,) = readers.fit(seen[known & ~aside], [block[known & ~aside]])
            if concepts[place].knots is None:
                odds = readers.calibrate(reader(seen[aside]), block[aside].argmax(axis=1))
                reader = Linear(reader.weights @ odds.weights, odds(reader.bias))
            fitted.append(reader)
        priors = tuple(block.sum(axis=0) / max(block.sum(), 1) for block in blocks)
        return cls(layer, priors, tuple(fitted))

    def __call__(
        self, concepts: Sequence[Concept], blocks: Sequence[np.ndarray], features: np.ndarray
    ) -> list[np.ndarray]:
        filled = []
        for place, (block, reader) in enumerate(zip(blocks, self.readers, strict=True)):
            guess, knots = self.priors[place][None], concepts[place].knots
            if reader is not None:
                scores = reader(_seen(features, blocks, place))
                is_category = knots is None
                guess = (
                    special.softmax(scores, axis=1)
                    if is_category
                    else concepts[place].encode(scores @ knots)
                )
            filled.append(np.where(block.any(axis=1, keepdims=True), block, guess))
        return filled


def _seen(features: np.ndarray, blocks: Sequence[np.ndarray], place: int) -> np.ndarray:
    return np.hstack([features, *blocks[:place], *blocks[place + 1 :]], dtype=np.float32)
