"""Whether a reader that had no part in a swap sees the new value, and the other concepts kept."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._interventions.changes import Changes

# A reader is a witness if donors move it by so many standard errors, and in this share of the rows.
_CLEAR_ERRORS, _CLEAR_SHARE = 4.0, 0.7
_LEAST_SEEN = 10
_PRECISE = 0.1  # The standard error of `changed`, under which a witness will do.
_READABLE = 0.2  # Of another concept's variance. One that is fainter there is not checked.
_CHANGED, _KEPT = 0.25, 0.15  # What a swap may be off by. Noise is no excuse: it is a doubt too.


class Outcome(NamedTuple):
    """The logits of some rows, and their summary in each layer that is read."""

    logits: np.ndarray
    summaries: dict[str, np.ndarray]


class Testimony(NamedTuple):
    """As `Check` describes them. `other` is the concept that `kept` is of."""

    witness: str | None
    changed: float = math.nan
    kept: float = math.nan
    other: str | None = None

    @property
    def miss(self) -> float:
        return abs(self.changed - 1) + 1 - self.kept

    @property
    def failure(self) -> str | None:
        if self.witness is None:
            return "the concept cannot be read clearly enough to check a swap"
        if abs(self.changed - 1) > _CHANGED:
            return f"the concept moved {self.changed:.0%} of the way to its new value"
        if self.kept < 1 - _KEPT:
            return f"'{self.other}' changed too"
        return None


def testify(changes: Changes, layers: Sequence[str], outcomes: Sequence[Outcome]) -> Testimony:
    """By the first of the layers that reads the concept precisely, or else the most precise.

    Args:
        outcomes: Of the rows as they are, with a donor's whole layer, and with the swap.
    """
    concept = changes.study.concepts[changes.place]
    along = concept.encode(changes.change.target) - concept.encode(changes.change.source)
    real = changes.seen & along.any(axis=1)
    found = []
    for layer in layers if real.sum() >= _LEAST_SEEN else ():
        own, whole, new = _readings(changes, outcomes, layer, changes.place, along)
        full = changes.mean(whole - own, real)
        if full.exceeds(1e-4, _CLEAR_ERRORS) and np.mean((whole > own)[real]) >= _CLEAR_SHARE:
            noise = float(changes.mean(new - whole, real).error / full.mean)
            found.append((noise, layer, float((new - own)[real].mean() / full.mean)))
            if noise < _PRECISE:
                break
    if not found:
        return Testimony(None)
    _, layer, changed = min(found)
    return Testimony(layer, changed, *_least_kept(changes, outcomes, layer))


def _readings(
    changes: Changes, outcomes: Sequence[Outcome], layer: str, place: int, along: np.ndarray
) -> list[np.ndarray]:
    reader = changes.study.readers(layer)[place]
    centre = changes.study.design.centres[place]
    return [((reader(one.summaries[layer]) - centre) * along).sum(axis=1) for one in outcomes]


def _least_kept(
    changes: Changes, outcomes: Sequence[Outcome], layer: str
) -> tuple[float, str | None]:
    study = changes.study
    found: list[tuple[float, str | None]] = []
    for place in (place for place in range(len(study.concepts)) if place != changes.place):
        along = study.blocks[place][changes.rows] - study.design.centres[place]
        own, whole, new = _readings(changes, outcomes, layer, place, along)
        level = changes.mean(own, changes.seen)
        if level.exceeds(_READABLE * np.square(along).sum(axis=1).mean(), _CLEAR_ERRORS):
            # A reader leans on correlated concepts, as donors show. But a donor may be no exact
            # match, and then the row's own reading is the better standard.
            off = min(abs((new - standard)[changes.seen].mean()) for standard in (whole, own))
            found.append((float(1 - off / (2 * level.mean)), study.concepts[place].name))
    return min(found, key=lambda each: each[0], default=(1.0, None))
