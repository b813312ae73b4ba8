"""Chooses the codes. Each round trains starts that add, drop, split or merge, and keeps the best.

The moves are those of split-and-merge EM (Ueda et al. 2000). The first codes are independent
components, so that two factors come out apart, and not as the blend that one task needs.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit
from tqdm.auto import tqdm

from pij._discovery import bottleneck, heads
from pij._discovery.bottleneck import CODES, TERMS
from pij._discovery.features import CATEGORY, KINDS, NUMBER, WORD, Condition, Features, correlations
from pij._discovery.heads import Task
from pij._discovery.training import Code, Model, Trainer
from pij._stats import pca

_MOST_CODES, _ROUNDS, _FINALISTS, _SCREENED = 12, 10, 4, 12
_STEPS = (8, 24)  # Of EM, for every start and then for the best few.
_COMPONENTS = (8, 16, 48)  # Independent components are sought among so many principal ones.
_PRICE, _GAMMA = 11.0, 0.004  # A code must add so many nats in all, and so many a row.
_STRATA = 3
_SAME = 0.98  # A correlation.
_COLUMNS = (CATEGORY, NUMBER)


def _standard(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-12)


def _tails(scores: np.ndarray) -> list[Code]:
    """The upper tail of each column, or its upper cluster if 2-means finds a gap."""
    scores, share = _standard(scores), np.full(len(scores), 1 / len(scores), "f")
    upper = scores > 1
    for _ in range(8):
        slope, offset, _, has_gap = bottleneck.discriminant(scores, upper.astype("f"), share)
        upper = scores * slope + offset > 0
    chances = expit(np.where(has_gap, scores * slope + offset, 4 * (scores - 1.3))).astype("f")
    return [Code(p, p, gap) for p, gap in zip(chances.T, has_gap, strict=True)]


def _independent(x: np.ndarray, one_sided: bool, rows: Any = slice(None)) -> list[Code]:
    """By FastICA (Hyvärinen 1999) on some rows, with log cosh or a contrast that seeks one tail."""
    if isinstance(rows, slice):
        x = _standard(x)  # Principal components need no more to be white.
    else:
        x = (x := x - x[rows].mean(axis=0)) @ pca.whitener(x[rows], x.shape[1])
    white, turn = x[rows], np.random.default_rng(0).normal(size=(x.shape[1],) * 2)
    for _ in range(60):
        left, _, right = np.linalg.svd(turn)
        scores = white @ (unmixing := (left @ right).astype("f"))
        bent = np.maximum(scores - 0.5, 0) if one_sided else np.tanh(scores)
        turn = white.T @ bent - unmixing * np.sum(bent > 0 if one_sided else 1 - bent**2, axis=0)
    return _tails(x @ unmixing)


def _either(a: Code, b: Code) -> Code:
    return Code(np.maximum(a.p, b.p), np.maximum(a.posterior, b.posterior))


class Search:
    """On the searched rows alone, of which x are the principal components."""

    def __init__(self, x: np.ndarray, features: Features, tasks: Sequence[Task], trainer: Trainer):
        self.x, self.features, self.tasks, self.trainer = x, features, tasks, trainer
        sizes = sorted({min(size, x.shape[1]) for size in _COMPONENTS})
        tails = [code for size in sizes for code in _independent(x[:, :size], True)]
        halves = [code for size in sizes[:2] for code in _independent(x[:, :size], False)]
        # A factor that goes with a named concept is independent of it only within one value.
        flags = (atom > 0 for atom in trainer.named if {*np.unique(atom)} == {0, 1})
        for rows in sorted(flags, key=lambda flag: -flag.std())[:_STRATA]:
            halves += _independent(
                x[:, : sizes[:2][-1]], True, rows if rows.mean() > 0.5 else ~rows
            )
        self.plain = [code for code in (*halves, *tails) if code.has_gap]
        self.components = [*self.plain, *(code for code in tails if not code.has_gap)]
        self.targets = np.column_stack([task.y[:, -1] for task in tasks])
        self.price = max(_PRICE, _GAMMA * len(x))
        self.empty = self._model([], [[()]] * len(tasks))

    def run(self) -> list[Code]:
        best = self.empty
        starts = [self._grown(best, self.components, count) for count in (4, CODES)]
        starts.append(self._grown(best, self.plain, CODES, _COLUMNS))
        starts += [self._grown(best, self._directed(best), CODES)] if self.tasks[1:] else []
        for turn in tqdm(range(_ROUNDS), "Searching", leave=False, disable=None):
            tried = self._trained([*{frozenset(m.codes): m for m in starts}.values()], _STEPS[0])
            least = max((one.score for one in tried), default=0) - 5 * self.price
            close = [self._model(one.codes) for one in tried[:_FINALISTS] if one.score > least]
            tried = self._trained(close, _STEPS[1])
            before, best = best, max([best, *tried], key=lambda one: one.score)
            if turn and best.score < before.score + _PRICE / 4:
                break
            starts = [*self._moves(best)]
        return [self._plainest(code) for code in self.trainer.cross_fitted(best, _STEPS[1])]

    def _plainest(self, code: Code) -> Code:
        """A cluster that is one word or category is read from that alone."""
        flags = [term for term in self.features.terms if term.kind in (WORD, CATEGORY)]
        x = self.features.values[:, [term.place for term in flags]]
        alike = correlations(x, code.p > 0.5)
        if code.condition or alike.max(initial=0) < _SAME:
            return code
        best = np.argmax(alike)
        return Code(x[:, best], x[:, best], True, Condition(flags[best], 0.5))

    def _trained(self, models: list[Model], steps: int) -> list[Model]:
        """The best first. Of two that explain as much, the one that the rest shows plainly wins."""

        def cost(code: Code) -> float:
            if code.condition:
                return 0.1 if code.condition.term.kind in _COLUMNS else 0.8
            if correlations(self.targets, code.p).max() > _SAME:
                return 2.0  # A copy of a target explains nothing.
            return 0.1 if code.has_gap else 1.0

        found = [
            Model(codes, own, score - sum(h.cost for h in own) - self.price * sum(map(cost, codes)))
            for codes, own, score in self.trainer.train(models, steps)
        ]
        return sorted(found, key=lambda one: -one.score)

    def _model(self, codes: list[Code], terms: Sequence[list[heads.Product]] = ()) -> Model:
        """With heads that begin from those terms, and without the codes that none of them uses."""
        atoms, first = self.trainer.atoms(codes), len(self.trainer.named)
        terms = terms or [head.terms for head in self.empty.heads]
        found = [heads.select(t, atoms, own) for t, own in zip(self.tasks, terms, strict=True)]
        used = sorted({i - first for h in found for term in h.terms for i in term if i >= first})
        if len(used) < len(codes):
            return self._model([codes[i] for i in used])
        return Model(codes, found, sum(head.score for head in found))

    def _parents(self, model: Model) -> np.ndarray:
        """[rows, some]: what a new code may be multiplied by. The first is a constant."""
        atoms = self.trainer.atoms(model.codes)
        terms = [term for head in model.heads for term in head.terms if len(term) < 3]
        terms = [*dict.fromkeys([*terms, *((i,) for i in range(len(atoms))[::-1])])]
        return heads.products(atoms - atoms.mean(axis=1, keepdims=True), terms[: 2 * TERMS])

    def _strengths(self, model: Model, parents: np.ndarray, x: np.ndarray) -> np.ndarray:
        """For each column, about what it would add over all the tasks."""
        x = x - x.mean(axis=0)
        each = [heads.strengths(head.residuals, parents, x).max(axis=0) for head in model.heads]
        return np.maximum(np.array(each) - 2, 0).sum(axis=0)

    def _aims(self, model: Model) -> np.ndarray:
        """[rows, some]: products of a residual and a parent, with which a missing code goes."""
        left = np.hstack([h.residuals[:, int(h.residuals.shape[1] == 2) :] for h in model.heads])
        parents = self._parents(model)[:, : max(200 // left.shape[1], 1)]
        return _standard((parents[:, :, None] * left[:, None]).reshape(len(left), -1))

    def _directed(self, model: Model) -> list[Code]:
        """Both tails of the directions that best predict the tasks, or what the model leaves."""
        aims = self._aims(model)
        likely = np.argsort(-np.sum((aims.T @ _standard(self.x)) ** 2, axis=1))[: 2 * _SCREENED]
        scores = self.trainer.predict(np.c_[aims[:, likely], self.targets])
        return _tails(np.hstack([scores, -scores]))

    def _cuts(self, model: Model, kinds: Sequence[str]) -> list[Code]:
        """Each column of numbers and the likeliest other features, at their best thresholds."""
        terms, found = [term for term in self.features.terms if term.kind in kinds], []
        if not terms:
            return []
        x, aims = self.features.values[:, [term.place for term in terms]], self._aims(model)
        order = np.argsort(-self._strengths(model, self._parents(model), x).round(2), kind="stable")
        for i in (i for rank, i in enumerate(order) if rank < _SCREENED or terms[i].kind == NUMBER):
            condition = Condition.best(terms[i], self.features.values, aims)[1]
            p = condition.holds(self.features.values).astype("f")
            found.append(Code(p, p, True, condition))
        return found

    def _grown(
        self, model: Model, pool: list[Code], count: int, kinds: Sequence[str] = ()
    ) -> Model:
        """With up to so many more codes, from the pool or from single features of those kinds."""
        for _ in range(min(count, _MOST_CODES - len(model.codes))):
            offers, parents = [*self._cuts(model, kinds), *pool], self._parents(model)
            if not offers:
                break
            strengths = self._strengths(model, parents, np.array([code.p for code in offers]).T)
            trials = [[offers[i]] for i in np.argsort(-strengths.round(2), kind="stable")[:2]]
            # Two that tell nothing one at a time, as in an XOR, can be sought only among a few.
            if plain := [code for code in offers if code.has_gap][:_SCREENED]:
                x = np.array([code.p - code.p.mean() for code in plain]).T
                pairs = [self._strengths(model, parents[:, :8] * one[:, None], x) for one in x.T]
                trials.append([plain[i] for i in {*divmod(int(np.argmax(pairs)), len(plain))}])
            terms = [head.terms for head in model.heads]
            grown = (self._model([*model.codes, *more], terms) for more in trials)
            best = max(grown, key=lambda one: one.score - self.price * len(one.codes))
            added = max(len(best.codes) - len(model.codes), 1)
            if best.score < model.score + added * self.price / 2:  # Training will add to that.
                break
            model = best
        return model

    def _moves(self, trained: Model) -> Iterator[Model]:
        def swapped(old: Sequence[Code], *new: Code) -> Model:
            return self._model([*(code for code in model.codes if code not in old), *new])

        yield (model := self._model(trained.codes))
        aims, soft = self._aims(model), [code for code in model.codes if not code.has_gap]
        yield self._grown(model, self._directed(model), 1)
        yield self._grown(model, self.components, 1)
        yield self._grown(model, [], 1, KINDS)
        if soft:
            bare = swapped(soft)
            yield self._grown(bare, self._directed(bare), len(soft))
        near = model.score - 3 * self.price
        for code in model.codes:
            without = swapped([code])
            others = [self._grown(without, self.plain, *one) for one in ((1, KINDS), (3, _COLUMNS))]
            for other in (one for one in (without, *others) if one.score > near):
                if not any(np.mean(abs(one.p - code.p)) < 1e-3 for one in other.codes[-1:]):
                    yield other
        merged = (swapped(pair, _either(*pair)) for pair in itertools.combinations(soft, 2))
        yield from sorted((one for one in merged if one.score > near), key=lambda m: -m.score)[:2]
        if 0 < len(soft) < CODES and len(model.codes) < _MOST_CODES:
            # A rare concept shows in the largest residuals before any reader can find it.
            extreme = _standard(_standard(self.trainer.predict(aims[:, :1])[:, 0]) + aims[:, 0])
            for p in expit(4 * (np.array([extreme, -extreme]) - 1.7)):
                yield swapped([], Code(p, p))
            for code in soft:
                for side in self._sides(code):
                    parts = (Code(code.p * one, code.posterior * one) for one in (side, 1 - side))
                    yield swapped([code], *parts)

    def _sides(self, code: Code) -> list[np.ndarray]:
        """Ways to split a code's rows: along their main axis, or by a component within them."""
        weights, x = code.posterior / code.posterior.sum(), self.x[:, : _COMPONENTS[-1]]
        x = x - weights @ x
        parts = np.array([one.p for one in self.components])
        share, within = parts @ weights, parts @ code.posterior / parts.sum(axis=1)
        best = parts[np.argsort(-within * share * (1 - share) ** 2)[:3]]
        return [(x @ np.linalg.eigh(x.T * weights @ x)[1][:, -1] > 0).astype("f"), *best]
