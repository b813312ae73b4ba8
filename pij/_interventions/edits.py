"""Real edits of one concept: from the user's function, from pairs of rows, or of a column."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pij._inputs import containers
from pij._inputs.sheet import tidy
from pij._interventions.effects import COLUMN, EDIT, PAIRS, Edit
from pij._interventions.labels import Labels
from pij._models.model import Model
from pij._models.rows import Rows


@dataclasses.dataclass(frozen=True)
class Edits:
    """Row `before[i]` of x becomes row `after[i]` of `edited`, where the concept is `target[i]`."""

    evidence: str
    edited: Rows
    before: np.ndarray
    after: np.ndarray
    target: np.ndarray


def as_pairs(pairs: Any, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """The row numbers [m, 2], and the concept in which each pair differs."""
    rows, count = containers.to_numpy("pairs", pairs), len(labels.values)
    if rows.ndim != 2 or rows.shape[1] != 2 or rows.dtype.kind not in "iu" or not len(rows):
        raise ValueError(
            "pairs must be whole row numbers of shape [m, 2], an example and its edit. It has the "
            f"shape {list(rows.shape)} and the type {rows.dtype}."
        )
    for row in rows[(rows < 0) | (rows >= count)][:1]:
        raise ValueError(f"pairs names row {row:,}, and x has the rows 0 to {count - 1:,}.")
    differs = np.abs(labels.values[rows[:, 0]] - labels.values[rows[:, 1]]) > 0
    for i in np.flatnonzero(differs.sum(axis=1) != 1)[:1]:
        names = [f"'{labels.concepts[place].name}'" for place in np.flatnonzero(differs[i])]
        raise ValueError(
            f"Rows {rows[i, 0]:,} and {rows[i, 1]:,} are a pair, and must differ in exactly one "
            f"concept that both have a label of. They differ in {' and '.join(names) or 'none'}."
        )
    return rows.astype(int), differs.argmax(axis=1)


def joined(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The groups, merged wherever a pair links two: an example's edits are not independent."""
    size = groups.max() + 1
    links = sparse.coo_array((np.ones(len(pairs)), groups[pairs].T), shape=(size, size))
    return csgraph.connected_components(links, directed=False)[1][groups]


def of_pairs(x: Rows, pairs: np.ndarray, values: np.ndarray) -> Edits:
    return Edits(PAIRS, x, pairs[:, 0], pairs[:, 1], values[pairs[:, 1]])


def column_of(x: Rows, labels: Labels, place: int) -> Any:
    """The frame's column that is the concept itself, by name and by value, if there is one."""
    if not containers.is_pandas(x.x):
        return None
    cells = labels.cells[place].astype(object)
    for label, column in x.x.items():
        named = tidy(label) == labels.concepts[place].name
        if named and column.reset_index(drop=True).astype(object).equals(cells):
            return label
    return None


def in_column(frame: Any, label: Any, values: np.ndarray) -> Any:
    frame, kind = frame.copy(), frame[label].dtype
    frame[label] = values
    is_fraction = values.dtype.kind == "f" and kind.kind != "f"
    return frame if is_fraction else frame.astype({label: kind})


def apply(
    model: Model, x: Rows, mask: Any, edit: Edit, name: str, values: np.ndarray
) -> Rows | None:
    """The user's function gets a copy of every row, so it may write to it, or rebuild it."""
    result = edit(x.take(np.arange(x.count)), name, values)
    edited = None if result is None else model.rows(result, mask)
    if edited is not None and edited.count != x.count:
        raise ValueError(f"For '{name}', edit got {x.count:,} rows and gave {edited.count:,}.")
    return edited


def made(
    model: Model,
    x: Rows,
    mask: Any,
    edit: Edit | None,
    labels: Labels,
    place: int,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> Edits | None:
    """By the function, or else in the concept's own column. None if neither can."""
    concept, values = labels.concepts[place], labels.values[:, place]
    target = concept.other_values(values, rng)
    given, rows = labels.as_given(place, target), rows[~np.isnan(values[rows])]
    edited = None if edit is None else apply(model, x, mask, edit, concept.name, given)
    if edited is not None:
        if edited.same_as(x, rows):
            raise ValueError(
                f"edit gave x back unchanged for '{concept.name}', which would pass for no effect. "
                "Return None for a concept that it cannot edit."
            )
        return Edits(EDIT, edited, rows, rows, target[rows])
    if (label := column_of(x, labels, place)) is not None:
        return Edits(COLUMN, model.rows(in_column(x.x, label, given)), rows, rows, target[rows])
    return None
