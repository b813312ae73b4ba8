"""The gap between two groups, divided among the columns of x, as `Effects.gap` describes."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pij._base.estimate import Estimate
from pij._inputs.one_hot import one_hot_groups
from pij._interventions.labels import Labels
from pij._stats import uncertainty

MAX_PARTS = 200
_SAMPLE = 2000

# From each column's cells to the outcome in those rows, which began as these rows of x.
Outcome = Callable[[Mapping[Any, pd.Series], np.ndarray], np.ndarray]


def parts_of(columns: Mapping[Any, pd.Series], labels: Labels) -> dict[str, list[Any]]:
    """The columns that move together: those of one concept, or the flags of one category."""
    owned = zip(labels.concepts, labels.codings, strict=True)
    parts = {concept.name: [*coding.labels] for concept, coding in owned if coding is not None}
    left = [label for label in columns if not any(label in own for own in parts.values())]
    rows = slice(None, None, len(labels.values) // _SAMPLE + 1)
    numeric = [label for label in left if columns[label].dtype.kind in "fiub"]
    sample = [columns[label].iloc[rows].to_numpy(float, na_value=np.nan) for label in numeric]
    flags = one_hot_groups(np.stack(sample, axis=1)) if sample else []
    together = [[numeric[place] for place in group] for group in flags]
    for own in [*together, *([n] for n in left if not any(n in own for own in together))]:
        names = [*map(name_of, own)]
        match = re.fullmatch(r"(.+)[_=. ].*(?:\n\1[_=. ].*)+", "\n".join(names))
        stem = match[1] if match and isinstance(own[0], str) else ""
        name = names[0] if len(own) == 1 else stem or f"{names[0]} to {names[-1]}"
        parts[f"{name} (in x)" if name in parts else name] = own
    return parts


def name_of(label: Any) -> str:
    return label if isinstance(label, str) else f"column {label}"


class Coupling:
    """Random pairs of a row from each of two groups, weighted so that every row counts alike.

    So the weighted mean of a difference within the pairs is exactly that between the groups.
    `deviation` is that of an outcome of numbers, and None for a share.
    """

    def __init__(
        self,
        first: np.ndarray,
        second: np.ndarray,
        groups: np.ndarray,
        deviation: float | None,
        rng: np.random.Generator,
    ) -> None:
        a, b = len(first), len(second)
        cuts = np.union1d(np.arange(a + 1) * b, np.arange(b + 1) * a)
        self.first = rng.permutation(first)[cuts[:-1] // b]
        self.second = rng.permutation(second)[cuts[:-1] // a]
        self._weights, self._groups = np.diff(cuts) / (a * b), groups
        self._spread, self._most = (0.5, 1.0) if deviation is None else (deviation, np.inf)

    def mean(self, values: np.ndarray) -> Estimate:
        """With a dyadic cluster-robust error (Aronow et al. 2015), as pairs share groups."""
        value = float(self._weights @ values)
        residuals = self._weights * (values - value)
        one, other = self._groups[self.first], self._groups[self.second]
        apart, size = one != other, self._groups.max() + 1
        sums = np.bincount(one, residuals, size) + np.bincount(other, residuals * apart, size)
        dyads = pd.factorize(np.minimum(one, other) * size + np.maximum(one, other))[0]
        twice = np.square(np.bincount(dyads, residuals * apart)).sum()
        count = min(uncertainty.effective(np.bincount(own, self._weights)) for own in (one, other))
        variance = max(sums @ sums - twice, 0) * count / (count - 1) if count > 1 + 1e-9 else np.inf
        half = uncertainty.margin(np.sqrt(variance), count, self._spread)
        return Estimate(
            value, *np.clip([value - half, value + half], -self._most, self._most).tolist()
        )


def shapley(
    columns: Mapping[Any, pd.Series],
    parts: Mapping[str, list[Any]],
    pairs: Coupling,
    ends: tuple[np.ndarray, np.ndarray],
    outcome: Outcome,
    rng: np.random.Generator,
) -> dict[str, Estimate]:
    """Each part's mean step, as every pair's first row becomes its second in a random order.

    `ends` has the outcomes of the first rows and of the second.
    """
    turns = rng.permuted(np.tile(np.arange(len(parts)), (len(pairs.first), 1)), axis=1)
    path = [ends[0]]
    for turn in range(1, len(parts)):
        mixed: dict[Any, pd.Series] = {}
        for own, labels in zip(turns.T, parts.values(), strict=True):
            rows = np.where(own < turn, pairs.second, pairs.first)
            mixed |= {label: columns[label].iloc[rows].reset_index(drop=True) for label in labels}
        path.append(outcome(mixed, pairs.first))
    steps = np.take_along_axis(np.diff(np.stack([*path, ends[1]], axis=1), axis=1), turns, axis=1)
    return {name: pairs.mean(own) for name, own in zip(parts, steps.T, strict=True)}
