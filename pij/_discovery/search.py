"""Adds the candidate that the tasks need most, revises the earlier ones, and goes round again."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pij._discovery.candidates import BLEND, CLUSTER, FEATURE, SHARP, Candidate, Proposals
from pij._discovery.features import COORDINATE
from pij._discovery.judge import SIGN, Columns, Judge, screened

Chosen = tuple[Candidate, ...]

_MOST_SPLITS, _MOST_OTHERS = 16, 6
_TRIED = 3  # Candidates of each kind that are fitted in a round.
_PRICE = 8.0  # Nats over all rows. One candidate of thousands may gain so much by luck.
# Of what has been found for a task. A smaller gain is the repair of a concept, and not a new one.
_SLIGHT = {CLUSTER: 0.01, FEATURE: 0.04, BLEND: 0.08}
# Of a blend's gain, what a single feature must reach to be taken first. A word or a region is
# worth naming as a part of the whole, and a coordinate only if it is the whole.
_ENOUGH, _ENOUGH_FOR_COORDINATES = 0.3, 0.9
_SETTLED = 0.07  # A split that the others fix but for so much is theirs already.
_NEARLY_ALL = 0.85  # Of a task's gain.
_PLAINER = 1.25  # A table's column needs no description, so its gain counts for so much more.


class Search:
    """On the search rows alone."""

    def __init__(self, proposals: Proposals, judge: Judge) -> None:
        self.proposals, self.judge, self._splits = proposals, judge, proposals.splits
        self._joins = 1 + len(judge.tasks)  # Still allowed. Each fits the same rows once more.
        self._hinted: set[Chosen] = set()
        self._wanted: set[Candidate] = set()  # Each is all that some task needs.

    def run(self) -> Chosen:
        """Until a round brings nothing new."""
        chosen: Chosen = ()
        seen = {chosen}
        for _ in range(2 * _MOST_SPLITS):
            more = self._next(chosen)
            chosen = self._needed((*chosen, *more)) if more else chosen
            if chosen in seen and (chosen := self._revised(chosen)) in seen:
                break
            seen.add(chosen)
        return chosen

    def _next(self, chosen: Chosen) -> Chosen:
        splits = sum(c.kind == CLUSTER for c in chosen)
        has_room = len(chosen) - splits < _MOST_OTHERS
        self._follow_hints(chosen)
        simple = self._splits.simple if splits < _MOST_SPLITS else []
        pool = [c for c in simple + (self.proposals.columns if has_room else []) if c not in chosen]
        pool = [c for c in pool if c.kind != CLUSTER or c.unsettled(chosen) > _SETTLED]
        contrasts = self.judge.contrasts(_columns(chosen))
        found = self._best(chosen, _singly(self.judge, contrasts, pool))[0]
        found = found or self._best(chosen, _in_pairs(self.judge, contrasts, pool))[0]
        return found or (self._graded(chosen) if has_room else ())

    def _follow_hints(self, chosen: Chosen) -> None:
        if chosen not in self._hinted:
            self._hinted.add(chosen)
            self.proposals.follow(self.judge.contrasts(_columns(chosen)))

    def _best(self, chosen: Chosen, trials: Iterator[Chosen]) -> tuple[Chosen, float]:
        best: tuple[Chosen, float] = ((), 0.0)
        for trial in itertools.islice(trials, _TRIED):
            gain = self._gain(chosen, trial) * min(map(self._preference, trial))
            best = max(best, (trial, gain), key=lambda pair: pair[1])
        return best

    def _preference(self, one: Candidate) -> float:
        """Of two that gain about as much, a table's column goes first, and then the sharper gap."""
        if one.kind == CLUSTER:
            return (one.separation / SHARP) ** 0.25
        return _PLAINER if one in self.proposals.columns else 1.0

    def _gain(self, chosen: Chosen, more: Chosen, least: float = 1.0) -> float:
        """Summed over the tasks for which it is more than luck and more than slight."""
        before, added = _columns(chosen), _columns(more)
        gains = self.judge.gains(before, before + added)
        kinds = [FEATURE if _may_repair(c, chosen) else c.kind for c in more]
        slight = max(_SLIGHT[kind] for kind in kinds) * self.judge.gains((), before)
        bar = least * np.maximum(_PRICE * len(more), slight)
        if np.any(gains > bar) and {*kinds} != {CLUSTER}:
            before = _columns(chosen, fine=True)
            gains = np.minimum(gains, self.judge.gains(before, before + added))
        return float(gains[gains > bar].sum())

    def _graded(self, chosen: Chosen) -> Chosen:
        """A word, a region or a coordinate, or else a direction that has no gap."""
        contrasts = self.judge.contrasts(_columns(chosen, fine=True))
        singles = [c for c in self.proposals.singles(contrasts) if c not in chosen]
        single, its_gain = self._best(chosen, ((c,) for c in singles))
        blends = self.proposals.blends(contrasts) if self._joins else ()
        blend, gain = self._best(chosen, ((c,) for c in blends))
        alone = single and single[0].terms[0].kind == COORDINATE
        enough = _ENOUGH_FOR_COORDINATES if alone else _ENOUGH
        return single if single and its_gain >= enough * gain else blend

    def _needed(self, chosen: Chosen) -> Chosen:
        """Without what the others have made needless, and with blends joined if they can be."""
        chosen = self._joined(chosen)
        for kind in (BLEND, CLUSTER, FEATURE):
            same = (c for c in chosen if c.kind == kind)
            for one in sorted(same, key=lambda c: (c in self._wanted, c.separation)):
                others = _without(chosen, one)
                peers = [c for c in others if c in self._wanted or one not in self._wanted]
                settled = kind == CLUSTER and one.unsettled(peers) <= _SETTLED
                # Half the bar for coming in, or one could come and go for ever.
                if others and (settled or not self._gain(others, (one,), least=0.5)):
                    chosen = others
        return chosen

    def _joined(self, chosen: Chosen) -> Chosen:
        """Two blends that the tasks need only in one proportion are one."""
        new = chosen[-1]
        for old in (c for c in chosen[:-1] if c.kind == new.kind == BLEND):
            others = _without(chosen[:-1], old)
            both = np.column_stack([old.scores, new.scores])
            contrasts = self.judge.contrasts(_columns(others, fine=True))
            fitted = np.linalg.lstsq(both - both.mean(axis=0), contrasts)[0]
            mix = np.linalg.svd(fitted * np.linalg.norm(both @ fitted, axis=0) ** 2).U[:, 0]
            mix /= np.std(both @ mix)
            weights = mix @ np.array([old.weights, new.weights])
            joined = (*others, Candidate.of_blend(both @ mix, weights))
            lost = self.judge.gains(_columns(joined), _columns(chosen))
            if np.all(lost < np.maximum(_PRICE, 0.15 * self.judge.gains((), _columns(chosen)))):
                self._joins -= 1
                return joined
        return chosen

    def _revised(self, chosen: Chosen) -> Chosen:
        """Looks again without each in turn. A split that proves to be a compound is taken out."""
        for one in chosen:
            self._follow_hints(others := _without(chosen, one))
            twins = self._splits.twins(one, self._splits.all) if one.kind == CLUSTER else []
            if twins and twins[0].separation > 1.2 * one.separation:
                self._follow_hints((*others, twins[0]))  # The difference may be a rare factor.
        kept = tuple(c for c in chosen if c.kind != CLUSTER or c in self._splits.simple)
        if kept != chosen:
            return kept
        more = self._next(chosen) or self._sufficient(chosen)
        return self._needed((*chosen, *more)) if more else chosen

    def _sufficient(self, chosen: Chosen) -> Chosen:
        """New splits that each serve a task alone, and hold nothing that the chosen ones lack.

        "Large sphere" and "large, and no sphere" hold the size between them. A task that needs the
        size alone shows that it is a concept of its own.
        """
        whole, found = self.judge.gains((), _columns(chosen)), list[Candidate]()
        pool = [c for c in self._splits.simple if c.unsettled(chosen) < 2 * _SETTLED]
        for place in np.flatnonzero(whole > 3 * _PRICE).tolist():
            contrasts = self.judge.contrasts((), place)
            trials = itertools.islice(_singly(self.judge, contrasts, pool), _TRIED)
            gains = {c: self.judge.gains((), (c.column,))[place] for (c,) in trials}
            best = max(gains, key=lambda c: gains[c] * self._preference(c), default=None)
            if best is not None and gains[best] > _NEARLY_ALL * whole[place]:
                same = [best] if best in chosen else self._splits.twins(best, [*chosen, *found])
                self._wanted.update(same or [best])
                found += [] if same or best in found else [best]
        return tuple(found)


