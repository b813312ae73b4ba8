"""Find what a Transformers model does when a concept in its texts changes."""

import argparse
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pij
from pij._base.extras import require
from pij.cli import output, table_options

if TYPE_CHECKING:
    from pij._inputs.sheet import Sheet

EXAMPLES = """examples:
  Which aspects of a review does a sentiment model use, and in which layers?
    pij intervene distilbert/distilbert-base-uncased-finetuned-sst-2-english reviews.csv \\
      --input text --concepts food,service --layers all --out out/reviews
  Measured on edits, where the rows of one sentence share a value of 'item':
    pij intervene distilbert/distilgpt2 verbs.csv --input text --concepts number --pairs item \\
      --next-token ' is' --next-token ' are' --layers all --out out/verbs
  In CI, which fails unless under 1% of the decisions are shown to flip with the group named:
    pij intervene ./model cases.csv --input text --concepts group --pairs template \\
      --by kind --fail-above group=0.01 --out out/audit
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="the name of a Transformers model, or its folder")
    table_options.add_file(parser)
    add(
        "--input",
        action="append",
        required=True,
        metavar="COLUMN",
        help="the texts; twice for pairs",
    )
    add("--concepts", action="append", required=True, metavar="A,B", help="their labels")
    add("--layers", action="append", metavar="A,B", help="to look into, or all")
    add("--pairs", metavar="COLUMN", help="rows that share a value are edits of one another")
    add("--by", action="append", metavar="A,B", help="columns of subgroups to give figures within")
    add("--threshold", type=float, metavar="P", help="the probability that decides (default: 0.5)")
    add("--fail-above", action="append", metavar="A=SHARE", help="status 1 unless A flips under it")
    add("--next-token", action="append", metavar="TEXT", help="to compare, for a language model")
    add("--rows", type=int, metavar="N", help="for each swap or patch (default: 300)")
    add("--batch", type=int, metavar="N", help="texts at once (default: about 1,000 tokens)")
    add("--seed", type=int, default=0, metavar="N", help="of the rows that are drawn (default: 0)")
    output.add_folder(parser)
    table_options.add_reading(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    # Late, as pandas and Matplotlib would slow `pij --help`.
    from pij._inputs import division
    from pij._interventions import edits, gather, labels, subgroups
    from pij._models import options as model_options

    # What the verb would refuse only once the model is loaded.
    model_options.checked("auto", options.next_token, options.batch, options.threshold)
    gather.Request(rows=options.rows, seed=options.seed)
    if len(options.input) > 2:
        raise ValueError("--input takes one column of texts, or two for pairs of them.")
    sheet = table_options.read_file(options, options.input[0])
    inputs = [_texts(sheet, name) for name in options.input]
    texts = inputs[0] if len(inputs) == 1 else [*zip(*inputs, strict=True)]
    names = table_options.names(sheet, options.concepts)
    if both := [name for name in options.input if sheet.find(name) in names]:
        raise ValueError(f"'{both[0]}' is given two parts: input and concept.")
    held = division.read(options.group or options.pairs, options.test, [sheet])
    concepts, pairs = sheet.select(names), None
    limits = _limits(concepts, options.fail_above or ())
    by = sheet.select(table_options.names(sheet, options.by)) if options.by else None
    subgroups.named(by, [], len(texts))
    found = labels.read(concepts, None, held._replace(named=()), edited=bool(options.pairs))
    if options.pairs is not None:
        name = sheet.find(options.pairs)
        pairs = edits.pairs_within(division.group_numbers(sheet, name), found.values, name)
    paired = "" if pairs is None else f", in {len(pairs):,} pairs"
    notes = [*sheet.notes, f"{len(texts):,} rows were read{paired}."]
    table_options.announce(options, found.accounts, notes, found.doubts)
    if options.dry_run:
        return 0
    listed = [name.strip() for some in options.layers or () for name in some.split(",")]
    for library in ("torch", "transformers"):
        require(library, "models")
    from pij._models import hub

    output.say(f"Loading {options.model}...")
    model = hub.load(options.model, bool(options.next_token))
    output.say("Changing each concept in turn...")
    effects = pij.intervene(
        model,
        texts,
        concepts,
        layers="all" if listed == ["all"] else listed or None,
        pairs=pairs,
        by=by,
        groups=held.groups,
        test=held.test,
        next_tokens=options.next_token,
        threshold=options.threshold,
        rows=options.rows,
        batch=options.batch,
        seed=options.seed,
    )
    output.publish(options, effects, libraries=("torch", "transformers"), notes=notes)
    try:
        if limits:
            effects.require(limits)
    except AssertionError as unmet:
        output.say(f"pij: {unmet}")
        return 1
    return 0


def _limits(concepts: "Sheet", given: Iterable[str]) -> dict[str, float]:
    limits = {}
    for one in given:
        if not (match := re.fullmatch(r"(.+)=\s*(0?\.\d*[1-9]\d*|1(\.0*)?)", one)):
            raise ValueError(f"--fail-above takes a concept and a share, as sex=0.01, not '{one}'.")
        limits[concepts.find(match[1])] = float(match[2])
    return limits


def _texts(sheet: "Sheet", wanted: str) -> list[str]:
    name = sheet.find(wanted)
    texts = list(sheet.cells[name])
    for row, text in enumerate(texts):
        if not (isinstance(text, str) and text.strip()):
            raise ValueError(f"'{name}' has no text in {sheet.place(row)}. Fill it in or drop it.")
    return texts
