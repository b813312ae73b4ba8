"""The subgroups that a user names, and the search for the one in which most decisions flip.

The search is subgroup discovery by beam search (Klösgen 1996; Wrobel 1997), with honest estimation
(Athey and Imbens 2016): half of the groups choose a rule, and the other half test and score it.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pij._base.formatting import cell
from pij._inputs import containers, division
from pij._inputs.column import MISSING
from pij._inputs.examples import check_rows
from pij._inputs.sheet import Sheet
from pij._interventions.counterfactuals import Counterfactuals
from pij._interventions.signed import Worst
from pij._models.outputs import SMALL
from pij._stats import uncertainty
from pij._stats.splits import halves

MAX_SUBGROUPS = 100  # For each column of `by`.
_FEW_NUMBERS = 24  # A column of `by` with more is cut at its quartiles.
_BINS, _CONDITIONS, _BEAM = 512, 3, 8
_ERRORS = 3.0  # By which a rate is discounted in the search, for the many rules that are tried.
_LEAST_ROWS = 5
_MOST_UNITS = 10_000  # That choose the rule.

Named = tuple[tuple[Any, ...], np.ndarray]  # The subgroups' keys, and each row's place among them.


def named(by: Any, tables: list[Any], rows: int) -> dict[str, Named]:
    """`by` is a table or a mapping, or the names of columns in `tables`, or one column."""
    names = [by] if isinstance(by, str) else by
    if by is None:
        return {}
    if (
        isinstance(names, list | tuple)
        and len(names) < rows
        and all(isinstance(n, str) for n in names)
    ):
        tables = [table for table in tables if containers.has_columns(table)]
        columns = {k: v for n in names for k, v in division.column_named(n, tables).cells.items()}
    else:
        columns = Sheet.of_any(str(getattr(by, "name", None) or "by"), by).cells
    return {name: _subgroups(name, cells, rows) for name, cells in columns.items()}


def _subgroups(name: str, cells: Any, rows: int) -> Named:
    check_rows(f"'{name}'", len(cells), "x", rows)
    if cells.ndim > 1:
        raise ValueError(f"'{name}' has several values in a row. by= needs one label for each.")
    if cells.dtype.kind in "fiuM" and cells.nunique() > _FEW_NUMBERS:
        quarters = pd.qcut(cells, 4, labels=False, duplicates="drop")
        ends = cells.groupby(quarters).agg(["min", "max"])
        codes, found = pd.factorize(quarters, sort=True)
        keys: list[Any] = [f"{_said(ends['min'][q])} to {_said(ends['max'][q])}" for q in found]
    else:
        codes, found = pd.factorize(cells, sort=pd.api.types.infer_dtype(cells) != "mixed")
        keys = [key if isinstance(key, str | int | float) else str(key) for key in found.tolist()]
    if len(keys) > MAX_SUBGROUPS:
        raise ValueError(
            f"'{name}' has {len(keys):,} values; by= takes {MAX_SUBGROUPS}. Merge some."
        )
    if codes.min() < 0:
        keys, codes = [*keys, MISSING], np.where(codes < 0, len(keys), codes)
    return tuple(keys), codes.astype(np.int16)


def _said(value: Any) -> str:
    return (
        str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else cell(value, 40)
    )


class _Feature(NamedTuple):
    """A column in bins. `bins` has each row's, and the last is for a missing cell.

    Attributes:
        levels: A category's values, or the cut above each bin of a number.
    """

    name: str
    bins: np.ndarray
    levels: Any
    ordered: bool

    @classmethod
    def of(cls, name: str, cells: pd.Series) -> "_Feature":
        ordered = cells.dtype.kind in "fiuM" and cells.nunique() > 2
        if not ordered:  # The commonest values each get a bin, and the others share one.
            codes, levels = pd.factorize(cells)
            order = np.argsort(
                -np.bincount(codes[codes >= 0], minlength=len(levels)), kind="stable"
            )
            places = np.append(np.argsort(order).clip(max=_BINS - 2), _BINS - 1)
            return cls(name, places[codes], levels[order[: _BINS - 2]], False)
        known = cells.dropna().sort_values()
        if known.nunique() >= _BINS:
            known = known.iloc[np.linspace(0, len(known) - 1, _BINS - 1).astype(int)]
        points = known.drop_duplicates().tolist()
        cuts = pd.Index([*itertools.starmap(_roundest, itertools.pairwise(points))])
        bins = cuts.searchsorted(cells.fillna(points[0]))
        return cls(name, np.where(cells.isna(), _BINS - 1, bins), cuts, True)

    def say(self, relation: int, place: int) -> str:
        if place == _BINS - 1:
            return f"{self.name} is {'' if relation == _IS else 'not '}missing"
        if relation in (_IS, _IS_NOT):
            if relation == _IS_NOT and len(self.levels) == 2 and self.bins.max() == 1:
                relation, place = _IS, 1 - place
            return f"{self.name} is {'' if relation == _IS else 'not '}{_said(self.levels[place])}"
        if isinstance(cut := self.levels[place], pd.Timestamp):
            return (
                f"{self.name} is {'after' if relation == _OVER else 'no later than'} {_said(cut)}"
            )
        return f"{self.name} is {'over' if relation == _OVER else 'at most'} {cut:.15g}"


def _roundest(low: Any, high: Any) -> Any:
    """The number with the fewest digits from `low` up to, and not including, `high`."""
    if isinstance(low, pd.Timestamp):
        return low
    near = (float(f"{end:.{n}g}") for n in range(1, 18) for end in (low, (low + high) / 2))
    return next((cut for cut in near if low <= cut < high), float(low))


_AT_MOST, _OVER, _IS, _IS_NOT = range(4)
_Condition = tuple[int, int, int]  # A relation, a feature and a bin.
_Rule = tuple[_Condition, ...]
_Quality = Callable[[np.ndarray, np.ndarray], np.ndarray]  # From counts of flips and of rows.


def _holds(bins: np.ndarray, rule: Iterable[_Condition]) -> np.ndarray:
    """Which rows of `bins` [rows, features] meet a rule."""
    kept = np.ones(len(bins), bool)
    for relation, feature, place in rule:
        own = bins[:, feature]
        kept &= (own <= place, (own > place) & (own < _BINS - 1), own == place, own != place)[
            relation
        ]
    return kept


class _Search:
    """Finds conjunctions of conditions on `features`, for flips in some rows of x."""

    def __init__(self, features: list[_Feature], bins: np.ndarray, flips: np.ndarray) -> None:
        self._bins, self._flips = bins, flips
        self._flat = bins + _BINS * np.arange(len(features))
        self._allowed = np.zeros((4, len(features), _BINS), bool)
        for place, one in enumerate(features):
            relations = slice(_IS) if one.ordered else slice(_IS, None)
            self._allowed[relations, place, : len(one.levels)] = True
        self._allowed[_IS:, :, -1] = True

    def _counts(self, rule: _Rule) -> np.ndarray:
        """Flips and rows with each further condition, [2, relations, features, bins]."""
        kept = _holds(self._bins, rule)
        flat, size = self._flat[kept], self._allowed[0].size
        weights = np.repeat(self._flips[kept], flat.shape[1])
        each = np.stack([np.bincount(flat.ravel(), w, size) for w in (weights, None)])
        each = each.reshape(2, -1, _BINS)
        below = each.cumsum(axis=2)
        return np.stack([below, below[..., -2:-1] - below, each, below[..., -1:] - each], axis=1)

    def _extensions(self, rule: _Rule, quality: _Quality, most: int) -> list[tuple[float, _Rule]]:
        """The best further conditions, with at most one for each feature and relation."""
        flips, rows = self._counts(rule)
        valid = self._allowed & (rows >= _LEAST_ROWS)
        scores = np.full(rows.shape, -np.inf)
        scores[valid] = quality(flips[valid], rows[valid])
        best = scores.max(axis=2)
        order = np.unravel_index(np.argsort(-best, axis=None, kind="stable")[:most], best.shape)
        return [
            (float(best[r, f]), (*rule, (int(r), int(f), int(scores[r, f].argmax()))))
            for r, f in zip(*order, strict=True)
            if best[r, f] > -np.inf
        ]

    def stems(self) -> list[list[_Rule]]:
        """For each count of conditions, the rules with the most significant excess of flips."""
        rate = self._flips.mean()
        found: list[list[_Rule]] = [[()]]
        for _ in range(_CONDITIONS - 1):
            each = [
                one
                for rule in found[-1]
                for one in self._extensions(rule, lambda k, n: (k - rate * n) / np.sqrt(n), _BEAM)
            ]
            distinct = {frozenset(rule): rule for _, rule in sorted(each, reverse=True)}
            found.append([*distinct.values()][:_BEAM])
        return found

    def best(self, stems: list[_Rule], quality: _Quality) -> tuple[float, _Rule]:
        """The best rule that adds one condition to a stem. Each is then tuned given the others."""
        each = [one for stem in stems for one in self._extensions(stem, quality, 1)]
        found = max(each, default=(-np.inf, ()))
        for _ in range(2 * len(found[1])):
            found = max(self._extensions(found[1][1:], quality, 1))
        return found

    def rule(self) -> _Rule:
        """Finds the highest rate that can be shown, and then all the rows that are nearer to it."""
        stems = self.stems()
        peak = max(self.best(some, _lower_rate)[0] for some in stems)
        border = (peak + self._flips.mean()) / 2
        each = [self.best(some, lambda flips, rows: flips - border * rows) for some in stems]
        # A further condition must gain a tenth, and a whole row besides.
        return max(each, key=lambda one: one[0] * (1 - SMALL) ** len(one[1]) - len(one[1]))[1]


def _lower_rate(flips: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The lower end of Wilson's interval."""
    spread = np.sqrt(np.maximum(flips * (1 - flips / rows), 0) + _ERRORS**2 / 4)
    return (flips + _ERRORS**2 / 2 - _ERRORS * spread) / (rows + _ERRORS**2)


