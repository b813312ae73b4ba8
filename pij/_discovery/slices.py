"""Groups of rows in which a target such as the error is high: subgroup discovery (Klösgen 1996)."""

from collections.abc import Mapping

import numpy as np

from pij._base.constants import STANDARD_ERRORS
from pij._base.estimate import Estimate
from pij._discovery import concepts
from pij._discovery.concepts import BLEND, Concept
from pij._discovery.confirm import Study
from pij._discovery.describing import Attempt
from pij._discovery.features import NUMBER, Features
from pij._discovery.result import Slice
from pij._stats.uncertainty import estimate

_MOST_SLICES, _MOST_CONDITIONS, _LEAST_ROWS = 5, 3, 10


def conditions(
    found: Mapping[str, tuple[Concept, Attempt]], named: Features
) -> dict[str, np.ndarray]:
    """What a slice may be made of: words, and the rows of which they are exactly true."""
    flags: dict[str, np.ndarray] = {}
    for name, (concept, described) in found.items():
        flags |= described.conditions()
        for value in () if described.is_plain else np.unique(concept.values).tolist():
            flags[f"“{name}” is {value}"] = own = concept.values == value
            if concept.kind == BLEND:
                clear = concept.margins > np.median(concept.margins[own])
                flags[f"“{name}” is clearly {value}"] = own & clear
    for one in concepts.conditions(named, 5):
        sides = [one, one.opposite([])] if one.term.kind == NUMBER else [one]
        flags |= {str(side): side.holds(named.values) for side in sides}
    return flags


def _best(flags: np.ndarray, y: np.ndarray, usual: float) -> list[int]:
    """Of flags [conditions, rows], those that together give the highest lower bound on the mean."""

    def rise(chosen: list[int]) -> np.ndarray:
        """[conditions]: the z-score of each one's mean among the chosen ones' rows."""
        inside = flags[chosen].all(axis=0)
        own, counts = y[inside] - y[inside].mean(), flags[:, inside].sum(axis=1)
        error = max(own.std(), y.std()) * np.sqrt(counts * (1 - counts / len(own))) + 1e-9
        return np.where(counts >= _LEAST_ROWS, flags[:, inside] @ own / error, 0)

    def bound(chosen: list[int]) -> float:
        own = y[flags[chosen].all(axis=0)]
        return own.mean() - (1 + len(chosen)) * max(own.std(), y.std()) / len(own) ** 0.5

    # Each one is a start, since two sides of a disagreement tell nothing one at a time.
    found = []
    for first in np.flatnonzero(flags.sum(axis=1) >= _LEAST_ROWS).tolist():
        chosen = [first]
        while len(chosen) < _MOST_CONDITIONS and (z := rise(chosen)).max() > STANDARD_ERRORS:
            chosen.append(int(z.argmax()))
        needed = (rise([j for j in chosen if j != i])[i] > STANDARD_ERRORS for i in chosen)
        if all(needed) and bound(chosen) > usual:
            found.append(sorted(chosen))
    return max(found, key=bound, default=[])


def find(study: Study, offered: Mapping[str, np.ndarray]) -> list[Slice]:
    """Each is chosen among the searched rows that no earlier one has, and confirmed likewise.

    It is confirmed if the held-out intervals of the means inside and outside do not overlap.
    """
    task, *others = study.given.targets
    if others or task.data.ndim > 1 or (task.labels and len(task.labels) != 2) or not offered:
        return []
    y, words = task.data[study.rows] + (0.0 if task.labels else task.origin), [*offered]
    flags, free, found = np.array([*offered.values()]), np.ones(len(y), bool), []

    def mean(rows: np.ndarray) -> Estimate:
        fit = estimate(y[rows], study.groups[rows])
        ends = fit.proportion_interval() if task.labels else fit.interval()
        return Estimate(float(fit.mean), *ends.tolist())

    for _ in range(_MOST_SLICES):
        search, held = (rows[free[rows]] for rows in (study.search, study.held))
        if not (chosen := _best(flags[:, search], y[search], y[study.search].mean())):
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
