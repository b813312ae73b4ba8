"""Find, name and remove a small model's shortcut, on 5,000 real handwritten digits."""

import argparse

from pij._base.checks import check_steps
from pij._base.seeds import as_seeds
from pij.cli import output

EXAMPLES = """examples:
  pij demo --out out/demo
  He and Toyoizumi's loop instead: what do parity and ink draw from the digit and from "else"?
    pij demo --paper --out out/paper
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--paper", action="store_true", help="run the first paper's parity and ink")
    output.add_folder(parser)
    add("--seeds", type=int, metavar="N", help="of the split (default: 1, or 3 with --paper)")
    add("--steps", type=int, metavar="N", help="most steps in a stage of training")
    add("--seed", type=int, default=0, metavar="N", help="of the model and its data (default: 0)")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from pij.cli import demo_paper, demo_shortcut  # They would slow `pij --help`.

    check_steps(options.steps)
    if options.seeds is None:
        options.seeds = 3 if options.paper else 1
    as_seeds(options.seeds), as_seeds([options.seed])
    if options.paper and options.seed:
        raise ValueError("--paper has no model of its own to seed. Use --seeds.")
    (demo_paper if options.paper else demo_shortcut).run(options)
