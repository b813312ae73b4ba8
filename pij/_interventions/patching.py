"""Effects of real edits: on the output, and with one layer or one token taken from the edit."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pij._base.doubt import Doubt
from pij._interventions import findings, scores
from pij._interventions.edits import Edits
from pij._interventions.effects import COLUMN, EDIT, PAIRS, Patch
from pij._interventions.findings import Finding
from pij._interventions.scores import NO_ANSWER
from pij._interventions.study import Study
from pij._models import layers
from pij._models.forms import real_tokens
from pij._models.model import Visitor
from pij._models.rows import Rows

MOST_POSITIONS = 32
_MORE_EDITS = 4  # Times the rows of a layer's patch, as an edit costs one run for all layers.
_FEWER_BY_TOKEN = 8  # And a token's patch costs one for each layer and position.
_LEAST_BY_TOKEN = 32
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
    study.passes.say(f"Patching '{name}'")
    asked, patched = study.layers.asked, _Patched(study, edits.edited, before, after, own, groups)
    by_token = [layer for layer in asked if study.layers.forms[layer].tokens]
    found = patched.effects([(layer, None) for layer in asked if layer not in by_token], rows)
    finding.layers = {layer: one for (layer, _), one in found.items()}
    if by_token:
        _add_tokens(finding, name, patched, by_token, rows, positions)
    return finding


def _add_tokens(
    finding: Finding,
    name: str,
    patched: "_Patched",
    asked: list[str],
    rows: int,
    positions: Sequence[int] | None,
) -> None:
    study, aligned = patched.study, patched.aligned()
    lost = len(patched.before) - len(aligned.before)
    # Tokens cannot be laid over a text of another length. Where a layer settles the output they
    # need not be, since the rest of the model then sees nothing but the edit.
    whole = [layer for layer in asked if lost and layers.is_cut(study.passes, layer, study.rows)]
    found = aligned.effects([(layer, None) for layer in asked if layer not in whole], rows)
    finding.layers |= {layer: found.get((layer, None), finding.effect) for layer in asked}
    if len(aligned.before) and (places := aligned.positions() if positions is None else positions):
        cells = [(layer, place) for layer in asked for place in places]
        found = aligned.effects(cells, max(rows // _FEWER_BY_TOKEN, _LEAST_BY_TOKEN))
        tokens = {place: aligned.token(place) for place in places}
        for layer in asked:
            finding.positions[layer] = [Patch(p, tokens[p], *found[layer, p]) for p in places]
    if lost:
        message = (
            f"{lost:,} edits of '{name}' change the count of tokens. A patch by position, or of a "
            "layer that the output does not rest on alone, is of the other "
            f"{len(aligned.before):,}."
        )
        finding.doubts.append(Doubt("unaligned", message))


def _logits(study: Study, rows: np.ndarray) -> np.ndarray:
    """Those that the study lacks are computed."""
    lacking = np.setdiff1d(rows, study.rows)
    every = np.concatenate([study.rows, lacking])
    logits = (
        np.vstack([study.logits, study.passes.logits(lacking)]) if len(lacking) else study.logits
    )
    order = np.argsort(every)
    return logits[order[np.searchsorted(every, rows, sorter=order)]]


@dataclasses.dataclass(frozen=True)
class _Patched:
    """Some edits, the logits before them, and the groups of every row of x."""

    study: Study
    edited: Rows
    before: np.ndarray
    after: np.ndarray
    logits: np.ndarray
    groups: np.ndarray

    def aligned(self) -> "_Patched":
        """Those that keep the row's count of tokens."""
        lengths, theirs = self.study.passes.x.lengths, self.edited.lengths
        if lengths is None or theirs is None:
            return self
        fits = lengths[self.before] == theirs[self.after]
        kept = self.before[fits], self.after[fits], self.logits[fits]
        return _Patched(self.study, self.edited, *kept, self.groups)

    def positions(self) -> list[int]:
        """From the first on, and the last if the rows differ in length."""
        lengths = self.study.passes.x.lengths
        if lengths is None:
            return list(range(min(self.study.layers.tokens, MOST_POSITIONS)))
        lengths = lengths[self.before]
        count = min(int(np.median(lengths)), MOST_POSITIONS)
        return [*range(count), *[-1] * bool(np.any(lengths != count))]

    def token(self, position: int) -> str | None:
        each = (self.study.passes.x.words(row) or [] for row in self.before[:100])
        counts = collections.Counter(w[position] for w in each if -len(w) <= position < len(w))
        return counts.most_common(1)[0][0] + "…" * (len(counts) > 1) if counts else None

    def effects(
        self, cells: Sequence[tuple[str, int | None]], most: int
    ) -> dict[tuple[str, int | None], scores.Effect]:
        """For each layer and position, where None is the whole layer."""
        rows = self.before[:most]
        moved = {cell: np.full((2, len(rows)), np.nan) for cell in cells}
        for places in self.study.passes.batches(rows) if cells else ():
            for cell, has, logits in self._batch(places, cells):
                moved[cell][:, places[has]] = scores.moved(self.logits[places], logits)[:, has]
        groups, found = self.groups[rows], {}
        for cell, each in moved.items():
            has = ~np.isnan(each[0])
            found[cell] = scores.of_rows(each[:, has], groups[has]) if has.any() else NO_ANSWER
        return found

    def _batch(
        self, places: np.ndarray, cells: Sequence[tuple[str, int | None]]
    ) -> Iterator[tuple[tuple[str, int | None], np.ndarray, np.ndarray]]:
        passes, rows = self.study.passes, self.before[places]
        names = [*dict.fromkeys(layer for layer, _ in cells)]
        theirs, their_mask = passes.on(self.edited).capture(self.after[places], names)
        own, mask = passes.capture(rows, names) if self._any_tokens(names) else (theirs, None)
        for layer, position in cells:
            patch: np.ndarray = theirs[layer]
            has: Any = np.ones(len(rows), bool)
            if self.study.layers.forms[layer].tokens:
                here = _chosen(real_tokens(own[layer], mask), position)
                patch, has = own[layer].copy(), here.any(axis=1)
                patch[here] = theirs[layer][
                    _chosen(real_tokens(theirs[layer], their_mask), position)
                ]
                if np.array_equal(patch, own[layer]):  # As before the edit, in a causal model.
                    yield (layer, position), has, self.logits[places]
                    continue
            yield (layer, position), has, passes.once(rows, {layer: _giving(patch)})

    def _any_tokens(self, names: Sequence[str]) -> bool:
        return any(self.study.layers.forms[name].tokens for name in names)


def _giving(patch: np.ndarray) -> Visitor:
    return lambda *_: patch


def _chosen(real: np.ndarray, position: int | None) -> np.ndarray:
    """Marks that position among each row's real tokens, or all of them."""
    if position is None:
        return real
    counted = real.cumsum(axis=1) - 1 - (position < 0) * real.sum(axis=1, keepdims=True)
    return real & (counted == position)
