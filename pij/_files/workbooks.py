"""Excel workbooks, whose sheets are laid out as text is."""

import functools
import itertools
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import python_calamine as calamine

from pij._files.layout import SAMPLE_ROWS, Layout, Row, to_sheet
from pij._files.unpacking import check_archive, damage_named
from pij._inputs.sheet import Sheet, check_size, folded, listed

_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def read(path: Path, layout: Layout, target: str | None) -> Sheet:
    with damage_named(path, ".xlsx", calamine.CalamineError):
        with zipfile.ZipFile(path) as archive:
            check_archive(path, archive)
            if damaged := archive.testzip():  # Also if it is larger than was declared.
                raise zipfile.BadZipFile(f"{damaged} is damaged")
        with calamine.CalamineWorkbook.from_path(path) as book:
            page, count = _choose(path, book, layout.sheet, target), len(book.sheet_names)
    check_size(page.height - 1, page.width)
    notes = [f"Read the sheet '{page.name}', of {count}."] if count > 1 else []
    sample = SAMPLE_ROWS + (layout.header or 0)
    return to_sheet(_rows(page), page.height, sample, layout, target, notes)


def _choose(
    path: Path, book: calamine.CalamineWorkbook, wanted: str | None, target: str | None
) -> calamine.CalamineSheet:
    """The sheet that was asked for, or else the only one that could be meant."""
    about = [one for one in book.sheets_metadata if one.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [one.name for one in about]
    load = functools.partial(book.get_sheet_by_name, load_merged_cells=True)
    if wanted is not None:
        by_key = {str(n): name for n, name in enumerate(names, 1)} | {folded(n): n for n in names}
        if folded(wanted) not in by_key:
            raise ValueError(f"{path} has no sheet '{wanted}'. It has {listed(names)}.")
        return load(by_key[folded(wanted)])
    shown = [one.name for one in about if one.visible == calamine.SheetVisibleEnum.Visible]
    pages = [page for page in map(load, shown) if page.start is not None]
    if len(pages) > 1 and target is not None:
        pages = [page for page in pages if _names(page, target)] or pages
    if not pages:
        raise ValueError(f"{path} has no sheet that is shown and holds anything.")
    if len(pages) > 1:
        raise ValueError(
            f"{path} has the sheets {listed([page.name for page in pages])}. Choose one with "
            "--sheet."
        )
    return pages[0]


def _names(page: calamine.CalamineSheet, target: str) -> bool:
    first = itertools.islice(_rows(page), SAMPLE_ROWS)
    return folded(target) in {folded(cell) for _, row in first for cell in row}


def _rows(page: calamine.CalamineSheet) -> Iterator[Row]:
    """Yields every row as text. A cell that is merged downwards stands in each of its rows."""
    if page.start is None:
        return
    left = page.start[1]
    tops: dict[int, list[tuple[int, int]]] = {}
    for (top, column), (bottom, _) in page.merged_cell_ranges:
        if 0 <= column - left < page.width:
            tops.setdefault(top, []).append((column - left, bottom))
    merged: list[tuple[int, int, str]] = []
    for number, values in enumerate(page.iter_rows()):
        row = list(map(_text, values))
        merged = [cell for cell in merged if cell[1] >= number]
        merged += [(column, bottom, row[column]) for column, bottom in tops.get(number, ())]
        for column, _, text in merged:
            row[column] = text
        filled = [cell for cell in row if cell.strip()]
        # A cell alone is a title or a remark, as a line with no separator is.
        yield number + 1, row if len(filled) > 1 else filled


def _text(value: Any) -> str:
    """Spells a cell so that a number's point cannot pass for a mark of thousands."""
    if not isinstance(value, float):
        return str(value)
    text = repr(value).removesuffix(".0")
    return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text
