"""Find what a Transformers model does when a concept in its texts changes."""

import argparse
from typing import TYPE_CHECKING

import pij
from pij._base.extras import require
from pij.cli import output, table_options

if TYPE_CHECKING:
    import numpy as np

    from pij._inputs.sheet import Sheet

EXAMPLES = """examples:
  Which aspects of a review does a sentiment model use, and in which layers?
    pij intervene distilbert/distilbert-base-uncased-finetuned-sst-2-english reviews.csv \\
      --input text --concepts food,service --layers all --out out/reviews
  Measured on edits, where the rows of one sentence share a value of 'item':
    pij intervene distilbert/distilgpt2 verbs.csv --input text --concepts number --pairs item \\
      --next-token ' is' --next-token ' are' --layers all --out out/verbs
"""
_LARGEST_SET = 1000  # Of rows that are edits of one another. Their pairs grow with its square.


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="the name of a Transformers model, or its folder")
    table_options.add_file(parser)
    add("--input", required=True, metavar="COLUMN", help="the texts")
    add("--concepts", action="append", required=True, metavar="A,B", help="their labels")
    add("--layers", action="append", metavar="A,B", help="to look into, or all")
    add("--pairs", metavar="COLUMN", help="rows that share a value are edits of one another")
    add("--next-token", action="append", metavar="TEXT", help="to compare, for a language model")
    add("--rows", type=int, metavar="N", help="for each swap or patch (default: 300)")
    add("--batch", type=int, metavar="N", help="texts at once (default: about 1,000 tokens)")
    add("--seed", type=int, default=0, metavar="N", help="of the rows that are drawn (default: 0)")
    output.add_folder(parser)
    table_options.add_reading(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    # Late, as pandas and Matplotlib would slow `pij --help`.
    from pij._inputs import division
    from pij._interventions import gather, labels
    from pij._models import adapt

    # What the verb would refuse only once the model is loaded.
    adapt.options("auto", options.next_token, options.batch)
    gather.Request(rows=options.rows, seed=options.seed)
    sheet = table_options.read_file(options, options.input)
    texts, names = _texts(sheet, options.input), table_options.names(sheet, options.concepts)
    if sheet.find(options.input) in names:
        raise ValueError(f"'{options.input}' is given two parts: input and concept.")
    special = {"groups": options.group or options.pairs, "test": options.test}
    held = division.read(**special, tables=[sheet])
    concepts = sheet.select(names)
    found = labels.read(concepts, None, held.groups, held.test)
    pairs = None if options.pairs is None else _pairs(sheet, options.pairs, found.values)
    paired = "" if pairs is None else f", in {len(pairs) // 2:,} pairs"
    notes = [*sheet.notes, f"{len(texts):,} rows were read{paired}."]
    table_options.announce(options, found.accounts, notes, found.doubts)
    if options.dry_run:
        return
    listed = [name.strip() for some in options.layers or () for name in some.split(",")]
    for library in ("torch", "transformers"):
        require(library, "models")
    from pij._models import hugging_face

    output.say(f"Loading {options.model}...")
    model = hugging_face.load(options.model, bool(options.next_token))
    output.say("Changing each concept in turn...")
    effects = pij.intervene(
        model,
        texts,
        concepts,
        layers="all" if listed == ["all"] else listed or None,
        pairs=pairs,
        groups=held.groups,
        test=held.test,
        next_tokens=options.next_token,
        rows=options.rows,
        batch=options.batch,
        seed=options.seed,
    )
    output.publish(options, effects, libraries=("torch", "transformers"), notes=notes)


def _texts(sheet: "Sheet", wanted: str) -> list[str]:
    name = sheet.find(wanted)
    texts = list(sheet.cells[name])
    for row, text in enumerate(texts):
        if not (isinstance(text, str) and text.strip()):
            raise ValueError(f"'{name}' has no text in {sheet.place(row)}. Fill it in or drop it.")
    return texts


def _pairs(sheet: "Sheet", column: str, values: "np.ndarray") -> "np.ndarray":
    """Both ways round, of the rows in one set that differ in exactly one label."""
    import numpy as np

    from pij._inputs import division

    name = sheet.find(column)
    sets = division.group_numbers(sheet, name)
    if (largest := np.bincount(sets).max()) > _LARGEST_SET:
        raise ValueError(
            f"{largest:,} rows share a value of '{name}'; the limit is {_LARGEST_SET:,}."
        )
    found = [np.zeros((0, 2), int)]
    for rows in np.split(np.argsort(sets, kind="stable"), np.bincount(sets).cumsum()[:-1]):
        # A label that only one of the two has may differ too.
        own = np.nan_to_num(values[rows], nan=np.inf)
        differ = own[:, None] != own
        known = np.isfinite(own[:, None]) & np.isfinite(own)
        found.append(rows[np.argwhere((differ.sum(axis=2) == 1) & (differ & known).any(axis=2))])
    if not len(pairs := np.concatenate(found)):
        raise ValueError(f"No two rows with one value of '{name}' differ in exactly one concept.")
    return pairs
