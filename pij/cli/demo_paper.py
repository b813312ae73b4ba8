"""`pij demo --paper`: the whole progressive loop on 5,000 real handwritten digits."""

import argparse
import tempfile
from typing import Any

from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import pij
from pij._engine.parallel import side_by_side
from pij._plots import html
from pij._plots.result import FORMAT, page
from pij._steps.vary import scan_figure
from pij.cli import output
from pij.data import digits
from pij.networks import MLP

# Smaller networks and fewer, longer steps than the defaults, which are made for more data.
_LEARN_STEPS, _SPLIT_STEPS = 1000, 1500
_LEARN: dict[str, Any] = {"network": MLP((128, 128), dropout=0.2), "learning_rate": 6e-3}
_SPLIT: dict[str, Any] = {"hidden": 128, "learning_rate": 0.02, "gamma": 0.012}
_HIDDEN = (32, 32)  # These tasks are simple, and the default networks read them no better.


def run(options: argparse.Namespace) -> None:
    steps, known = options.steps, pij.start(options.seeds)
    x, digit = digits()
    ink = x.sum(axis=(1, 2))

    def interpret(title: str, known: pij.Knowledge, y: ArrayLike, outputs: int = 1) -> pij.Reading:
        output.say(f"Interpreting {title}...")
        network, head = MLP(_HIDDEN[:1]), MLP(_HIDDEN, outputs)
        return pij.interpret(known, x, y, steps=steps, network=network, head=head)

    output.say("Learning the digit...")
    known = pij.learn(known, "digit", x, digit, steps=steps or _LEARN_STEPS, **_LEARN)
    output.say("Splitting off else...")
    before = pij.split(known, x, steps=steps or _SPLIT_STEPS, **_SPLIT)

    def loop() -> tuple[pij.Reading, pij.Knowledge, pij.Reading, Figure]:
        inked = interpret("ink", before, ink)
        output.say("Promoting ink, saving and loading...")
        with tempfile.TemporaryDirectory() as checkpoint:
            pij.save(pij.promote(before, inked, "ink", x), checkpoint)
            after = pij.load(checkpoint)
        again, scan = side_by_side(
            lambda: interpret("ink again", after, ink), lambda: scan_figure(after, x)
        )
        return inked, after, again, scan

    (inked, after, again, second), (parity, first) = side_by_side(
        loop,
        lambda: (interpret("parity", before, digit % 2, outputs=2), scan_figure(before, x)),
    )
    readings = {"parity": parity, "ink": inked, "ink again": again}
    for title, reading in readings.items():
        output.show(f"{title}\n{reading}\n")

    output.say("Drawing the report...")
    report = html.render(
        "demo_paper.html",
        readings=readings,
        pages={title: page(reading) for title, reading in readings.items()},
        scans={"before": first, "after": second},
        version=pij.__version__,
    )
    content = {"format": FORMAT, "rows": len(x)} | {k: r.to_dict() for k, r in readings.items()}
    output.write(options, content, {output.REPORT: report, output.CHECKPOINT: after})
