"""Which row of a file names the columns, and whether its names line up with them."""

import collections
import re
from typing import NamedTuple

import numpy as np

from pij._base.doubt import Doubt
from pij._files.layout import Layout
from pij._inputs.sheet import folded

_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", re.IGNORECASE)
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+(e[+-]?\d+)?", re.IGNORECASE)

Row = tuple[int, list[str]]  # The line on which it begins, and its cells.


class Header(NamedTuple):
    """A name for each column, which may be blank.

    Attributes:
        at: Its position among the rows, or else that of the first row of data.
        written: Its cells as the file has them; None if the file has no header.
        one_short: If most rows have a cell more, what to say once one of those holds something.
    """

    names: list[str]
    at: int
    written: list[str] | None = None
    one_short: str | None = None
    doubts: tuple[Doubt, ...] = ()


def find(rows: list[Row], layout: Layout, target: str | None, spaced: bool) -> Header:
    """From a file's first rows.

    Args:
        target: A column that it should name, which tells it from a title. With None the file
            holds embeddings, and may have no header.
        spaced: Whether spaces divide the cells, so that a title has several too.
    """
    if not rows:
        raise ValueError("The file is empty.")
    widths = collections.Counter(len(row) for _, row in rows if len(row) > 1).most_common(1)
    if not widths:
        raise ValueError(
            "The file has only one column. If something other than a comma, semicolon, tab, bar or "
            "space divides its cells, pass --separator."
        )
    width = widths[0][0]
    if layout.header:
        for at in (i for i, row in enumerate(rows) if row[0] == layout.header):
            return _lined_up(rows, at, width, layout.unnamed)
        raise ValueError(
            f"--header {layout.header} names a line that is blank or is not in the file."
        )
    filled = [sum(bool(cell.strip()) for cell in row) for _, row in rows]
    least = max(np.median(filled) / 2, 1)
    full = [i for i, (_, row) in enumerate(rows) if filled[i] > least and len(row) >= width - 1]
    at = min(full, default=0)
    if layout.header == 0:
        return Header([""] * width, at)
    if target is None:
        # pandas numbers the columns of an array from 0.
        numbers = [cell for cell in rows[at][1] if _NUMBER.fullmatch(cell)]
        if _is_data(rows, at) and numbers != [str(i) for i in range(len(numbers))]:
            return Header([""] * width, at)
    elif naming := _naming(rows, full, target):
        at = naming[-1 if spaced else 0]
    elif _is_data(rows, at):
        raise ValueError(
            f"The file seems to have no header: line {rows[at][0]} looks like data. Pass "
            f"--no-header and name columns by number (the last is --target {width}), or "
            f"pass --header {rows[at][0]}."
        )
    return _lined_up(rows, at, width, layout.unnamed)


def _naming(rows: list[Row], full: list[int], target: str) -> list[int]:
    """Those of the full rows that name the target, and come before any data."""
    found, wanted = [], folded(target)
    for i in () if _NUMBER.fullmatch(target) else full:
        others = [row for _, row in rows if row != rows[i][1]]
        # A name that recurs in its own column is a value, unless the whole header recurs.
        for j in (j for j, cell in enumerate(rows[i][1]) if folded(cell) == wanted):
            if not any(folded(cell) == wanted for row in others for cell in row[j : j + 1]):
                found.append(i)
        if _is_data(rows, i):
            break
    return found


def _is_data(rows: list[Row], at: int) -> bool:
    """Whether most of a row's cells are numbers, or values that their columns repeat."""
    cells, below = rows[at][1], [row for _, row in rows[at + 1 :] if row != rows[at][1]]
    like_data = [
        bool(_NUMBER.fullmatch(cell.strip())) or any(row[j : j + 1] == [cell] for row in below)
        for j, cell in enumerate(cells)
        if cell.strip()
    ]
    return np.mean(like_data).item() > 0.5


def _lined_up(rows: list[Row], at: int, width: int, unnamed: str | None) -> Header:
    """With a name too few, only the user knows whether each belongs to the next column."""
    line, written = rows[at][0], [cell.strip() for cell in rows[at][1]]
    names = written
    if names[0] == "#" and len(names) == width + 1:  # NumPy writes a header as a comment.
        names = names[1:]
    named = max(i + 1 for i, name in enumerate(names) if name)
    body = [row for _, row in rows[at + 1 :] if len(row) == width]
    last = np.mean([bool("".join(row[named : named + 1]).strip()) for row in body] or [False])
    if unnamed:
        if width <= named or not last:
            raise ValueError(f"The header on line {line:,} lacks no name. Leave out --unnamed.")
        names = ["", *names[:named]] if unnamed == "first" else [*names[:named], ""]
        return Header(names + [""] * (width - len(names)), at, written)
    firsts = [row[0].strip() for row in body]
    labels = len({*firsts}) == len(firsts) and not any(map(_FRACTION.fullmatch, firsts))
    seen = (
        f"The header on line {line:,} has {named:,} names, and the rows have {named + 1:,} cells."
    )
    choice = (
        f"If the first cell labels the row ('{''.join(firsts[:1]):.40}'), as in files from R, pass "
        "--unnamed first. If it is the last column that has no name, pass --unnamed last."
    )
    if len(names) == width - 1:
        unquoted = "Name every column, and put quotes round any cell that holds the separator."
        return Header(names, at, written, f"{seen} {choice if labels else unquoted}")
    if not names[0] or last < 0.1:  # The labels have their blank, or those cells are remarks.
        return Header(names, at, written)
    if labels:
        raise ValueError(f"{seen} {choice}")
    doubt = Doubt(
        "doubtful_header", f"{seen} The names were given to the first {named:,}. {choice}"
    )
    return Header(names, at, written, doubts=(doubt,))
