"""The options that say how to read a user's file, which the commands share."""

import argparse
import codecs
import csv
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pij._base import formatting
from pij._base.checks import check_steps
from pij._base.doubt import Doubt
from pij._base.seeds import as_seeds
from pij._inputs.fields import CATEGORICAL, CONTINUOUS
from pij.cli import output

if TYPE_CHECKING:
    from pij._inputs.hints import Hints
    from pij._inputs.sheet import Sheet
    from pij._inputs.table import Table

_FORMATS = (
    "CSV or other columns of text, .json, .jsonl or .arff, which may be compressed; or .xlsx, "
    "Parquet, Arrow, a folder from save_to_disk, .npy, .npz or .safetensors"
)
MANY: dict[str, Any] = {"action": "append", "default": [], "metavar": "A,B"}


def add(parser: argparse.ArgumentParser, seeds: int) -> None:
    """Adds the options of a command that predicts a target from the other columns."""
    add_file(parser)
    parser.add_argument("--target", required=True, metavar="COLUMN", help="what to predict")
    output.add_options(parser, seeds)
    add_predictors(parser)


def add_predictors(parser: argparse.ArgumentParser) -> Any:
    """Returns the group of options about columns."""
    parser.add_argument(
        "--embeddings",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a second file, such as .npy or .safetensors, with a row for each of the table's",
    )
    group = add_reading(parser)
    group.add_argument("--ignore", help="leave these out", **MANY)
    return group


def add_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=_FORMATS)


def add_reading(parser: argparse.ArgumentParser) -> Any:
    """Returns the group of options about columns."""
    parser.add_argument("--sheet", metavar="NAME", help="of an .xlsx file, by name or number")
    parser.add_argument("--figures", choices=("png", "svg"), help="save them in DIR/figures too")
    parser.add_argument("--dry-run", action="store_true", help="show how FILE is read, and stop")
    group = columns = parser.add_argument_group("columns")
    group.add_argument("--numeric", help="read these as numbers, or dates as days", **MANY)
    group.add_argument("--categorical", help="read these as categories, spelt as they are", **MANY)
    group.add_argument("--group", metavar="COLUMN", help="keep rows that share a value together")
    group.add_argument("--test", metavar="COLUMN", help="marks the test rows: test, true or 1")
    group.add_argument(
        "--missing",
        action="append",
        metavar="TEXT",
        help="a number that stands for a missing cell, or text that does in place of NA, ? and "
        "their like; may be repeated",
    )
    group = parser.add_argument_group("text files")
    group.add_argument("--separator", metavar="CHARACTER", help="or tab or space (default: found)")
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1252 (default: utf-8)")
    group.add_argument(
        "--quotes",
        choices=("csv", "plain"),
        help="whether quotation marks enclose cells, or are only characters (default: found)",
    )
    header = group.add_mutually_exclusive_group()
    header.add_argument("--header", type=int, metavar="LINE", help="the line that has the names")
    header.add_argument("--no-header", action="store_true", help="number the columns from 1")
    group.add_argument(
        "--unnamed",
        choices=("first", "last"),
        help="the column that has no name, if the header is one short",
    )
    group.add_argument("--skip-lines", type=_lines, default=[], metavar="2,3", help="lines to skip")
    group.add_argument("--skip-bad-rows", action="store_true", help="skip rows of another length")
    return columns


def _lines(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"give line numbers with commas between, not '{text}'")
    return [int(part) for part in text.split(",")]


def read_sheet(options: argparse.Namespace) -> "Sheet":
    as_seeds(options.seeds)
    check_steps(options.steps)
    return read_file(options, options.target, options.embeddings)


def read_file(options: argparse.Namespace, needed: str, more: Sequence[Path] = ()) -> "Sheet":
    """Checks the cheap options first, and then reads a file that has the column `needed`."""
    # Late, as pandas would slow `pij --help`.
    from pij._files import files, second_file
    from pij._files.layout import Layout

    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(options.separator, options.separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"--separator must be one character, tab or space, not '{separator}'.")
    try:
        encoding = codecs.lookup(options.encoding or "utf-8").name
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"--encoding {options.encoding} is unknown. Try cp1252.") from None
    layout = Layout(
        separator,
        Layout.encoding if encoding == "utf-8" else encoding,
        0 if options.no_header else options.header,
        options.skip_lines,
        options.skip_bad_rows,
        options.unnamed,
        options.sheet,
        options.quotes,
    )
    sheet = files.read(options.file, layout, needed)
    for path in more:
        sheet = second_file.attach(sheet, path, Layout(encoding=layout.encoding))
    return dataclasses.replace(sheet, hints=_hints(sheet, options))


def names(sheet: "Sheet", given: list[str]) -> list[str]:
    """The columns in some lists. A name that has a comma can stand alone, or in quotes."""
    lists = [
        [text] if text in sheet.cells | dict(sheet.families) else next(csv.reader([text]))
        for text in given
    ]
    return [n for some in lists for name in some if name.strip() for n in sheet.find_all(name)]


def _hints(sheet: "Sheet", options: argparse.Namespace) -> "Hints":
    from pij.cli.wording import FlagHints

    kinds = dict.fromkeys(names(sheet, options.numeric), CONTINUOUS)
    for name in names(sheet, options.categorical):
        if kinds.setdefault(name, CATEGORICAL) != CATEGORICAL:
            raise ValueError(f"'{name}' is in both --numeric and --categorical. Keep one.")
    return FlagHints(kinds, options.missing, options.decimal)


def understand(sheet: "Sheet", options: argparse.Namespace, concepts: list[str]) -> "Table":
    """Types the columns as `pij.measure` will, and prints how."""
    from pij._inputs import table

    group, test = (name and sheet.find(name) for name in (options.group, options.test))
    ignored = names(sheet, options.ignore)
    parts = table.Parts(sheet.find(options.target), concepts, ignored, group, test)
    understood = table.understand(sheet, parts, sheet.hints)
    announce(
        options,
        understood.accounts,
        [*understood.notes, f"{understood.rows:,} rows are used."],
        understood.doubts,
    )
    return understood


def announce(
    options: argparse.Namespace,
    accounts: Mapping[str, str],
    notes: Sequence[str],
    doubts: Sequence[Doubt] = (),
) -> None:
    """Prints how each column was read. A dry run adds the warnings that a result would carry."""
    flags = [f"--{f}" for f in ("numeric", "categorical", "text", "ignore") if hasattr(options, f)]
    advice = f"To change this, use {formatting.either(flags)}."
    output.show(f"{formatting.accounts(accounts, [*notes, advice])}\n")
    for doubt in doubts if options.dry_run else ():
        output.show(str(doubt))
