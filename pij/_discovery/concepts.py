"""From features to concepts: sets the search up, and turns its codes into readers."""

import dataclasses
import itertools
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import expit, logit
from scipy.stats.contingency import crosstab

from pij._discovery.bottleneck import TERMS
from pij._discovery.confirm import Study
from pij._discovery.features import (
    CATEGORY,
    COORDINATE,
    NUMBER,
    WORD,
    Condition,
    Features,
    Reader,
    correlations,
)
from pij._discovery.heads import Task
from pij._discovery.search import SAME, Search
from pij._discovery.training import Code, Trainer
from pij._inputs import scaling
from pij._reliance.verdicts import SMALL_SHARE
from pij._stats import pca
from pij._stats.linear import ridge

CLUSTER, FEATURE, BLEND = "cluster", "feature", "blend"
_MOST_CLASSES, _MOST_AXES, _MOST_ATOMS, _MOST_COMPONENTS = 16, 4, 96, 384
# Of ridge regression: the prior odds of a code's variance being noise. The search keeps to the main
# themes of the rest, and only the codes that it chose are then read in more detail.
SEARCHING, FINISHING = 7.0, 1.0


class Concept(NamedTuple):
    """`scores` [rows, values] are the reader's, but cross-fitted in the searched rows."""

    kind: str
    reader: Reader
    scores: np.ndarray

    @property
    def values(self) -> np.ndarray:
        return self.reader.read(self.scores)

    def flipped(self) -> "Concept":
        symbols = self.reader.symbols[::-1].copy()
        return self._replace(reader=dataclasses.replace(self.reader, symbols=symbols))

    @property
    def margins(self) -> np.ndarray:
        return np.diff(np.sort(self.scores)[:, -2:])[:, 0]


