"""Rows of cells, from text or a workbook, as a sheet: the header, the data, and what to skip."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from pij._files import header
from pij._files.header import Header, Row
from pij._files.layout import Layout
from pij._inputs.sheet import Sheet, check_size, folded, listed

SAMPLE_ROWS = 200
_BLOCK_CELLS = 500_000
_TOTAL = re.compile(r"(grand )?(total|sum)s?:?")


def read(
    first: list[Row],
    others: Iterable[Row],
    lines: int,
    layout: Layout,
    target: str | None,
    separator: str | None = None,
) -> Sheet:
    """From the rows that are not blank, of which the `first` show the header."""
    found = header.find(first, layout, target, separator == " ")
    check_size(lines - 1, len(found.names))
    body = _Body(found, layout.skip_bad_rows)
    body.read(itertools.chain(first[found.at + (found.written is not None) :], others))
    body.skipped["above the header"] = [line for line, _ in first[: found.at]]
    return body.sheet(separator)


class _Body:
    """Gathers the rows under a header, a block at a time."""

    def __init__(self, header: Header, skip_bad_rows: bool) -> None:
        self.header, self.skip_bad_rows = header, skip_bad_rows
        self.blocks: list[list[pa.Array]] = []
        self.lines: list[int] = []
        self.skipped: dict[str, list[int]] = collections.defaultdict(list)

    def read(self, rows: Iterable[Row]) -> None:
        good = self._good(rows)
        while block := list(itertools.islice(good, _BLOCK_CELLS // len(self.header.names))):
            self.blocks.append([pa.array(c, pa.large_string()) for c in zip(*block, strict=True)])
        if not self.lines:
            raise ValueError("The file has a header and no rows.")

    def _good(self, rows: Iterable[Row]) -> Iterator[list[str]]:
        names, width = self.header.names, len(self.header.names)
        written = [cell for cell in self.header.written or () if cell]
        start = self.header.written[0] if self.header.written else None
        # A separator at the end of the header makes a column that rows need not have.
        named = max((i + 1 for i, name in enumerate(names) if name), default=width)
        for line, row in rows:
            if row[0].strip() == start and [*filter(None, map(str.strip, row))] == written:
                self.skipped["that repeat the header"].append(line)
            elif len(row) == width or (len(row) >= named and not "".join(row[width:]).strip()):
                self.lines.append(line)
                yield row if len(row) == width else (row + [""] * width)[:width]
            elif len(row) == 1 or row[0].startswith("#"):
                self.skipped["that hold a title or a remark"].append(line)
            elif self.header.one_short and len(row) == width + 1:
                raise ValueError(self.header.one_short)
            elif self.skip_bad_rows:
                self.skipped["with too few or too many cells"].append(line)
            else:
                raise ValueError(
                    f"Line {line:,} has {len(row)} cells, and the table has {width} columns. "
                    "Correct it or pass --skip-bad-rows; if all rows are so, check --separator "
                    "and --header."
                )

    def sheet(self, separator: str | None) -> Sheet:
        cells = [
            pd.Series(pd.arrays.ArrowStringArray(pa.chunked_array(blocks)))
            for blocks in zip(*self.blocks, strict=True)
        ]
        kept = np.ones(len(self.lines), bool)
        for values in cells:
            last = values.iloc[-1]
            if _TOTAL.fullmatch(folded(last)) and (values == last).sum() == 1:
                kept[-1], self.skipped["that hold totals"] = False, self.lines[-1:]
        notes = tuple(
            f"Skipped the lines {why}: {listed(lines, 5)}."
            for why, lines in self.skipped.items()
            if lines
        )
        return Sheet.of(
            zip(self.header.names, cells, strict=True),
            notes,
            places=np.array(self.lines),
            unit="line",
            separator=separator,
            doubts=self.header.doubts,
        ).take(kept)
