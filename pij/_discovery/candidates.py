"""What could become a concept, and which of the splits are not mere compounds of others."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from pij._base.sampling import spread_over
from pij._discovery.clusters import Split
from pij._discovery.features import ABSENT, Features, Term
from pij._discovery.space import Space
from pij._reliance.cells import Cells, crossed
from pij._reliance.columns import Column

CLUSTER, FEATURE, BLEND = "cluster", "feature", "blend"
SHARP = 12.0  # A wider separation misplaces no row either, so it counts as this.
TWINS = 0.93  # Splits with a higher correlation are one split, placed with more or less luck.
_BIT = 0.9  # And so is a split with a feature of two values.
_MOST = 60
_ROWS = 3000  # On which splits are compared.
# Of a separation. Where two factors add up in the vectors, their AND has under half of theirs.
_DULLER, _ALIKE, _CLEARLY = 0.6, 0.75, 1.2
_MOSTLY = 0.7  # Of a variance.
_CROSSED = 0.2  # Of what chance would put in a cell. Two splits cross if every cell has so much.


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


def of_terms(features: Features, terms: Sequence[Term]) -> Candidate:
    values = features.values[:, [term.place for term in terms]]
    if not terms[0].is_flag:
        column = Column.of_numbers(np.where(values[:, 0] == ABSENT, -np.inf, values[:, 0]))
        return Candidate(FEATURE, column, values[:, 0], (*terms,))
    levels = (values @ np.arange(1, len(terms) + 1)).astype(np.intp)
    return Candidate(FEATURE, Column(levels, len(terms) + 1), values[:, 0], (*terms,))


def of_columns(features: Features, terms: Iterable[Term]) -> list[Candidate]:
    """One for each column of a table."""
    families = itertools.groupby(terms, lambda term: term.column)
    return [of_terms(features, [*family]) for _, family in families]


def of_blend(scores: np.ndarray, weights: np.ndarray) -> Candidate:
    return Candidate(BLEND, Column.of_numbers(scores), scores, weights=weights)


def explained(values: np.ndarray, by: np.ndarray) -> float:
    """The share of the variance of [n] that a line through [n, m] accounts for."""
    design = np.column_stack([np.ones(len(values)), by])
    fitted = design @ np.linalg.lstsq(design, values)[0]
    return float(fitted.var() / max(values.var(), 1e-30))


class Splits:
    """`all` and `simple` have the sharpest first."""

    def __init__(self, space: Space, x: np.ndarray, named: Sequence[Cells]) -> None:
        self._space, self._rows = space, spread_over(np.arange(len(x)), _ROWS)
        sample = x[self._rows]
        lowest, highest = sample == sample.min(axis=0), sample == sample.max(axis=0)
        self._bits = highest[:, (lowest ^ highest).all(axis=0)]
        each = [cells.of_row[self._rows, None] == np.arange(cells.size) for cells in named]
        flags = np.hstack([np.zeros((len(sample), 0), bool), *each])
        self._named = flags[:, np.argsort(-flags.var(axis=0), kind="stable")[:_MOST]]
        self._taught: set[Candidate] = set()
        self._sampled: dict[Candidate, np.ndarray] = {}
        self.all: list[Candidate] = []
        self.simple: list[Candidate] = []

    def _sides(self, splits: Sequence[Candidate]) -> np.ndarray:
        for split in (split for split in splits if split not in self._sampled):
            self._sampled[split] = split.column.levels[self._rows] == 1
        sides = [self._sampled[split] for split in splits]
        return np.array(sides, bool).reshape(len(splits), len(self._rows)).T

    def twins(self, one: Candidate, among: Sequence[Candidate]) -> list[Candidate]:
        splits = [c for c in among if c.kind == CLUSTER and c is not one]
        alike = _correlations(self._sides([one])[:, 0], self._sides(splits))
        return [c for c, r in zip(splits, alike, strict=True) if r > TWINS]

    def add(self, splits: Iterable[Split], taught: bool) -> None:
        """A `taught` one is where a task put it, and is kept beside any twin that a gap placed."""
        before = list(self.all)
        for labels, separation in sorted(splits, key=lambda split: -split.separation):
            sides, separation = labels[self._rows], min(separation, SHARP)
            # Any feature of two values has a perfect gap, which says nothing.
            if not taught and np.any(_correlations(sides, self._bits) > _BIT):
                continue
            rivals = [c for c in self.all if (c in self._taught) == taught]
            alike = _correlations(sides, self._sides(rivals))
            twins = [c for c, r in zip(rivals, alike, strict=True) if r > TWINS]
            if all(separation > 1.1 * twin.separation for twin in twins):
                scores = self._space.regress(labels[:, None]).scores[:, 0]
                new = Candidate(
                    CLUSTER, Column(labels.astype(np.intp), 2), scores, (), None, separation
                )
                self.all = [*(c for c in self.all if c not in twins), new]
                self._taught |= {new} if taught else set()
        if self.all != before:
            kept = sorted(self.all, key=lambda c: (c not in self._taught, -c.separation))[:_MOST]
            self.all = sorted(kept, key=lambda c: -c.separation)
            self.simple = list(self.all)
            for one in self.all[::-1]:
                if self._is_mixture(one) or self._is_compound(one):
                    self.simple.remove(one)

    def _is_mixture(self, one: Candidate) -> bool:
        """Whether its direction is mostly a sum of those of several far sharper splits."""
        own, bar = one.scores[self._rows], one.separation / _DULLER
        sharper = [c.scores[self._rows] for c in self.all if c.separation > bar]
        if len(sharper) < 2:
            return False
        alone = np.max(np.corrcoef(own, sharper)[0, 1:] ** 2)
        return explained(own, np.transpose(sharper)) > max(_MOSTLY, alone + 0.05)

    def _is_compound(self, one: Candidate) -> bool:
        """Whether two that cross settle it, as `a` and `b` do `a AND b`, and are more basic."""
        others = [c for c in self.simple if c is not one]
        allowed = self._more_basic(one, others)
        some = allowed.any(axis=0) | allowed.any(axis=1)
        flags = np.hstack([self._named, self._sides(others)])[:, some].astype(np.float32)
        labels, sides = self._sides([one])[:, 0], (flags, 1 - flags)
        rows = np.array([a.T @ b for a in sides for b in sides])
        ones = np.array([a[labels].T @ b[labels] for a in sides for b in sides])
        expected = np.array([np.outer(a.sum(axis=0), b.mean(axis=0)) for a in sides for b in sides])
        errors = np.minimum(ones, rows - ones).sum(axis=0)
        alone, least = errors.diagonal(), min(labels.sum(), np.sum(~labels))
        settled = (errors <= least / 5) & (errors < np.minimum.outer(alone, alone) / 2)
        crossed = np.all(rows + 1 >= _CROSSED * expected, axis=0)
        return bool(np.any(settled & crossed & allowed[np.ix_(some, some)]))

    def _more_basic(self, one: Candidate, others: Sequence[Candidate]) -> np.ndarray:
        """For each pair among the named flags and those others.

        In a rich embedding almost any set of rows is an AND of two others that have gaps. So both
        must be far sharper, or clearly so if tasks taught them. A named concept needs no edge, nor
        does a sharper twin, from which it then differs by a rare factor.
        """
        named = np.ones(self._named.shape[1], bool)
        ratios = np.array([c.separation for c in others]) / one.separation
        taught = np.array([c in self._taught for c in others], bool)
        twin = np.isin(np.arange(len(others)), [*map(others.index, self.twins(one, others))])

        def pairs(first: np.ndarray, second: np.ndarray, or_named: bool = False) -> np.ndarray:
            return np.outer(np.append(named & or_named, first), np.append(~named, second))

        far, clearly, alike = ratios > 1 / _DULLER, taught & (ratios > _CLEARLY), ratios > _ALIKE
        return pairs(far, far) | pairs(clearly, clearly) | pairs(twin & (ratios > 1), alike, True)


def _correlations(one: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The size of each, between flags [n] and [n, m]."""
    a, b = one.mean(), others.mean(axis=0)
    both = others[one].sum(axis=0) / len(one)
    return np.abs(both - a * b) / np.sqrt(a * (1 - a) * b * (1 - b) + 1e-12)


def unsettled(one: Candidate, by: Sequence[Candidate]) -> float:
    """The errors of the best guess at a split from those that are splits, over its lesser side."""
    rows = len(one.scores)
    cells = crossed((Cells(c.column.levels, 2) for c in by if c.kind == CLUSTER), rows)
    if np.count_nonzero(cells.counts()) > rows / 20:  # So many cells would fit anything.
        return 1.0
    ones = np.bincount(cells.of_row, one.column.levels, cells.size)
    return float(np.minimum(ones, cells.counts() - ones).sum() / one.column.counts.min())
