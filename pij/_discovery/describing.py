"""A short rule for each concept, chosen on the search rows and tested on the held-out ones."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pij._base.estimate import UNKNOWN, Estimate
from pij._discovery import confirm
from pij._discovery.features import (
    ABSENT,
    CATEGORY,
    COORDINATE,
    NUMBER,
    REGION,
    WORD,
    Features,
    Term,
)
from pij._discovery.given import Division
from pij._discovery.judge import Task
from pij._discovery.result import Description
from pij._inputs.column import MISSING
from pij._inputs.scaling import OUTLIER
from pij._stats.uncertainty import estimate

_MOST_TERMS = 300  # Are shown to the tree.
# A list of words or of categories reads more easily than cuts, and coordinates say the least.
_LEAVES = {WORD: 14, CATEGORY: 14, NUMBER: 8, REGION: 8, COORDINATE: 3}
_WORTH = 0.02  # Of agreement, which a condition or a clause must add to be kept.
FAITHFUL = 0.5  # With less agreement, a rule is only a hint.
_MOST_MATCHES = 3
_LEAST_LABELLED = 20  # Rows on each side, for a candidate to be tried.
_PREFERRED = 0.05  # The user's own label is chosen over a rule that agrees by so much more.
_TWIN = 0.9  # Two features with a higher correlation cannot be told apart.


class Condition(NamedTuple):
    """`threshold` is in the user's units, as it is printed."""

    term: Term
    above: bool
    threshold: float

    def holds(self, values: np.ndarray) -> np.ndarray:
        border = np.float32((self.threshold - self.term.centre) / self.term.scale)
        return (values[:, self.term.place] > border) == self.above

    def __str__(self) -> str:
        term = self.term
        if term.kind == WORD:
            subject = "the text" if term.column in ("rest", "describe") else term.column
            return f"{subject} {'has' if self.above else 'lacks'} “{term.label}”"
        if term.kind == CATEGORY:
            what = "missing" if term.label == MISSING else f"“{term.label}”"
            return f"{term.column} is {'' if self.above else 'not '}{what}"
        if self.threshold <= _gap(term):
            return f"{term.label} is {'not ' if self.above else ''}missing"
        side = "over" if self.above else "missing or at most" if term.gaps else "at most"
        return f"{term.label} is {side} {self.threshold:.15g}"


def _gap(term: Term) -> float:
    """The threshold that sets missing numbers apart, in the user's units."""
    return ABSENT / 2 * term.scale + term.centre


class Clause(NamedTuple):
    value: int
    conditions: tuple[Condition, ...]


class Rule(NamedTuple):
    """The first clause that holds gives the value."""

    clauses: tuple[Clause, ...]
    otherwise: int

    def read(self, values: np.ndarray) -> np.ndarray:
        found = np.full(len(values), self.otherwise)
        for value, conditions in self.clauses[::-1]:
            found[np.all([one.holds(values) for one in conditions], axis=0)] = value
        return found

    @property
    def terms(self) -> list[Term]:
        return [*dict.fromkeys(one.term for clause in self.clauses for one in clause.conditions)]

    def __str__(self) -> str:
        parts, present = [], set[Term]()
        for value in dict.fromkeys(clause.value for clause in self.clauses):
            own = [clause.conditions for clause in self.clauses if clause.value == value]
            parts.append(f"{value} where {_either(own, present)}")
            present |= {first.term for first, *more in own if not more and not first.above}
        return "; else ".join([*parts, str(self.otherwise)])


def _all(conditions: tuple[Condition, ...], present: set[Term]) -> str:
    """A number that is known to be `present`, or is over some value, cannot be missing."""
    present = present | {one.term for one in conditions if one.above}
    capped = {one.term for one in conditions if not one.above}
    shown = [
        one._replace(term=one.term._replace(gaps=one.term.gaps and one.term not in present))
        for one in conditions
        if not (one.above and one.term in capped and one.threshold <= _gap(one.term))
    ]
    return " and ".join(map(str, shown))


def _either(clauses: list[tuple[Condition, ...]], present: set[Term]) -> str:
    """Those that differ only in a word or a category share their opening."""
    lists: dict[str, list[str]] = {}
    for conditions in clauses:
        text, (first, *more) = _all(conditions, present), conditions
        plain = not more and first.above and first.term.is_flag and first.term.label != MISSING
        opening = text.removesuffix(f"“{first.term.label}”") if plain else text
        lists.setdefault(opening, []).append(text[len(opening) :])
    return ", or ".join(opening + " or ".join(ends) for opening, ends in lists.items())


def kappa(truth: np.ndarray, guess: np.ndarray) -> float:
    """Cohen's: 1 where they always agree, and 0 where they agree only as often as by chance."""
    return 1 - np.mean(truth != guess) / max(1 - by_chance(truth, guess), 1e-12)


def by_chance(truth: np.ndarray, guess: np.ndarray) -> float:
    size = max(truth.max(), guess.max()) + 1
    return float(np.bincount(truth, None, size) @ np.bincount(guess, None, size)) / len(truth) ** 2


