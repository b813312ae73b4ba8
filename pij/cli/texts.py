"""What the commands that run a Transformers model on a file of texts share."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from pij._base.extras import require
from pij.cli import output, table_options

if TYPE_CHECKING:
    from pij._inputs.sheet import Sheet
    from pij._interventions.labels import Labels

LIBRARIES = "torch", "transformers"


class Study(NamedTuple):
    """A file as it was read. `keywords` are those that both verbs take."""

    sheet: "Sheet"
    x: list[Any]
    concepts: "Sheet"
    labels: "Labels"
    keywords: dict[str, Any]
    notes: list[str]


def add_study(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="the name of a Transformers model, or its folder")
    table_options.add_file(parser)
    add("--input", action="append", required=True, metavar="COLUMN", help="texts; twice for pairs")
    add("--concepts", action="append", required=True, metavar="A,B", help="their labels")
    add("--pairs", metavar="COLUMN", help="rows that share a value are edits of one another")


def add_running(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--threshold", type=float, metavar="P", help="the probability that decides (default: 0.5)")
    add("--next-token", action="append", metavar="TEXT", help="to compare, for a language model")
    add("--rows", type=int, metavar="N", help="for each swap or patch (default: 300)")
    add("--batch", type=int, metavar="N", help="texts at once (default: about 1,000 tokens)")
    add("--seed", type=int, default=0, metavar="N", help="of the rows that are drawn (default: 0)")
    output.add_folder(parser)
    table_options.add_reading(parser)


def listed(given: Iterable[str] | None) -> list[str]:
    return [name.strip() for some in given or () for name in some.split(",")]


def read(options: argparse.Namespace) -> Study:
    """Refuses here what a verb would refuse only once the model is loaded."""
    # Late, as pandas and Matplotlib would slow `pij --help`.
    from pij._inputs import division
    from pij._interventions import edits, gather, labels
    from pij._models import options as model_options

    model_options.checked("auto", options.next_token, options.batch, options.threshold)
    gather.Request(rows=options.rows, seed=options.seed)
    if len(options.input) > 2:
        raise ValueError("--input takes one column of texts, or two for pairs of them.")
    sheet = table_options.read_file(options, options.input[0])
    inputs = [_texts(sheet, name) for name in options.input]
    x = inputs[0] if len(inputs) == 1 else [*zip(*inputs, strict=True)]
    names = table_options.names(sheet, options.concepts)
    if both := [name for name in options.input if sheet.find(name) in names]:
        raise ValueError(f"'{both[0]}' is given two parts: input and concept.")
    held = division.read(options.group or options.pairs, options.test, [sheet])
    concepts, pairs = sheet.select(names), None
    found = labels.read(concepts, None, held._replace(named=()), edited=bool(options.pairs))
    if options.pairs is not None:
        name = sheet.find(options.pairs)
        pairs = edits.pairs_within(division.group_numbers(sheet, name), found.values, name)
    paired = "" if pairs is None else f", in {len(pairs):,} pairs"
    keywords = {name: getattr(options, name) for name in ("threshold", "rows", "batch", "seed")}
    keywords |= {"pairs": pairs, "groups": held.groups, "test": held.test}
    keywords["next_tokens"] = options.next_token
    return Study(
        sheet, x, concepts, found, keywords, [*sheet.notes, f"{len(x):,} rows were read{paired}."]
    )


def load(options: argparse.Namespace, study: Study) -> Any:
    """Says how the file was read, and gives the model; or None for a dry run."""
    table_options.announce(options, study.labels.accounts, study.notes, study.labels.doubts)
    if options.dry_run:
        return None
    for library in LIBRARIES:
        require(library, "models")
    from pij._models import hub

    output.say(f"Loading {options.model}...")
    return hub.load(options.model, bool(options.next_token))


def cells(sheet: "Sheet", wanted: str) -> Any:
    """A column's texts without their padding, and with None where one is missing."""
    from pij._inputs.parse_cells import Text

    own = sheet.cells[sheet.find(wanted)]
    text = Text.of(own, sheet.hints)
    return own.astype("string").str.strip().astype(object).mask(text.missing[text.index], None)


def _texts(sheet: "Sheet", wanted: str) -> list[str]:
    name = sheet.find(wanted)
    texts = list(sheet.cells[name])
    for row, text in enumerate(texts):
        if not (isinstance(text, str) and text.strip()):
            raise ValueError(f"'{name}' has no text in {sheet.place(row)}. Fill it in or drop it.")
    return texts
