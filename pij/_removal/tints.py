"""Edits made from labels, for a concept that is the colour or the contrast of a picture.

Where colour transfer passes the checks of `pij.intervene`, every row can teach what only the few
that go against the shortcut could. A mean shift would add nothing to conditional erasure.
"""

import functools
from typing import Any

import numpy as np

from pij._interventions import estimating, study
from pij._interventions.concepts import with_one
from pij._interventions.edits import Editor
from pij._interventions.effects import LABELS
from pij._interventions.gather import Request
from pij._interventions.labels import Labels
from pij._interventions.matching import Change, QuantileMap
from pij._interventions.swaps import ColourTransfer, Swap
from pij._models import layers
from pij._models.model import INPUT
from pij._models.passes import Passes
from pij._models.rows import Rows, numbers, with_numbers


class _Swapped(Rows):
    """The rows of a study with one concept set to `target`, which has a value for each row of x."""

    def __init__(self, own: study.Study, place: int, swap: Swap, target: np.ndarray) -> None:
        vars(self).update(vars(x := own.passes.x))
        concept, block, target = own.concepts[place], own.blocks[place], target[own.rows]
        source = block.argmax(axis=1) if concept.knots is None else block @ concept.knots
        after = own.design.matrix(with_one(own.blocks, place, concept.encode(target)))
        self._x, self._swap, self._places = x, swap, np.zeros(x.count, int)
        self._change = Change(1.0 * source, target, own.matrix, after)
        self._places[own.rows] = np.arange(len(own.rows))

    def batch(self, rows: np.ndarray) -> tuple[Any, np.ndarray | None]:
        batch, mask = self._x.batch(rows)
        change, values = self._change.take(self._places[rows]), numbers(batch)
        assert values is not None
        return with_numbers(batch, self._swap(values, mask, change)), mask


def editors(
    passes: Passes,
    labels: Labels,
    places: list[int],
    rows: np.ndarray,
    request: Request,
) -> dict[int, Editor]:
    """For those of the concepts that can be swapped. The swaps serve for `rows` alone.

    The test rows of `labels` check a swap, and the others fit it.
    """
    values = numbers(passes.x.batch(rows[:2])[0])
    if not places or values is None or (values.ndim < 3 and not passes.model.options.image):
        return {}
    chosen = layers.find(passes, rows, None, swaps=True)
    own = study.run(passes, chosen, labels, rows, swaps=True)
    if chosen.source != INPUT or len(own.rows) < len(rows):
        return {}
    most = request.plan(passes.x).rows
    found = estimating.estimate(own, places, QuantileMap.of(own), most, request.random)
    return {
        place: Editor(LABELS, one.method, functools.partial(_Swapped, own, place, one.swaps[None]))
        for place, one in found.items()
        if isinstance(one.swaps.get(None), ColourTransfer)
    }
