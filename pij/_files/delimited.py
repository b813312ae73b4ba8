"""CSV, TSV and columns set apart by spaces, as people save them. Every cell comes out as text.

The `csv` module splits the cells, because it can be strict about quotes and knows each row's line.
"""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from pij._files import grid
from pij._files.header import Row
from pij._files.layout import Layout
from pij._files.unpacking import Source
from pij._inputs.sheet import MAX_COLUMNS, Sheet, check_size

_SEPARATORS = "\t;|,"  # A tie goes to the first, since a comma may be a decimal mark.
_SAMPLE_CHARACTERS = 1_000_000
_MAX_CELL = 10_000_000


def read(source: Source, layout: Layout, target: str | None) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    count = source.count_lines()
    try:
        with source.text(layout.encoding) as lines:
            sample = list(_first_lines(lines, layout.header or 0))
            separator = layout.separator or _separator(sample)
            rows = _rows(itertools.chain(sample, lines), separator, frozenset(layout.skip_lines))
            first = list(itertools.islice(rows, len(sample)))
            return grid.read(first, rows, count, layout, target, separator)
    except csv.Error as error:
        raise ValueError(f"{source.path} is not a table of text: {error}.") from None


def _first_lines(lines: Iterable[str], header: int) -> Iterator[str]:
    """Enough to tell the layout by, and fewer where they are long."""
    size = 0
    for number, line in enumerate(lines, 1):
        yield line
        size += len(line)
        if number >= header + (grid.SAMPLE_ROWS if size < _SAMPLE_CHARACTERS else 10):
            return


def _separator(lines: list[str]) -> str:
    """Spaces stand inside cells too, so they count only where nothing else divides most lines."""
    best = max(_SEPARATORS, key=lambda separator: _regularity(lines, separator))
    return " " if _regularity(lines, " ") > 2 * _regularity(lines, best) else best


def _regularity(lines: list[str], separator: str) -> int:
    """How many rows share one width, if that is over 1."""
    rows = csv.reader(_trimmed(lines, separator), delimiter=separator, skipinitialspace=True)
    return max(collections.Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _trimmed(lines: Iterable[str], separator: str) -> Iterable[str]:
    """Any run of blanks is one space, and one at the end of a line begins no cell."""
    if separator != " ":
        return lines
    return (line.replace("\t", " ").strip() + "\n" for line in lines)


def _rows(lines: Iterable[str], separator: str, skipped: frozenset[int]) -> Iterator[Row]:
    """Those that are not blank."""
    padded_quote = re.compile(f'" +(?=[{re.escape(separator)}\r\n]|$)')
    lines = (
        "" if number in skipped else padded_quote.sub('"', line) if '" ' in line else line
        for number, line in enumerate(_trimmed(lines, separator), 1)
    )
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if len(row) > MAX_COLUMNS:
                check_size(0, len(row))
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"The row that begins on line {line:,} has a stray quotation mark ({error}). Correct "
            f"it, or pass --skip-lines {line}."
        ) from None
