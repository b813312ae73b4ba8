"""CSV and TSV files, as people save them. Every cell comes out as text.

The `csv` module splits the cells, because it can be strict about quotes and knows each row's line.
"""

import collections
import csv
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from pij._tables.sheet import Sheet, check_size, distinct_names, folded, listed

_SEPARATORS = "\t;|,"  # A tie goes to the first, since a comma may be a decimal mark.
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 1_000_000
_BLOCK_CELLS = 500_000
_MAX_CELL = 10_000_000
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?(total|sum)s?:?")

_Row = tuple[int, list[str]]  # The line on which it begins, and its cells.


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the user has said about a file.

    Attributes:
        header: The line that names the columns; 0 if none does, and None to look for it.
    """

    separator: str | None = None
    encoding: str = "utf-8-sig"
    header: int | None = None
    skip_lines: Sequence[int] = ()
    skip_bad_rows: bool = False


def read(path: Path, layout: Layout, target: str) -> Sheet:
    """`target` is a column that the header should name, which tells the header from a title."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    try:
        with path.open(encoding=layout.encoding, newline="") as file:
            sample = list(_first_lines(file, layout.header or 0))
            if any("\0" in line for line in sample):
                raise UnicodeError
            separator = layout.separator or max(_SEPARATORS, key=lambda s: _regularity(sample, s))
            rows = _rows(itertools.chain(sample, file), separator, frozenset(layout.skip_lines))
            first = list(itertools.islice(rows, len(sample)))
            at, header = _header(first, layout.header, target)
            check_size(_line_count(path) - 1, len(header))
            body = _Body(header, layout.skip_bad_rows)
            body.read(itertools.chain(first[at + (layout.header != 0) :], rows))
    except csv.Error as error:
        raise ValueError(f"{path} is not a table of text: {error}.") from None
    except UnicodeError:
        name = "UTF-8" if layout.encoding == Layout.encoding else layout.encoding
        raise ValueError(
            f"{path} is not {name} text. Save it as CSV in UTF-8, or name its --encoding: files "
            "from Windows are often cp1252 or utf-16."
        ) from None
    body.skipped["above the header"] = [line for line, _ in first[:at]]
    return body.sheet(separator)


def _first_lines(lines: Iterable[str], header: int) -> Iterator[str]:
    """Enough to tell the layout by, and fewer where they are long."""
    size = 0
    for number, line in enumerate(lines, 1):
        yield line
        size += len(line)
        if number >= header + (_SAMPLE_LINES if size < _SAMPLE_CHARACTERS else 10):
            return


def _line_count(path: Path) -> int:
    with path.open("rb") as file:
        blocks = iter(functools.partial(file.read, 2**24), b"")
        return sum(block.count(b"\n") or block.count(b"\r") for block in blocks)


def _regularity(lines: list[str], separator: str) -> int:
    """How many rows share one width, if that is over 1."""
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return max(collections.Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _rows(lines: Iterable[str], separator: str, skipped: frozenset[int]) -> Iterator[_Row]:
    """Those that are not blank."""
    padded_quote = re.compile(f'" +(?=[{re.escape(separator)}\r\n]|$)')
    lines = (
        "" if number in skipped else padded_quote.sub('"', line) if '" ' in line else line
        for number, line in enumerate(lines, 1)
    )
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"The row that begins on line {line:,} has a stray quotation mark ({error}). Correct "
            f"it, or pass --skip-lines {line}."
        ) from None