def _may_repair(one: Candidate, chosen: Chosen) -> bool:
    """Whether a split may only mend the others' errors: it is dull, or much like them.

    A further level along the direction of one of them is no such thing.
    """
    if one.kind != CLUSTER or (one.separation > SHARP / 2 and one.unsettled(chosen) > 0.5):
        return False
    splits = (c for c in chosen if c.kind == CLUSTER)
    return all(abs(np.corrcoef(one.scores, c.scores)[0, 1]) < 0.95 for c in splits)


def _without(chosen: Chosen, one: Candidate) -> Chosen:
    return tuple(c for c in chosen if c is not one)


def _columns(chosen: Chosen, fine: bool = False) -> Columns:
    return tuple(c.fine if fine else c.column for c in chosen)


def _singly(judge: Judge, contrasts: np.ndarray, pool: Sequence[Candidate]) -> Iterator[Chosen]:
    signs = np.array([judge.sign(contrasts, c.column) for c in pool])
    return ((pool[i],) for i in np.argsort(-signs, kind="stable") if signs[i] > SIGN)


def _in_pairs(judge: Judge, contrasts: np.ndarray, pool: Sequence[Candidate]) -> Iterator[Chosen]:
    """Those that tell nothing one at a time, as the two sides of an XOR."""
    sides = np.array([judge.probes(c.column)[:, 0] for c in pool]).reshape(-1, judge.rows).T
    sides, found = sides - sides.mean(axis=0), []
    for place, one in enumerate(pool[:-1]):
        products = sides[:, place + 1 :] * sides[:, [place]]
        signs = np.abs(screened(contrasts, products)).max(axis=0, initial=0)
        found += [(sign, (one, c)) for sign, c in zip(signs, pool[place + 1 :], strict=True)]
    return (pair for sign, pair in sorted(found, key=lambda one: -one[0]) if sign > SIGN + 1)
