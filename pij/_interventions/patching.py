"""Real edits of a concept, and their effects: on the output, and by activation patching.

A patch runs the original input with one layer, or one token of it, taken from the edited input. It
gives the indirect effect through that site (Vig et al. 2020).
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from pij._base.doubt import Doubt
from pij._inputs import containers
from pij._interventions import findings
from pij._interventions.effects import COLUMN, EDIT, PAIRS, Edit, Patch
from pij._interventions.findings import NO_ANSWER, Finding, distances, mean_effect
from pij._interventions.labels import Labels, column_of
from pij._interventions.study import Study
from pij._models import layers
from pij._models.passes import Passes, real_tokens
from pij._models.rows import Rows

MOST_POSITIONS = 32
_MORE_EDITS = 4  # Times the rows of a layer's patch, as an edit costs one run for all layers.
_FEWER_BY_TOKEN = 8  # And a token's patch costs one for each layer and position.
_LEAST_BY_TOKEN = 32
_METHODS = {EDIT: "your edits", PAIRS: "your pairs", COLUMN: "editing its column"}

Positions = Sequence[int] | None  # The tokens to patch, or None for the default.
Site = tuple[str, int | None]  # A layer and a position, where None is the whole layer.


@dataclasses.dataclass(frozen=True)
class Edits:
    """Row `before[i]` of x becomes row `after[i]` of `edited`, where the concept is `target[i]`."""

    evidence: str
    edited: Rows
    before: np.ndarray
    after: np.ndarray
    target: np.ndarray


def as_pairs(pairs: Any, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """The row numbers [m, 2], and the concept in which each pair differs."""
    rows, count = containers.to_numpy("pairs", pairs), len(labels.values)
    if rows.ndim != 2 or rows.shape[1] != 2 or rows.dtype.kind not in "iu" or not len(rows):
        raise ValueError(
            "pairs must be whole row numbers of shape [m, 2], an example and its edit. It has the "
            f"shape {list(rows.shape)} and the type {rows.dtype}."
        )
    if len(absent := rows[(rows < 0) | (rows >= count)]):
        raise ValueError(f"pairs names row {absent[0]:,}, and x has the rows 0 to {count - 1:,}.")
    differs = np.abs(labels.values[rows[:, 0]] - labels.values[rows[:, 1]]) > 0
    if (wrong := differs.sum(axis=1) != 1).any():
        i = wrong.argmax()
        names = [f"'{labels.concepts[place].name}'" for place in np.flatnonzero(differs[i])]
        raise ValueError(
            f"Rows {rows[i, 0]:,} and {rows[i, 1]:,} are a pair, and must differ in exactly one "
            f"concept that both have a label of. They differ in {' and '.join(names) or 'none'}."
        )
    if labels.test is not None and len(split := rows[np.diff(labels.test[rows])[:, 0]]):
        raise ValueError(
            f"test= divides the pair of rows {split[0, 0]:,} and {split[0, 1]:,}. Put each pair "
            "wholly in it or wholly out of it."
        )
    return rows.astype(int), differs.argmax(axis=1)


def join_groups(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The groups, merged wherever a pair links two: an example's edits are not independent."""
    size = groups.max() + 1
    links = sparse.coo_array((np.ones(len(pairs)), groups[pairs].T), shape=(size, size))
    return csgraph.connected_components(links, directed=False)[1][groups]


def of_pairs(x: Rows, pairs: np.ndarray, labels: Labels, place: int) -> Edits:
    """The edits that one concept's pairs make, or only those among the test rows."""
    before, after = (pairs if labels.test is None else pairs[labels.test[pairs[:, 0]]]).T
    if not len(before):
        raise ValueError(f"No pair of '{labels.concepts[place].name}' is in test=. Put some in it.")
    return Edits(PAIRS, x, before, after, labels.values[after, place])


def in_column(frame: Any, label: Any, values: np.ndarray) -> Any:
    frame, kind = frame.copy(), frame[label].dtype
    frame[label] = values
    is_fraction = values.dtype.kind == "f" and kind.kind != "f"
    return frame if is_fraction else frame.astype({label: kind})


def apply_edit(passes: Passes, mask: Any, edit: Edit, name: str, values: np.ndarray) -> Rows | None:
    """The user's function gets a copy of every row, so it may write to it, or rebuild it."""
    x = passes.x
    result = edit(x.take(np.arange(x.count)), name, values)
    edited = None if result is None else passes.model.rows(result, mask)
    if edited is not None and edited.count != x.count:
        raise ValueError(f"For '{name}', edit got {x.count:,} rows and gave {edited.count:,}.")
    return edited


def make_edits(
    study: Study, mask: Any, edit: Edit | None, labels: Labels, place: int, rng: np.random.Generator
) -> Edits | None:
    """Edits by the user's function, or else of the concept's own column, or else None."""
    x, concept, values = study.passes.x, labels.concepts[place], labels.values[:, place]
    values = values if labels.test is None else np.where(labels.test, values, np.nan)
    if not len(rows := study.rows[~np.isnan(values[study.rows])]):
        return None
    target = concept.other_values(values, rng)
    given = labels.as_given(place, target)
    edited = None if edit is None else apply_edit(study.passes, mask, edit, concept.name, given)
    if edited is not None:
        if edited.same_as(x, rows):
            raise ValueError(
                f"edit gave x back unchanged for '{concept.name}', which would pass for no effect. "
                "Return None for a concept that it cannot edit."
            )
        return Edits(EDIT, edited, rows, rows, target[rows])
    if (label := column_of(x.x, concept.name, labels.cells[place])) is not None:
        if np.isnan(labels.values[:, place]).any():  # The model can read a number's absence too.
            scored = np.arange(x.count) if labels.test is None else np.flatnonzero(labels.test)
            donors, rows = rng.choice(scored, x.count), study.rows[np.isin(study.rows, scored)]
            target, given = values[donors], labels.cells[place].to_numpy()[donors]
        edited = study.passes.model.rows(in_column(x.x, label, given))
        return Edits(COLUMN, edited, rows, rows, target[rows])
    return None


