"""Adds the candidate that the tasks need most, revises the earlier ones, and goes round again."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pij._counting.cells import Cells
from pij._discovery import candidates as making
from pij._discovery.candidates import BLEND, CLUSTER, FEATURE, Candidate
from pij._discovery.clusters import Clusters, taught
from pij._discovery.features import CATEGORY, COORDINATE, NUMBER, Features
from pij._discovery.judge import SIGN, Columns, Judge, screened
from pij._discovery.space import Space
from pij._discovery.splits import SHARP, Splits, is_settled

Chosen = tuple[Candidate, ...]

_MOST_SPLITS, _MOST_OTHERS = 16, 6
_HINTS, _TRIED = 5, 3  # In each round, the directions that are followed and the candidates fitted.
_PRICE = 8.0  # Nats over all rows. One candidate of thousands may gain so much by luck.
# Of what has been found for a task. A smaller gain is the repair of a concept, and not a new one.
_SLIGHT = {CLUSTER: 0.01, FEATURE: 0.04, BLEND: 0.08}
# Of a blend's gain, what a single feature must reach to be taken first. A word or a region is
# worth naming as a part of the whole, and a coordinate only if it is the whole.
_ENOUGH, _ENOUGH_FOR_COORDINATES = 0.3, 0.9
_NEARLY_ALL = 0.85
_FOLDS = 5
_PLAINER = 1.25


class Search:
    """On the search rows alone.

    Args:
        order: Those rows at random, with each group's together.
        grouped: Whether any group has several rows.
        named: The named concepts that are categories.
    """

    def __init__(
        self,
        features: Features,
        judge: Judge,
        order: np.ndarray,
        grouped: bool,
        named: Sequence[Cells],
    ) -> None:
        self.features, self.judge = features, judge
        self._folds = np.array_split(order, _FOLDS) if grouped else []
        self.space = Space(features.vectors)
        self._clusters = Clusters(features.vectors, order)
        self._splits = Splits(self.space, features.vectors, named)
        self._splits.add(self._clusters.unprompted(), taught=False)
        in_table = [term for term in features.terms if term.kind in (CATEGORY, NUMBER)]
        self._columns = making.of_columns(features, in_table)
        self._singles: dict[int, Candidate] = {}
        self._hinted: set[Chosen] = set()
        self._wanted: set[Candidate] = set()  # Each is all that some task needs.

    def run(self) -> Chosen:
        chosen: Chosen = ()
        seen = {chosen}
        for _ in range(2 * _MOST_SPLITS):
            more = self._next(chosen)
            chosen = self._needed((*chosen, *more)) if more else self._revised(chosen)
            if chosen in seen:
                break
            seen.add(chosen)
        return chosen

    def _next(self, chosen: Chosen) -> Chosen:
        splits = sum(c.kind == CLUSTER for c in chosen)
        has_room = len(chosen) - splits < _MOST_OTHERS
        self._follow_hints(chosen)
        pool = [*self._splits.simple * (splits < _MOST_SPLITS), *self._columns * has_room]
        known = [c for c in chosen if c.kind == CLUSTER]
        pool = [c for c in pool if c not in chosen]
        pool = [c for c in pool if c.kind != CLUSTER or not is_settled(c, known, self.judge.rows)]
        contrasts = self.judge.contrasts(_columns(chosen))
        if not contrasts.size:
            return ()
        found = self._best(chosen, _singly(self.judge, contrasts, pool))[0]
        found = found or self._best(chosen, _in_pairs(self.judge, contrasts, pool))[0]
        return found or (self._graded(chosen) if has_room else ())

    def _follow_hints(self, chosen: Chosen) -> None:
        """Looks for clusters in the directions that best predict what is left."""
        if chosen in self._hinted:
            return
        self._hinted.add(chosen)
        contrasts = self.judge.contrasts(_columns(chosen))
        if contrasts.size:
            scores = self.space.regress(contrasts).scores
            best = contrasts[:, _distinct(scores, _strengths(contrasts, scores))].T
            hints = [self._direction(target, np.flatnonzero(target))[0] for target in best]
            self._splits.add([s for hint in hints for s in taught(self.space, hint)], taught=True)
            terms = self._strongest_terms(contrasts)[:2]
            hints += [c.scores for c in terms if c.terms[0].kind == COORDINATE]
            self._splits.add(
                self._clusters.near(np.transpose(hints)) if hints else [], taught=False
            )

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
        return _PLAINER if one in self._columns else 1.0

    def _gain(self, chosen: Chosen, more: Chosen, least: float = 1.0) -> float:
        """Summed over the tasks for which it is more than luck and more than slight."""
        before, added = _columns(chosen), _columns(more)
        gains = self.judge.gains(before, before + added)
        slight = max(_SLIGHT[c.kind] for c in more) * self.judge.gains((), before)
        bar = least * np.maximum(_PRICE * len(more), slight)
        if np.any(gains > bar) and any(c.kind != CLUSTER for c in more):
            before = _columns(chosen, fine=True)
            gains = np.minimum(gains, self.judge.gains(before, before + added))
        return float(gains[gains > bar].sum())

    def _graded(self, chosen: Chosen) -> Chosen:
        """A word, a region or a coordinate, or else a direction that has no gap."""
        contrasts = self.judge.contrasts(_columns(chosen, fine=True))
        if not contrasts.size:
            return ()
        singles = [c for c in self._strongest_terms(contrasts) if c not in chosen]
        single, its_gain = self._best(chosen, ((c,) for c in singles))
        blend, gain = self._best(chosen, self._blends(contrasts))
        alone = single and single[0].terms[0].kind == COORDINATE
        enough = _ENOUGH_FOR_COORDINATES if alone else _ENOUGH
        return single if single and its_gain >= enough * gain else blend

    def _strongest_terms(self, contrasts: np.ndarray) -> list[Candidate]:
        terms = self.features.terms
        if not terms:
            return []
        signs = np.abs(screened(contrasts, self.features.named)).max(axis=0)
        signs *= [term.kind not in (CATEGORY, NUMBER) for term in terms]
        places = [i for i in np.argsort(-signs, kind="stable")[:_HINTS] if signs[i] > SIGN]
        for i in places:
            if i not in self._singles:
                self._singles[i] = making.of_terms(self.features, [terms[i]])
        return [self._singles[i] for i in places]

    def _blends(self, contrasts: np.ndarray) -> Iterator[Chosen]:
        scores = self.space.regress(contrasts).scores
        strengths = _strengths(contrasts, scores)
        for place in (i for i in _distinct(scores, strengths)[:2] if strengths[i] > SIGN):
            # A direction that matters in one context is best fitted to its rows alone.
            target, rows = contrasts[:, place], np.flatnonzero(contrasts[:, place])
            every, weights = self._direction(target, rows)
            for fold in self._folds:  # A row's own group would give its target away.
                every[fold] = self._direction(target, np.setdiff1d(rows, fold))[0][fold]
            if _strengths(target, every) > SIGN:
                yield (making.of_blend(every / every.std(), weights / every.std()),)

    def _direction(self, target: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fitted to those rows: a score for every row, and the weights with their offset."""
        x = self.features.vectors
        if len(rows) < 2:
            return np.zeros(len(x)), np.zeros(x.shape[1] + 1)
        space = self.space if len(rows) == len(x) else Space(x[rows])
        own, coefficients = space.regress(target[rows, None])
        weights = np.append(*space.weights(coefficients))
        every = x @ weights[:-1] + weights[-1]
        every[rows] = own[:, 0]
        return every, weights

    def _needed(self, chosen: Chosen) -> Chosen:
        """Without what the others have made needless, and with blends joined if they can be."""
        chosen = self._joined(chosen)
        for kind in (BLEND, CLUSTER, FEATURE):
            same = (c for c in chosen if c.kind == kind)
            for one in sorted(same, key=lambda c: (c in self._wanted, c.separation)):
                others = _without(chosen, one)
                splits = [c for c in others if c.kind == CLUSTER]
                settled = kind == CLUSTER and is_settled(one, splits, self.judge.rows)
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
            joined = (*others, making.of_blend(both @ mix, weights))
            lost = self.judge.gains(_columns(joined), _columns(chosen))
            if np.all(lost < np.maximum(_PRICE, 0.15 * self.judge.gains((), _columns(chosen)))):
                return joined
        return chosen

    def _revised(self, chosen: Chosen) -> Chosen:
        """Looks again without each in turn. A split that proves to be a compound is taken out."""
        for one in chosen:
            self._follow_hints(others := _without(chosen, one))
            for twin in (
                self._splits.twins(one, self._splits.all)[:1] if one.kind == CLUSTER else ()
            ):
                if twin.separation > 1.2 * one.separation:  # The difference may be a rare factor.
                    self._follow_hints((*others, twin))
        kept = tuple(c for c in chosen if c.kind != CLUSTER or c in self._splits.simple)
        if kept != chosen:
            return kept
        more = self._next(chosen) or self._sufficient(chosen)
        return self._needed((*chosen, *more)) if more else chosen

    def _sufficient(self, chosen: Chosen) -> Chosen:
        """New splits that each serve a task alone.

        "Large sphere" and "large, and no sphere" hold the size between them. A task that needs the
        size alone shows that it is a concept of its own.
        """
        whole, found = self.judge.gains((), _columns(chosen)), []
        for place in np.flatnonzero(whole > _PRICE):
            contrasts = self.judge.contrasts((), place)
            trials = itertools.islice(_singly(self.judge, contrasts, self._splits.simple), _TRIED)
            gains = {c: self.judge.gains((), (c.column,))[place] for (c,) in trials}
            best = max(gains, key=lambda c: gains[c] * self._preference(c), default=None)
            if best is not None and gains[best] > _NEARLY_ALL * whole[place]:
                known = [best] if best in chosen else self._splits.twins(best, [*chosen, *found])
                self._wanted.update(known or [best])
                found += [best] * (not known and best not in found)
        return tuple(found)


