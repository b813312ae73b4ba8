"""Rows with their edits, in batches that can be run again under patches."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pij._interventions import sites
from pij._interventions.positions import Alignment, Pair, Position, Positions
from pij._interventions.study import Study
from pij._models.outputs import CLASSES
from pij._models.parts import Part
from pij._models.rows import Rows

if TYPE_CHECKING:
    from pij._models.reruns import Reruns


class Batch(NamedTuple):
    """Some of the pairs, and for each position the sources of their tokens."""

    places: np.ndarray
    reruns: "Reruns"
    sources: list[Pair]


@dataclasses.dataclass(frozen=True, eq=False)
class Pairs:
    """Row `before[i]` of x has the edit `after[i]` in `edited`. Each pair stands once.

    Attributes:
        answers: Of the rows of x.
        values: The concept's before and after, [pairs, 2].
        given: The user's positions.
    """

    study: Study
    edited: Rows
    before: np.ndarray
    after: np.ndarray
    answers: np.ndarray
    groups: np.ndarray
    values: np.ndarray
    given: Positions

    def take(self, places: np.ndarray) -> "Pairs":
        names = "before", "after", "answers", "groups", "values"
        return dataclasses.replace(self, **{name: getattr(self, name)[places] for name in names})

    def sides(self, places: Any = slice(None)) -> list[tuple[Rows, np.ndarray]]:
        return [(self.study.passes.x, self.before[places]), (self.edited, self.after[places])]

    def alignment(self, places: Any, tokens: int) -> Alignment:
        return Alignment.of(self.sides(places), self.given, tokens)

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        return sites.logits(self.study.head, self.study.head.answers(outputs.astype(float)))

    def _is_right(self, places: np.ndarray, outputs: np.ndarray) -> bool:
        head = self.study.head
        own = sites.logits(head, self.answers[places])
        off = self.logits(outputs) - own
        off = np.ptp(off, axis=1) if head.kind == CLASSES else np.abs(off)
        return bool(off.max() <= 10 * self.study.passes.model.rounding * max(np.abs(own).max(), 1))

    def batch(
        self,
        places: np.ndarray,
        parts: Sequence[Part],
        positions: Sequence[Position],
        tokens: int,
        differentiates: bool = False,
    ) -> Batch:
        """`tokens` is how many a row has if x does not say."""
        from pij._models.reruns import Reruns  # Late, as it brings PyTorch.

        alignment, passes = self.alignment(places, tokens), self.study.passes
        sources, is_right = alignment.sources(positions), functools.partial(self._is_right, places)
        model: Any = passes.model
        starts = alignment.starts(sources)
        passes.bar.update(2 * len(places))
        return Batch(
            places,
            Reruns(model, self.sides(places), parts, starts, is_right, differentiates),
            sources,
        )

    def places(self) -> Iterator[np.ndarray]:
        return self.study.passes.batches(self.before)

    def moved(self, batch: Batch, outputs: Pair, weights: np.ndarray) -> np.ndarray:
        """How far patched `outputs` go towards the other side, as a mean of both ways, [pairs]."""
        each = zip(outputs, batch.reruns.outputs, strict=True)
        there, back = (self.logits(new) - self.logits(old) for new, old in each)
        self.study.passes.bar.update(2 * len(weights))
        return np.sum((there - back) * weights, axis=1) / 2

    def change(self, batch: Batch) -> np.ndarray:
        """In the logits, from the whole edit."""
        return self.logits(batch.reruns.outputs[1]) - self.logits(batch.reruns.outputs[0])
