"""Whether a reader that had no part in a swap sees the new value, and the other concepts kept."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._base.uncertainty import Mean
from pij._interventions.changes import Changes

# A reader is a witness if donors move it by so many standard errors, and in this share of the rows.
_CLEAR_ERRORS, _CLEAR_SHARE = 4.0, 0.7
_LEAST_SEEN = 10
_READABLE = 0.2  # Of another concept's variance. One that is fainter there is not checked.
_CHANGED, _KEPT = 0.25, 0.15  # What a swap may be off by, beyond one standard error.

_UNREAD = Mean(np.array(math.nan), np.array(math.nan))


class Outcome(NamedTuple):
    """The logits of some rows, and their summary in each layer that is read."""

    logits: np.ndarray
    summaries: dict[str, np.ndarray]


class Testimony(NamedTuple):
    """As `Check` describes them. `other` is the concept that `kept` is of."""

    witness: str | None
    changed: Mean = _UNREAD
    kept: Mean = _UNREAD
    other: str | None = None

    @property
    def miss(self) -> float:
        return float(abs(self.changed.mean - 1) + 1 - self.kept.mean)

    @property
    def failure(self) -> str | None:
        if self.witness is None:
            return "the concept cannot be read clearly enough to check a swap"
        if abs(self.changed.mean - 1) > _CHANGED + self.changed.error:
            return f"the concept moved {self.changed.mean:.0%} of the way to its new value"
        if self.kept.mean < 1 - _KEPT - self.kept.error:
            return f"'{self.other}' changed too"
        return None


def testify(changes: Changes, layers: Sequence[str], outcomes: Sequence[Outcome]) -> Testimony:
    """By the first of the layers in which the concept is clear.

    Args:
        outcomes: Of the rows as they are, with a donor's whole layer, and with the swap.
    """
    concept = changes.study.concepts[changes.place]
    along = concept.encode(changes.change.target) - concept.encode(changes.change.source)
    real = changes.seen & along.any(axis=1)
    for layer in layers if real.sum() >= _LEAST_SEEN else ():
        own, whole, new = _readings(changes, outcomes, layer, changes.place, along)
        full, short = changes.mean(whole - own, real), changes.mean(new - whole, real)
        if full.exceeds(1e-4, _CLEAR_ERRORS) and np.mean((whole > own)[real]) >= _CLEAR_SHARE:
            changed = Mean(1 + short.mean / full.mean, short.error / full.mean)
            return Testimony(layer, changed, *_least_kept(changes, outcomes, layer))
    return Testimony(None)


def _readings(
    changes: Changes, outcomes: Sequence[Outcome], layer: str, place: int, along: np.ndarray
) -> list[np.ndarray]:
    reader = changes.study.readers(layer)[place]
    centre = changes.study.design.centres[place]
    return [((reader(one.summaries[layer]) - centre) * along).sum(axis=1) for one in outcomes]


def _least_kept(
    changes: Changes, outcomes: Sequence[Outcome], layer: str
) -> tuple[Mean, str | None]:
    study = changes.study
    found: list[tuple[Mean, str | None]] = []
    for place in (place for place in range(len(study.concepts)) if place != changes.place):
        along = study.blocks[place][changes.rows] - study.design.centres[place]
        own, whole, new = _readings(changes, outcomes, layer, place, along)
        level = changes.mean(own, changes.seen)
        if level.exceeds(_READABLE * np.square(along).sum(axis=1).mean(), _CLEAR_ERRORS):
            # A reader leans on correlated concepts, as donors show. But a donor may be no exact
            # match, and then the row's own reading is the better standard.
            offs = [changes.mean(new - standard, changes.seen) for standard in (whole, own)]
            off, scale = min(offs, key=lambda each: abs(float(each.mean))), 2 * level.mean
            kept = Mean(1 - np.abs(off.mean) / scale, off.error / scale)
            found.append((kept, study.concepts[place].name))
    whole_marks = Mean(np.array(1.0), np.array(0.0)), None
    return min(found, key=lambda each: float(each[0].mean + each[0].error), default=whole_marks)
