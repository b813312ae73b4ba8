"""Groups of rows in which a target such as the error is high: subgroup discovery (Klösgen 1996)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from pij._base.estimate import Estimate
from pij._discovery.confirm import Study
from pij._discovery.result import Slice
from pij._reliance.verdicts import LEVEL
from pij._stats.uncertainty import estimate

_MOST_SLICES, _MOST_CONDITIONS, _LEAST_ROWS = 5, 3, 10
_ERRORS = 3.0  # Standard errors by which a condition must raise the mean, as many are tried.


def _best(flags: Any, y: np.ndarray, usual: float) -> list[int]:
    """Of flags [conditions, rows], those that together give the highest lower bound on the mean."""

    def rise(inside: np.ndarray) -> np.ndarray:
        """[conditions]: the z-score of each one's mean within those rows, against the others'."""
        own, counts = y[inside] - y[inside].mean(), flags[:, inside].sum(axis=1)
        error = max(own.std(), y.std()) * np.sqrt(counts * (1 - counts / len(own))) + 1e-9
        return np.where(counts >= _LEAST_ROWS, flags[:, inside] @ own / error, 0)

    def bound(chosen: list[int]) -> float:
        own = y[flags[chosen].all(axis=0)]
        return own.mean() - (1 + len(chosen)) * max(own.std(), y.std()) / len(own) ** 0.5

    # Each likely one is a start, since two sides of a disagreement tell nothing one at a time.
    found = []
    for first in np.flatnonzero(flags.sum(axis=1) >= _LEAST_ROWS).tolist():
        chosen = [first]
        while (
            len(chosen) < _MOST_CONDITIONS
            and (z := rise(flags[chosen].all(axis=0))).max() > _ERRORS
        ):
            chosen.append(int(z.argmax()))
        needed = (
            rise(flags[[j for j in chosen if j != i]].all(axis=0))[i] > _ERRORS for i in chosen
        )
        found += [sorted(chosen)] if all(needed) and bound(chosen) > usual else []
    return max(found, key=bound, default=[])


def find(study: Study, conditions: Mapping[str, np.ndarray]) -> list[Slice]:
    """Each is chosen among the searched rows that no earlier one has, and confirmed likewise."""
    task, *others = study.given.targets
    if others or task.data.ndim > 1 or len(task.labels or "ab") != 2 or not conditions:
        return []
    y, words = task.data[study.rows] + (0.0 if task.labels else task.origin), [*conditions]
    flags, free, found = np.array([*conditions.values()]), np.ones(len(y), bool), []

    def mean(rows: np.ndarray) -> Estimate:
        fit = estimate(y[rows], study.groups[rows])
        return Estimate(
            float(fit.mean),
            *(fit.proportion_interval() if task.labels else fit.interval()).tolist(),
        )

    for _ in range(_MOST_SLICES):
        search, held = (rows[free[rows]] for rows in (study.search, study.held))
        if not (chosen := _best(flags[:, search], y[search], y[study.search].mean())):
            break
        inside = np.logical_and.reduce(flags[chosen])
        free, own = free & ~inside, inside[study.held]
        if min(inside[held].sum(), np.sum(~inside[held])) < 2:
            continue
        rise = estimate(
            (inside[held] - inside[held].mean()) * (y[held] - y[held].mean()), study.groups[held]
        )
        means = mean(study.held[own]), mean(study.held[~own])
        if (
            rise.exceeds(0, -special.ndtri(LEVEL / _MOST_SLICES))
            and means[0].value > means[1].value
        ):
            shown = [f"{one.value:.0%}" if task.labels else f"{one.value:.3g}" for one in means]
            what = f"is “{task.labels[1]}” in" if task.labels else "has a mean of"
            where = " and ".join(words[i] for i in chosen)
            sentence = (
                f"Where {where}, '{task.name}' {what} {shown[0]}, against {shown[1]} elsewhere."
            )
            found.append(Slice(sentence, study.rows[inside], *means))
    return sorted(found, key=lambda one: -one.inside.value)
