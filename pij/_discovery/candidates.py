"""What could become a concept: a split into clusters, a named feature, or a graded direction."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from pij._discovery.features import ABSENT, Features, Term
from pij._reliance.columns import Column

CLUSTER, FEATURE, BLEND = "cluster", "feature", "blend"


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
