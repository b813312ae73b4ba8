"""The size of an effect with its interval, and all that was found for one concept."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from pij._base.doubt import Doubt
from pij._base.estimate import UNKNOWN, Estimate
from pij._interventions.effects import Changed, Check, Patch
from pij._interventions.study import Study
from pij._interventions.swaps import Swap
from pij._models.model import INPUT
from pij._stats import uncertainty

MOST = np.array([1.0, math.log(2)])  # That flips and nats can be.
_EXAMPLES = 5


class Effect(NamedTuple):
    flips: Estimate
    nats: Estimate


NO_ANSWER = Effect(UNKNOWN, UNKNOWN)


def distances(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Each row's flip and Jensen-Shannon divergence, [2, rows], from logits [rows, classes]."""
    p, q = special.softmax(before, axis=1), special.softmax(after, axis=1)
    nats = (special.entr((p + q) / 2) - (special.entr(p) + special.entr(q)) / 2).sum(axis=1)
    return np.stack([before.argmax(axis=1) != after.argmax(axis=1), np.maximum(nats, 0)])


def mean_intervals(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The means of `distances` with their intervals: value, low and high, [2, 3]."""
    shares = uncertainty.estimate(scores / MOST[:, None], groups)
    return np.c_[shares.mean, shares.proportion_interval()] * MOST[:, None]


def as_effect(figures: np.ndarray) -> Effect:
    """The effect for values and ends [2, 3], clipped, with each value inside its interval."""
    within = np.clip(figures, 0, MOST[:, None]).tolist()
    return Effect(*(Estimate(v, min(low, v), max(high, v)) for v, low, high in within))


def mean_effect(scores: np.ndarray, groups: np.ndarray) -> Effect:
    return as_effect(mean_intervals(scores, groups))


@dataclasses.dataclass
class Finding:
    """`checks` and `swaps` are by layer, and have None for the one behind `effect`."""

    evidence: str
    method: str
    effect: Effect
    examples: list[Changed] = dataclasses.field(default_factory=list)
    layers: dict[str, Effect] = dataclasses.field(default_factory=dict)
    positions: dict[str, list[Patch]] = dataclasses.field(default_factory=dict)
    checks: dict[str | None, Check] = dataclasses.field(default_factory=dict)
    swaps: dict[str | None, Swap] = dataclasses.field(default_factory=dict)
    doubts: list[Doubt] = dataclasses.field(default_factory=list)


def classes(study: Study) -> list[str]:
    names, count = study.passes.model.classes, study.logits.shape[1]
    return names if names and len(names) == count else [*map(str, range(count))]


def largest(
    study: Study,
    place: int,
    rows: np.ndarray,
    values: tuple[np.ndarray, np.ndarray],
    logits: tuple[np.ndarray, np.ndarray],
    edited: Callable[[int], str | None] = lambda _: None,
) -> list[Changed]:
    """The rows whose output moved most, each text once. Each tuple is before and after."""
    nats, names, concept = distances(*logits)[1], classes(study), study.concepts[place]
    found: dict[str | int, Changed] = {}
    for i in np.argsort(-nats, kind="stable"):
        if len(found) == _EXAMPLES or not nats[i] > 1e-9:
            break
        row = int(rows[i])
        text, (before, after) = study.passes.x.text(row), (special.softmax(z[i]) for z in logits)
        first = before.argmax()
        changed = Changed(
            row,
            (concept.say(values[0][i]), concept.say(values[1][i])),
            (names[first], names[after.argmax()]),
            (float(before[first]), float(after[first])),
            float(nats[i]),
            text,
            edited(i),
            _picture(study, row),
        )
        found.setdefault(text or row, changed)
    return list(found.values())


def _picture(study: Study, row: int) -> np.ndarray | None:
    """A small copy of an image, grey or with three channels last."""
    form, places = study.layers.forms.get(INPUT), np.flatnonzero(study.rows == row)
    if form is None or form.tokens or len(form.shape) not in (2, 3) or not len(places):
        return None
    picture = study.summaries[INPUT][places[0]].reshape(form.pooled)
    if picture.ndim == 2:
        return picture.copy()
    picture = np.moveaxis(picture, 0, -1) if form.shape[0] < form.shape[-1] else picture
    channels = picture.shape[-1]
    if channels == 1:
        return picture[..., 0].copy()
    padding = [(0, 0), (0, 0), (0, max(3 - channels, 0))]
    return np.pad(picture[..., :3], padding) if channels < 5 else None
