"""A short rule for each concept, chosen on the searched rows and tested on the held-out ones.

Rules are learned by sequential covering, as in FOIL (Quinlan 1990).
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from pij._base.estimate import UNKNOWN, Estimate
from pij._discovery.confirm import Study
from pij._discovery.features import (
    ABSENT,
    CATEGORY,
    COORDINATE,
    REGION,
    WORD,
    WORTH,
    Condition,
    Features,
    Term,
    correlations,
)
from pij._discovery.result import WITHHELD, Description
from pij._inputs.column import MISSING
from pij._stats.uncertainty import estimate

Clause = tuple[int, tuple[Condition, ...]]  # A value, and all that must hold for it.

FAITHFUL, _EXACT = 0.5, 0.9  # The agreement that a rule needs, and from which two things are one.
_MOST_CLAUSES, _MOST_CONDITIONS, _MOST_MATCHES = 6, 3, 3
_LEAST_LABELLED = 20  # Rows on each side, for a candidate to be tried.
_PREFERRED = 0.05  # The user's own label is chosen over a rule that agrees by so much more.


def _covered(conditions: Sequence[Condition], x: np.ndarray) -> np.ndarray:
    return np.all([np.ones(len(x), bool), *(one.holds(x) for one in conditions)], axis=0)


def learn(x: np.ndarray, terms: Sequence[Term], labels: np.ndarray) -> list[Clause]:
    """Clauses for each value but 0. Each is mostly true by itself, whatever comes before it."""
    rule: list[Clause] = []
    for value in range(1, labels.max() + 1) if terms else ():
        own, rows = labels == value, np.ones(len(x), bool)
        for _ in range(_MOST_CLAUSES):
            clause, inside, best = list[Condition](), rows, 0.0
            while len(clause) < _MOST_CONDITIONS and 0 < own[inside].sum() < inside.sum():
                condition = Condition.likest(x[inside], terms, own[inside])
                covered = own[inside & condition.holds(x)]
                gain = covered.sum() ** 2 / max(len(covered), 1)  # Hits × precision.
                if gain < best + max(WORTH * own.sum(), 3):
                    break
                clause, inside, best = [*clause, condition], inside & condition.holds(x), gain
            # So much more than half that the held-out rows are likely to agree.
            if not clause or 2 * own[inside].sum() <= inside.sum() + inside.sum() ** 0.5:
                break
            rule.append((value, tuple(clause)))
            rows = rows & ~(inside & own)
    return rule


def read(rule: list[Clause], x: np.ndarray) -> np.ndarray:
    """The first clause that holds gives the value."""
    said = np.zeros(len(x), int)
    for value, conditions in rule[::-1]:
        said[_covered(conditions, x)] = value
    return said


def sentence(rule: list[Clause]) -> str:
    """Clauses that differ only in a word or a category share their opening."""
    parts = []
    for value, clauses in itertools.groupby(rule, lambda clause: clause[0]):
        lists: dict[str, list[str]] = {}
        for _, conditions in clauses:
            text, first = " and ".join(map(str, conditions)), conditions[0]
            lone = first.above and not conditions[1:]
            opening = text.removesuffix(f"“{first.term.label}”") if lone else text
            lists.setdefault(opening, []).append(text[len(opening) :])
        either = ", or ".join(opening + " or ".join(ends) for opening, ends in lists.items())
        parts.append(f"{value} where {either}")
    return "; else ".join([*parts, "0."])


def kappa(truth: np.ndarray, guess: np.ndarray, groups: np.ndarray) -> Estimate:
    """Cohen's (1960), with the interval of the rate of errors, and chance taken as known."""
    size = max(truth.max(), guess.max()) + 1
    room = 1 - np.bincount(truth, None, size) @ np.bincount(guess, None, size) / len(truth) ** 2
    wrong = estimate((truth != guess).astype(float), groups)
    rates = (wrong.mean, *wrong.proportion_interval()[::-1])
    return (
        Estimate(*(float(max(1 - rate / room, -1)) for rate in rates)) if room > 1e-9 else UNKNOWN
    )


