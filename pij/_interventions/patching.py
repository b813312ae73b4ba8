"""Activation patching, which gives the indirect effect through one site (Vig et al. 2020).

A patch runs the original input with one layer, or some tokens of it, taken from the edited input.
Here the layers that the user has named are patched, each exactly, in any kind of model.
"""

import collections
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pij._base.doubt import Doubt
from pij._base.estimate import UNKNOWN
from pij._interventions import positions, screening, sites, subspaces
from pij._interventions.counterfactuals import Effect, mean_effect
from pij._interventions.effects import Patch
from pij._interventions.findings import Finding
from pij._interventions.pairing import Pairs
from pij._interventions.positions import Position, Positions
from pij._interventions.sites import Site
from pij._interventions.study import Study
from pij._models import layers
from pij._models.parts import Part
from pij._models.passes import real_tokens
from pij._models.rows import Tokenised

_FEWER_BY_TOKEN = 8  # A token's patch costs one run for each layer and position.
_LEAST_BY_TOKEN = 32

Place = tuple[str, Position]


class Plan(NamedTuple):
    """How much is run.

    Attributes:
        rows: Of each patch or swap.
        given: That count, if the user gave it.
        positions: The tokens to patch, or None for the default.
        parts: Those to screen.
        rank: Of the subspaces to learn, if any.
    """

    rows: int
    given: int | None
    positions: Positions = None
    parts: Sequence[Part] = ()
    rank: int | None = None

    def looks_inside(self, study: Study) -> bool:
        return bool(study.layers.asked or self.parts)


def add(finding: Finding, name: str, pairs: Pairs, plan: Plan, rng: np.random.Generator) -> None:
    """Adds what goes through each part or layer that was asked for."""
    study, x = pairs.study, pairs.study.passes.x
    some = pairs.take(np.arange(min(len(pairs.before), plan.rows)))
    if (
        pairs.edited is not x and not x.streams
    ):  # A row that stays as it is adds nothing to a share.
        some = some.take(np.flatnonzero(pairs.edited.differs(x, some.before)))
    if plan.parts:
        if len(some.before):
            screening.add(finding, name, some, plan.parts, rng)
        return
    blocks = study.passes.model.blocks(x.batch(pairs.before[:1])[0])
    _add_layers(finding, name, pairs, plan, blocks)
    for layer in study.layers.asked if plan.rank else ():
        study.passes.say(f"Learning a subspace of '{name}' in '{layer}'")
        shape = study.passes.model.traced[layer].shape
        given = Part.named(layer, blocks), shape[1] if len(shape) > 2 else 1, plan.rank or 1
        finding.subspaces[layer] = subspaces.find(some, *given, rng)


