"""Chooses the codes. Each round trains starts that add, drop, split or merge, and keeps the best.

The moves are those of split-and-merge EM (Ueda et al. 2000). A model's score is its cross-fitted
log-likelihood, less the cost of its heads' terms and of its codes.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit
from tqdm.auto import tqdm

from pij._discovery import heads, starts
from pij._discovery.bottleneck import CODES, TERMS
from pij._discovery.features import (
    CATEGORY,
    NUMBER,
    REGION,
    WORD,
    Condition,
    Features,
    correlations,
)
from pij._discovery.starts import standard
from pij._discovery.training import Code, Model, Trainer
from pij.information import entropy

# The price of a nat of the codes' rate, and of each nat that they hold twice. The second, their
# total correlation (Watanabe 1960), makes "large" and "cube" cheaper than "large" and "large cube".
GAMMA, BETA = 0.005, 0.05
_MOST_CODES, _ROUNDS, _FINALISTS, _SCREENED = 12, 10, 4, 12
_BRIEF, _FULL = 8, 24  # Steps of EM, for every start and then for the finalists.
_MOOT = 0.25  # Of a blend's mean doubt. With less in some rows, its doubt lies in the others.
SAME = 0.98  # A correlation.
_COLUMNS = (CATEGORY, NUMBER)
_NAMED, _CUT = (WORD, *_COLUMNS), (WORD, REGION, *_COLUMNS)


class Search:
    """On the searched rows, of which x are the principal components. `every` has all the rows'."""

    def __init__(self, x: np.ndarray, every: np.ndarray, features: Features, trainer: Trainer):
        self.x, self.features, self.trainer, self.tasks = x, features, trainer, trainer.tasks
        self.components = starts.independent(x, every, trainer.named)
        self.clusters = [code for code in self.components if code.has_gap] + starts.gaps(features)
        self.targets = np.column_stack([task.y[:, -1] for task in self.tasks])
        self.choice = np.log(features.values.shape[1] + 1)
        self.margin = 3 * (self.choice + 2 * GAMMA * len(x))  # What training may yet gain.
        self.base = self._model([], [[()]] * len(self.tasks))  # Its codes are in every model.

    def run(self) -> Model:
        is_decision = len(self.tasks) == 1 and self.tasks[0].y.shape[1] > 1
        return self._plain_first() if is_decision else self._searched()

    def _plain_first(self) -> Model:
        """For a lone class. One blend can stand for all of its causes, and would hide them.

        So plain codes are found first, and stay. The others are then little more than a prediction
        of what those leave, and are kept only if that is the larger part.
        """

        def plain(model: Model) -> Model:
            regions = [c for c in model.codes if c.condition and c.condition.term.kind == REGION]
            gapless = {*regions} - {*self.clusters}
            return self._model([c for c in model.codes if c.has_gap and c not in gapless])

        nothing, first = self.base.score, self._grown(self.base, self.clusters, CODES, _NAMED)
        self.base = plain(self._trained([first], _FULL)[0])
        bare = plain(best := self._searched())
        return best if best.score - bare.score > bare.score - nothing else bare

    def _searched(self) -> Model:
        best = self.base
        offers = [self._grown(best, self.components, count) for count in (4, CODES)]
        offers.append(self._grown(best, self.clusters, CODES, _COLUMNS))
        if len(self.tasks) > 1:
            offers.append(self._grown(best, self._directed(best), CODES))
        for turn in tqdm(range(_ROUNDS), "Searching", leave=False, disable=None):
            tried = self._trained([*{frozenset(m.codes): m for m in offers}.values()], _BRIEF)
            close = [one for one in tried[:_FINALISTS] if one.score > tried[0].score - self.margin]
            tried = self._trained([self._model(one.codes) for one in close], _FULL)
            before, best = best, max([best, *tried], key=lambda one: one.score)
            if turn and best.score < before.score + 1:
                break
            offers = [*self._moves(best)]
        return self._completed(best)

    def _completed(self, model: Model) -> Model:
        """Turns a blend into a cluster, if it is unsure only where another code makes it moot.

        The third value of a concept shows so: the tasks say nothing of its code where the second
        value's holds. It is then started again as 0 there.
        """
        for blend, other in itertools.permutations(model.codes, 2):
            doubt = blend.p * (1 - blend.p)
            for kept in (1 - other.p, other.p) if other.has_gap and not blend.has_gap else ():
                if doubt @ kept < _MOOT * doubt.sum() * kept.mean():
                    start = Code(blend.p * kept, blend.posterior * kept)
                    codes = [start if code is blend else code for code in model.codes]
                    (tried,) = self._trained([self._model(codes)], _FULL)
                    gaps = [sum(code.has_gap for code in one.codes) for one in (tried, model)]
                    if gaps[0] > gaps[1] and tried.score > model.score - self.margin:
                        return self._completed(tried)
        return model

    def _cost(self, codes: list[Code]) -> float:
        """In nats: their rate, and what their choice may gain by chance.

        A cluster shows without the targets. Any other code is chosen among all the features
        (Foster and George 1994).
        """
        bits = np.array([code.p > 0.5 for code in codes], int).reshape(-1, len(self.x))
        rate = sum(entropy(np.bincount(one)) for one in bits)
        repeated = rate - entropy(np.bincount(2 ** np.arange(len(bits)) @ bits))
        cost = len(self.x) * float(GAMMA * rate + BETA * repeated)
        cost += self.choice * sum(bool(code.condition or not code.has_gap) for code in codes)
        # A copy of a target explains nothing, unless it is a cluster that other tasks can share.
        lines = (c.p for c in codes if not (c.condition or (c.has_gap and len(self.tasks) > 1)))
        return cost + self.margin * sum(correlations(self.targets, p).max() > SAME for p in lines)

    def _trained(self, models: list[Model], steps: int) -> list[Model]:
        """The best first."""
        found = [m.less(self._cost(m.codes)) for m in self.trainer.train(models, steps)]
        return sorted(found, key=lambda one: -one.score)

    def _model(self, codes: list[Code], terms: Sequence[list[heads.Product]] = ()) -> Model:
        """With heads that begin from those terms, and without the codes that none of them uses."""
        atoms, first = self.trainer.atoms(codes), len(self.trainer.named)
        terms = terms or [head.terms for head in self.base.heads]
        found = [heads.select(t, atoms, own) for t, own in zip(self.tasks, terms, strict=True)]
        used = sorted({i - first for h in found for term in h.terms for i in term if i >= first})
        if len(used) < len(codes):
            return self._model([codes[i] for i in used])
        return Model(codes, found, sum(head.score for head in found) - self._cost(codes))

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
        return np.maximum(np.array(each) - 2, 0).sum(axis=0).round(2)

    def _aims(self, model: Model) -> np.ndarray:
        """[rows, some]: products of a residual and a parent, with which a missing code goes."""
        left = np.hstack([h.residuals[:, int(h.residuals.shape[1] == 2) :] for h in model.heads])
        parents = self._parents(model)[:, : max(200 // left.shape[1], 1)]
        return standard((parents[:, :, None] * left[:, None]).reshape(len(left), -1))

    def _directed(self, model: Model) -> list[Code]:
        """Each side of the directions that best predict the tasks, or what the model leaves."""
        aims = self._aims(model)
        likely = np.argsort(-np.sum((aims.T @ standard(self.x)) ** 2, axis=1))[:_SCREENED]
        scores = self.trainer.predict(np.c_[aims[:, likely], self.targets])
        return starts.tails(np.hstack([scores, -scores]), edge=0)

    def _cuts(self, model: Model, kinds: Sequence[str]) -> list[Code]:
        """Each column of numbers and the likeliest other features, at their best thresholds."""
        x, terms = self.features.values, [t for t in self.features.terms if t.kind in kinds]
        if not terms:
            return []
        strengths = self._strengths(model, self._parents(model), x[:, [t.place for t in terms]])
        terms, aims = [terms[i] for i in np.argsort(-strengths, kind="stable")], self._aims(model)
        likely = (t for rank, t in enumerate(terms) if rank < _SCREENED or t.kind == NUMBER)
        return [Code.of(Condition.best(term, x, aims)[1], x) for term in likely]

    def _grown(
        self, model: Model, pool: list[Code], count: int, kinds: Sequence[str] = ()
    ) -> Model:
        """With up to so many more codes, from the pool or from single features of those kinds."""
        for _ in range(min(count, _MOST_CODES - len(model.codes))):
            offers, parents = [*self._cuts(model, kinds), *pool], self._parents(model)
            if not offers:
                break
            strengths = self._strengths(model, parents, np.array([code.p for code in offers]).T)
            trials = [[offers[i]] for i in np.argsort(-strengths, kind="stable")[:2]]
            # Two that tell nothing one at a time, as in an XOR, can be sought only among a few.
            if plain := [code for code in offers if code.has_gap][:_SCREENED]:
                x = np.array([code.p - code.p.mean() for code in plain]).T
                pairs = [self._strengths(model, parents[:, :8] * one[:, None], x) for one in x.T]
                trials.append([plain[i] for i in {*divmod(int(np.argmax(pairs)), len(plain))}])
            terms = [head.terms for head in model.heads]
            grown = [self._model([*model.codes, *more], terms) for more in trials]
            best = max(grown, key=lambda one: one.score)
            # One that is yet to be trained need only be of some use.
            slack = 0 if all(code.has_gap for code in best.codes[-1:]) else self.margin / 2
            if len(best.codes) <= len(model.codes) or best.score + slack <= model.score:
                break
            model = best
        return model

    def _moves(self, trained: Model) -> Iterator[Model]:
        model = self._model(trained.codes)
        own = [code for code in model.codes if code not in self.base.codes]
        blends, near = [code for code in own if not code.has_gap], model.score - self.margin

        def swapped(old: Sequence[Code], *new: Code) -> Model:
            return self._model([*(code for code in model.codes if code not in old), *new])

        yield model
        yield self._grown(model, self.components, 1)
        yield self._grown(model, self.clusters, 1, _CUT)
        # Beside other blends, such a direction would only soak up their errors.
        bare = swapped(blends)
        yield self._grown(bare, self._directed(bare), max(len(blends), 1))
        for code in own:
            without = swapped([code])
            anything = self._grown(without, self.clusters, 1, _CUT)
            columns = self._grown(without, self.clusters, 3, _COLUMNS)
            for other in (one for one in (without, anything, columns) if one.score > near):
                if not any(np.mean(abs(one.p - code.p)) < 1e-3 for one in other.codes[-1:]):
                    yield other
        # That two plain codes have the same effect on one task is no reason to call them one.
        pairs = itertools.combinations(own if len(self.tasks) > 1 else blends, 2)
        apart = [(a, b) for a, b in pairs if {a, b} <= {*blends} or not a.meets(b)]
        merged = [swapped([a, b], a.either(b)) for a, b in apart]
        yield from sorted((one for one in merged if one.score > near), key=lambda m: -m.score)[:2]
        if len(blends) < CODES and len(model.codes) < _MOST_CODES:
            # A rare concept shows in the largest residuals before any reader can find it.
            left = self._aims(model)[:, :1]
            extreme = standard(standard(self.trainer.predict(left)[:, 0]) + left[:, 0])
            for p in expit(4 * (np.array([extreme, -extreme]) - 1.7)):
                yield swapped([], Code(p, p))
            for code in blends:
                for parts in starts.halves(code, self.x, self.components):
                    yield swapped([code], *parts)