class Attempt:
    """A rule by some terms for a concept's `values`, among the rows for which those are `known`."""

    def __init__(
        self, study: Study, features: Features, values: np.ndarray, known: np.ndarray
    ) -> None:
        self.study, self.features, self.values, self.known = study, features, values, known
        search, self.held = (rows[known[rows]] for rows in (study.search, study.held))
        self.rule, self.score = list[Clause](), 0.0
        if min(len(search), len(self.held)) >= _LEAST_LABELLED:
            x, labels = features.values[search], values[search]
            rule = learn(x, features.terms, labels)
            terms = [one.term for _, conditions in rule for one in conditions]
            score = kappa(labels, read(rule, x), search).value
            # A coordinate names nothing, unless it is the concept.
            if all(term.kind != COORDINATE for term in terms) or (not terms[1:] and score > _EXACT):
                self.rule, self.score = rule, score

    @functools.cached_property
    def description(self) -> Description:
        """Withheld if it agrees too little, or any clause is mostly false, "else" included."""
        if not self.rule:
            return Description(WITHHELD, UNKNOWN, {})
        x, said = self.features.values[self.held], read(self.rule, self.features.values)
        truth, guess = self.values[self.held], said[self.held]
        agreement = kappa(truth, guess, self.study.groups[self.held])
        claims = [truth[_covered(conditions, x)] == value for value, conditions in self.rule]
        holds = all(2 * claim.sum() >= len(claim) for claim in (*claims, truth[guess == 0] == 0))
        if not (holds and agreement.value >= FAITHFUL):
            return Description(WITHHELD, agreement, {})
        ((removes, _),) = self.study.adds([np.where(self.known, said + 1, 0)], [0])
        return Description(sentence(self.rule), agreement, removes)

    def conditions(self) -> dict[str, np.ndarray]:
        """Each of the rule's and its opposite, as words and as the rows of which they are true."""
        own = [one for _, conditions in self.rule for one in conditions if self.known.all()]
        sides = (side for one in own for side in (one, one.opposite(self.features.terms)))
        return {str(side): side.holds(self.features.values) for side in sides}

    @property
    def has_words(self) -> bool:
        """Whether its description says more than a coordinate does."""
        return bool(self.description.removes) and self.rule[0][1][0].term.kind != COORDINATE

    @property
    def is_plain(self) -> bool:
        """Whether one condition can stand for the concept."""
        return len(self.conditions()) == 2 and self.score > _EXACT

    @property
    def is_absence(self) -> bool:
        """Whether it says just that a word is lacking or a region is dark."""
        return (
            self.is_plain
            and not (one := self.rule[0][1][0]).above
            and one.term.kind in (WORD, REGION)
        )

    def twins(self) -> list[str]:
        """Other columns or words that nearly always go with one of the rule's."""
        x, found = self.features.values[self.study.search], []
        terms = {one.term for _, conditions in self.rule for one in conditions}
        for term in sorted(term for term in terms if term.kind not in (REGION, COORDINATE)):
            alike = correlations(x, x[:, term.place]) > _EXACT
            for other in (other for other in self.features.terms if alike[other.place]):
                if other.kind == WORD and " " not in other.label and other.label not in term.label:
                    found.append(f"“{other.label}”")
                elif other.kind != WORD and other.column != term.column:
                    found.append(f"'{other.column}'")
        return [*dict.fromkeys(found)]


def describe(
    study: Study, features: Features, candidates: Sequence[Features], values: np.ndarray
) -> tuple[Attempt, dict[str, Description]]:
    """The best attempt, and the descriptions by the best candidates."""
    tried = {}
    for labels in candidates:
        for name, family in itertools.groupby(labels.terms, lambda term: term.column):
            *terms, last = family
            if last.gap == ABSENT or (last.kind == CATEGORY and last.label == MISSING):
                known = labels.values[:, last.place] != (last.gap or 1)
                terms = [term._replace(gap=None) for term in terms]
            else:
                known, terms = values >= 0, [*terms, last]
            if (one := Attempt(study, labels._replace(terms=terms), values, known)).rule:
                tried[name] = one
    names = sorted(tried, key=lambda name: -tried[name].score)[:_MOST_MATCHES]
    best = Attempt(study, features, values, values >= 0)
    if names and tried[names[0]].score >= best.score - _PREFERRED:
        best = tried[names[0]]
    return best, {name: tried[name].description for name in names}
