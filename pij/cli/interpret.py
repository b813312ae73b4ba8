"""Measure how much a target relies on each column, or what your concepts miss."""

import argparse
import dataclasses

import pij
from pij._solvers.settings import SOLVERS
from pij.cli import output, table_options

EXAMPLES = """examples:
  Which columns does the species rely on?
    pij interpret penguins.csv --target species --out out/penguins
  Are class and sex enough, and what do they miss?
    pij interpret titanic.csv --target survived --concepts pclass,sex --ignore boat,body --out out/t
  The same, for embeddings saved beside their labels:
    pij interpret faces.npz --target smiling --concepts age,pose --group person --out out/faces
  Or in a file of their own:
    pij interpret faces.xlsx --embeddings clip.npy --target smiling --concepts age --out out/clip
"""


def configure(parser: argparse.ArgumentParser) -> None:
    table_options.add(parser, seeds=3)
    group = parser.add_argument_group("reading")
    group.add_argument(
        "--concepts",
        action="append",
        default=[],
        metavar="A,B",
        help="the known concepts; what they leave of the other columns is 'else'",
    )
    group.add_argument(
        "--solver",
        choices=SOLVERS,
        help="default: counting, unless there is an 'else', a vector or --steps",
    )
    group.add_argument(
        "--auxiliary",
        action="store_true",
        help="train 'else' on the task too, if the split lost it",
    )
    group.add_argument(
        "--tolerance",
        type=float,
        metavar="SHARE",
        help="of the gain that a cheaper code may give up "
        "(default: 0.04 for numbers; for classes 0, or 0.01 with networks)",
    )
    group.add_argument(
        "--gamma", type=float, action="append", help="price of a nat, in place of the sweep"
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    # Late, as pandas and Matplotlib would slow `pij --help`.
    from pij.cli import extremes, wording

    sheet = table_options.read_sheet(options)
    table = table_options.understand(sheet, options, table_options.names(sheet, options.concepts))
    if (table.concepts or options.auxiliary) and not table.others:
        if options.auxiliary:
            raise ValueError("--auxiliary trains 'else', which needs --concepts and other columns.")
        output.say("No column is left beside the concepts, so there is no 'else'.")
    if options.dry_run:
        return
    output.say(f"Interpreting '{table.target.name}' with {options.seeds} seed(s)...")
    special = [sheet.find(name) for name in (options.target, options.group, options.test) if name]
    others = [column.name for column in table.others]
    reading = pij.measure(
        sheet.select([*(table.concepts or table.features), *special]),
        table.target.name,
        rest=sheet.select(others),
        seeds=options.seeds,
        solver=options.solver or "auto",
        gamma=options.gamma,
        tolerance=options.tolerance,
        steps=options.steps,
        auxiliary=options.auxiliary,
        groups=options.group,
        test=options.test,
    )
    # The table knows of the columns that were left out too.
    warnings = [*dict.fromkeys([*wording.with_flags(reading).warnings, *table.doubts])]
    reading = dataclasses.replace(reading, columns=table.accounts, warnings=warnings)
    ends = extremes.find(table, reading)
    # The notes were printed before the work.
    printed = dataclasses.replace(reading, notes=[])
    output.publish(options, reading, {"ends": ends and ends.to_dict()}, printed=printed, ends=ends)
