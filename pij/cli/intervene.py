"""Find what a Transformers model does when a concept in its texts changes."""

import argparse
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pij
from pij.cli import output, table_options, texts

if TYPE_CHECKING:
    from pij._inputs.sheet import Sheet

EXAMPLES = """examples:
  Which aspects of a review does a sentiment model use, and in which layers?
    pij intervene distilbert/distilbert-base-uncased-finetuned-sst-2-english reviews.csv \\
      --input text --concepts food,service --layers all --out out/reviews
  Which heads carry the number, at the words in the column 'subject'? Edits share an 'item':
    pij intervene distilbert/distilgpt2 verbs.csv --input text --concepts number --pairs item \\
      --next-token ' is' --next-token ' are' --layers heads --position subject --out out/verbs
  In CI, which fails unless under 1% of the decisions are shown to flip with the group named:
    pij intervene ./model cases.csv --input text --concepts group --pairs template \\
      --by kind --fail-above group=0.01 --out out/audit
"""


def configure(parser: argparse.ArgumentParser) -> None:
    texts.add_study(parser)
    add = parser.add_argument
    add("--layers", action="append", metavar="A,B", help="names, all, heads, branches or blocks")
    add(
        "--position", action="append", metavar="A,B", help="columns with words of the text to patch"
    )
    add("--all-tokens", action="store_true", help="patch all of a text's tokens at once")
    add(
        "--rank", type=int, metavar="N", help="learn a subspace of so many directions in each layer"
    )
    add("--by", action="append", metavar="A,B", help="columns of subgroups to give figures within")
    add("--fail-above", action="append", metavar="A=SHARE", help="status 1 unless A flips under it")
    texts.add_running(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from pij._interventions import gather, subgroups  # Late, as pandas would slow `pij --help`.

    study = texts.read(options)
    limits = _limits(study.concepts, options.fail_above or ())
    by = study.sheet.select(table_options.names(study.sheet, options.by)) if options.by else None
    subgroups.named(by, [], len(study.x))
    if options.all_tokens and options.position:
        raise ValueError("Pass --position or --all-tokens, and not both.")
    names = table_options.names(study.sheet, options.position or [])
    positions: Any = {name: _spans(study, name) for name in names} or None
    listed = texts.listed(options.layers)
    where = {
        "layers": "all" if listed == ["all"] else listed or None,
        "positions": [] if options.all_tokens else positions,
        "rank": options.rank,
    }
    gather.Request(**where)
    if (model := texts.load(options, study)) is None:
        return 0
    output.say("Changing each concept in turn...")
    effects = pij.intervene(model, study.x, study.concepts, by=by, **where, **study.keywords)
    output.publish(options, effects, libraries=texts.LIBRARIES, notes=study.notes)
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


def _spans(study: texts.Study, name: str) -> list[tuple[int, int] | None]:
    """Where each row's text has the words in that column. "John#2" is the second "John"."""
    spans: list[tuple[int, int] | None] = []
    for row, words in enumerate(texts.cells(study.sheet, name)):
        if words is None or not isinstance(study.x[row], str):
            spans.append(None)
            continue
        words, number = re.fullmatch(r"(.+?)(?:#([1-9]\d*))?", words, re.S).groups()  # type: ignore[union-attr]
        whole = re.finditer(rf"(?<!\w){re.escape(words)}(?!\w)", study.x[row])
        found = [*whole] or [*re.finditer(re.escape(words), study.x[row])]
        if len(found) < int(number or 1) or (len(found) > 1 and not number):
            raise ValueError(
                f"In {study.sheet.place(row)} the text has '{words}' {len(found)} times, so "
                f"'{name}' does not say where. Write {words}#2 for the second of several."
            )
        spans.append(found[int(number or 1) - 1].span())
    return spans
