"""What could become a concept: a split into clusters, a named feature, or a graded direction."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from pij._counting.cells import Cells
from pij._counting.columns import Column
from pij._discovery.clusters import Split
from pij._discovery.features import CATEGORY, Features, Term
from pij._discovery.space import Space

CLUSTER, FEATURE, BLEND = "cluster", "feature", "blend"
_SAME = 0.9  # Splits with a higher correlation are one split, placed with more or less luck.
_MOST_SPLITS = 40
_MOSTLY = 0.7  # Of a variance.
_AS_SHARP = 0.75  # Of a compound's separation, which each of its parts must have.


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """On the rows of the search.

    Attributes:
        column: Its sides, categories or scores.
        scores: [n]. For a direction, a row had no part in fitting its own.
        terms: Of a feature: one, or all those of a column of categories.
        weights: Of a blend, on the dense features, and then its offset.
        separation: Of a cluster, as in `Split`.
    """

    kind: str
    column: Column
    scores: np.ndarray
    terms: tuple[Term, ...] = ()
    weights: np.ndarray | None = None
    separation: float = 0.0

    @functools.cached_property
    def fine(self) -> Column:
        """With what a cluster's score says of the rows near its border."""
        return Column.of_numbers(self.scores) if self.kind == CLUSTER else self.column

    @functools.cached_property
    def probes(self) -> np.ndarray:
        """[n, a few]: what goes with a target's residuals if the column matters to it."""
        column = self.column
        if column.ruler is None:
            common = np.argsort(-column.counts, kind="stable")[: 1 if column.size == 2 else 24]
            return (column.levels[:, None] == common).astype(np.float32)
        ranks = ((np.cumsum(column.counts) - column.counts / 2) / len(self.scores))[column.levels]
        bent = [ranks > 0.5, np.abs(ranks - 0.5), ranks > 0.9, ranks < 0.1, self.scores]
        return np.column_stack(bent).astype(np.float32)


def of_terms(features: Features, terms: Sequence[Term]) -> Candidate:
    values = features.values[:, [term.place for term in terms]]
    if not terms[0].is_flag:
        return Candidate(FEATURE, Column.of_numbers(values[:, 0]), values[:, 0], (*terms,))
    levels = (values @ np.arange(1, len(terms) + 1)).astype(np.intp)
    return Candidate(FEATURE, Column(levels, len(terms) + 1), values[:, 0], (*terms,))


def of_columns(features: Features, terms: Iterable[Term]) -> list[Candidate]:
    """One for each column of a table."""
    families = itertools.groupby(terms, lambda term: (term.column, term.kind == CATEGORY))
    return [of_terms(features, [*family]) for _, family in families]


def of_blend(scores: np.ndarray, weights: np.ndarray) -> Candidate:
    return Candidate(BLEND, Column.of_numbers(scores), scores, weights=weights)


class Splits:
    """Every split that has been seen, once each."""

    def __init__(self, space: Space, named: Sequence[Cells]) -> None:
        self._space, self._named = space, named
        self._all: list[Candidate] = []
        self.simple: list[Candidate] = []

    def add(self, splits: Iterable[Split]) -> None:
        before = list(self._all)
        for labels, separation in sorted(splits, key=lambda split: -split.separation):
            twins = [c for c in self._all if abs(_correlation(labels, c.column.levels)) > _SAME]
            if all(separation > 1.1 * twin.separation for twin in twins):
                scores = self._space.regress(labels[:, None]).scores[:, 0]
                column = Column(labels.astype(np.intp), 2)
                self._all = [c for c in self._all if c not in twins]
                self._all.append(Candidate(CLUSTER, column, scores, separation=separation))
        if self._all != before:
            self._all = sorted(self._all, key=lambda c: -c.separation)[:_MOST_SPLITS]
            self.simple = list(self._all)
            for candidate in self._all[::-1]:
                if self._is_mixture(candidate) or self._is_compound(candidate):
                    self.simple.remove(candidate)

    def _is_mixture(self, candidate: Candidate) -> bool:
        """Whether its direction is mostly a sum of those of several much sharper splits."""
        sharper = [c.scores for c in self._all if _AS_SHARP * c.separation > candidate.separation]
        if len(sharper) < 2:
            return False
        alone = np.max(np.corrcoef(candidate.scores, sharper)[0, 1:] ** 2)
        return explained(candidate.scores, np.transpose(sharper)) > max(_MOSTLY, alone + 0.05)

    def _is_compound(self, candidate: Candidate) -> bool:
        """Whether two others settle it, as `a` and `b` do `a AND b`, and one of them is sharper."""
        labels, place = candidate.column.levels, self.simple.index(candidate)
        splits = [Cells(c.column.levels, 2) for c in self.simple]
        sharper = [*self._named, *splits[:place]]
        alike = sum(c.separation > _AS_SHARP * candidate.separation for c in self.simple)
        others = [*sharper, *splits[place + 1 : alike]]
        alone = [errors(cells, labels) for cells in others]
        least = errors(Cells.one(len(labels)), labels)
        for i, j in itertools.combinations(range(len(others)), 2):
            if i < len(sharper) and j >= len(self._named):
                together = errors(others[i].cross(others[j]), labels)
                if together <= min(least / 5, alone[i] / 2, alone[j] / 2):
                    return True
        return False


def errors(cells: Cells, labels: np.ndarray) -> float:
    """Of the best guess at labels of 0 and 1 from the cells."""
    ones = np.bincount(cells.of_row, labels, cells.size)
    return float(np.minimum(ones, cells.counts() - ones).sum())


def explained(values: np.ndarray, by: np.ndarray) -> float:
    """The share of the variance of [n] that a line through [n, m] accounts for."""
    design = np.column_stack([np.ones(len(values)), by])
    fitted = design @ np.linalg.lstsq(design, values)[0]
    return float(fitted.var() / max(values.var(), 1e-30))


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    a, b = one.mean(), other.mean()
    return float((np.mean(one & other) - a * b) / np.sqrt(a * (1 - a) * b * (1 - b) + 1e-12))
