"""Embeddings from a file of their own, beside the rows of a table."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pij._files import files
from pij._files.layout import Layout
from pij._inputs.fields import CONTINUOUS
from pij._inputs.hints import Hints
from pij._inputs.parse_cells import Text
from pij._inputs.parse_columns import Columns
from pij._inputs.sheet import Sheet, folded


def attach(table: Sheet, path: Path, layout: Layout) -> Sheet:
    """Rows are matched by the columns that both have, and by position only if there is none."""
    try:
        return table.join(_matched(table, files.read(path, layout, None), path))
    except ValueError as error:
        raise ValueError(
            f"In --embeddings {path}, to which no option but --encoding applies: {error}"
        ) from None


def _matched(table: Sheet, other: Sheet, path: Path) -> Sheet:
    own = {folded(name): name for name, cells in table.cells.items() if cells.ndim == 1}
    single = [name for name, cells in other.cells.items() if cells.ndim == 1]
    # With no header, a column's number is no name that it shares.
    numbered = "column 2" in other.cells
    shared = {name: own[folded(name)] for name in single if folded(name) in own and not numbered}
    keys = {name: (_key(table.cells[n]), _key(other.cells[name])) for name, n in shared.items()}
    added = _arrays(other, [name for name in single if name not in shared], path, bool(keys))
    rows, how = _match(keys, path) if keys else _by_position(table, other, path)
    taken = [
        (name, cells[rows] if cells.ndim > 1 else cells.iloc[rows]) for name, cells in added.items()
    ]
    notes = [f"In {path.name}: {note}" for note in other.notes]
    notes.append(f"The rows of {path.name} were matched {how}.")
    if unused := len(other.places) - len(np.unique(other.places[rows])):
        notes.append(f"Skipped {unused:,} row(s) of {path.name} that the table lacks.")
    return Sheet.of(taken, notes)


def _key(cells: pd.Series) -> pd.Index:
    """A column as keys to match by, which are the same for 7, 7.0 and "7"."""
    text = Text.of(cells, Hints())
    return pd.Index(text.distinct.str.replace(r"^(-?\d+)\.0*$", r"\1", regex=True)).take(text.index)


def _match(
    keys: dict[str, tuple[pd.Index, pd.Index]], path: Path
) -> tuple[np.ndarray | slice, str]:
    rows: np.ndarray | slice = slice(None)
    by = next((name for name, (_, theirs) in keys.items() if theirs.is_unique), None)
    if by is not None:
        ours, theirs = keys[by]
        rows = found = theirs.get_indexer(ours)
        if (found < 0).any():
            lacking = ours[found < 0][0]
            raise ValueError(f"{path} has no row whose '{by}' is '{lacking}', as the table does.")
    for name, (ours, theirs) in keys.items():
        if not ours.equals(theirs[rows]):
            raise ValueError(
                f"'{name}' differs between the table and {path}, so their rows may not line up. "
                "Give both an ID column of one name, or put them in one order."
            )
    return rows, f"by '{by}'" if by else f"by position, and agree in '{next(iter(keys))}'"


def _by_position(table: Sheet, other: Sheet, path: Path) -> tuple[slice, str]:
    if len(other.places) != len(table.places):
        raise ValueError(
            f"{path} has {len(other.places):,} rows but the table has {len(table.places):,}. Give "
            f"one for each, or an ID column of one name in both. {' '.join(table.notes)}".strip()
        )
    if table.index is not None and other.index is not None and not table.index.equals(other.index):
        raise ValueError(
            f"The table and {path} were saved with different indexes, so their rows may not line "
            "up. Give both an ID column of one name, or save them with index=False."
        )
    return slice(None), "by position"


def _arrays(other: Sheet, single: list[str], path: Path, keyed: bool) -> dict[str, Any]:
    """The columns to add. If the file has no array, its columns of numbers make one."""
    arrays = {name: cells for name, cells in other.cells.items() if cells.ndim > 1}
    kept = []
    for name in single:
        key = _key(other.cells[name]) if other.cells[name].dtype.kind != "f" else None
        if (
            key is None
            or not key.is_unique
            or key[:1].str.fullmatch(r"[-+.,\de]*[.,e][-+\d]+").all()
        ):
            kept.append(name)
        elif not (keyed or key.equals(pd.RangeIndex(len(key)).astype(key.dtype))):
            raise ValueError(
                f"'{name}' seems to label the rows of {path}, and the table has no such column to "
                "match them by. Give it one name in both, or leave it out to go by position."
            )
    if arrays or len(kept) < 2:
        if not (arrays or kept):
            raise ValueError(f"{path} holds nothing that the table lacks.")
        return arrays | {name: other.cells[name] for name in kept}
    numbers = Columns(other, Hints(dict.fromkeys(kept, CONTINUOUS)))
    columns = [numbers.parse(name) for name in kept]
    matrix = np.column_stack([column.data for column in columns if not column.missing.all()])
    return {path.name.partition(".")[0]: matrix}
