"""Where a concept stands in the columns of x, so that it can be edited there.

A column of the concept's name that holds it under any codes is its own, and so is any exact
recoding of that. With no such name, its own are all the columns that are functions of it, such as
its one-hot flags, if together they give it away and the other columns do not.
"""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from pij._inputs.sheet import folded
from pij._interventions import refuting
from pij._interventions.concepts import Concept
from pij._models import frames

MAX_COLUMNS = 1000  # A wider matrix is an embedding or a picture.
_MOST_DENSE = 100_000_000  # Cells of a sparse matrix.
_SAMPLE = 2000
_ROWS_A_VALUE = 5  # With fewer, it may be chance that the rows of each value agree in a column.
_TURNS = 3  # Of a smooth function of a number, such as a polynomial.
_DETERMINED = 0.99  # A share of the variance.


@dataclasses.dataclass(frozen=True, eq=False)
class Coding:
    """The cells that stand for each value of a concept.

    Attributes:
        values: In rising order, as `Concept` describes them.
        labels, cells: Each of its own columns, and a cell there for each value.
        is_plain: Whether that is just the column of its name, with the concept's own cells.
    """

    values: np.ndarray
    labels: tuple[Any, ...]
    cells: tuple[Any, ...]
    is_plain: bool = False

    def __call__(self, x: Any, values: np.ndarray) -> Any:
        """A copy of x with those values. A number between two that occur is interpolated."""
        between = np.interp(values, self.values, np.arange(len(self.values)))
        nearest, changed = np.nan_to_num(np.round(between), nan=-1).astype(int), {}
        for label, own in zip(self.labels, map(pd.Series, self.cells), strict=True):
            changed[label] = own.reindex(nearest).reset_index(drop=True)
            if (between % 1 > 0).any() and own.is_unique:
                changed[label] = self._between(label, own, values)
        return frames.with_columns(x, changed)

    def _between(self, label: Any, own: pd.Series, values: np.ndarray) -> pd.Series:
        first = own.iloc[0]
        if own.dtype.kind in "mM":
            seconds = np.interp(values, self.values, (own - first).dt.total_seconds())
            return pd.Series(first + pd.to_timedelta(np.round(seconds), "s"))
        if not isinstance(first, numbers.Number):
            raise ValueError(f"The column '{label}' holds no numbers, so give values that it has.")
        new = pd.Series(np.interp(values, self.values, own.to_numpy(float)))
        return new.map(lambda v: Decimal(f"{v:.12g}")) if isinstance(first, Decimal) else new

    def plain(self) -> "Coding":
        """With only such cells as can be saved."""
        each = [pd.Series(own).tolist() for own in self.cells]
        return dataclasses.replace(self, cells=tuple([*map(as_plain, own)] for own in each))


def as_plain(cell: Any) -> Any:
    if isinstance(cell, str | int | float):
        return cell
    return None if pd.isna(cell) else str(cell)


def columns_of(x: Any) -> dict[Any, pd.Series]:
    is_wide = not frames.is_frame(x) and getattr(x, "shape", (0,))[-1] > MAX_COLUMNS
    is_wide = is_wide or (hasattr(x, "nnz") and math.prod(x.shape) > _MOST_DENSE)
    return {} if is_wide else frames.columns(x)


