"""Every site's share: screened by gradients, and patched exactly where it may matter.

The screen is attribution patching (Nanda 2023; Syed et al. 2023): a site's change times the
gradient there. It needs one backward pass for all the sites, and fails where the model saturates.
So sites are patched in its order, with a bonus where the gradients at a pair's two ends disagree.
Its errors differ by block, so those seen in a block make that block's other sites suspect too. A
few sites that it passed over are also patched. If those are among the ten largest, or it was far
off, every site is patched.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pij._base.doubt import Doubt
from pij._interventions import positions, sites
from pij._interventions.findings import Finding
from pij._interventions.pairing import Batch, Pairs
from pij._interventions.sites import Circuit, Site
from pij._models.parts import Part
from pij._stats.splits import halves

CHIEF = 10
_WAVE, _AUDITED = 2, 3
_MOST_EXACT = 2000
_MOST_ERROR = 0.5  # Of the screen in the patched sites, over the size of their shares.
_RESTORED, _LARGEST_CIRCUIT = 0.8, 32
_ROUNDING = 1e-4  # Of a negligible change in score.


class _Search:
    """Holds one batch at a time, so that memory does not grow with the pairs.

    Attributes:
        changes: In score, from each site's patch, [sites, pairs].
        exact: Marks the sites whose changes are not the screen's.
    """

    def __init__(self, pairs: Pairs, parts: Sequence[Part]) -> None:
        self._pairs, self._parts, self._last = pairs, parts, None
        study, head = pairs.study, pairs.study.head
        if (lengths := study.passes.x.lengths) is None:  # Such as the patches of a picture.
            model = study.passes.model
            lengths = np.full(study.passes.x.count, model.traced[model.blocks(None)[0]].shape[1])
        self._tokens, lengths = int(lengths.max()), lengths[pairs.before]
        given = positions.usual(lengths) if pairs.given is None else [*pairs.given]
        if far := [
            p for p in given if isinstance(p, int) and not -lengths.max() <= p < lengths.max()
        ]:
            raise ValueError(f"No row has a token {far[0]}: the longest has {lengths.max()}.")
        self.positions: list[positions.Position] = [*given] or [None]
        units = [(part, h) for part in parts for h in (range(part.heads) if part.heads else [None])]
        self.sites = [*itertools.product(units, range(len(self.positions)))]
        self.changes = np.zeros((len(self.sites), len(lengths)), np.float32)
        self._weights, self.whole = (
            np.zeros((len(lengths), len(head.names))),
            np.zeros(len(lengths)),
        )
        self._idle, bend = np.ones(len(self.sites), bool), np.zeros(len(self.sites))
        for places in pairs.places():
            self._last = None
            self._last = batch = pairs.batch(places, parts, self.positions, self._tokens, True)
            weights = self._weights[places] = sites.directions(head, change := pairs.change(batch))
            self.whole[places] = np.sum(weights * change, axis=1)
            outer = sites.for_outputs(weights, batch.reruns.outputs[0])
            there, back = batch.reruns.screen(outer, batch.sources)
            self.changes[:, places] = (there - back).reshape(len(places), -1).T / 2
            bend += (there + back).sum(axis=0).ravel() / (2 * len(lengths))
            self._idle &= ~batch.reruns.differs(batch.sources).ravel()
        self.screened, self.exact = self.changes.mean(axis=1), self._idle.copy()
        self._sizes = np.abs(self.changes).mean(axis=1, dtype=float) + 1e-12
        self._odds = np.abs(self.screened) + np.abs(bend)
        self._blocks = np.array([part.block for (part, _), _ in self.sites])

    def _batches(self) -> Iterator[Batch]:
        first = self._last
        assert first is not None
        start = first.places[0]
        yield first
        del first
        for places in (one for one in self._pairs.places() if one[0] != start):
            self._last = None
            self._last = self._pairs.batch(places, self._parts, self.positions, self._tokens)
            yield self._last

    def joint(self, sets: Sequence[Sequence[int]]) -> np.ndarray:
        """The changes from patching each set of sites, [sets, pairs]."""
        found = np.zeros((len(sets), len(self.whole)))
        for batch in self._batches():
            for number, own in enumerate(sets):
                patches = [(*self.sites[i][0], batch.sources[self.sites[i][1]]) for i in own]
                outputs = batch.reruns.patched(0, patches), batch.reruns.patched(1, patches)
                moved = self._pairs.moved(batch, outputs, self._weights[batch.places])
                found[number, batch.places] = moved
        return found

    def patch(self, chosen: np.ndarray) -> None:
        if len(chosen):
            self.changes[chosen], self.exact[chosen] = self.joint(chosen[:, None].tolist()), True

    def waiting(self) -> np.ndarray:
        """The sites that only the screen has judged, from the largest."""
        order = np.argsort(-self._odds, kind="stable")
        return order[~self.exact[order]]

    def _least_chief(self) -> float:
        """The size that a site must pass to be among the largest, by the best figures so far."""
        sizes = np.sort(np.abs(self.changes.mean(axis=1)))[::-1]
        return sizes[: CHIEF + 1][-1] + 1e-4 * self.whole.mean()

    def is_chief(self, chosen: np.ndarray) -> np.ndarray:
        return np.abs(self.changes[chosen].mean(axis=1)) > self._least_chief()

    def suspects(self) -> np.ndarray:
        """The waiting sites that could be chief, by the screen's worst error in their block."""
        errors = np.abs(self.changes.mean(axis=1) - self.screened) / self._sizes
        worst = np.zeros(self._blocks.max() + 1)
        np.maximum.at(worst, self._blocks, errors)
        reach, waiting = np.abs(self.screened) + worst[self._blocks] * self._sizes, self.waiting()
        return waiting[reach[waiting] > self._least_chief()]

    def is_far_off(self) -> bool:
        real = self.changes[self.exact].mean(axis=1)
        error = np.abs(real - self.screened[self.exact]).sum()
        return bool(error > _MOST_ERROR * np.abs(real).sum() or not self.screened.any())


