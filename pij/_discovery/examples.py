"""Rows that show what each value of a concept is like."""

from collections.abc import Sequence

import numpy as np

from pij._base.sampling import spread_over
from pij._discovery.result import Typical
from pij._discovery.source import Seen

_EACH, _EACH_PICTURE = 3, 8
_LONGEST, _LONGEST_CELL, _MOST_CELLS = 300, 40, 6
_SIDE = 64  # Of a picture that is kept, at most.


def typical(
    seen: Seen | None, rows: np.ndarray, values: np.ndarray, margins: np.ndarray, said: str
) -> list[Typical]:
    """From the clearer half of each value's rows. The columns that are `said` come first."""
    found = []
    for value in np.unique(values).tolist():
        own = np.flatnonzero(values == value)
        clear = own[margins[own] >= np.median(margins[own])]
        shown = spread_over(rows[clear], _EACH_PICTURE if seen and seen.images else _EACH)
        found += [Typical(int(r), value, _text(seen, r, said), _picture(seen, r)) for r in shown]
    return found


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"


def _text(seen: Seen | None, row: int, said: str) -> str | None:
    if seen is None:
        return None
    singles: Sequence[str] = [column.name for column in seen.others if column.data.ndim == 1]
    cells = []
    for name in sorted(singles, key=lambda name: name not in said)[:_MOST_CELLS]:
        cell = seen.columns.sheet.cells[name].iloc[row]
        shown = f"{cell:.6g}" if isinstance(cell, float | np.floating) else str(cell)
        cells.append(f"{name}: {_short(shown, _LONGEST_CELL)}")
    texts = [_short(texts[row], _LONGEST) for texts in seen.texts.values()]
    return " | ".join([*texts, *cells]) or None


def _picture(seen: Seen | None, row: int) -> np.ndarray | None:
    for images in seen.images.values() if seen else ():
        step = -(-max(images.shape[1:3]) // _SIDE)
        return np.array(images[row, ::step, ::step], np.float32)
    return None