def find(
    columns: Mapping[Any, pd.Series],
    concepts: Sequence[Concept],
    values: np.ndarray,
    copies: Mapping[Any, int],
) -> list[Coding | None]:
    """The coding of each concept, from its `values` [rows, concepts].

    `copies` has each column that is a concept by name and cell for cell, with that one's place.
    """
    if not columns:
        return [None] * len(concepts)
    coded = {label: _as_numbers(cells) for label, cells in columns.items()}
    each = [_functions(coded, c, own) for c, own in zip(concepts, values.T, strict=True)]
    counts = [len(np.unique(own[~np.isnan(own)])) for own in values.T]
    by_name = {
        label: place
        for place, concept in enumerate(concepts)
        for label in columns
        if folded(str(label)) == folded(concept.name) and _recodes(coded[label], values[:, place])
    } | dict(copies)

    def owner(label: Any) -> int | None:
        """The concept of that name; or else the coarsest of which it is a function, if just one."""
        if label in by_name:
            return by_name[label]
        claims = sorted((counts[place], place) for place, own in enumerate(each) if label in own)
        tied = len(claims) > 1 and claims[0][0] == claims[1][0]
        return None if tied or not claims else claims[0][1]

    owners, found = {label: owner(label) for label in columns}, list[Coding | None]()
    for place, (concept, own) in enumerate(zip(concepts, values.T, strict=True)):
        labels = [label for label in columns if owners[label] == place]
        if place in by_name.values():
            labels = [n for n in labels if n in by_name or _recodes(coded[n], own)]
        elif labels:
            free = [coded[label] for label in columns if owners[label] is None]
            together = np.stack([coded[label] for label in labels], axis=1)
            if not _recodes(together, own) or _determine(free, concept, own):
                labels = []
        known = np.flatnonzero(~np.isnan(own))
        distinct, first = np.unique(own[known], return_index=True)
        cells = (columns[label].iloc[known[first]].reset_index(drop=True) for label in labels)
        is_plain = len(labels) == 1 and labels[0] in copies
        found.append(Coding(distinct, tuple(labels), tuple(cells), is_plain) if labels else None)
    return found


def _as_numbers(cells: pd.Series) -> np.ndarray:
    """Numbers in the order of the cells, where a missing cell is the least."""
    if cells.dtype.kind in "fiub":
        return np.nan_to_num(cells.to_numpy(float, na_value=np.nan), nan=-np.inf, neginf=-np.inf)
    try:
        return 1.0 * pd.factorize(cells, sort=cells.dtype.kind == "M")[0]
    except TypeError:  # Its cells are lists.
        return np.zeros(len(cells))


def _recodes(cells: np.ndarray, values: np.ndarray) -> bool:
    """Whether cells [rows, ...] and values determine each other, in the rows that have a label."""
    known = ~np.isnan(values)
    both = pd.DataFrame(np.c_[values[known], cells[known]]).drop_duplicates()
    if not both[0].is_unique or both.iloc[:, 1:].duplicated().any():
        return False
    # Any two columns whose cells all differ determine each other, so those must keep their order.
    ordered = both.sort_values(0)
    monotone = (c.is_monotonic_increasing or c.is_monotonic_decreasing for _, c in ordered.items())
    return len(both) * _ROWS_A_VALUE <= known.sum() or sum(monotone) > 1


def _functions(coded: Mapping[Any, np.ndarray], concept: Concept, values: np.ndarray) -> set[Any]:
    """The columns that vary, and that the concept determines."""
    known, labels = np.flatnonzero(~np.isnan(values)), [*coded]
    for rows in (known[:: len(known) // _SAMPLE + 1], known):
        rows = rows[np.argsort(values[rows], kind="stable")]
        same = np.diff(values[rows]) == 0
        repeats = (len(rows) - same.sum()) * _ROWS_A_VALUE <= len(rows)
        ordered = concept.labels is None
        labels = [n for n in labels if _is_function(coded[n][rows], same, repeats, ordered)]
    return {label for label in labels if (coded[label][known] != coded[label][known[0]]).any()}


def _is_function(cells: np.ndarray, same: np.ndarray, repeats: bool, ordered: bool) -> bool:
    """`cells` are in the concept's order, and `same` marks the neighbours with one value of it."""
    steps = 1 * (cells[1:] > cells[:-1]) - (cells[1:] < cells[:-1])
    if steps[same].any():
        return False
    steps = steps[steps != 0]
    turns = np.count_nonzero(np.diff(steps))
    smooth = turns <= min(_TURNS, len(steps) // (2 * _ROWS_A_VALUE))
    return bool(repeats or (ordered and smooth))


def _determine(columns: list[np.ndarray], concept: Concept, values: np.ndarray) -> bool:
    """Whether they hold it too, as a product of it does. Then no edit of its own is a real row."""
    if not columns:
        return False
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values)))[:_SAMPLE]
    ranks = pd.DataFrame(np.stack([own[rows] for own in columns], axis=1)).rank().to_numpy()
    target = concept.encode(values[rows])
    target = target[:, np.argsort(-target.sum(axis=0))[:10]]
    fitting = np.arange(len(rows)) % 2 == 0
    left = refuting.errors(ranks, target, fitting).mean()
    return bool(left < (1 - _DETERMINED) * target.var(axis=0).sum())
