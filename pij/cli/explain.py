"""Rank explainers on a network trained on a table, or rank attributions of your own."""

import argparse
import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from pij._base import formatting
from pij._base.seeds import as_seeds
from pij.cli import output, table_options

if TYPE_CHECKING:
    from pij._inputs.sheet import Sheet
    from pij.infoexplain import Ranking

EXAMPLES = """examples:
  Train a small network, and rank six attribution methods on it:
    pij explain penguins.csv --target species --out out/penguins
  Rank your own attributions, saved by np.savez with the model's decisions and inputs:
    pij explain mine.npz --target decisions --attributions ig,shap --input x --out out/mine
"""

# The ranking, a sentence on the model, and further keys of the result.
_Ranked = tuple["Ranking", str, dict[str, Any]]


def configure(parser: argparse.ArgumentParser) -> None:
    table_options.add(parser, seeds=5)
    group = parser.add_argument_group("ranking")
    group.add_argument(
        "--decoders",
        default="tree",
        metavar="A,B",
        help="the readable models that recover the decisions (default: tree)",
    )
    group.add_argument(
        "--attributions",
        action="append",
        default=[],
        metavar="A,B",
        help="arrays to rank, with the model's decisions as --target; in an .npz or .safetensors "
        "whose target is named decisions, the default is every other array but x and outputs",
    )
    group.add_argument("--input", metavar="NAME", help="the model's inputs (default: any x)")
    group.add_argument("--outputs", metavar="NAME", help="its logits (default: any outputs)")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from pij.infoexplain._decoding import learners  # Late, for `pij --help`.

    decoders = [*dict.fromkeys(name.strip() for name in options.decoders.split(","))]
    for name in decoders:
        learners.check(name)  # Before a network is trained.
    sheet = table_options.read_sheet(options)
    target = sheet.find(options.target)
    of_arrays = options.file.suffix.lower() in (".npz", ".safetensors")
    brought = of_arrays and target.lower() in ("decision", "decisions")
    shared = {"seeds": as_seeds(options.seeds), "decoders": decoders}
    ranked = (_brought if brought or options.attributions else _trained)(sheet, options, shared)
    if ranked is None:
        return
    ranking, model, more = ranked
    title = f"Which explanation of “{target}” should I trust?"
    output.show(f"{model}\n")
    output.publish(options, ranking, more, title=title, model=model, **more)


def _trained(sheet: "Sheet", options: argparse.Namespace, shared: dict[str, Any]) -> _Ranked | None:
    from pij.cli import blackbox

    if options.input or options.outputs:
        raise ValueError("--input and --outputs describe your own model. Name its --attributions.")
    table = table_options.understand(sheet, options, [])
    if options.dry_run:
        return None
    output.say(f"Training a network on '{table.target.name}', and ranking its explanations...")
    ranking, accuracy = blackbox.explain(table, steps=options.steps, **shared)
    model = (
        f"The model is one small network trained on this table, with test accuracy {accuracy:.3f}."
    )
    notes = list(table.notes)
    if ranking.rows < table.rows:
        notes.append(f"The ranking uses a sample of {ranking.rows:,} of the {table.rows:,} rows.")
        model += f" {notes[-1]}"
    return ranking, model, {"model_accuracy": accuracy, "columns": table.accounts, "notes": notes}


def _brought(sheet: "Sheet", options: argparse.Namespace, shared: dict[str, Any]) -> _Ranked | None:
    from pij import infoexplain
    from pij._inputs import division

    given = {"decisions": options.target, "x": options.input, "outputs": options.outputs}
    given |= {"groups": options.group, "test": options.test}
    parts = {part: sheet.find(name) for part, name in given.items() if name is not None}
    ignored = table_options.names(sheet, options.ignore)
    ranked = table_options.names(sheet, options.attributions)
    taken = {*parts.values(), *ignored, *ranked}
    parts = {name: name for name in ("x", "outputs") if name in sheet.cells.keys() - taken} | parts
    ranked = ranked or [name for name in sheet.cells if name not in {*parts.values(), *ignored}]
    if not ranked:
        raise ValueError(f"{options.file} has no array left to rank. Name some in --attributions.")
    columns = dict.fromkeys(sheet.cells, "not used") | dict.fromkeys(ranked, "ranked")
    columns |= {name: f"the {'inputs' if part == 'x' else part}" for part, name in parts.items()}
    output.show(f"{formatting.accounts(columns, sheet.notes)}\n")
    if options.dry_run:
        return None
    output.say("Ranking the explanations...")
    groups, test, _ = division.read(parts.pop("groups", None), parts.pop("test", None), [sheet])
    arrays: dict[str, Any] = {part: _complete(sheet, name) for part, name in parts.items()}
    arrays |= {"groups": groups, "test": test}
    explanations = {name: _complete(sheet, name) for name in ranked}
    kinds = {name: kind for name, kind in sheet.hints.kinds.items() if name in ranked}
    ranking = infoexplain.compare(explanations, **arrays, **shared, kinds=kinds)
    ranking = dataclasses.replace(ranking, warnings=[*ranking.warnings, *sheet.doubts])
    model = "The model's decisions and explanations came in the file."
    return ranking, model, {"columns": columns, "notes": list(sheet.notes)}


def _complete(sheet: "Sheet", name: str) -> np.ndarray:
    """A column in which no cell may be missing, such as a model's decisions."""
    from pij._inputs.parse_columns import Columns

    if sheet.unit == "row":  # The file's types say what it is.
        return np.asarray(sheet.cells[name])
    column = Columns.of(sheet).target(name)
    if column.missing.any():
        raise ValueError(
            f"'{name}' is missing in {sheet.place(column.missing.argmax())}. Fill it in."
        )
    return column.data if column.labels is None else np.array(column.labels)[column.data]