def fit(features: Features, terms: Sequence[Term], labels: np.ndarray) -> Rule:
    """Grows a small tree, and drops each part of it that adds little."""
    from sklearn.tree import DecisionTreeClassifier

    otherwise, values = int(np.bincount(labels).argmax()), features.values
    if not terms:
        return Rule((), otherwise)
    offered, terms = terms, _likeliest(features, terms, labels)
    leaves = max(_LEAVES[terms[0].kind], int(labels.max()) + 1)
    least = max(len(labels) // 500, 3)
    tree = DecisionTreeClassifier(max_leaf_nodes=leaves, min_samples_leaf=least, random_state=0)
    tree.fit(features.at([term.place for term in terms]), labels)
    clauses = [c for c in _leaves(tree, 0, (), terms, values) if c.value != otherwise]
    orders = [sorted(clauses, key=lambda c: sign * c.value) for sign in (-1, 1)]
    pruned = [_pruned(Rule((*order,), otherwise), values, labels) for order in orders]
    rule = min(pruned, key=lambda rule: sum(len(clause.conditions) for clause in rule.clauses))
    plainer = [
        Clause(value, tuple(_affirmed(one, offered) for one in conditions))
        for value, conditions in rule.clauses
    ]
    return Rule(tuple(plainer), otherwise)


def _pruned(rule: Rule, values: np.ndarray, labels: np.ndarray) -> Rule:
    score = kappa(labels, rule.read(values))
    while rule.clauses:
        scored = [(kappa(labels, one.read(values)), one) for one in _shorter(rule)]
        best, shorter = max(scored, key=lambda pair: pair[0])
        if best < score - _WORTH:
            break
        score, rule = best, shorter
    return rule


def best(features: Features, own: Sequence[Term], labels: np.ndarray) -> Rule:
    """By the terms that the labels were read from, or else by any.

    Many regions can hold one patch, so the one that shows it most clearly is tried too.
    """
    rule = fit(features, own or features.terms, labels)
    if any(term.kind == REGION for term in rule.terms):
        regions = [term for term in features.terms if term.kind == REGION]
        plain = fit(features, _likeliest(features, regions, labels)[:1], labels)
        scores = [kappa(labels, one.read(features.values)) for one in (plain, rule)]
        return plain if scores[0] > scores[1] - _WORTH else rule
    return rule


def _affirmed(one: Condition, terms: Sequence[Term]) -> Condition:
    """Of two categories, "is this" in place of "is not that"."""
    if one.above or one.term.kind != CATEGORY:
        return one
    others = [t for t in terms if t.column == one.term.column and t != one.term]
    return Condition(others[0], True, 0.5) if [t.kind for t in others] == [CATEGORY] else one


def _likeliest(features: Features, terms: Sequence[Term], labels: np.ndarray) -> list[Term]:
    """Those whose means differ most between the values. Of exact copies, the first is kept."""
    x = features.at([term.place for term in terms])
    members = (labels[:, None] == np.unique(labels)).astype(np.float32)
    means, counts = members.T @ x / members.sum(axis=0)[:, None], members.sum(axis=0)
    between = counts @ (means - x.mean(axis=0)) ** 2 / (x.var(axis=0) + 1e-12)
    best = np.argsort(-between.round(2), kind="stable")[:_MOST_TERMS]
    return [*{x[:, i].tobytes(): terms[i] for i in best[::-1]}.values()][::-1]


def _leaves(
    tree: Any, node: int, path: tuple[Condition, ...], terms: Sequence[Term], values: np.ndarray
) -> list[Clause]:
    nodes = tree.tree_
    if nodes.children_left[node] < 0:
        return [Clause(int(tree.classes_[nodes.value[node].argmax()]), path)]
    term = terms[nodes.feature[node]]
    threshold = 0.5 if term.is_flag else _short(term, nodes.threshold[node], values[:, term.place])
    sides = (nodes.children_left[node], False), (nodes.children_right[node], True)
    paths = [(child, (*path, Condition(term, above, threshold))) for child, above in sides]
    return [leaf for child, longer in paths for leaf in _leaves(tree, child, longer, terms, values)]


def _short(term: Term, border: float, values: np.ndarray) -> float:
    """The number with the fewest digits that divides these rows all but as the border does."""
    if border < -OUTLIER:
        return _gap(term)
    exact = border * term.scale + term.centre
    first = -int(np.ceil(np.log10(max(abs(exact), term.scale))))
    for decimals in range(first, first + 16):
        rounded = round(float(exact), decimals) + 0.0
        moved = (values > np.float32((rounded - term.centre) / term.scale)) != (values > border)
        if (
            rounded > _gap(term)
            and moved.sum() <= min(np.sum(values > border), np.sum(values <= border)) // 300
        ):
            break
    return rounded


def _shorter(rule: Rule) -> list[Rule]:
    """Each rule that has one clause or one condition less."""
    found = []
    for i, (value, conditions) in enumerate(rule.clauses):
        before, after = rule.clauses[:i], rule.clauses[i + 1 :]
        found.append(rule._replace(clauses=before + after))
        for j in range(len(conditions)) if len(conditions) > 1 else ():
            less = Clause(value, conditions[:j] + conditions[j + 1 :])
            found.append(rule._replace(clauses=(*before, less, *after)))
    return found


@dataclasses.dataclass(frozen=True)
class Describer:
    """For the rows that are studied.

    Attributes:
        features: Whose terms make the rules.
        candidates: The user's labels, each column of which is tried alone.
        tasks: Of the held-out rows.
    """

    features: Features | None
    candidates: Features | None
    division: Division
    tasks: Sequence[Task]

    def describe(
        self, values: np.ndarray, own: Sequence[Term]
    ) -> tuple[Description, dict[str, Description], list[str]]:
        """The best description, those by candidates, and features that would have done as well.

        Args:
            values: The concept's.
            own: The terms that it is read from, if they are among the features.
        """
        search, rule, score = self.division.search, Rule((), 0), 0.0
        if self.features is not None:
            searched = self.features.take(search)
            rule = best(searched, own, values[search])
            score = kappa(values[search], rule.read(searched.values))
        matches = self._matches(values)
        tested = {name: self._tested(*how, values) for name, (_, how) in matches.items()}
        for name, (its_score, (its_rule, labels, _)) in itertools.islice(matches.items(), 1):
            if its_score >= score - _PREFERRED or not _means_anything(rule):
                return tested[name], tested, _twins(labels.take(search), its_rule)
        if self.features is None or not rule.clauses:
            return Description("No short rule reproduces it.", UNKNOWN, {}), tested, []
        found = self._tested(rule, self.features, values >= 0, values)
        return found, tested, _twins(searched, rule)

    def _matches(
        self, values: np.ndarray
    ) -> dict[str, tuple[float, tuple[Rule, Features, np.ndarray]]]:
        """The best few candidates first: the agreement, the rule, and the rows with a label."""
        if (labels := self.candidates) is None:
            return {}
        found = {}
        for name, family in itertools.groupby(labels.terms, lambda term: term.column):
            terms, known = [*family], values >= 0
            if terms[-1].label == MISSING:
                known = labels.values[:, terms.pop().place] == 0
            elif terms[0].gaps:
                known = labels.values[:, terms[0].place] != ABSENT
                terms = [terms[0]._replace(gaps=False)]
            rows = self.division.search[known[self.division.search]]
            if min(len(rows), known[self.division.held].sum()) >= _LEAST_LABELLED:
                some = labels.take(rows)
                if (rule := fit(some, terms, values[rows])).clauses:
                    score = kappa(values[rows], rule.read(some.values))
                    found[name] = score, (rule, labels, known)
        return dict(sorted(found.items(), key=lambda item: -item[1][0])[:_MOST_MATCHES])

    def _tested(
        self, rule: Rule, features: Features, known: np.ndarray, values: np.ndarray
    ) -> Description:
        held, groups = self.division.held, self.division.groups
        said = rule.read(features.values)
        rows = held[known[held]]
        owners = rows if groups is None else groups.of_row[rows]
        agreement = _agreement(values[rows], said[rows], owners)
        column = confirm.as_column(np.where(known, said + 1, 0)[held])
        removes = {task.name: confirm.added(task, [column]) for task in self.tasks}
        opening = "" if agreement.value >= FAITHFUL else "Only roughly: "
        if not agreement.low > 0:
            return Description("No short rule reproduces it.", agreement, removes)
        return Description(f"{opening}{rule}.", agreement, removes)


def _means_anything(rule: Rule) -> bool:
    """A coordinate of an embedding names nothing."""
    return any(term.kind != COORDINATE for term in rule.terms)


def _agreement(truth: np.ndarray, guess: np.ndarray, groups: np.ndarray) -> Estimate:
    """Cohen's (1960) kappa, with the interval of the rate of errors and chance taken as known."""
    room = 1 - by_chance(truth, guess)
    if room < 1e-9:
        return UNKNOWN
    wrong = estimate((truth != guess).astype(float), groups)
    least, most = wrong.proportion_interval()
    return Estimate(*(float(max(1 - rate / room, -1)) for rate in (wrong.mean, most, least)))


def _twins(features: Features, rule: Rule) -> list[str]:
    """Other columns or words that nearly always go with one of the rule's."""
    x = features.named - features.named.mean(axis=0)
    lengths, found = np.linalg.norm(x, axis=0) + 1e-12, []
    for term in (term for term in rule.terms if term.kind in (WORD, CATEGORY, NUMBER)):
        own = features.values[:, term.place] - features.values[:, term.place].mean()
        alike = np.abs(own @ x) / lengths / (math.sqrt(own @ own) + 1e-12) > _TWIN
        for other in itertools.compress(features.terms, alike):
            if other.kind == WORD and " " not in other.label and other.label not in term.label:
                found.append(f"“{other.label}”")
            elif other.kind != WORD and other.column != term.column:
                found.append(f"'{other.column}'")
    return [*dict.fromkeys(found)]