def _header(rows: list[_Row], line: int | None, target: str) -> tuple[int, list[str]]:
    """The position of the header, or else of the first row of data, and the names."""
    if not rows:
        raise ValueError("The file is empty.")
    if line:
        for at in (i for i, row in enumerate(rows) if row[0] == line):
            return at, rows[at][1]
        raise ValueError(f"--header {line} names a line that is blank or is not in the file.")
    width = collections.Counter(len(row) for _, row in rows if len(row) > 1).most_common(1)
    if not width:
        raise ValueError(
            "The file has only one column. If something other than a comma, semicolon, tab or bar "
            "divides its cells, pass --separator."
        )
    check_size(0, width[0][0])
    filled = [sum(bool(cell.strip()) for cell in row) for _, row in rows]
    least = max(np.median(filled) / 2, 1)
    full = [i for i, (_, r) in enumerate(rows) if filled[i] > least and len(r) >= width[0][0] - 1]
    at = min(full, default=0)
    if line == 0:
        return at, [""] * width[0][0]
    # A name that recurs in its own column is a value, unless the whole header recurs.
    naming = [(i, j) for i in full for j, c in enumerate(rows[i][1]) if folded(c) == folded(target)]
    for i, j in naming:
        others = [row for _, row in rows if row != rows[i][1]]
        recurs = any(folded(cell) == folded(target) for row in others for cell in row[j : j + 1])
        if not (
            recurs or _NUMBER.fullmatch(target) or any(_is_data(rows, k) for k in full if k < i)
        ):
            return i, rows[i][1]
    if _is_data(rows, at):
        raise ValueError(
            f"The file seems to have no header: line {rows[at][0]} looks like data. Pass "
            f"--no-header and name columns by number (the last is --target {width[0][0]}), or "
            f"pass --header {rows[at][0]}."
        )
    return at, rows[at][1]


def _is_data(rows: list[_Row], at: int) -> bool:
    """Whether most of a row's cells are numbers, or values that their columns repeat."""
    cells, below = rows[at][1], [row for _, row in rows[at + 1 :] if row != rows[at][1]]
    like_data = [
        bool(_NUMBER.fullmatch(cell.strip())) or any(row[j : j + 1] == [cell] for row in below)
        for j, cell in enumerate(cells)
        if cell.strip()
    ]
    return np.mean(like_data).item() > 0.5


class _Body:
    """Gathers the rows under a header, a block at a time."""

    def __init__(self, header: list[str], skip_bad_rows: bool) -> None:
        self.header, self.skip_bad_rows = [cell.strip() for cell in header], skip_bad_rows
        self.blocks: list[list[pa.Array]] = []
        self.lines: list[int] = []
        self.skipped: dict[str, list[int]] = collections.defaultdict(list)

    def read(self, rows: Iterable[_Row]) -> None:
        good = self._good(rows)
        while block := list(itertools.islice(good, _BLOCK_CELLS // len(self.header))):
            self.blocks.append([pa.array(c, pa.large_string()) for c in zip(*block, strict=True)])
        if not self.lines:
            raise ValueError("The file has a header and no rows.")

    def _good(self, rows: Iterable[_Row]) -> Iterator[list[str]]:
        header, width = self.header, len(self.header)
        # A separator at the end of the header makes a column that rows need not have.
        named = max((i + 1 for i, name in enumerate(header) if name), default=width)
        for line, row in rows:
            if row[0].strip() == header[0] and [c.strip() for c in row[:named]] == header[:named]:
                self.skipped["that repeat the header"].append(line)
            elif len(row) == width or (len(row) >= named and not "".join(row[width:]).strip()):
                self.lines.append(line)
                yield row if len(row) == width else (row + [""] * width)[:width]
            elif len(row) == 1 or row[0].startswith("#"):
                self.skipped["that hold a title or a remark"].append(line)
            elif self.skip_bad_rows:
                self.skipped["with too few or too many cells"].append(line)
            else:
                raise ValueError(
                    f"Line {line:,} has {len(row)} cells, and the table has {width} columns. "
                    "Correct it or pass --skip-bad-rows; if all rows are so, check --separator "
                    "and --header."
                )

    def sheet(self, separator: str) -> Sheet:
        columns = zip(distinct_names(self.header), zip(*self.blocks, strict=True), strict=True)
        cells = {
            name: pd.Series(pd.arrays.ArrowStringArray(pa.chunked_array(blocks)))
            for name, blocks in columns
        }
        kept = np.ones(len(self.lines), bool)
        for values in cells.values():
            last = values.iloc[-1]
            if _TOTAL.fullmatch(folded(last)) and (values == last).sum() == 1:
                kept[-1], self.skipped["that hold totals"] = False, self.lines[-1:]
        notes = tuple(
            f"Skipped the lines {why}: {listed(lines, 5)}."
            for why, lines in self.skipped.items()
            if lines
        )
        return Sheet(cells, np.array(self.lines), "line", notes, separator).take(kept)
