"""What was found for one concept, by either kind of evidence."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import special

from pij._base.doubt import Doubt
from pij._interventions import scores
from pij._interventions.effects import Changed, Check, Patch
from pij._interventions.scores import Effect
from pij._interventions.study import Study
from pij._interventions.swaps import Swap
from pij._models.model import INPUT

_EXAMPLES = 5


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
    """Of these rows of x, each text once. `values` and `logits` are before and after."""
    nats, names, concept = scores.moved(*logits)[1], classes(study), study.concepts[place]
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
    return (
        np.pad(picture[..., :3], [(0, 0), (0, 0), (0, max(3 - channels, 0))])
        if channels < 5
        else None
    )
