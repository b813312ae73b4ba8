"""CSV, TSV and columns set apart by spaces, as people save them. Every cell comes out as text.

The `csv` module splits the cells, because it can be strict about quotes and knows each row's line.
"""

import collections
import csv
import dataclasses
import io
import re
from collections.abc import Iterable, Iterator

from pij._files.layout import SAMPLE_ROWS, Layout, Row, to_sheet
from pij._files.unpacking import Source
from pij._inputs.sheet import MAX_COLUMNS, Sheet, check_size, listed

_SEPARATORS = "\t;|,"  # A tie goes to the first, since a comma may be a decimal mark.
_SAMPLE_CHARACTERS = 1_000_000
_ENCLOSED = re.compile(r'(?<![^\t;|,\r\n])"(?:[^"]|"")*+"(?![^\t;|,\r\n])')  # By any separator.
_MARK_INSIDE = re.compile(r'(^|\t) *[^"\t ][^"\t]*"')  # A writer that quotes never leaves one so.
_MARK_DOUBLED = re.compile(r'(^|\t)"[^\t]*""')

# A row's first line, its cells or else None if its quotes are faulty, and its lines as written.
_Record = tuple[int, list[str] | None, list[str]]


def read(source: Source, layout: Layout, target: str | None) -> Sheet:
    csv.field_size_limit(2**31 - 1)  # The limits on lines and bytes hold in its place.
    count, sample, notes = source.measure(), _sample(source, layout.header or 0), list[str]()
    layout = dataclasses.replace(layout, separator=layout.separator or _separator(sample))
    if layout.quotes is None:
        quotes, notes = _quotes(source, layout, sample)
        layout = dataclasses.replace(layout, quotes=quotes)
    return to_sheet(_rows(source, layout), count, len(sample), layout, target, notes)


def _sample(source: Source, header: int) -> list[str]:
    """Enough of the first lines to tell the layout by, and fewer where they are long."""
    lines, size = [], 0
    for line in source.lines():
        lines.append(line)
        size += len(line)
        if len(lines) >= header + (SAMPLE_ROWS if size < _SAMPLE_CHARACTERS else 10):
            break
    return lines


def _separator(lines: list[str]) -> str:
    """Spaces stand inside cells too, so they count only where nothing else divides most lines."""
    rows = {separator: _commonest_width(lines, separator)[1] for separator in _SEPARATORS + " "}
    best = max(_SEPARATORS, key=rows.__getitem__)
    return " " if rows[" "] > 2 * rows[best] else best


def _commonest_width(lines: list[str], separator: str) -> tuple[int, int]:
    """The commonest number of cells over 1, and how many rows have it.

    One open quote can hide all later rows, so bare lines count too if nearly all are alike.
    """
    emptied = io.StringIO(_ENCLOSED.sub('""', "".join(lines)), newline="")
    rows = csv.reader(_trimmed(emptied, separator), delimiter=separator, skipinitialspace=True)
    bare = collections.Counter(line.count(separator) + 1 for line in lines if line.strip())
    alike = {n: k - 1 for n, k in bare.items() if k > 0.9 * bare.total() and separator != " "}
    widths = collections.Counter(map(len, rows)) | collections.Counter(alike)
    return next(((n, k) for n, k in widths.most_common() if n > 1), (0, 0))


def _trimmed(lines: Iterable[str], separator: str | None) -> Iterable[str]:
    """Any run of blanks is one space, and one at the end of a line begins no cell."""
    if separator != " ":
        return lines
    return (line.replace("\t", " ").strip() + "\n" for line in lines)


def _quotes(source: Source, layout: Layout, sample: list[str]) -> tuple[str, list[str]]:
    """Tells from the whole file whether quotation marks enclose cells, and gives notes on it.

    Only a TSV is taken to be plain unasked. Any file is refused if a quoted cell runs over lines
    that fit as rows, and either all its lines fit so, or those outnumber the ones that do not.
    """
    separator = layout.separator or ","
    width, _ = _commonest_width(sample, separator)
    for_csv = for_plain = inside = 0  # Rows that speak for each reading, or have a mark in a cell.
    swallowed = broken = 0  # Lines within quotes that fit as rows, and that do not.
    all_fit, joined, doubtful = True, [], []
    for line, row, written in _records(source, layout, only_quoted=True):
        lines = [text for text in written if text.strip()]
        fit = [len(text.split(None if separator == " " else separator)) == width for text in lines]
        whole = row is not None and len(row) == width
        all_fit &= all(fit) or not whole
        for_csv += whole and (not all(fit) or bool(_MARK_DOUBLED.search(lines[0])))
        for_plain += not whole and fit[0]
        inside += bool(_MARK_INSIDE.search(lines[0]))
        if len(lines) > 1 and row is not None:
            joined.append(line)
            broken += fit.count(False)
            if fit[0] and fit[-1]:
                doubtful.append((line, line + len(written) - 1))
                swallowed += sum(fit[1:-1]) if whole else sum(fit)
    names_quoted = re.fullmatch(r'".*"\s*', "".join(sample[:1]))
    plain = for_plain > for_csv or (inside > for_csv and not joined)
    if plain and separator == "\t" and not names_quoted:
        return "plain", ["Quotation marks were read as characters: they do not enclose cells."]
    if doubtful and (all_fit or swallowed > broken):
        raise ValueError(
            "A quotation opens on line {:,} and closes on line {:,}, so those lines may be one row "
            "or several. Pass --quotes plain if a quotation mark is only a character, as in GLUE, "
            "or --quotes csv if it encloses a cell, as from pandas or Excel.".format(*doubtful[0])
        )
    note = f"{len(joined):,} row(s) have line breaks in quotes, from line(s) {listed(joined, 5)}."
    return "csv", [note] if joined else []


def _records(source: Source, layout: Layout, only_quoted: bool = False) -> Iterator[_Record]:
    """Splits the lines into rows, and goes on past a fault. A line to skip is read as blank."""
    separator, unwanted = layout.separator or ",", frozenset(layout.skip_lines)
    mark = re.escape(separator)
    padded = re.compile(rf'((?:^|{mark}) *"(?:[^"]|"")*+"?)(?: +(?=[{mark}\r\n]|$))?')
    quote = None if layout.quotes == "plain" else '"'
    written: list[str] = []
    number = 0

    def lines() -> Iterator[str]:
        nonlocal number
        for number, text in enumerate(_trimmed(source.lines(), separator), 1):
            if written or not only_quoted or ('"' in text and number not in unwanted):
                opening = '"' if written else ""  # A row goes on only inside quotes.
                written.append(line := "" if number in unwanted else text)
                if quote and '" ' in line:  # Drops spaces after a cell.
                    line = padded.sub(r"\1", opening + line)[len(opening) :]
                yield line

    reader = csv.reader(
        lines(), delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
    )
    while True:
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error:
            row = None
        yield number - len(written) + 1, row, written
        written = []


def _rows(source: Source, layout: Layout) -> Iterator[Row]:
    for line, row, _ in _records(source, layout):
        if row is None:
            raise ValueError(
                f"The row that begins on line {line:,} has a stray quotation mark. Correct it, "
                f"or pass --skip-lines {line}, or --quotes plain if such marks are only characters."
            )
        if len(row) > MAX_COLUMNS:
            check_size(0, len(row))
        yield line, row
