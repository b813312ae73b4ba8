"""Effects of real edits: on the output, and with one layer or one token taken from the edit."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pij._base.doubt import Doubt
from pij._interventions import findings, layers, scores
from pij._interventions.edits import Edits
from pij._interventions.effects import COLUMN, EDIT, PAIRS, Patch
from pij._interventions.findings import Finding
from pij._interventions.forms import real_tokens
from pij._interventions.scores import NO_ANSWER
from pij._interventions.study import Study
from pij._models.model import Visitor
from pij._models.rows import Rows

MOST_POSITIONS = 32
_MORE_EDITS = 4  # Times the rows of a layer's patch, as an edit costs one run for all layers.
_FEWER_BY_TOKEN = 8  # And a token's patch costs one for each layer and position.
_METHODS = {EDIT: "your edits", PAIRS: "your pairs", COLUMN: "editing its column"}


def measure(
    study: Study,
    place: int,
    edits: Edits,
    values: np.ndarray,
    groups: np.ndarray,
    rows: int,
    positions: Sequence[int] | None,
) -> Finding:
    """`values` and `groups` are for every row of x."""
    name, some = study.concepts[place].name, slice(_MORE_EDITS * rows)
    study.passes.say(f"Editing '{name}'")
    before, after = edits.before[some], edits.after[some]
    own = _logits(study, before)
    is_x = edits.edited is study.passes.x
    new = _logits(study, after) if is_x else study.passes.on(edits.edited).logits(after)
    effect = scores.of_rows(scores.moved(own, new), groups[before])
    finding = Finding(edits.evidence, _METHODS[edits.evidence], effect)
    finding.examples = findings.largest(
        study,
        place,
        before,
        (values[before], edits.target[some]),
        (own, new),
        lambda i: edits.edited.text(after[i]),
    )
    lengths, theirs = study.passes.x.lengths, edits.edited.lengths
    fits = np.ones(len(before), bool)
    if lengths is not None and theirs is not None:
        fits = lengths[before] == theirs[after]
    patched = _Patched(study, edits.edited, before[fits], after[fits], own[fits], groups)
    asked = study.layers.asked
    by_token = [layer for layer in asked if study.layers.forms[layer].tokens]
    # Tokens cannot be laid over a text of another length. Where a layer settles the output they
    # need not be, since the rest of the model then sees nothing but the edit.
    whole = [n for n in by_token if not fits.all() and layers.is_cut(study.passes, n, study.rows)]
    study.passes.say(f"Patching '{name}'")
    found = patched.effects([(layer, None) for layer in asked if layer not in whole], rows)
    finding.layers = {layer: found.get((layer, None), effect) for layer in asked}
    if by_token and fits.any():
        places = patched.positions() if positions is None else positions
        cells = [(layer, position) for layer in by_token for position in places]
        found = patched.effects(cells, max(rows // _FEWER_BY_TOKEN, 32))
        for layer in by_token if places else ():
            finding.positions[layer] = [
                Patch(p, patched.token(p), *found[layer, p]) for p in places
            ]
    if by_token and not fits.all():
        message = (
            f"{1 - fits.mean():.0%} of the edits of '{name}' change the count of tokens. A patch "
            "by position, or of a layer that the output does not rest on alone, is of the other "
            f"{fits.sum():,}."
        )
        finding.doubts.append(Doubt("unaligned", message))
    return finding


def _logits(study: Study, rows: np.ndarray) -> np.ndarray:
    """Those that the study lacks are computed."""
    lacking = np.setdiff1d(rows, study.rows)
    every = np.concatenate([study.rows, lacking])
    logits = (
        np.vstack([study.logits, study.passes.logits(lacking)]) if len(lacking) else study.logits
    )
    order = np.argsort(every)
    return logits[order[np.searchsorted(every, rows, sorter=order)]]


class _Patched:
    """Edits that keep each row's count of tokens."""

    def __init__(
        self,
        study: Study,
        edited: Rows,
        before: np.ndarray,
        after: np.ndarray,
        logits: np.ndarray,
        groups: np.ndarray,
    ) -> None:
        self._study, self._edited = study, study.passes.on(edited)
        self._before, self._after, self._logits, self._groups = (
            before,
            after,
            logits,
            groups[before],
        )

    def positions(self) -> list[int]:
        """From the first on, and the last if the rows differ in length."""
        lengths = self._study.passes.x.lengths
        if lengths is None:
            return list(range(min(self._study.layers.tokens, MOST_POSITIONS)))
        lengths = lengths[self._before]
        count = min(int(np.median(lengths)), MOST_POSITIONS)
        return [*range(count), *[-1] * bool(np.any(lengths != count))]

    def token(self, position: int) -> str | None:
        each = (self._study.passes.x.words(row) or [] for row in self._before[:100])
        counts = collections.Counter(w[position] for w in each if -len(w) <= position < len(w))
        return counts.most_common(1)[0][0] + "…" * (len(counts) > 1) if counts else None

    def effects(
        self, cells: Sequence[tuple[str, int | None]], most: int
    ) -> dict[tuple[str, int | None], scores.Effect]:
        """For each layer and position, where None is the whole layer."""
        rows = self._before[:most]
        moved = {cell: np.full((2, len(rows)), np.nan) for cell in cells}
        for places in self._study.passes.batches(rows) if cells else ():
            for cell, has, logits in self._batch(places, cells):
                moved[cell][:, places[has]] = scores.moved(self._logits[places], logits)[:, has]
        groups, found = self._groups[:most], {}
        for cell, each in moved.items():
            has = ~np.isnan(each[0])
            found[cell] = scores.of_rows(each[:, has], groups[has]) if has.any() else NO_ANSWER
        return found

    def _batch(
        self, places: np.ndarray, cells: Sequence[tuple[str, int | None]]
    ) -> Iterator[tuple[tuple[str, int | None], np.ndarray, np.ndarray]]:
        passes, rows = self._study.passes, self._before[places]
        names = [*dict.fromkeys(layer for layer, _ in cells)]
        theirs, their_mask = self._edited.capture(self._after[places], names)
        own, mask = passes.capture(rows, names) if self._any_tokens(names) else (theirs, None)
        for layer, position in cells:
            patch: np.ndarray = theirs[layer]
            has: Any = np.ones(len(rows), bool)
            if self._study.layers.forms[layer].tokens:
                here = _chosen(real_tokens(own[layer], mask), position)
                patch, has = own[layer].copy(), here.any(axis=1)
                patch[here] = theirs[layer][
                    _chosen(real_tokens(theirs[layer], their_mask), position)
                ]
                if np.array_equal(patch, own[layer]):  # As before the edit, in a causal model.
                    yield (layer, position), has, self._logits[places]
                    continue
            yield (layer, position), has, passes.once(rows, {layer: _giving(patch)})

    def _any_tokens(self, names: Sequence[str]) -> bool:
        return any(self._study.layers.forms[name].tokens for name in names)


def _giving(patch: np.ndarray) -> Visitor:
    return lambda *_: patch


def _chosen(real: np.ndarray, position: int | None) -> np.ndarray:
    """Marks that position among each row's real tokens, or all of them."""
    if position is None:
        return real
    counted = real.cumsum(axis=1) - 1 - (position < 0) * real.sum(axis=1, keepdims=True)
    return real & (counted == position)