def features(columns: Mapping[str, pd.Series]) -> dict[str, _Feature]:
    usable = {n: c for n, c in columns.items() if not containers.is_row(c.iloc[0])}
    return {name: _Feature.of(name, cells) for name, cells in usable.items()}


def is_uneven(table: Counterfactuals) -> np.ndarray:
    """Each unit's flips, where its score moves further than is usual.

    A shift that is the same for all flips the rows that lie near the border, whoever they are. That
    wrongs no subgroup, and is judged by the score.
    """
    return table.distances[0] * (table.moves > (1 + SMALL) * table.moves.mean()) * table.by_row


def _widened(rule: _Rule, bins: np.ndarray, flips: np.ndarray, moves: np.ndarray) -> _Rule:
    """Without any condition that only picks, among rows that move alike, those near the border.

    The wider subgroup must keep half of the rate of flips.
    """
    for condition in rule if len(rule) > 1 else ():
        shorter = tuple(one for one in rule if one != condition)
        inside, wider = _holds(bins, rule), _holds(bins, shorter)
        if (added := wider & ~inside).any() and not wider.all():
            middle = (moves[inside].mean() + moves[~wider].mean()) / 2
            if moves[added].mean() > middle and 2 * flips[wider].mean() > flips[inside].mean():
                return _widened(shorter, bins, flips, moves)
    return rule