def add(
    finding: Finding, name: str, pairs: Pairs, parts: Sequence[Part], rng: np.random.Generator
) -> None:
    pairs.study.passes.say(f"Screening the sites of '{name}'")
    search = _Search(pairs, parts)
    if not search.whole.mean() > _ROUNDING * pairs.study.head.negligible.max():
        finding.sites = []  # There is no effect to share out.
        return
    pairs.study.passes.say(f"Patching the leading sites of '{name}'")
    leaders, others = np.split(search.waiting(), [CHIEF + _WAVE])
    # A site that moves single pairs much is the likeliest to have been misjudged.
    odds = np.abs(search.changes[others]).mean(axis=1, dtype=float) + 1e-12
    audited = others[np.argsort(rng.exponential(size=len(others)) / odds)[:_AUDITED]]
    search.patch(np.r_[leaders, audited])
    wave, failed = leaders[CHIEF:], search.is_far_off() or bool(search.is_chief(audited).any())
    patched = 0
    while not failed and len(waiting := search.waiting()):
        goes_on = search.is_chief(wave).any()
        if not len(wave := (waiting if goes_on else search.suspects())[:_WAVE]):
            break
        search.patch(wave)
        failed = (patched := patched + len(wave)) > _MOST_EXACT
    if failed:
        pairs.study.passes.say(f"The screen failed, so patching every site of '{name}'")
        search.patch(search.waiting()[:_MOST_EXACT])
    if failed and len(search.waiting()):
        message = (
            f"Gradients misjudged the sites of '{name}', and there are too many to patch each. "
            "Trust only the exact ones, or give fewer positions."
        )
        finding.doubts.append(Doubt("screen_failed", message))
    each = zip(search.sites, sites.shares(search.changes, search.whole, pairs.groups), strict=True)
    found = [
        Site(part.layer, part.kind, part.block, head, search.positions[place], share, bool(exact))
        for (((part, head), place), share), exact in zip(each, search.exact, strict=True)
    ]
    finding.sites = sites.ranked(found)
    pairs.study.passes.say(f"Patching sets of the sites of '{name}'")
    finding.circuit = _circuit(search, found, pairs.groups)


def _circuit(search: _Search, found: list[Site], groups: np.ndarray) -> Circuit | None:
    """Starts from as many leading sites as would do if shares added up, and bisects from there."""
    choosing = halves(groups)
    means = search.changes[:, choosing].mean(axis=1)
    order = np.argsort(-means, kind="stable")[: min(np.sum(means > 0), _LARGEST_CIRCUIT)].tolist()
    if not order or len(np.unique(groups[~choosing])) < 2:
        return None
    tried = {1: search.changes[order[0]]} if search.exact[order[0]] else {}

    def restored(count: int) -> float:
        if count not in tried:
            tried[count] = search.joint([order[:count]])[0]
        return tried[count][choosing].sum() / search.whole[choosing].sum()

    sums = np.cumsum(means[order]) / search.whole[choosing].mean()
    low, high, stride = 0, min(int(np.searchsorted(sums, _RESTORED)) + 1, len(order)), 1
    while restored(high) < _RESTORED and high < len(order):
        low, high, stride = high, min(high + stride, len(order)), 2 * stride
    middle = high - 1
    while restored(high) >= _RESTORED and high - low > 1:
        low, high = (low, middle) if restored(middle) >= _RESTORED else (middle, high)
        middle = (low + high) // 2
    high = high if restored(high) >= _RESTORED else max(tried, key=restored)
    (share,) = sites.shares(
        tried[high][None, ~choosing], search.whole[~choosing], groups[~choosing]
    )
    return Circuit([found[site] for site in order[:high]], share)
