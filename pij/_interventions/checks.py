"""Runs a swap through the model, and tests it: by probes, donors, noise and refutation."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pij._interventions import refuting
from pij._interventions.counterfactuals import (
    MOST,
    NO_ANSWER,
    Effect,
    as_effect,
    mean_effect,
    mean_intervals,
)
from pij._interventions.effects import Check
from pij._interventions.matching import Change, Changes, DonorBounds
from pij._interventions.swaps import REFITS, MeanShift, Swap, TokenMatch
from pij._models.model import Visitor
from pij._models.outputs import SCORE
from pij._models.passes import real_tokens
from pij._stats.uncertainty import Mean, student

# A probe is valid if donors move it by so many standard errors, and in this share of the rows.
_CLEAR_ERRORS, _CLEAR_SHARE = 4.0, 0.7
_LEAST_SEEN = 10
_PRECISE = 0.1  # The standard error of `changed`, under which a probe will do.
_READABLE = 0.2  # Of another concept's variance. One that is fainter there is not checked.
_CHANGED, _KEPT = 0.25, 0.15  # What a swap may be off by. Noise is no excuse: it is a doubt too.
_Mover = Callable[[np.ndarray], Visitor]  # For a batch's places among the changes.

_NEAR = 0.1  # A swap that probes find so near to exact ends the search for a better one.
# Decisions may differ from the donors' by this much and so many standard errors. Unless probes
# find the swap near to exact, noise excuses no more than `_MOST_GAP`.
_GAP, _GAP_ERRORS, _MOST_GAP = 0.04, 2.0, 0.1
_REFUTED = "what it leaves unchanged still depends on the concept"


class Outcome(NamedTuple):
    """The answers of some rows, and their summary in each layer that is read."""

    answers: np.ndarray
    summaries: dict[str, np.ndarray]


class ManipulationCheck(NamedTuple):
    """The figures of `Check`, from the probes in `layer`. `other` is the least well kept."""

    layer: str | None
    changed: float = math.nan
    kept: float = math.nan
    other: str | None = None

    @property
    def miss(self) -> float:
        return abs(self.changed - 1) + 1 - self.kept

    @property
    def failure(self) -> str | None:
        if self.layer is None:
            return "the concept cannot be read clearly enough to check a swap"
        if abs(self.changed - 1) > _CHANGED:
            return f"the concept moved {self.changed:.0%} of the way to its new value"
        if self.kept < 1 - _KEPT:
            return f"'{self.other}' changed too"
        return None


def manipulation_check(
    changes: Changes, layers: Sequence[str], outcomes: Sequence[Outcome]
) -> ManipulationCheck:
    """Whether probes that had no part in a swap see the new value, and the other concepts kept.

    `changed` is the mean move of the probe's score under the swap, over that under the donors. It
    comes from the first of the layers in which it is precise, or else from the most precise.

    Args:
        outcomes: Those of the rows as they are, with a donor's whole layer, and with the swap.
    """
    concept = changes.study.concepts[changes.place]
    along = concept.encode(changes.change.target) - concept.encode(changes.change.source)
    if concept.labels is None:  # A linear probe can read a number's rank, and not each knot.
        along = concept.ordinal(along) * np.arange(concept.width)[None]
    real = changes.seen & along.any(axis=1)
    found = []
    for layer in layers if real.sum() >= _LEAST_SEEN else ():
        own, whole, new = _probe_scores(changes, outcomes, layer, changes.place, along)
        full = changes.mean(whole - own, real)
        if full.exceeds(1e-4, _CLEAR_ERRORS) and np.mean((whole > own)[real]) >= _CLEAR_SHARE:
            noise = float(changes.mean(new - whole, real).error / full.mean)
            found.append((noise, layer, float((new - own)[real].mean() / full.mean)))
            if noise < _PRECISE:
                break
    if not found:
        return ManipulationCheck(None)
    _, layer, changed = min(found)
    return ManipulationCheck(layer, changed, *_least_kept(changes, outcomes, layer))


def _probe_scores(
    changes: Changes, outcomes: Sequence[Outcome], layer: str, place: int, along: np.ndarray
) -> list[np.ndarray]:
    probe = changes.study.probes(layer)[place]
    centre = changes.study.design.centres[place]
    return [((probe(one.summaries[layer]) - centre) * along).sum(axis=1) for one in outcomes]


def _least_kept(
    changes: Changes, outcomes: Sequence[Outcome], layer: str
) -> tuple[float, str | None]:
    study = changes.study
    found: list[tuple[float, str | None]] = []
    for place in (place for place in range(len(study.concepts)) if place != changes.place):
        along = study.blocks[place][changes.rows] - study.design.centres[place]
        own, whole, new = _probe_scores(changes, outcomes, layer, place, along)
        level = changes.mean(own, changes.seen)
        if level.exceeds(_READABLE * np.square(along).sum(axis=1).mean(), _CLEAR_ERRORS):
            # A probe leans on correlated concepts, as donors show. But a donor may be no exact
            # match, and then the row's own reading is the better standard.
            off = min(abs((new - standard)[changes.seen].mean()) for standard in (whole, own))
            found.append((float(1 - off / (2 * level.mean)), study.concepts[place].name))
    return min(found, key=lambda each: each[0], default=(1.0, None))


class CheckedSwap(NamedTuple):
    """A swap's effect and checks. The rest is None if it failed.

    Attributes:
        slack: What the error of its fit adds to the interval of a mean change, [2, outputs].
    """

    effect: Effect
    check: Check
    swap: Swap | None = None
    answers: np.ndarray | None = None
    slack: np.ndarray | None = None

    def refused(self, why: str) -> "CheckedSwap":
        return CheckedSwap(NO_ANSWER, dataclasses.replace(self.check, failure=why))


class Checker:
    """Tests swaps of one concept in one layer. `cut` says if the layer alone settles the output."""

    def __init__(self, changes: Changes, layer: str, cut: bool, rng: np.random.Generator) -> None:
        self._changes, self._study, self._layer, self._rng = changes, changes.study, layer, rng
        layers, self._cut, self._bounds = self._study.layers, cut, DonorBounds(changes)
        order = list(layers.forms)
        later = [name for name in layers.spine if order.index(name) > order.index(layer)]
        self._read = [*reversed(later), layer]
        self._own = self._stored(changes.rows)

    def best(self, candidates: Iterable[Sequence[Swap]]) -> CheckedSwap:
        """Checks the swap that the probes find most exact, among those that are not refuted."""
        tried = []
        for fits in candidates:
            swapped = self._run(self._by(fits[0]), read=True)
            seen = manipulation_check(self._changes, self._read, (self._own, self._whole, swapped))
            dependence = math.nan if seen.failure else self._dependence(swapped)
            failure = seen.failure or (_REFUTED if refuting.refutes(dependence) else None)
            tried.append((failure, seen, dependence, fits, swapped.answers))
            if seen.layer is None or (seen.miss < _NEAR and not failure):
                break
        failure, seen, dependence, fits, answers = min(tried, key=lambda e: (bool(e[0]), e[1].miss))
        moved = self._study.head.distances(self._own.answers, self._whole.answers)
        whole, random = mean_effect(moved, self._changes.groups), self._at_random(fits[0])
        unread = Mean(np.array(np.nan), np.array(np.nan))
        gap = unread if seen.layer is None else self._bounds.gap(answers, self._patched)
        figures = seen.changed, seen.kept, float(gap.mean), random.flips, whole.flips
        check = Check(fits[0].name, seen.layer, *figures, None, dependence)
        allowed = _GAP + _GAP_ERRORS * float(gap.error)
        if not failure and abs(gap.mean) > (
            allowed if seen.miss < _NEAR else min(allowed, _MOST_GAP)
        ):
            failure = f"its decisions are {abs(gap.mean):.0%} off those of rows with the new value"
        if failure:
            return CheckedSwap(NO_ANSWER, check).refused(failure)
        effect, slack = self._effect(fits, answers, gap, random)
        return CheckedSwap(effect, check, fits[0], answers, slack)

    def under(self, swap: Swap, change: Change) -> np.ndarray:
        """The answers with another change of the same rows."""
        return self._run(lambda places: lambda v, mask: swap(v, mask, change.take(places))).answers

    def _dependence(self, swapped: Outcome) -> float:
        study, changes, change = self._study, self._changes, self._changes.change
        concept, place = study.concepts[changes.place], changes.place
        each = zip(study.concepts, study.blocks, strict=True)
        columns = [np.tile(one.ordinal(block[changes.rows]), (2, 1)) for one, block in each]
        old = columns[place]
        columns[place] = concept.ordinal(concept.encode(np.r_[change.source, change.target]))
        layer = np.vstack([one.summaries[self._layer] for one in (self._own, swapped)])
        design = np.vstack([change.before, change.after])
        rest = layer - design @ study.means(self._layer)[0]
        deviation = layer.std(axis=0)
        rest /= np.hypot(deviation, 0.1 * deviation.mean()) + 1e-30
        scores = np.concatenate([self._own.answers, swapped.answers])[:, SCORE]
        old = np.c_[old, old - columns[place]]
        groups = np.tile(changes.groups, 2)
        return refuting.dependence(
            np.hstack(columns), old, scores, rest, groups, self._cut, self._rng
        )

    def _stored(self, rows: np.ndarray) -> Outcome:
        summaries = {name: self._study.summaries[name][rows] for name in self._read}
        return Outcome(self._study.answers[rows], summaries)

    def _run(self, mover: _Mover, among: slice = slice(None), read: bool = False) -> Outcome:
        study, chosen = self._study, np.arange(len(self._changes.rows))[among]
        forms = {name: study.layers.forms[name] for name in self._read if read}
        kept = {name: np.empty((len(chosen), f.width), np.float32) for name, f in forms.items()}

        def visitor(name: str, places: np.ndarray) -> Visitor:
            move = mover(chosen[places]) if name == self._layer else None

            def visit(values: np.ndarray, mask: np.ndarray | None) -> np.ndarray | None:
                new = None if move is None else move(values, mask)
                if name in forms:
                    kept[name][places] = forms[name].summarise(values if new is None else new, mask)
                return new

            return visit

        answers = study.passes.answers(
            study.rows[self._changes.rows[chosen]],
            lambda places: {name: visitor(name, places) for name in {*forms, self._layer}},
        )
        return Outcome(answers, kept)

    def _by(self, swap: Callable[..., np.ndarray]) -> _Mover:
        return lambda places: lambda *layer: swap(*layer, self._changes.change.take(places))

    @functools.cached_property
    def _whole(self) -> Outcome:
        """With all of the layer taken from each row's donor: the most that a swap there can do."""
        if self._cut:
            return self._stored(self._changes.donors)
        study, layer = self._study, self._layer
        donors, tokens = study.rows[self._changes.donors], study.layers.forms[layer].tokens

        def from_donors(places: np.ndarray) -> Visitor:
            theirs, mask, _ = study.passes.capture(donors[places], [layer])
            if tokens:
                return functools.partial(_stretched, theirs[layer], mask)
            return lambda *_: theirs[layer]

        return self._run(from_donors, read=True)

    @property
    def _patched(self) -> np.ndarray | None:
        return None if self._cut else self._whole.answers

    def _at_random(self, swap: Swap) -> Effect:
        """A change of the same size at each token, in a random direction, in half of the rows."""
        tokens, some = self._study.layers.forms[self._layer].tokens, slice(None, None, 2)

        def scattered(values: np.ndarray, mask: np.ndarray | None, change: Change) -> np.ndarray:
            step = np.nan_to_num(swap(values, mask, change) - values)
            step = step.reshape(len(step), step.shape[1] if tokens else 1, -1)
            way = self._rng.standard_normal((len(step), 1, step.shape[2]), np.float32)
            way /= np.linalg.norm(way, axis=2, keepdims=True)
            sizes = np.linalg.norm(step, axis=2, keepdims=True)
            # A match has noise of its own, in directions that the model does read.
            start = swap.placebo(values, mask, change) if isinstance(swap, TokenMatch) else values
            moved = start + (sizes * way).reshape(values.shape)
            return swap.on_grids(values, moved) if isinstance(swap, MeanShift) else moved

        answers = self._run(self._by(scattered), some).answers
        moved = self._study.head.distances(self._own.answers[some], answers)
        return mean_effect(moved, self._changes.groups[some])

    def _effect(
        self, fits: Sequence[Swap], answers: np.ndarray, gap: Mean, random: Effect
    ) -> tuple[Effect, np.ndarray]:
        """The interval has the sampling of rows, the refits' spread, and what the checks left."""
        distances, changes = self._study.head.distances, self._changes
        moved = distances(self._own.answers, answers)
        value = moved.mean(axis=1)
        # Only the changes that real rows support may raise the lower end. Where the layer
        # contradicts a row's labels, a true change could do anything.
        supported = mean_intervals(moved * changes.seen, changes.groups)[:, 1]
        worst = np.where(self._study.agrees[changes.rows][None], moved, MOST[:, None])
        high = mean_intervals(worst, changes.groups)[:, 2]
        differences, shifts = [], []
        for start, refit in enumerate(fits[1:]):
            some = slice(start, None, REFITS)
            again = self._run(self._by(refit), some).answers
            differences.append((distances(self._own.answers[some], again) - moved[:, some]).mean(1))
            shifts.append(np.abs(again - answers[some]).mean(axis=0))
        fitting = student(REFITS) * np.sqrt(np.mean(np.square(differences), axis=0))
        bias = max(abs(float(gap.mean)) - float(gap.error), 0.0) * MOST
        low = value - np.hypot(value - supported, fitting) - bias
        high = value + np.hypot(high - value, fitting) + bias
        # What real rows do not demand, and any such change would cause, may be a side effect.
        demanded = self._bounds.demanded(self._patched) / max(value[0], 1e-12)
        beyond = np.sqrt(np.maximum(np.maximum(low, 0) ** 2 - np.array(random)[:, 0] ** 2, 0))
        sure = np.maximum(beyond, demanded * value)
        effect = as_effect(np.stack([value, np.minimum(low, sure), high], axis=1))
        # The swap's own flips may be its error as far as they are the gap. That error is taken to
        # be as large, in deviations, in every output.
        off = max(min(abs(float(gap.mean)), value[0]), bias[0])
        off = 2 * off * self._study.answers.std(axis=0)
        return effect, student(REFITS) * np.mean(shifts, axis=0) + off


def _stretched(
    theirs: np.ndarray, their_mask: np.ndarray | None, values: np.ndarray, mask: np.ndarray | None
) -> np.ndarray:
    """Other rows' tokens in place of these rows', with some repeated or dropped to fit."""
    values, own = values.copy(), real_tokens(values, mask)
    for row, real in enumerate(real_tokens(theirs, their_mask)):
        places = np.linspace(0, real.sum() - 1, own[row].sum()).round().astype(int)
        values[row, own[row]] = theirs[row, real][places]
    return values
