"""What could become a concept, and how the residuals of the tasks point to it."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pij._base.sampling import spread_over
from pij._counting.cells import Cells, crossed
from pij._counting.columns import Column
from pij._discovery.clusters import Clusters, Space, Split, taught
from pij._discovery.features import ABSENT, CATEGORY, COORDINATE, NUMBER, Features, Term
from pij._discovery.judge import SIGN, screened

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
_HINTS = 5  # Directions that are followed in a round.
_FOLDS = 5
_IN_TABLES = (CATEGORY, NUMBER)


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

    @classmethod
    def of_blend(cls, scores: np.ndarray, weights: np.ndarray) -> "Candidate":
        return cls(BLEND, Column.of_numbers(scores), scores, weights=weights)

    @functools.cached_property
    def fine(self) -> Column:
        """With what a cluster's score says of the rows near its border."""
        return Column.of_numbers(self.scores) if self.kind == CLUSTER else self.column

    def unsettled(self, by: Sequence["Candidate"]) -> float:
        """The errors of the best guess at this split from those in `by`, over its lesser side."""
        rows = len(self.scores)
        cells = crossed((Cells(c.column.levels, 2) for c in by if c.kind == CLUSTER), rows)
        if np.count_nonzero(cells.counts()) > rows / 20:  # So many cells would fit anything.
            return 1.0
        ones = np.bincount(cells.of_row, self.column.levels, cells.size)
        return float(np.minimum(ones, cells.counts() - ones).sum() / self.column.counts.min())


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
                column = Column(labels.astype(np.intp), 2)
                new = Candidate(CLUSTER, column, scores, separation=separation)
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


class Proposals:
    """On the search rows alone. Each method takes the contrasts of `Judge`.

    Args:
        order: Those rows at random, with each group's together.
        grouped: Whether any group has several rows.
        named: The named concepts that are categories.

    Attributes:
        splits: All that have been seen so far.
        columns: One for each plain column of a table.
    """

    def __init__(
        self, features: Features, order: np.ndarray, grouped: bool, named: Sequence[Cells]
    ) -> None:
        self.features, self.space = features, Space(features.vectors)
        self._folds = np.array_split(order, _FOLDS) if grouped else []
        self._clusters = Clusters(features.vectors, order)
        self._singles: dict[int, Candidate] = {}
        self.splits = Splits(self.space, features.vectors, named)
        self.splits.add(self._clusters.unprompted(), taught=False)
        in_table = [term for term in features.terms if term.kind in _IN_TABLES]
        self.columns = of_columns(features, in_table)

    def follow(self, contrasts: np.ndarray) -> None:
        """Adds the splits in and near the directions that best predict the contrasts."""
        hints = [self._direction(one, np.flatnonzero(one))[0] for one in self._clearest(contrasts)]
        self.splits.add([s for hint in hints for s in taught(self.space, hint)], taught=True)
        hints += [c.scores for c in self.singles(contrasts)[:2] if c.terms[0].kind == COORDINATE]
        if hints:
            self.splits.add(self._clusters.near(np.transpose(hints)), taught=False)

    def singles(self, contrasts: np.ndarray) -> list[Candidate]:
        """The likeliest words, regions or coordinates."""
        terms = self.features.terms
        signs = np.abs(screened(contrasts, self.features.named)).max(axis=0, initial=0)
        signs *= [term.kind not in _IN_TABLES for term in terms]
        places = [i for i in np.argsort(-signs, kind="stable")[:_HINTS] if signs[i] > SIGN]
        for i in (i for i in places if i not in self._singles):
            self._singles[i] = of_terms(self.features, [terms[i]])
        return [self._singles[i] for i in places]

    def blends(self, contrasts: np.ndarray) -> Iterator[Candidate]:
        for target in self._clearest(contrasts)[:2]:
            rows = np.flatnonzero(target)  # A direction for one context is fitted to its rows.
            scores, weights = self._direction(target, rows)
            for fold in self._folds:  # A row's own group would give its target away.
                scores[fold] = self._direction(target, np.setdiff1d(rows, fold))[0][fold]
            if _strengths(target, scores) > SIGN:
                yield Candidate.of_blend(scores / scores.std(), weights / scores.std())

    def _clearest(self, contrasts: np.ndarray) -> list[np.ndarray]:
        """Those that the vectors predict best, less any whose direction a better one has."""
        scores = self.space.regress(contrasts).scores
        strengths = _strengths(contrasts, scores)
        units = scores / (np.linalg.norm(scores, axis=0) + 1e-30)
        kept: list[int] = []
        for place in np.argsort(-strengths, kind="stable"):
            if len(kept) == _HINTS or strengths[place] < SIGN / 2:
                break
            if np.all(np.abs(units[:, place] @ units[:, kept]) < 0.9):
                kept.append(int(place))
        return [contrasts[:, place] for place in kept]

    def _direction(self, target: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fitted to those rows: a score for every row, and the weights with their offset."""
        x = self.features.vectors
        if len(rows) < 2:
            return np.zeros(len(x)), np.zeros(x.shape[1] + 1)
        space = self.space if len(rows) == len(x) else Space(x[rows])
        own, coefficients = space.regress(target[rows, None])
        weights = np.append(*space.weights(coefficients))
        scores = x @ weights[:-1] + weights[-1]
        scores[rows] = own[:, 0]
        return scores, weights


def _strengths(contrasts: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """In standard errors, with a sign: a fit that leaves a row out can only err against it."""
    products = contrasts * (scores - scores.mean(axis=0))
    return products.sum(axis=0) / np.sqrt(np.sum(products**2, axis=0) + 1e-30)