def worst(table: Counterfactuals, candidates: list[_Feature]) -> Worst | None:
    """A rule under which significantly more flips, and the score moves significantly further."""
    flips, choosing = is_uneven(table), halves(table.groups)
    units = np.flatnonzero(choosing)[:_MOST_UNITS]
    if not candidates or not flips[units].any():
        return None
    bins = np.stack([one.bins for one in candidates], axis=1)
    rule = _Search(candidates, bins[table.rows[units]], flips[units]).rule()
    rule = _widened(rule, bins[table.rows[units]], flips[units], table.moves[units])
    held = _holds(bins, rule)
    inside, outside = (table.take(~choosing & (held[table.rows] == side)) for side in (True, False))
    if not inside.effect().flips.low > outside.effect().flips.high:
        return None
    near, far = (uncertainty.estimate(one.moves, one.groups) for one in (outside, inside))
    excess = uncertainty.Mean(far.mean - near.mean, np.hypot(far.error, near.error), far.groups)
    # A swap's own error moves every score a little.
    if not excess.interval()[0] > (0 if table.slack is None else 1):
        return None
    conditions = sorted(rule, key=lambda one: (one[1], -one[0]))
    words = " and ".join(candidates[f].say(relation, place) for relation, f, place in conditions)
    return Worst(words, np.flatnonzero(held), inside.effect().flips, outside.effect().flips)