def conditions(named: Features, parts: int) -> Iterator[Condition]:
    """Each category of the named concepts, and cuts of each number into so many parts."""
    for term in named.terms:
        if term.kind == CATEGORY and named.values[:, term.place].mean() > 0.005:
            yield Condition(term, 0.5)
        elif term.kind == NUMBER:
            x = np.sort(named.values[:, term.place])
            for low in np.unique(x[len(x) * np.arange(1, parts) // parts]):
                yield from (Condition.between(term, low, high) for high in x[x > low][:1])


def _axes(x: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a map to principal components whose variances add up to 1."""
    mean = x.mean(axis=0)
    basis, variances = pca.principal(x[pca.rows_to_fit(np.arange(len(x)), x.shape[1])] - mean, most)
    real = max(np.sum(variances > 1e-9 * variances[0]), 1)
    return mean, basis[:, :real] / np.float32(variances.sum() ** 0.5 + 1e-30)


class _Space(NamedTuple):
    """Principal components of the features at `places`, centred on the searched rows."""

    places: np.ndarray
    mean: np.ndarray
    basis: np.ndarray

    @classmethod
    def of(cls, features: Features, places: np.ndarray, search: np.ndarray) -> "_Space":
        x, most = features.values[:, places], min(_MOST_COMPONENTS, len(search) // 3)
        basis = _axes(x, most)[1] if len(places) else np.zeros((0, 1), "f")
        return cls(places, x[search].mean(axis=0), basis)

    def beside(self, other: "_Space") -> "_Space":
        basis = linalg.block_diag(self.basis, other.basis)
        return _Space(np.r_[self.places, other.places], np.r_[self.mean, other.mean], basis)

    def scores(self, features: Features) -> np.ndarray:
        return (features.values[:, self.places] - self.mean) @ self.basis


def _tasks(study: Study) -> list[Task]:
    """In an order that is set by their content. A vector's leading components are each a task."""
    rows, found = study.rows[study.search], []
    for target in sorted(study.given.targets, key=lambda t: zlib.crc32(t.data[rows].tobytes())):
        known = ~target.missing[rows]
        own = target.data[rows[known]].reshape(known.sum(), -1)
        if target.labels:
            counts = np.bincount(own.astype(int)[:, 0], minlength=2)
            ranks = np.argsort(np.argsort(-counts, kind="stable")).clip(max=_MOST_CLASSES - 1)
            parts = [np.eye(ranks.max() + 1)[ranks[own.astype(int)[:, 0]]]]
        else:
            mean, basis = _axes(own := scaling.fit(own).apply(own), _MOST_AXES)
            parts = [y[:, None] / (y.std() + 1e-12) for y in ((own - mean) @ basis).T]
        for part in parts:
            found.append(Task(np.zeros((len(rows), part.shape[1]), "f"), known.astype("f")))
            found[-1].y[known] = part
    return found


def _atoms(named: Features, tasks: list[Task]) -> np.ndarray:
    """[atoms, rows]. If a head cannot hold them all, their best sum for each task is one more."""
    plain = [term.place for term in named.terms if term.kind != CATEGORY]
    flags = [one.holds(named.values) for one in conditions(named, 8)]
    x = np.vstack([*flags, named.values.T[plain].clip(-4, 4)], dtype="f")
    x = x[x.std(axis=1) > 0]
    z, y = (x.T - x.mean(axis=1)) / x.std(axis=1), np.hstack([task.y for task in tasks])
    alike, pull = np.triu(abs(z.T @ z), 1).max(axis=0, initial=0) / len(z), z.T @ y
    kept = [i for i in np.argsort(-np.sum(pull**2, axis=1), kind="stable") if alike[i] < 0.999]
    fitted = z @ ridge(z.T @ z, z.T @ np.array([t.y[:, 0] for t in tasks]).T, 2.0 * len(x))
    return np.vstack(
        [x[kept[:_MOST_ATOMS]], fitted.T[: len(tasks) * (len(kept) > TERMS)]], dtype="f"
    )


def _families(codes: list[Code]) -> list[tuple[list[Code], np.ndarray]]:
    """Each concept's codes, and their patterns [values, codes] with the commonest first.

    Codes belong together if some pattern of theirs never occurs, as with "cube" and "cylinder".
    Rare ones that merely never meet stay apart.
    """
    bits, found = np.array([code.p > 0.5 for code in codes]), []

    def exclude(pair: tuple[list[int], list[int]]) -> bool:
        table = crosstab(*(2 ** np.arange(len(one)) @ bits[one] for one in pair)).count
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        return bool(np.any((table < SMALL_SHARE * expected) & (expected > 0.02 * table.sum())))

    families = [[i] for i in range(len(codes))]
    while pair := next(filter(exclude, itertools.combinations(families, 2)), None):
        families = [*(one for one in families if one not in pair), pair[0] + pair[1]]
    for own in families:
        patterns, counts = np.unique(bits[own].T, axis=0, return_counts=True)
        if own[1:] and counts.max() < 0.55 * counts.sum():
            order = np.argsort(-counts, kind="stable")[: np.sum(counts > 0.02 * counts.sum())]
            found.append(([codes[i] for i in own], patterns[order]))
            continue
        for i in own:
            is_flag = (cut := codes[i].condition) and cut.term.kind == CATEGORY
            usual = not is_flag and bits[i].mean() > 0.5
            found.append(([codes[i]], np.array([[usual], [not usual]])))
    return found


def _plainest(code: Code, features: Features) -> Code:
    """A code that is all but one word, column or region is read from that alone."""
    x, terms = features.values, [term for term in features.terms if term.kind != COORDINATE]
    if code.condition or not terms:
        return code
    cut = Code.of(Condition.likest(x, terms, code.p > 0.5)._replace(above=True), x)
    return cut if correlations(cut.p[:, None], code.p > 0.5) > SAME else code


def _border(p: np.ndarray) -> float:
    """In log-odds. The best cut of some chances is half of its F1 (Lipton et al. 2014)."""
    f1 = 2 * np.cumsum(np.sort(p)[::-1]) / (np.arange(1, len(p) + 1) + p.sum())
    return float(logit(f1.max() / 2))


def _concept(
    codes: list[Code], patterns: np.ndarray, features: Features, space: _Space, search: np.ndarray
) -> Concept:
    """Of a family of codes, whose lines are in that space."""
    weights, offsets = np.zeros((features.values.shape[1], len(codes))), np.zeros(len(codes))
    for i, code in enumerate(codes):
        if code.condition:
            weights[code.condition.term.place, i], offsets[i] = 1, -code.condition.border
        elif code.line is not None:
            line = code.line[1 : 1 + space.basis.shape[1]]
            weights[space.places, i] = own = space.basis[:, : len(line)] @ line
            offsets[i] = code.line[0] - space.mean @ own
    places = np.flatnonzero(weights.any(axis=1))
    logits = features.values[:, places] @ weights[places] + offsets
    trained = [i for i, code in enumerate(codes) if code.is_trained]
    for i in trained:
        logits[search, i] = logit(codes[i].p.astype(float).clip(1e-6, 1 - 1e-6))
    kind = BLEND if not all(code.has_gap for code in codes) else CLUSTER if trained else FEATURE
    scores, lean = logits @ patterns.T, np.zeros(len(patterns))
    if kind == BLEND and len(patterns) == 2:
        lean[0] = _border(expit(scores[search, 1] - scores[search, 0]))
    weights, offsets = weights[places] @ patterns.T, offsets @ patterns.T + lean
    reader = Reader(places, weights, offsets, None, np.arange(len(patterns)))
    return Concept(kind, reader, scores + lean)


def find(
    study: Study, features: Features, named: Features
) -> tuple[list[Concept], np.ndarray, Trainer]:
    """The concepts, the principal components of all the studied rows, and what read those."""
    search, searched, tasks = study.search, features.take(study.search), _tasks(study)
    known = _atoms(named.take(search), tasks), tasks, study.groups[search]
    space = _Space.of(features, features.dense, search)
    x = space.scores(features)
    trainer = Trainer(x[search], *known, SEARCHING)
    best = Search(x[search], x[np.r_[search, study.held]], searched, trainer).run()
    codes = best.codes
    if not all(code.is_settled for code in codes):
        # Only now do words join an encoder's vectors. Each has a gap, which would trap a search.
        single = [t.place for t in features.terms if t.kind == WORD and " " not in t.label]
        if len(words := np.setdiff1d(single, features.dense)):
            space = space.beside(_Space.of(features, words, search))
        codes = Trainer(space.scores(searched), *known, FINISHING).finished(best)
    families = _families([_plainest(code, searched) for code in codes])
    return [_concept(*family, features, space, search) for family in families], x, trainer
