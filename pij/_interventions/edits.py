"""Real edits of a concept: by the user's function, in its own columns, or as pairs of rows."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pij._inputs import containers
from pij._interventions.effects import COLUMN, EDIT, Edit
from pij._interventions.labels import Labels
from pij._models.model import Model
from pij._models.rows import Rows
from pij._models.streams import Streamed

MAX_SET = 1000  # Of rows that are edits of one another. Their pairs grow with its square.
_PROBED = 32


@dataclasses.dataclass(frozen=True)
class Editor:
    """`apply` takes a new value of the concept for each row of x, and gives the edited rows."""

    evidence: str
    method: str
    apply: Callable[[np.ndarray], Rows]


def by_function(
    model: Model, x: Rows, mask: Any, edit: Edit, name: str, values: np.ndarray
) -> Rows | None:
    """The user's function gets a copy, so it may write to it. None means that it cannot edit."""
    takes_rows = "rows" in inspect.signature(edit).parameters

    def call(batch: Any, rows: np.ndarray) -> Any:
        function: Any = edit
        result = function(batch, name, values[rows], **({"rows": rows} if takes_rows else {}))
        parts = result if isinstance(result, tuple) and x.streams else [result]
        first = next(iter(result.values())) if isinstance(result, dict) else parts[0]
        if x.streams and result is not None and len(first) != len(rows):
            raise _miscounted(name, len(rows), len(first))
        return result

    if isinstance(x, Streamed) and x.streams:
        first = np.arange(min(x.count, 2))
        return None if call(x.take(first), first) is None else x.edited(call)
    every = np.arange(x.count)
    result = call(x.take(every), every)
    edited = None if result is None else model.rows(result, mask)
    if edited is not None and edited.count != x.count:
        raise _miscounted(name, x.count, edited.count)
    return edited


def _miscounted(name: str, given: int, returned: int) -> ValueError:
    return ValueError(f"For '{name}', edit got {given:,} rows and gave {returned:,}.")


def editor(
    model: Model,
    x: Rows,
    mask: Any,
    edit: Edit | None,
    labels: Labels,
    place: int,
    rng: np.random.Generator,
) -> Editor | None:
    """By the user's function, or else in the concept's own columns, or else None."""
    concept, coding, own = labels.concepts[place], labels.codings[place], labels.values[:, place]
    if labels.test is not None and np.isnan(own[labels.test]).all():
        return None

    def tried(values: np.ndarray) -> Rows | None:
        given = labels.as_given(place, values)
        return None if edit is None else by_function(model, x, mask, edit, concept.name, given)

    def applied(values: np.ndarray) -> Rows:
        if (edited := tried(values)) is None:
            raise ValueError(f"edit gave None for '{concept.name}', which it could edit before.")
        return edited

    if edit is not None and (edited := tried(concept.other_values(own, rng))) is not None:
        rows = rng.permutation(np.flatnonzero(~np.isnan(own)))
        parts = np.array_split(rows, len(rows) // _PROBED + 1)
        if not any(edited.differs(x, some).any() for some in parts):
            raise ValueError(
                f"edit gave x back unchanged for '{concept.name}', which would pass for no effect. "
                "Return None for a concept that it cannot edit."
            )
        return Editor(EDIT, "your edits", applied)
    if coding is None:
        return None
    names = [f"'{n}'" if isinstance(n, str) else f"{n}" for n in coding.labels]
    method = f"editing column {names[0]}" + (f" and {len(names) - 1} more" if names[1:] else "")
    method = "editing its column" if coding.labels == (concept.name,) else method
    return Editor(COLUMN, method, lambda values: model.rows(coding(x.x, values), mask))


def pairs_within(sets: np.ndarray, values: np.ndarray, name: str) -> np.ndarray:
    """The rows in one set that differ in exactly one of their labels `values`, [m, 2]."""
    if (largest := np.bincount(sets).max()) > MAX_SET:
        raise ValueError(f"{largest:,} rows share a value of '{name}'; the limit is {MAX_SET:,}.")
    found = [np.zeros((0, 2), int)]
    for rows in np.split(np.argsort(sets, kind="stable"), np.bincount(sets).cumsum()[:-1]):
        # A label that only one of the two has may differ too.
        own = np.nan_to_num(values[rows], nan=np.inf)
        differ = own[:, None] != own
        known = np.isfinite(own[:, None]) & np.isfinite(own)
        alone = (differ.sum(axis=2) == 1) & (differ & known).any(axis=2)
        found.append(rows[np.argwhere(np.triu(alone))])
    if not len(pairs := np.concatenate(found)):
        raise ValueError(f"No two rows with one value of '{name}' differ in exactly one concept.")
    return pairs


def as_pairs(pairs: Any, labels: Labels, model: Model) -> dict[int, np.ndarray]:
    """The place of each concept that has pairs -> their row numbers [m, 2], each pair once."""
    rows, count = containers.to_numpy("pairs", pairs), len(labels.values)
    if rows.ndim != 2 or rows.shape[1] != 2 or rows.dtype.kind not in "iu" or not len(rows):
        raise ValueError(
            "pairs must be whole row numbers of shape [m, 2], an example and its edit; or a label "
            f"for each row. It has the shape {list(rows.shape)} and the type {rows.dtype}."
        )
    if len(absent := rows[(rows < 0) | (rows >= count)]):
        raise ValueError(f"pairs names row {absent[0]:,}, and x has the rows 0 to {count - 1:,}.")
    rows = np.unique(np.sort(rows.astype(int), axis=1), axis=0)
    differs = np.abs(labels.values[rows[:, 0]] - labels.values[rows[:, 1]]) > 0
    if (wrong := differs.sum(axis=1) != 1).any():
        i = wrong.argmax()
        names = [f"'{labels.concepts[place].name}'" for place in np.flatnonzero(differs[i])]
        raise ValueError(
            f"Rows {rows[i, 0]:,} and {rows[i, 1]:,} are a pair, and must differ in exactly one "
            f"concept that both have a label of. They differ in {' and '.join(names) or 'none'}."
        )
    if labels.test is not None and len(split := rows[np.diff(labels.test[rows])[:, 0]]):
        raise ValueError(
            f"test= divides the pair of rows {split[0, 0]:,} and {split[0, 1]:,}. Put each pair "
            "wholly in it or wholly out of it."
        )
    for first, second in rows.tolist() if model.options.by_row else ():
        if model.options.answers(first) != model.options.answers(second):
            raise ValueError(
                f"Rows {first:,} and {second:,} are a pair, so next_tokens must give both the same "
                "answers in the same order. Otherwise a change of answer would not show."
            )
    places = differs.argmax(axis=1)
    return {place: rows[places == place] for place in np.unique(places).tolist()}


def join_groups(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The groups, merged wherever a pair links two: an example's edits are not independent."""
    size = groups.max() + 1
    links = sparse.coo_array((np.ones(len(pairs)), groups[pairs].T), shape=(size, size))
    return csgraph.connected_components(links, directed=False)[1][groups]


def groups_to_split(groups: np.ndarray, paired: Iterable[np.ndarray], least: int) -> np.ndarray:
    """Joined by all the pairs, unless that leaves under `least`, as the pairs of templates do."""
    joined = join_groups(groups, np.vstack([np.zeros((0, 2), int), *paired]))
    return joined if joined.max() + 1 >= least else groups
