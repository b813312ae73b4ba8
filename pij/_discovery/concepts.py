"""From features to concepts: sets the search up, and turns its codes into readers."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pij._discovery.bottleneck import TERMS
from pij._discovery.confirm import Study
from pij._discovery.features import CATEGORY, NUMBER, WORD, Condition, Features, Reader
from pij._discovery.heads import Task
from pij._discovery.search import Search
from pij._discovery.training import WIDTHS, Code, Trainer
from pij._inputs import scaling
from pij._stats import pca
from pij._stats.linear import ridge

CLUSTER, FEATURE, BLEND = "cluster", "feature", "blend"
_MOST_CLASSES, _MOST_AXES, _MOST_ATOMS = 16, 4, 96
_SETTLED = 0.07  # Of a code's rarer value, which the other codes fail to predict.
_LEAN = 0.6  # Log-odds for a blend's rarer value: F1 is best below a half (Lipton et al. 2014).


class Concept(NamedTuple):
    """`scores` [rows, values] are the reader's, but cross-fitted in the searched rows."""

    kind: str
    reader: Reader
    scores: np.ndarray

    @property
    def values(self) -> np.ndarray:
        return self.reader.read(self.scores)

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
    x = [
        *(one.holds(named.values) for one in conditions(named, 8)),
        *named.values.T[plain].clip(-4, 4),
    ]
    x = np.reshape(x, (-1, len(named.values))).astype("f")
    x = x[x.std(axis=1) > 0]
    z, y = (x.T - x.mean(axis=1)) / x.std(axis=1), np.hstack([task.y for task in tasks])
    alike, pull = np.triu(abs(z.T @ z), 1).max(axis=0, initial=0) / len(z), z.T @ y
    kept = [i for i in np.argsort(-np.sum(pull**2, axis=1), kind="stable") if alike[i] < 0.999]
    fitted = z @ ridge(z.T @ z, z.T @ np.array([t.y[:, 0] for t in tasks]).T, 2.0 * len(x))
    return np.vstack(
        [x[kept[:_MOST_ATOMS]], fitted.T[: len(tasks) * (len(kept) > TERMS)]], dtype="f"
    )


def _needed(codes: list[Code]) -> list[Code]:
    """Without any that the others settle, as "a and b" is settled by a and b."""
    for code in sorted(codes, key=lambda code: code.p.std()):
        others, own = [other for other in codes if other is not code], code.p > 0.5
        cells = sum(((other.p > 0.5) << i for i, other in enumerate(others)), 0 * own)
        wrong = np.minimum(np.bincount(cells, own), np.bincount(cells, ~own)).sum()
        codes = others if wrong < _SETTLED * min(own.sum(), np.sum(~own)) else codes
    return codes


def _exclusive(codes: list[Code]) -> list[list[tuple[Code, int]]]:
    """Sets of codes, each with a sign, that never hold together and that cover most of the rows."""
    sides = [(code, 1 if code.p.mean() < 0.5 else -1) for code in codes]
    found: list[list[tuple[Code, int]]] = []
    while sides:
        chosen, covered = [], np.zeros(len(codes[0].p), bool)
        for code, sign in sides:
            own = sign * (code.p - 0.5) > 0
            if not chosen or np.mean(own & covered) < 0.1 * own.mean() * covered.mean():
                chosen, covered = [*chosen, (code, sign)], covered | own
        found.append(chosen if covered.mean() > 0.5 else chosen[:1])
        sides = [side for side in sides if side not in found[-1]]
    return found


def find(study: Study, features: Features, named: Features) -> tuple[list[Concept], Trainer]:
    searched, tasks = features.take(study.search), _tasks(study)
    x = (
        searched.values[:, features.dense]
        if len(features.dense)
        else np.zeros((len(study.search), 1), "f")
    )
    mean, basis = _axes(x, min(WIDTHS[-1], len(x) // 3))
    x = (x - mean) @ basis
    trainer = Trainer(x, _atoms(named.take(study.search), tasks), tasks, study.groups[study.search])
    found = []
    for group in _exclusive(_needed(Search(x, searched, tasks, trainer).run())):
        weights, offsets = (
            np.zeros((features.values.shape[1], len(group) + 1)),
            np.zeros(len(group) + 1),
        )
        crossed = {}
        for value, (code, sign) in enumerate(group, 1):
            if code.condition:
                sign = 1 if code.condition.term.kind in (WORD, CATEGORY) and not group[1:] else sign
                weights[code.condition.term.place, value] = sign
                offsets[value] = -sign * code.condition.border
            elif code.fit:
                own, lean = basis @ code.fit.weights[: x.shape[1]], 0 if code.has_gap else _LEAN
                weights[features.dense, value] = sign * own
                offsets[value] = sign * (code.fit.offsets - mean @ own) + lean
                crossed[value] = sign * code.fit.logits[trainer.places] + lean
        places = np.flatnonzero(weights.any(axis=1))
        reader = Reader(places, weights[places], offsets, None, np.arange(len(offsets)))
        scores = reader.scores(features.values)
        for value, logits in crossed.items():
            scores[study.search, value] = logits
        kind = FEATURE if not crossed else CLUSTER if all(c.has_gap for c, _ in group) else BLEND
        found.append(Concept(kind, reader, scores))
    return found, trainer