def _without(chosen: Chosen, one: Candidate) -> Chosen:
    return tuple(c for c in chosen if c is not one)


def _columns(chosen: Chosen, fine: bool = False) -> Columns:
    return tuple(c.fine if fine else c.column for c in chosen)


def _strengths(contrasts: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """In standard errors, with a sign: a fit that leaves a row out can only err against it."""
    products = contrasts * (scores - scores.mean(axis=0))
    return products.sum(axis=0) / np.sqrt(np.sum(products**2, axis=0) + 1e-30)


def _distinct(scores: np.ndarray, strengths: np.ndarray) -> list[int]:
    """The strongest columns of [n, m] that are not near copies of stronger ones."""
    units = scores / (np.linalg.norm(scores, axis=0) + 1e-30)
    kept: list[int] = []
    for place in np.argsort(-strengths, kind="stable"):
        if len(kept) == _HINTS or strengths[place] < SIGN / 2:
            break
        if np.all(np.abs(units[:, place] @ units[:, kept]) < 0.9):
            kept.append(int(place))
    return kept


def _singly(judge: Judge, contrasts: np.ndarray, pool: Sequence[Candidate]) -> Iterator[Chosen]:
    signs = np.array([judge.sign(contrasts, c.column) for c in pool])
    return ((pool[i],) for i in np.argsort(-signs, kind="stable") if signs[i] > SIGN)


def _in_pairs(judge: Judge, contrasts: np.ndarray, pool: Sequence[Candidate]) -> Iterator[Chosen]:
    """Those that tell nothing one at a time, as the two sides of an XOR."""
    sides = np.array([judge.probes(c.column)[:, 0] for c in pool]).reshape(-1, judge.rows).T
    sides, found = sides - sides.mean(axis=0), []
    for place, one in enumerate(pool[:-1]):
        signs = np.abs(screened(contrasts, sides[:, place + 1 :] * sides[:, [place]])).max(axis=0)
        found += [(sign, (one, c)) for sign, c in zip(signs, pool[place + 1 :], strict=True)]
    return (pair for sign, pair in sorted(found, key=lambda one: -one[0]) if sign > SIGN + 1)
