"""A sentence for each concept, chosen on the search rows and tested on the held-out ones."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from pij._base.estimate import UNKNOWN, Estimate
from pij._discovery import confirm, rules
from pij._discovery.features import ABSENT, CATEGORY, COORDINATE, NUMBER, WORD, Features, Term
from pij._discovery.given import Division
from pij._discovery.judge import Task
from pij._discovery.result import Description
from pij._discovery.rules import Rule
from pij._inputs.column import MISSING
from pij._stats.uncertainty import estimate

FAITHFUL = 0.5  # With less agreement, a rule is only a hint.
_MOST_MATCHES = 3
_LEAST_LABELLED = 20  # Rows on each side, for a candidate to be tried.
_PREFERRED = 0.05  # The user's own label is chosen over a rule that agrees by so much more.
_TWIN = 0.9  # Two features with a higher correlation cannot be told apart.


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
            rule = rules.best(searched, own, values[search])
            score = rules.kappa(values[search], rule.read(searched.values))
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
                if (rule := rules.fit(some, terms, values[rows])).clauses:
                    score = rules.kappa(values[rows], rule.read(some.values))
                    found[name] = score, (rule, labels, known)
        return dict(sorted(found.items(), key=lambda item: -item[1][0])[:_MOST_MATCHES])

    def _tested(
        self, rule: Rule, features: Features, known: np.ndarray, values: np.ndarray
    ) -> Description:
        held, groups = self.division.held, self.division.groups
        said = rule.read(features.values)
        rows = held[known[held]]
        agreement = _agreement(
            values[rows], said[rows], rows if groups is None else groups.of_row[rows]
        )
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
    room = 1 - rules.by_chance(truth, guess)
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
