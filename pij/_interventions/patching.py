"""Activation patching, which gives the indirect effect through one site (Vig et al. 2020).

A patch runs the original input with one layer, or one token of it, taken from the edited input.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pij._base.doubt import Doubt
from pij._interventions.counterfactuals import Effect, mean_effect
from pij._interventions.effects import Patch
from pij._interventions.findings import Finding
from pij._interventions.study import Study
from pij._models import layers
from pij._models.passes import real_tokens
from pij._models.rows import Rows

MOST_POSITIONS = 32
_FEWER_BY_TOKEN = 8  # A token's patch costs one run for each layer and position.
_LEAST_BY_TOKEN = 32

Site = tuple[str, int | None]  # A layer and a position, where None is the whole layer.


class Plan(NamedTuple):
    """How much is run.

    Attributes:
        rows: Of each patch or swap.
        given: That count, if the user gave it.
        positions: The tokens to patch, or None for the default.
    """

    rows: int
    given: int | None
    positions: Sequence[int] | None


def add(finding: Finding, name: str, patched: "Patched", plan: Plan) -> None:
    """Adds the effect of each layer that was asked for, and of its tokens."""
    study, aligned = patched.study, patched.aligned()
    study.passes.say(f"Patching '{name}'")
    asked, forms, stateful = study.layers.asked, study.layers.forms, study.layers.stateful
    uneven = [layer for layer in asked if forms[layer].tokens or layer in stateful]
    found = patched.effects([(layer, None) for layer in asked if layer not in uneven], plan.rows)
    lost = len(patched.before) - len(aligned.before) if uneven else 0
    # Tokens cannot be laid over a text of another length. Where a layer settles the output they
    # need not be, since the rest of the model then sees nothing but the edit.
    whole = [layer for layer in uneven if lost and layers.is_cut(study.passes, layer, study.rows)]
    found |= aligned.effects([(layer, None) for layer in uneven if layer not in whole], plan.rows)
    finding.layers = {layer: found.get((layer, None), finding.effect) for layer in asked}
    by_token = [layer for layer in uneven if layer not in stateful]
    if by_token and len(aligned.before):
        places = aligned.positions() if plan.positions is None else plan.positions
        sites: list[Site] = [(layer, place) for layer in by_token for place in places]
        found = aligned.effects(sites, max(plan.rows // _FEWER_BY_TOKEN, _LEAST_BY_TOKEN))
        tokens = {place: aligned.token(place) for place in places}
        for layer in by_token if places else ():
            finding.positions[layer] = [Patch(p, tokens[p], *found[layer, p]) for p in places]
    if lost:
        message = (
            f"{lost:,} edits of '{name}' change the count of tokens. A patch by position, or of a "
            "layer that the output does not rest on alone, is of the other "
            f"{len(aligned.before):,}."
        )
        finding.doubts.append(Doubt("unaligned", message))


@dataclasses.dataclass(frozen=True)
class Patched:
    """Row `before[i]` of x becomes row `after[i]` of `edited`. It has those answers and groups."""

    study: Study
    edited: Rows
    before: np.ndarray
    after: np.ndarray
    answers: np.ndarray
    groups: np.ndarray

    def aligned(self) -> "Patched":
        """The edits that keep the row's count of tokens."""
        lengths, theirs = self.study.passes.x.lengths, self.edited.lengths
        if lengths is None or theirs is None:
            return self
        fits = lengths[self.before] == theirs[self.after]
        kept = (part[fits] for part in (self.before, self.after, self.answers, self.groups))
        return Patched(self.study, self.edited, *kept)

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

    def effects(self, sites: Sequence[Site], most: int) -> dict[Site, Effect]:
        """The effect of a patch at each site."""
        rows, head = self.before[: most + most % 2], self.study.head  # A pair's two ways adjoin.
        moved = {site: np.full((2, len(rows)), np.nan) for site in sites}
        for places in self.study.passes.batches(rows) if sites and len(rows) else ():
            for site, has, answers in self._batch(places, sites):
                moved[site][:, places[has]] = head.distances(self.answers[places], answers)[:, has]
        groups, found = self.groups[: len(rows)], {}
        for site, each in moved.items():
            has = ~np.isnan(each[0])
            found[site] = mean_effect(each[:, has], groups[has])
        return found

    def _batch(
        self, places: np.ndarray, sites: Sequence[Site]
    ) -> Iterator[tuple[Site, np.ndarray, np.ndarray]]:
        passes, rows, forms = self.study.passes, self.before[places], self.study.layers.forms
        edited, every = passes.on(self.edited), np.ones(len(rows), bool)
        for site in (site for site in sites if site[0] in self.study.layers.stateful):
            yield site, every, passes.once(rows, hooks=edited.taken(self.after[places], site[0]))
        sites = [site for site in sites if site[0] not in self.study.layers.stateful]
        if not (names := [*dict.fromkeys(layer for layer, _ in sites)]):
            return
        theirs, their_mask = edited.capture(self.after[places], names)
        has_tokens = any(forms[name].tokens for name in names)
        own, mask = passes.capture(rows, names) if has_tokens else (theirs, None)
        for layer, position in sites:
            patch: np.ndarray = theirs[layer]
            has: Any = every
            if forms[layer].tokens:
                here = _chosen(real_tokens(own[layer], mask), position)
                patch, has = own[layer].copy(), here.any(axis=1)
                there = _chosen(real_tokens(theirs[layer], their_mask), position)
                patch[here] = theirs[layer][there]
                if np.array_equal(patch, own[layer]):  # As before the edit, in a causal model.
                    yield (layer, position), has, self.answers[places]
                    continue
            yield (layer, position), has, passes.once(rows, {layer: lambda *_, new=patch: new})


def _chosen(real: np.ndarray, position: int | None) -> np.ndarray:
    """Marks that position among each row's real tokens, or all of them."""
    if position is None:
        return real
    counted = real.cumsum(axis=1) - 1 - (position < 0) * real.sum(axis=1, keepdims=True)
    return real & (counted == position)
