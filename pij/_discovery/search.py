"""Chooses the codes: each round trains starts that add, drop, split or merge one, and keeps the best.

The moves are those of split-and-merge EM (Ueda et al. 2000). The first codes are independent
components, so that two factors come out apart and not as the blend that one task needs.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit
from tqdm.auto import tqdm

from pij._discovery import bottleneck, heads
from pij._discovery.bottleneck import CODES, TERMS
from pij._discovery.features import CATEGORY, COORDINATE, NUMBER, REGION, WORD, Features, Term
KINDS = (CATEGORY, COORDINATE, NUMBER, REGION, WORD)
from pij._discovery.heads import Head, Task
from pij._stats import pca

O=dict(tail=1.3,force=0,splits=1,s1=8,s2=24)
MOST_CODES = 12
_FOLDS, _ROUNDS, _STARTS = 8, 10, 4
WIDTHS = (32, 128, 384)  # Principal components are padded to one of these, to compile less often.
_COMPONENTS = (8, 16, 48)  # Independent components are sought among so many principal ones.
_PRICE, _GAMMA = 8.0, 0.004  # A code must add so many nats in all, and so many a row.
_SCREENED = 12


@dataclasses.dataclass(frozen=True, eq=False)
class Code:
    """It is 1 where weights·x + offset > 0, with x the components, or else its `term` alone.

    Attributes:
        p, posterior: The chance of a 1 in each searched row, without and with the row's targets.
        clarity: The share of the score's variance that lies between the code's two values.
        has_gap: Whether hardly a row lies between them, as holds for any single feature.
    """

    p: np.ndarray
    posterior: np.ndarray
    weights: np.ndarray | None = None
    offset: float = 0.0
    term: Term | None = None
    clarity: float = 0.0
    has_gap: bool = False


class Model(NamedTuple):
    codes: list[Code]
    heads: list[Head]
    score: float


def _halves(scores: np.ndarray) -> list[Code]:
    """Cuts each column in two by 2-means, starting from its upper tail."""
    scores, share = scores - scores.mean(axis=0), np.full(len(scores), 1 / len(scores), "f")
    upper = scores > scores.std(axis=0)
    for _ in range(8):
        prior = upper.mean(axis=0, dtype="f").clip(1e-4, 1 - 1e-4)
        upper = scores > share @ (scores * upper) / (prior * (1 - prior)) * (0.5 - prior)
    slope, offset, _, has_gap = bottleneck.discriminant(scores, upper.astype("f"), share)
    tails = 4 * (scores / (scores.std(axis=0) + 1e-12) - O["tail"])
    chances = expit(np.where(has_gap, scores * slope + offset, tails)).astype("f")
    return [Code(p, p, has_gap=gap) for p, gap in zip(chances.T, has_gap, strict=True)]


def _independent(x: np.ndarray) -> np.ndarray:
    """Scores by FastICA (Hyvärinen 1999), with a contrast that seeks one heavy tail."""
    white, turn = x / x.std(axis=0), np.random.default_rng(0).normal(size=(x.shape[1],) * 2)
    for _ in range(60):
        left, _, right = np.linalg.svd(turn)
        scores = white @ (turn := (left @ right).astype("f"))
        turn = white.T @ np.maximum(scores - 0.5, 0) - turn * np.sum(scores > 0.5, axis=0)
    return scores


class Search:
    """On the searched rows, of which each group's are together.

    Args:
        x: [rows, width], their principal components.
        named: [atoms, rows], the named concepts.
    """

    def __init__(
        self, x: np.ndarray, features: Features, named: np.ndarray, tasks: Sequence[Task]
    ) -> None:
        self.x, self.features, self.named, self.tasks = x, features, named, tasks
        size = round(160 * 1.5 ** max(np.ceil(np.log(len(x) / _FOLDS / 160) / np.log(1.5)), 0)) + 1
        parts = np.array_split(np.arange(len(x)), _FOLDS)
        self.places = np.concatenate([i * size + np.arange(len(p)) for i, p in enumerate(parts)])
        self.rows, width = _FOLDS * size, min(w for w in WIDTHS if w >= x.shape[1])
        folded = self._padded(np.pad(x, [(0, 0), (0, width - x.shape[1])])).reshape(-1, size, width)
        grams = (folded.mT @ folded).astype(float)
        spectra, axes = (one.astype("f") for one in np.linalg.eigh(grams.sum(0) - grams))
        self.folds = bottleneck.Folds(folded, self._padded(np.ones(len(x))), spectra.clip(0), axes.mT.copy(), folded @ axes)
        most = max(2, *(task.y.shape[1] for task in tasks))
        y = [self._padded(np.pad(t.y, [(0, 0), (0, most - t.y.shape[1])])) for t in tasks]
        known, is_class = [self._padded(t.known) for t in tasks], [t.y.shape[1] > 1 for t in tasks]
        targets = bottleneck.Targets(*map(np.array, (y, known, is_class)))
        noise = np.random.default_rng(0).gumbel(size=(self.rows, 2**CODES)).astype("f")
        self.given = jax.device_put((self.folds, targets, noise))
        sizes = {min(size, x.shape[1]) for size in _COMPONENTS} - {0}
        self.components = [c for size in sorted(sizes) for c in _halves(_independent(x[:, :size]))]
        self.price = max(_PRICE, _GAMMA * len(x))
        self.empty = self._model([], [[()]] * len(tasks))

    def _padded(self, values: np.ndarray) -> np.ndarray:
        padded = np.zeros((self.rows, *values.shape[1:]), np.float32)
        padded[self.places] = values
        return padded

    def run(self) -> list[Code]:
        best = self._trained([self.empty])[0]
        starts = [self._grown(best, self.components, count) for count in (4, CODES)]
        starts.append(self._grown(best, self.components, CODES, (CATEGORY, NUMBER)))
        for turn in tqdm(range(_ROUNDS), "Searching", leave=False, disable=None):
            unlike = {frozenset(start.codes): start for start in starts}
            before = best.score
            tried = sorted(self._trained([*unlike.values()], O["s1"]), key=lambda one: -one.score)
            tried = self._trained(tried[:_STARTS], O["s2"])
            best = max([best, *tried], key=lambda one: one.score)
            if turn and best.score < before + _PRICE / 4:
                break
            starts = [*self._moves(best)]
        return best.codes

    def _atoms(self, codes: Sequence[Code]) -> np.ndarray:
        return np.vstack([self.named, *(code.p for code in codes)])

    def _model(self, codes: list[Code], terms: Sequence[list] = ()) -> Model:
        """With heads that begin from those terms, and without the codes that none of them uses."""
        atoms, first = self._atoms(codes), len(self.named)
        terms = terms or [head.terms for head in self.empty.heads]
        found = [heads.select(t, atoms, own) for t, own in zip(self.tasks, terms, strict=True)]
        used = sorted({i - first for h in found for term in h.terms for i in term if i >= first})
        if len(used) < len(codes):
            return self._model([codes[i] for i in used])
        return Model(codes, found, sum(head.score for head in found))

    def _parents(self, model: Model) -> np.ndarray:
        """[rows, some]: what a new code may join. The first is a constant."""
        atoms = self._atoms(model.codes)
        terms = [term for head in model.heads for term in head.terms if len(term) < 3]
        terms = [*dict.fromkeys([*terms, *((i,) for i in range(len(atoms))[::-1])])]
        return heads.products(atoms - atoms.mean(axis=1, keepdims=True), terms[: 2 * TERMS])

    def _strengths(self, model: Model, parents: np.ndarray, x: np.ndarray) -> np.ndarray:
        """For each column, what it would add over all the tasks."""
        each = (heads.strengths(h.residuals, parents, x - x.mean(axis=0)) for h in model.heads)
        return sum(np.maximum(one.max(axis=0) - 2, 0) for one in each)

    def _grown(self, model: Model, pool: list[Code], count: int, kinds: Sequence[str] = ()) -> Model:
        """With up to so many more codes, from the pool or from single features of those kinds."""
        for _ in range(min(count, MOST_CODES - len(model.codes))):
            parents = self._parents(model)
            offers = [c for c in pool if c not in model.codes] + self._cuts(model, parents, kinds)
            if not offers:
                break
            chances = np.array([code.p for code in offers]).T
            order = np.argsort(-self._strengths(model, parents, chances))
            trials = [[offers[i]] for i in order[:2]]
            # Two that tell nothing one at a time, as in an XOR, can be sought only among a few.
            if plain := [code for code in offers if code.has_gap][:_SCREENED]:
                x = np.array([code.p - code.p.mean() for code in plain]).T
                pairs = [self._strengths(model, parents[:, :8] * one[:, None], x) for one in x.T]
                trials.append([plain[i] for i in {*divmod(int(np.argmax(pairs)), len(plain))}])
            terms = [head.terms for head in model.heads]
            grown = (self._model([*model.codes, *more], terms) for more in trials)
            best = max(grown, key=lambda one: one.score - self.price * len(one.codes))
            if best.score < model.score + self.price / 2 * max(len(best.codes) - len(model.codes), 1):
                break
            model = best
        return model

    def _cuts(self, model: Model, parents: np.ndarray, kinds: Sequence[str]) -> list[Code]:
        """The likeliest single features of those kinds, each at its best threshold."""
        terms, found = [term for term in self.features.terms if term.kind in kinds], []
        x = self.features.at([term.place for term in terms])
        order = np.argsort(-self._strengths(model, parents, x).round(2), kind="stable")
        aims = self._aims(model, parents)
        for i in sorted(order, key=lambda i: terms[i].kind != NUMBER)[: _MOST_CUTS(terms)]:
            rows = np.argsort(x[:, i], kind="stable")
            ranked, below = x[rows, i], np.arange(1, len(x))
            gains = np.max(np.cumsum(aims[rows], axis=0)[:-1] ** 2, axis=1) / below / below[::-1]
            at = np.argmax(gains * (np.diff(ranked) > 0))
            border = (ranked[at] + ranked[at + 1]) / 2
            p = (x[:, i] > border).astype("f")
            found.append(Code(p, p, None, -border, terms[i], 1.0, True))
        return found

    def _aims(self, model: Model, parents: np.ndarray) -> np.ndarray:
        """Standardised products of a residual and a parent, with which a missing code goes."""
        residuals = np.hstack([head.residuals[:, head.residuals.shape[1] == 2 :] for head in model.heads])
        aims = (residuals[:, :, None] * parents[:, None, : max(400 // residuals.shape[1], 1)]).reshape(len(parents), -1)
        return (aims - aims.mean(axis=0)) / (aims.std(axis=0) + 1e-6)

    def _moves(self, model: Model) -> Iterator[Model]:
        codes = model.codes
        aims = self._aims(model, self._parents(model))
        aims = aims[:, np.argsort(-np.sum((aims.T @ self.x / self.x.std(0)) ** 2, 1))[:_SCREENED]]
        scores = np.hstack([s[self.places] for s, _ in self.folds.read(self._padded(aims))])
        yield self._grown(model, _halves(np.hstack([scores, -scores])), 1)
        yield self._grown(model, self.components, 1)
        if O["force"]:
            r = self._aims(model, np.ones((len(self.x), 1), "f"))[:, :1]
            sc = self.folds.read(self._padded(r))[0][0][self.places]
            sc = (sc / sc.std() + r)[:, 0]; sc /= sc.std()
            for sg in (1, -1):
                q = expit(4 * (sg * sc - 1.7)).astype("f")
                yield self._model([*codes, Code(q, q)])
        yield self._grown(model, [], 1, KINDS)
        plain = [code for code in self.components if code.has_gap]
        for code in codes:
            without = self._model([other for other in codes if other is not code])
            if without.score > model.score - 3 * self.price:
                yield without
            for count, kinds in ((1, KINDS), (3, (CATEGORY, NUMBER))):
                other = self._grown(without, plain, count, kinds)
                if other.score > model.score - self.price and not _same(other.codes, codes):
                    yield other
        soft = [code for code in codes if not code.has_gap]
        if soft:
            yield self._model(codes)
        for code in sorted(codes, key=lambda code: code.p.sum())[::-1] if len(soft) < CODES else ():
            if not code.has_gap:
                weights, x = code.posterior / code.posterior.sum(), self.x[:, : _COMPONENTS[-1]]
                x = x - weights @ x
                sides = x @ np.linalg.eigh(x.T * weights @ x).eigenvectors[:, -O["splits"]:] > 0
                for side in sides.T:
                    parts = [Code(code.p * one, code.posterior * one) for one in (side, ~side)]
                    yield self._model([other for other in codes if other is not code] + parts)
        merged = [
            self._model([*(c for c in codes if c not in (a, b)), Code(np.maximum(a.p, b.p), np.maximum(a.posterior, b.posterior))])
            for a, b in itertools.combinations(soft, 2)
        ]
        yield from (m for m in sorted(merged, key=lambda one: -one.score)[:2] if m.score > model.score - 3 * self.price)

    def _trained(self, models: list[Model], steps: int = 12) -> list[Model]:
        found = []
        for first in range(0, len(models), _STARTS):
            some = models[first : first + _STARTS]
            free = [self._free(model) for model in some]
            starts = [self._start(*one) for one in zip(some, free, strict=True)]
            starts += starts[:1] * (_STARTS - len(some))
            fits = jax.device_get(bottleneck.train(*self.given, jax.tree.map(lambda *each: np.stack(each), *starts), steps))
            for i, (model, places) in enumerate(zip(some, free, strict=True)):
                fit, codes = bottleneck.Fit(*(one[i] for one in fits)), [*model.codes]
                for k, place in enumerate(places):
                    codes[place] = Code(
                        expit(fit.logits[self.places, k]), fit.posterior[self.places, k], fit.weights[: self.x.shape[1], k],
                        fit.offsets[k], None, fit.clarity[k], fit.has_gap[k])
                cost = sum(head.cost for head in model.heads) + sum(map(self._cost, codes))
                found.append(Model(codes, model.heads, np.nan_to_num(fit.likelihood - cost, nan=-np.inf)))
        return found

    def _cost(self, code: Code) -> float:
        """Of two sets of codes that explain as much, the one that the rest shows plainly wins."""
        if code.term and code.term.kind not in (CATEGORY, NUMBER):
            return 0.8 * self.price
        return self.price * (min(0.2 + 3 * (1 - code.clarity), 1.0) if code.has_gap else 1.0)

    def _free(self, model: Model) -> list[int]:
        """The codes to train, new ones first. One with a gap is not bent towards the tasks again."""
        codes = model.codes
        new = [i for i, code in enumerate(codes) if code.weights is None and not code.term]
        return [*new, *(i for i, c in enumerate(codes) if not (c.has_gap or i in new))][:CODES]

    def _start(self, model: Model, free: list[int]) -> bottleneck.Start:
        atoms, places = self._atoms(model.codes), [len(self.named) + i for i in free]
        posterior = np.zeros((self.rows, CODES), "f")
        for k, i in enumerate(free):
            posterior[self.places, k] = model.codes[i].posterior
        atoms[places] = 1
        contexts = np.zeros((len(self.tasks), self.rows, TERMS), "f")
        masks = np.zeros((len(self.tasks), TERMS), np.int32)
        for context, mask, (terms, *_) in zip(contexts, masks, model.heads, strict=True):
            context[self.places, : len(terms)] = heads.products(atoms, terms)
            mask[: len(terms)] = [sum(2**k for k, i in enumerate(places) if i in t) for t in terms]
        return bottleneck.Start(posterior, contexts, masks)


def _MOST_CUTS(terms):
    return _SCREENED + sum(t.kind == NUMBER for t in terms)


def _same(these: list[Code], those: list[Code]) -> bool:
    alike = (any(np.mean(abs(a.p - b.p)) < 1e-3 for b in those) for a in these)
    return len(these) == len(those) and all(alike)
