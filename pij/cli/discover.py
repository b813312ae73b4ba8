"""Find what a target needs beyond your concepts, put it into words, and test the words."""

import argparse
import dataclasses
from typing import TYPE_CHECKING, Any

import pij
from pij._base.seeds import as_seeds
from pij.cli import output, table_options

if TYPE_CHECKING:
    from pij._inputs.sheet import Sheet

EXAMPLES = """examples:
  What does survival need beyond the class?
    pij discover titanic.csv --target survived --concepts pclass --ignore boat,body,name --out out/t
  What in the texts does a model use, beyond two aspects? Is it the service?
    pij discover reviews.csv --target decision --concepts food,noise --rest text \\
      --candidates service --out out/reviews
  Where does it fail? Look in its embeddings, and describe by the texts:
    pij discover reviews.csv --embeddings layer.npy --target wrong --describe text --out out/slices
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add, many = parser.add_argument, table_options.MANY
    table_options.add_file(parser)
    add("--target", required=True, help="what to explain; several are tasks", **many)
    add("--concepts", help="those that you know already", **many)
    add("--rest", help="where to look (default: every other column)", **many)
    add("--describe", help="word the descriptions by these, and do not look in them", **many)
    add("--candidates", help="labels that a concept may turn out to be", **many)
    add("--encoder", metavar="NAME", help="for texts or images: a model, its folder, or none")
    add("--phrase", action="append", help="what images may show; give it once for each")
    add("--seed", type=int, default=0, metavar="N", help="of the rows held out (default: 0)")
    output.add_folder(parser)
    table_options.add_predictors(parser).add_argument("--text", help="read these as texts", **many)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    # Late, as pandas and Matplotlib would slow `pij --help`.
    import pandas as pd

    from pij._discovery import arguments, embedding, source

    as_seeds([options.seed])
    sheet = table_options.read_file(options, options.target[0].split(",")[0], options.embeddings)
    parts = _parts(sheet, options)
    held = [*parts["group"], *parts["test"]]
    texts = {*table_options.names(sheet, options.text)} - {*parts["ignore"]}
    given: dict[str, Any] = {p: sheet.select(parts[p]) for p in ("rest", "describe", "candidates")}
    given |= {
        "concepts": sheet.select([*parts["concepts"], *held]),
        "y": sheet.select(parts["target"]),
    }
    given |= {
        "kinds": dict.fromkeys(texts, source.TEXT),
        "groups": options.group,
        "test": options.test,
    }
    read = arguments.understand(embedding.Tools(options.encoder), **given)
    accounts = dict.fromkeys(sheet.cells, "ignored") | read.accounts
    accounts |= {name: part for part in ("group", "test") for name in parts[part]}
    for part, seen in read.seen.items():
        accounts |= {name: f"{part}; {account}" for name, account in seen.accounts.items()}
    notes = [*sheet.notes, f"{len(sheet.places):,} rows were read."]
    table_options.announce(options, accounts, notes, read.doubts)
    if options.dry_run:
        return
    output.say("Searching...")
    found = pij.discover(
        **given, encoder=options.encoder, phrases=options.phrase, seed=options.seed
    )
    found = dataclasses.replace(found, columns=accounts)
    values = {sheet.unit: sheet.places, "held out": found.held_out.astype(int), **found.concepts}
    table = pd.DataFrame(values).to_csv(index=False)
    output.publish(options, found, files={output.VALUES: table, output.FOUND: found}, notes=notes)


def _parts(sheet: "Sheet", options: argparse.Namespace) -> dict[str, list[str]]:
    """Flag -> its columns. Only one that describes may be looked in too, if --rest names it."""
    listed = ("target", "concepts", "rest", "describe", "candidates", "ignore")
    parts = {p: [*dict.fromkeys(table_options.names(sheet, getattr(options, p)))] for p in listed}
    for part in ("group", "test"):
        parts[part] = [sheet.find(name) for name in filter(None, [getattr(options, part)])]
    owners: dict[str, str] = {}
    for part, name in ((part, name) for part, names in parts.items() for name in names):
        if {owners.setdefault(name, part), part} not in ({part}, {"rest", "describe"}):
            raise ValueError(f"'{name}' is in both --{owners[name]} and --{part}. Keep one.")
    parts["rest"] = parts["rest"] or [name for name in sheet.cells if name not in owners]
    return parts
