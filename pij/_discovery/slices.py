"""Groups of rows in which a target such as the error is high: subgroup discovery (Klösgen 1996)."""

from collections.abc import Mapping

import numpy as np

from pij._base.constants import STANDARD_ERRORS
from pij._base.estimate import Estimate
from pij._base.sampling import spread_over
from pij._discovery import concepts
from pij._discovery.concepts import BLEND, Concept
from pij._discovery.confirm import Study
from pij._discovery.describing import Attempt
from pij._discovery.features import CATEGORY, NUMBER, Features, correlations
from pij._discovery.result import Slice
from pij._stats.uncertainty import estimate

Flags = dict[str, np.ndarray]  # Words, and the rows of which they are exactly true.

_MOST_SLICES, _MOST_CONDITIONS = 5, 3
_LEAST_ROWS = 10  # Searched ones, for each condition of a slice.
_PARTS, _MOST_CATEGORIES, _MOST_STARTS = 20, 200, 200


def _of_concepts(found: Mapping[str, tuple[Concept, Attempt]], rest: Features) -> Flags:
    """A concept's own values are offered only if no columns can say what it reads."""
    columns = {term.place for term in rest.terms if term.kind in (CATEGORY, NUMBER)}
    flags: Flags = {}
    for name, (concept, described) in found.items():
        flags |= described.conditions()
        if described.is_plain or columns.issuperset(concept.reader.places.tolist()):
            continue
        for value in np.unique(concept.values).tolist():
            flags[f"“{name}” is {value}"] = own = concept.values == value
            if concept.kind == BLEND:
                clear = concept.margins > np.median(concept.margins[own])
                flags[f"“{name}” is clearly {value}"] = own & clear
    return flags


def _of_columns(table: Features, parts: int, search: np.ndarray, y: np.ndarray) -> Flags:
    """Both sides of cuts of its numbers, and of the categories that go most with y."""
    terms = [term for term in table.terms if term.kind == CATEGORY]
    places = np.array([term.place for term in terms], int)
    alike = correlations(table.values[np.ix_(search, places)], y[search])
    terms = [terms[i] for i in np.sort(np.argsort(-alike, kind="stable")[:_MOST_CATEGORIES])]
    terms += [term for term in table.terms if term.kind == NUMBER]
    each = concepts.conditions(table._replace(terms=terms), parts)
    sides = (side for one in each for side in (one, one.opposite(table.terms)))
    return {str(side): side.holds(table.values) for side in sides}


def _rises(flags: np.ndarray, y: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The z-score of each condition's mean in each set of rows, and how many of them it holds in.

    Args:
        flags, inside: [conditions, rows] and [sets, rows], as floats.
        y: Standardised.
    """
    rows = inside.sum(axis=1, keepdims=True).clip(1)
    own = inside * (y - inside @ y[:, None] / rows)
    variance, counts = np.sum(own**2, axis=1, keepdims=True) / rows, inside @ flags.T
    spread = variance.clip(1) * counts * (1 - counts / rows)
    return own @ flags.T / np.sqrt(np.where(spread > 0, spread, np.inf)), counts


def _best(flags: np.ndarray, y: np.ndarray, own: int, usual: float) -> list[int]:
    """Of flags [conditions, rows], those that together give the highest lower bound on the mean.

    The first `own` are on concepts, and the others are fine cuts of columns. Each costs the log of
    the count of its kind (Foster and George 1994), as the best of many gains that much by chance.
    There are many starts, since two sides of a disagreement tell nothing one at a time. From each,
    every place in turn takes the best condition given the others, but a concept's stays if it pays.
    """
    if len(y) < 2 * _LEAST_ROWS or not y.std():
        return []
    count = len(flags)
    costs = np.log(np.where(np.arange(count) < own, own, count))
    flags, costs = np.vstack([flags, np.ones(len(y), bool)]), np.r_[costs, 0]  # So -1 is none.
    numbers, scaled = flags.astype("f"), ((y - y.mean()) / y.std()).astype("f")
    starts = [*range(own), *spread_over(np.arange(own, count), _MOST_STARTS)]
    sets = np.array([[first] + [-1] * (_MOST_CONDITIONS - 1) for first in starts])
    for place in 2 * [*range(1, _MOST_CONDITIONS), 0]:
        sets = np.unique(sets, axis=0)
        held, sets[:, place] = sets[:, place].copy(), -1
        z, counts = _rises(numbers, scaled, flags[sets].all(axis=1).astype("f"))
        z[counts < _LEAST_ROWS * (1 + np.sum(sets >= 0, axis=1, keepdims=True))] = 0
        gains = np.where(z > STANDARD_ERRORS, z**2 / 2, 0) - costs[None]
        stays = (held < own) & (gains[np.arange(len(sets)), held] > 0)
        sets[:, place] = np.where(stays, held, np.where(gains.max(1) > 0, gains.argmax(1), -1))

    def bound(chosen: list[int]) -> float:
        inside = y[flags[chosen].all(axis=0)]
        error = max(inside.std(), y.std()) / len(inside) ** 0.5
        return inside.mean() - np.sqrt(2 * costs[chosen].sum()) * error

    found = (sorted(one[one >= 0].tolist()) for one in sets if one.max() >= 0)
    return max((one for one in found if bound(one) > usual), key=bound, default=[])


def find(
    study: Study,
    kept: Mapping[str, tuple[Concept, Attempt]],
    rest: Features,
    named: Features,
    shown: Features,
) -> list[Slice]:
    """Each is chosen among the searched rows that no earlier one has, and confirmed likewise.

    It is confirmed if the held-out intervals of the means inside and outside do not overlap. Its
    conditions are on the `kept` concepts of the `rest`, the `named` ones, and any `shown` columns.
    """
    task, *others = study.given.targets
    if others or task.data.ndim > 1 or (task.labels and len(task.labels) != 2):
        return []
    y = task.data[study.rows] + (0.0 if task.labels else task.origin)
    first = _of_concepts(kept, rest) | _of_columns(named, 5, study.search, y)
    offered = first.copy()
    for table in (named, shown):
        offered |= _of_columns(table, _PARTS, study.search, y)
    if not offered:
        return []
    words, flags = [*offered], np.array([*offered.values()])
    free, found = np.ones(len(y), bool), []

    def mean(rows: np.ndarray) -> Estimate:
        fit = estimate(y[rows], study.groups[rows])
        ends = fit.proportion_interval() if task.labels else fit.interval()
        return Estimate(float(fit.mean), *ends.tolist())

    for _ in range(_MOST_SLICES):
        search, held = (rows[free[rows]] for rows in (study.search, study.held))
        if not (chosen := _best(flags[:, search], y[search], len(first), y[study.search].mean())):
            break
        inside = np.logical_and.reduce(flags[chosen])
        free, own = free & ~inside, inside[study.held]
        if min(inside[held].sum(), np.sum(~inside[held])) < 2:
            continue
        means = mean(study.held[own]), mean(study.held[~own])
        rises = mean(held[inside[held]]).low > mean(held[~inside[held]]).high
        if rises and means[0].value > means[1].value:
            here, there = (f"{m.value:.0%}" if task.labels else f"{m.value:.3g}" for m in means)
            what = f"is “{task.labels[1]}” in" if task.labels else "has a mean of"
            where = " and ".join(words[i] for i in chosen)
            sentence = f"Where {where}, “{task.name}” {what} {here}, against {there} elsewhere."
            found.append(Slice(sentence, study.rows[inside], *means))
    return sorted(found, key=lambda one: -one.inside.value)