def _add_layers(finding: Finding, name: str, pairs: Pairs, plan: Plan, blocks: list[str]) -> None:
    study, aligned = pairs.study, _aligned(pairs)
    study.passes.say(f"Patching '{name}'")
    asked, forms, stateful = study.layers.asked, study.layers.forms, study.layers.stateful
    uneven = [layer for layer in asked if forms[layer].tokens or layer in stateful]
    found = _effects(pairs, [(layer, None) for layer in asked if layer not in uneven], plan.rows)
    lost = len(pairs.before) - len(aligned.before) if uneven else 0
    # Tokens cannot be laid over a text of another length. Where a layer settles the output they
    # need not be, since the rest of the model then sees nothing but the edit.
    whole = [layer for layer in uneven if lost and layers.is_cut(study.passes, layer, study.rows)]
    found |= _effects(aligned, [(layer, None) for layer in uneven if layer not in whole], plan.rows)
    found |= {(layer, None): (finding.effect, sites.WHOLE) for layer in whole}
    finding.layers = {layer: found[layer, None][0] for layer in asked}
    by_token, named = (
        [one for one in uneven if one not in stateful],
        isinstance(pairs.given, Mapping),
    )
    own = pairs if named else aligned
    if by_token and len(own.before):
        places = _usual(own) if pairs.given is None else [*pairs.given]
        most = plan.rows if named else max(plan.rows // _FEWER_BY_TOKEN, _LEAST_BY_TOKEN)
        found |= _effects(own, [(layer, place) for layer in by_token for place in places], most)
        tokens = {place: None if isinstance(place, str) else _token(own, place) for place in places}
        for layer in by_token if places else ():
            finding.positions[layer] = [Patch(p, tokens[p], *found[layer, p][0]) for p in places]
            del found[layer, None]
    parts = {layer: Part.named(layer, blocks) for layer in asked}
    finding.sites = sites.ranked(
        [
            Site(n, parts[n].kind, parts[n].block, None, p, s, True)
            for (n, p), (_, s) in found.items()
        ]
    )
    if lost and not (named and len(whole) == len(uneven)):
        message = (
            f"{lost:,} edits of '{name}' change the count of tokens. A patch of a numbered token, "
            f"or of a whole layer that the output does not rest on alone, is of the other "
            f"{len(aligned.before):,}. Positions by name take them all."
        )
        finding.doubts.append(Doubt("unaligned", message))


def _aligned(pairs: Pairs) -> Pairs:
    """The edits that keep the row's count of tokens."""
    lengths, theirs = pairs.study.passes.x.lengths, pairs.edited.lengths
    if lengths is None or theirs is None:
        return pairs
    return pairs.take(np.flatnonzero(lengths[pairs.before] == theirs[pairs.after]))


def _usual(pairs: Pairs) -> list[Any]:
    if (lengths := pairs.study.passes.x.lengths) is None:
        return [*range(min(pairs.study.layers.tokens, positions.MOST_POSITIONS))]
    return positions.usual(lengths[pairs.before])


def _token(pairs: Pairs, position: int) -> str | None:
    rows = np.r_[pairs.before[:50], pairs.after[:50]]
    each = (pairs.study.passes.x.words(row) or [] for row in rows)
    counts = collections.Counter(w[position] for w in each if -len(w) <= position < len(w))
    return counts.most_common(1)[0][0] + ("…" if len(counts) > 1 else "") if counts else None


def _effects(pairs: Pairs, places: Sequence[Place], most: int) -> dict[Place, tuple[Effect, Any]]:
    """The effect and the share of each patch, from about `most` rows of x.

    A share is over both directions. Flips are those of real rows: both of a pair, and no edit.
    """
    head, are_real = pairs.study.head, pairs.edited is pairs.study.passes.x
    pairs = pairs.take(np.arange(min(-(-most // (1 + are_real)), len(pairs.before))))
    count = len(pairs.before)
    distances, moved = np.full((len(places), 2, 2, count), np.nan), np.zeros((len(places), count))
    whole = np.zeros(count)
    for some in pairs.places() if places and count else ():
        batch = (_Rerun if _reruns(pairs, places) else _Batch)(pairs.take(some), places)
        old = [sites.logits(head, answers) for answers in batch.answers]
        weights = sites.directions(head, old[1] - old[0])
        whole[some] = np.sum(weights * (old[1] - old[0]), axis=1)
        for side in (0, 1):
            for number, (has, answers) in enumerate(batch.patched(side)):
                each = head.distances(batch.answers[side], answers)
                distances[number, side][:, some[has]] = each[:, has]
                change = np.sum(weights * (sites.logits(head, answers) - old[side]), axis=1)
                moved[number, some] += change * (0.5 - side)
    groups, found = np.tile(pairs.groups, 1 + are_real), {}
    shares = sites.shares(moved, whole, pairs.groups) if places else []
    for place, both, share in zip(places, distances, shares, strict=True):
        each = np.hstack([*both[: 1 + are_real]])
        has = ~np.isnan(each[0])
        found[place] = mean_effect(each[:, has], groups[has]), share if has.any() else UNKNOWN
    return found


def _reruns(pairs: Pairs, places: Sequence[Place]) -> bool:
    """Whether these are plain layers of tokens in a Transformer, where a patch can skip work."""
    found, model = pairs.study.layers, pairs.study.passes.model
    return (
        isinstance(pairs.study.passes.x, Tokenised)
        and not model.base.config.is_encoder_decoder  # type: ignore[attr-defined]
        and all(
            found.forms[layer].tokens and model.traced[layer].main == (0, 0) for layer, _ in places
        )
        and found.stateful.isdisjoint(layer for layer, _ in places)
    )


class _Rerun:
    """As `_Batch`."""

    def __init__(self, pairs: Pairs, places: Sequence[Place]) -> None:
        self._passes, blocks = pairs.study.passes, pairs.study.passes.model.blocks(None)
        parts = {layer: Part.named(layer, blocks) for layer, _ in places}
        tokens = [*dict.fromkeys(position for _, position in places)]
        _, self._runs, sources = pairs.batch(
            np.arange(len(pairs.before)), [*parts.values()], tokens, 0
        )
        self._head, differs = pairs.study.head, self._runs.differs(sources)
        self.answers = [*map(self._head.answers, self._runs.outputs)]
        each = (([*parts].index(layer), tokens.index(position)) for layer, position in places)
        self._patches = [([*parts.values()][i], sources[j], differs[i, j]) for i, j in each]

    def patched(self, side: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part, sources, differs in self._patches:
            answers = self.answers[side]
            if differs:
                answers = self._head.answers(self._runs.patched(side, [(part, None, sources)]))
                self._passes.bar.update(len(answers))
            yield np.asarray((sources[side] >= 0).any(axis=1)), answers


class _Batch:
    """Some pairs, with the layers of both sides."""

    def __init__(self, pairs: Pairs, places: Sequence[Place]) -> None:
        self._pairs, self._places, self._layers = pairs, places, pairs.study.layers
        self._sides = [(pairs.study.passes.on(x), rows) for x, rows in pairs.sides()]
        names = {layer for layer, _ in places} - self._layers.stateful
        self._values, self._masks, self.answers = zip(
            *(passes.capture(rows, [*names]) for passes, rows in self._sides), strict=True
        )

    @functools.cached_property
    def _named(self) -> dict[Position, positions.Pair]:
        names: list[Position] = [*dict.fromkeys(p for _, p in self._places if isinstance(p, str))]
        return dict(zip(names, self._pairs.alignment(slice(None), 0).sources(names), strict=True))

    def patched(self, side: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each place, the rows that have it, and the answers."""
        (passes, rows), (others, after) = self._sides[side], self._sides[1 - side]
        for layer, position in self._places:
            has: Any = np.ones(len(rows), bool)
            if layer in self._layers.stateful:
                yield has, passes.once(rows, hooks=others.taken(after, layer))
                continue
            own, patch = self._values[side][layer], self._values[1 - side][layer]
            if isinstance(position, str):
                here = (index := self._named[position][side]) >= 0
                taken = patch[np.arange(len(own))[:, None], index]
                patch, has = np.where(here[..., None], taken, own), here.any(axis=1)
            elif self._layers.forms[layer].tokens:
                here = _chosen(real_tokens(own, self._masks[side]), position)
                taken = patch[_chosen(real_tokens(patch, self._masks[1 - side]), position)]
                patch, has = own.copy(), here.any(axis=1)
                patch[here] = taken
            if np.array_equal(patch, own):  # As before the edit, in a causal model.
                yield has, self.answers[side]
            else:
                yield has, passes.once(rows, {layer: lambda *_, new=patch: new})


def _chosen(real: np.ndarray, position: int | None) -> np.ndarray:
    """Marks that position among each row's real tokens, or all of them."""
    if position is None:
        return real
    counted = real.cumsum(axis=1) - 1 - (position < 0) * real.sum(axis=1, keepdims=True)
    return real & (counted == position)
