"""Run the whole progressive loop on 5,000 real handwritten digits."""

import argparse

from numpy.typing import ArrayLike

import pij
from pij._base.checks import check_steps
from pij._readings.reading import FORMAT
from pij.cli import output
from pij.data import digits

EXAMPLES = """example:
  pij demo --out out/demo
"""
_SPLIT_STEPS = 1500  # A quarter of the default, which keeps the demo to minutes on a slow machine.


def configure(parser: argparse.ArgumentParser) -> None:
    output.add_options(parser, seeds=3)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from pij._plots import html  # Matplotlib would slow `pij --help`.
    from pij._steps import latent_scan

    checkpoint, steps = options.out / "checkpoint", options.steps
    check_steps(steps)
    known = pij.start(options.seeds)
    output.check(options, [checkpoint.name])

    x, digit = digits()
    ink = x.sum(axis=(1, 2))
    readings = {}

    def interpret(title: str, known: pij.Knowledge, y: ArrayLike, auxiliary: bool = False) -> None:
        _say(f"Interpreting {title}")
        readings[title] = pij.interpret(known, x, y, steps=steps, auxiliary=auxiliary)
        print(f"{title}\n{readings[title]}\n", flush=True)

    _say("Learning the digit")
    known = pij.learn(known, "digit", x, digit, steps=steps)
    _say("Splitting off else")
    before = pij.split(known, x, steps=steps or _SPLIT_STEPS)
    interpret("parity", before, digit % 2)
    interpret("ink", before, ink)
    # The split blurs the ink. A concept drawn through that blur would leave some in the next else.
    interpret("ink, recovered", before, ink, auxiliary=True)
    _say("Promoting ink, saving and loading")
    pij.save(pij.promote(before, readings["ink, recovered"], "ink", x), checkpoint)
    after = pij.load(checkpoint)
    interpret("ink again", after, ink)

    _say("Drawing the report")
    stages = {"before": before, "after": after}
    page = html.render(
        "demo.html",
        readings=readings,
        scans={stage: latent_scan.figure(known, x) for stage, known in stages.items()},
        version=pij.__version__,
    )
    content = {"format": FORMAT, "rows": len(x)} | {k: r.to_dict() for k, r in readings.items()}
    output.write(options.out, content, page)


def _say(message: str) -> None:
    output.say(f"{message}...")
