"""Take a concept out of a Transformers model, and test that it is gone."""

import argparse

import pij
from pij._base.checks import check_steps
from pij.cli import output, table_options, texts

EXAMPLES = """examples:
  Stop a sentiment model from relying on the cuisine, given each review's right label:
    pij remove ./model reviews.csv --input text --concepts cuisine --remove cuisine \\
      --target sentiment --out out/fix
  In Python, pij.load("out/fix/fix").apply(model) then gives the fixed model.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    texts.add_study(parser)
    add = parser.add_argument
    add("--remove", action="append", required=True, metavar="A,B", help="concepts to take out")
    add("--target", metavar="COLUMN", help="the right class, by the model's name for it or from 0")
    add("--layer", action="append", metavar="A,B", help="to choose among (default: four)")
    add("--fold", action="store_true", help="edit only a layer whose weights can hold the edit")
    add("--steps", type=int, metavar="N", help="of training (default: 160)")
    texts.add_running(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    if options.steps is not None:
        check_steps(options.steps)
    study = texts.read(options)
    names = table_options.names(study.concepts, options.remove)
    y = options.target and texts.cells(study.sheet, options.target)
    if (model := texts.load(options, study)) is None:
        return
    output.say("Training and testing an edit...")
    fix = pij.remove(
        model,
        study.x,
        study.concepts,
        names,
        y=y,
        layer=texts.listed(options.layer) or None,
        fold=options.fold,
        steps=options.steps,
        **study.keywords,
    )
    files = {output.FIX: fix}
    output.publish(options, fix, files=files, libraries=texts.LIBRARIES, notes=study.notes)
