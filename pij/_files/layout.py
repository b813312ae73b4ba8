"""How a table lies in rows of cells: the user's options, the header, and the rows to skip."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from pij._base.doubt import Doubt
from pij._inputs.sheet import Sheet, check_size, folded, listed

SAMPLE_ROWS = 200
BLOCK_CELLS = 500_000  # Python's objects are large, so rows are packed a block at a time.
_TOTAL = re.compile(r"(grand )?(total|sum)s?:?")
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", re.IGNORECASE)
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+(e[+-]?\d+)?", re.IGNORECASE)

Row = tuple[int, list[str]]  # The line on which it begins, and its cells.


@dataclasses.dataclass(frozen=True)
class Layout:
    """The commands' options for reading.

    Attributes:
        header: The line that names the columns; 0 if none does, and None to look for it.
        unnamed: "first" or "last": the column that a header which is one name short leaves out.
        sheet: The name or number of a workbook's sheet.
        quotes: "csv" if quotation marks enclose cells, "plain" if they are only characters.
    """

    separator: str | None = None
    encoding: str = "utf-8-sig"
    header: int | None = None
    skip_lines: Collection[int] = ()
    skip_bad_rows: bool = False
    unnamed: str | None = None
    sheet: str | None = None
    quotes: str | None = None


class Skipped(dict[str, list[int]]):
    """The lines of the rows that are left out, by the reason."""

    def add(self, why: str, line: int) -> None:
        self.setdefault(why, []).append(line)

    def filter(self, rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
        """Yields the rows that are neither blank nor in --skip-lines, and counts the others."""
        unwanted = frozenset(layout.skip_lines)
        for line, row in rows:
            if line not in unwanted and any(map(str.strip, row)):
                yield line, row
            else:
                self.add("in --skip-lines" if line in unwanted else "left blank", line)

    def notes(self) -> list[str]:
        return [
            f"Skipped {len(lines):,} row(s) {why}, on line(s) {listed(lines, 5)}."
            for why, lines in self.items()
        ]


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


def to_sheet(
    rows: Iterable[Row],
    count: int,
    sample: int,
    layout: Layout,
    target: str | None,
    notes: list[str],
) -> Sheet:
    """Makes a sheet of text from `count` rows, of which the first `sample` show the header."""
    skipped = Skipped()
    rows = skipped.filter(rows, layout)
    first = list(itertools.islice(rows, sample))
    header = _header(first, layout, target)
    check_size(count - 1, len(header.names))
    for line, _ in first[: header.at]:
        skipped.add("above the header", line)
    below = itertools.chain(first[header.at + (header.written is not None) :], rows)
    data, blocks = _data(below, header, layout.skip_bad_rows, skipped), []
    lines: list[int] = []
    while block := list(itertools.islice(data, BLOCK_CELLS // len(header.names))):
        numbers, cells = zip(*block, strict=True)
        lines += numbers
        blocks.append([pa.array(column, pa.large_string()) for column in zip(*cells, strict=True)])
    if not lines:
        raise ValueError(" ".join(["The file has a header and no rows.", *skipped.notes()]))
    chunked = map(pa.chunked_array, zip(*blocks, strict=True))
    columns = [pd.Series(pd.arrays.ArrowStringArray(column)) for column in chunked]
    if any(_TOTAL.fullmatch(folded(c.iloc[-1])) and (c == c.iloc[-1]).sum() == 1 for c in columns):
        skipped.add("of totals", lines.pop())
    return Sheet.of(
        zip(header.names, (column[: len(lines)] for column in columns), strict=True),
        notes + skipped.notes(),
        places=np.array(lines),
        unit="line",
        separator=layout.separator,
        doubts=header.doubts,
    )


def _data(rows: Iterable[Row], header: Header, skip_bad: bool, skipped: Skipped) -> Iterator[Row]:
    """Yields the rows that hold data, each with a cell for every name, and counts the others."""
    width, written = len(header.names), [cell for cell in header.written or () if cell]
    start = header.written[0] if header.written else None
    # A separator at the end of the header makes a column that rows need not have.
    named = max((i + 1 for i, name in enumerate(header.names) if name), default=width)
    for line, row in rows:
        if row[0].strip() == start and [*filter(None, map(str.strip, row))] == written:
            skipped.add("repeating the header", line)
        elif len(row) == width or (len(row) >= named and not "".join(row[width:]).strip()):
            yield line, row if len(row) == width else (row + [""] * width)[:width]
        elif len(row) == 1 or row[0].startswith("#"):
            skipped.add("holding a title or a remark", line)
        elif header.one_short and len(row) == width + 1:
            raise ValueError(header.one_short)
        elif skip_bad:
            skipped.add("with too few or too many cells", line)
        else:
            raise ValueError(
                f"Line {line:,} has {len(row)} cells, and the table has {width} columns. Correct "
                "it or pass --skip-bad-rows; if many are so, check --separator, --header, --quotes."
            )


def _header(rows: list[Row], layout: Layout, target: str | None) -> Header:
    """Finds the row that names the columns, among a file's first rows.

    `target` is a column that it should name, which tells it from a title. With None the file
    holds embeddings, and may have no header.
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
        lines = [line for line, _ in rows]
        if layout.header not in lines:
            raise ValueError(f"--header {layout.header} names a line that is blank or missing.")
        return _lined_up(rows, lines.index(layout.header), width, layout.unnamed)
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
        at = naming[-1 if layout.separator == " " else 0]  # Spaces divide a title too.
    elif _is_data(rows, at):
        raise ValueError(
            f"The file seems to have no header: line {rows[at][0]} looks like data. Pass "
            f"--no-header and name columns by number (the last is --target {width}), or "
            f"pass --header {rows[at][0]}."
        )
    return _lined_up(rows, at, width, layout.unnamed)


def _naming(rows: list[Row], full: list[int], target: str) -> list[int]:
    """The positions of the full rows that name the target, and come before any data."""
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
    """Gives each name its column. If one is lacking, only the user knows which."""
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