def measure(
    study: Study, place: int, edits: Edits, labels: Labels, rows: int, positions: Positions
) -> Finding:
    """The effects of one concept's edits."""
    name, some, groups = study.concepts[place].name, slice(_MORE_EDITS * rows), labels.groups
    study.passes.say(f"Editing '{name}'")
    before, after = edits.before[some], edits.after[some]
    own = _logits(study, before)
    is_x = edits.edited is study.passes.x
    new = _logits(study, after) if is_x else study.passes.on(edits.edited).logits(after)
    effect = mean_effect(distances(own, new), groups[before])
    finding = Finding(edits.evidence, _METHODS[edits.evidence], effect)
    values = labels.values[before, place], edits.target[some]
    finding.examples = findings.largest(
        study, place, before, values, (own, new), lambda i: edits.edited.text(after[i])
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
    finding: Finding, name: str, patched: "_Patched", asked: list[str], rows: int, wanted: Positions
) -> None:
    study, aligned = patched.study, patched.aligned()
    lost = len(patched.before) - len(aligned.before)
    # Tokens cannot be laid over a text of another length. Where a layer settles the output they
    # need not be, since the rest of the model then sees nothing but the edit.
    whole = [layer for layer in asked if lost and layers.is_cut(study.passes, layer, study.rows)]
    found = aligned.effects([(layer, None) for layer in asked if layer not in whole], rows)
    finding.layers |= {layer: found.get((layer, None), finding.effect) for layer in asked}
    if len(aligned.before) and (places := aligned.positions() if wanted is None else wanted):
        sites = [(layer, place) for layer in asked for place in places]
        found = aligned.effects(sites, max(rows // _FEWER_BY_TOKEN, _LEAST_BY_TOKEN))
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
    """The logits of some rows of x, from the study where it has them."""
    lacking = np.setdiff1d(rows, study.rows)
    every = np.concatenate([study.rows, lacking])
    more = [study.passes.logits(lacking)] if len(lacking) else []
    return np.vstack([study.logits, *more])[pd.Index(every).get_indexer(rows)]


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
        """The edits that keep the row's count of tokens."""
        lengths, theirs = self.study.passes.x.lengths, self.edited.lengths
        if lengths is None or theirs is None:
            return self
        fits = lengths[self.before] == theirs[self.after]
        kept = self.before[fits], self.after[fits], self.logits[fits]
        return _Patched(self.study, self.edited, *kept, self.groups)

    def positions(self) -> list[int]:
        """The default positions: the leading ones, and the last if the rows differ in length."""
        lengths = self.study.passes.x.lengths
        if lengths is None:
            return list(range(min(self.study.layers.tokens, MOST_POSITIONS)))
        lengths = lengths[self.before]
        count = min(int(np.median(lengths)), MOST_POSITIONS)
        return [*range(count), -1] if np.any(lengths != count) else [*range(count)]

    def token(self, position: int) -> str | None:
        each = (self.study.passes.x.words(row) or [] for row in self.before[:100])
        counts = collections.Counter(w[position] for w in each if -len(w) <= position < len(w))
        return counts.most_common(1)[0][0] + ("…" if len(counts) > 1 else "") if counts else None

    def effects(self, sites: Sequence[Site], most: int) -> dict[Site, findings.Effect]:
        """The effect of a patch at each site."""
        rows = self.before[:most]
        moved = {site: np.full((2, len(rows)), np.nan) for site in sites}
        for places in self.study.passes.batches(rows) if sites else ():
            for site, has, logits in self._batch(places, sites):
                moved[site][:, places[has]] = distances(self.logits[places], logits)[:, has]
        groups, found = self.groups[rows], {}
        for site, each in moved.items():
            has = ~np.isnan(each[0])
            found[site] = mean_effect(each[:, has], groups[has]) if has.any() else NO_ANSWER
        return found

    def _batch(
        self, places: np.ndarray, sites: Sequence[Site]
    ) -> Iterator[tuple[Site, np.ndarray, np.ndarray]]:
        passes, rows = self.study.passes, self.before[places]
        names = [*dict.fromkeys(layer for layer, _ in sites)]
        theirs, their_mask = passes.on(self.edited).capture(self.after[places], names)
        has_tokens = any(self.study.layers.forms[name].tokens for name in names)
        own, mask = passes.capture(rows, names) if has_tokens else (theirs, None)
        for layer, position in sites:
            patch: np.ndarray = theirs[layer]
            has: Any = np.ones(len(rows), bool)
            if self.study.layers.forms[layer].tokens:
                here = _chosen(real_tokens(own[layer], mask), position)
                patch, has = own[layer].copy(), here.any(axis=1)
                there = _chosen(real_tokens(theirs[layer], their_mask), position)
                patch[here] = theirs[layer][there]
                if np.array_equal(patch, own[layer]):  # As before the edit, in a causal model.
                    yield (layer, position), has, self.logits[places]
                    continue
            yield (layer, position), has, passes.once(rows, {layer: lambda *_, new=patch: new})


def _chosen(real: np.ndarray, position: int | None) -> np.ndarray:
    """Marks that position among each row's real tokens, or all of them."""
    if position is None:
        return real
    counted = real.cumsum(axis=1) - 1 - (position < 0) * real.sum(axis=1, keepdims=True)
    return real & (counted == position)
