"""All that was found for one concept, and the rows that show it best."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from pij._base.doubt import Doubt
from pij._interventions.counterfactuals import Counterfactuals, Effect
from pij._interventions.effects import Changed, Check, Patch
from pij._interventions.sites import Circuit, Site, Subspace
from pij._interventions.study import Study
from pij._interventions.swaps import Swap
from pij._models.options import NUMBERS
from pij._models.outputs import DECIDED, SCORE
from pij._models.rows import Rows

_EXAMPLES = 5
_SIDE = 64  # Of a picture that is kept, at most.


@dataclasses.dataclass
class Finding:
    """`checks` and `swaps` are by layer, and have None for the one behind `effect`.

    Attributes:
        judged: The part of `table` on which "unused" must be shown, if not all of it.
        supported: False if too few of the changes lead to rows like real ones for any verdict.
    """

    evidence: str
    method: str
    effect: Effect
    table: Counterfactuals | None = None
    judged: Counterfactuals | None = None
    supported: bool = True
    examples: list[Changed] = dataclasses.field(default_factory=list)
    layers: dict[str, Effect] = dataclasses.field(default_factory=dict)
    positions: dict[str, list[Patch]] = dataclasses.field(default_factory=dict)
    sites: list[Site] | None = None
    circuit: Circuit | None = None
    subspaces: dict[str, Subspace] = dataclasses.field(default_factory=dict)
    checks: dict[str | None, Check] = dataclasses.field(default_factory=dict)
    swaps: dict[str | None, Swap] = dataclasses.field(default_factory=dict)
    doubts: list[Doubt] = dataclasses.field(default_factory=list)


def largest(
    study: Study,
    place: int,
    rows: np.ndarray,
    values: tuple[np.ndarray, ...],
    answers: tuple[np.ndarray, np.ndarray],
    edited: Rows | None = None,
    after: np.ndarray | None = None,
) -> list[Changed]:
    """The rows whose output moved most, each text once.

    Each tuple is before and after. The rows became those numbered `after` in `edited`.
    """
    head, concept, x = study.head, study.concepts[place], study.passes.x
    nats, is_number = head.distances(*answers)[1], head.kind == NUMBERS
    sizes = head.moves(*answers) if is_number else nats
    found: dict[str | int, Changed] = {}
    for i in np.argsort(-sizes, kind="stable"):
        row, (old, new) = int(rows[i]), (each[i] for each in answers)
        if len(found) == _EXAMPLES or not sizes[i] > 1e-9:
            break
        if (key := x.text(row) or row) in found:
            continue
        shown = head.shown(np.stack([old[SCORE], new[SCORE]]))
        output = np.lexsort([np.abs(shown[1] - shown[0]), old[DECIDED] * (not is_number)])[-1]
        found[key] = Changed(
            row,
            (concept.say(values[0][i]), concept.say(values[1][i])),
            (head.say(old), head.say(new)),
            (math.nan, math.nan) if is_number else tuple(shown[:, output].tolist()),
            float(nats[i]),
            x.text(row),
            None if edited is None or after is None else edited.text(after[i]),
            _picture(x.picture(row), study.passes.model.options.image),
            float(sizes[i]),
        )
    return list(found.values())


def merged(examples: Iterable[Changed]) -> list[Changed]:
    """The largest of several lists, with each row once."""
    found: dict[str | int, Changed] = {}
    for one in sorted(examples, key=lambda one: -one._size):
        found.setdefault(one.text or one.row, one)
    return list(found.values())[:_EXAMPLES]


def _picture(values: np.ndarray | None, image: tuple[int, ...] | None) -> np.ndarray | None:
    """A small copy of an image, grey or with three channels last."""
    if values is not None and values.ndim == 1 and image is not None:
        values = values.reshape(image)
    if values is None or values.ndim not in (2, 3):
        return None
    picture = values[..., None] if values.ndim == 2 else values
    picture = np.moveaxis(picture, 0, -1) if len(picture) < picture.shape[-1] else picture
    down, across = (np.linspace(0, n - 1, min(n, _SIDE)).astype(int) for n in picture.shape[:2])
    picture, channels = (
        np.nan_to_num(picture[down][:, across].astype(np.float32)),
        picture.shape[-1],
    )
    if channels == 1:
        return picture[..., 0]
    padding = [(0, 0), (0, 0), (0, max(3 - channels, 0))]
    return np.pad(picture[..., :3], padding) if channels < 5 else None
