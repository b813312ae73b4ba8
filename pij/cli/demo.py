"""Run the whole progressive loop on 5,000 real handwritten digits."""

import argparse
import json
import sys
from pathlib import Path

import pij
from pij.data import digits
from pij.progressive.options import check_steps
from pij.progressive.reading import FORMAT

_OUTPUTS = ("result.json", "report.html", "checkpoint")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to write to")
    parser.add_argument("--seeds", type=int, default=3, help="how many seeds (default: 3)")
    parser.add_argument("--steps", type=int, help="limit each stage of training, for a quick trial")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from pij.report import page, scans  # Matplotlib would slow `pij --help`.

    out, steps = options.out, options.steps
    check_steps(steps)
    known = pij.start(options.seeds)
    result, report, checkpoint = (out / name for name in _OUTPUTS)
    if not options.overwrite and any(path.exists() for path in (result, report, checkpoint)):
        raise FileExistsError(f"{out} already holds a result. Pass --overwrite, or another --out.")
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"--out must be a folder, and {out} is a file.")
    out.mkdir(parents=True, exist_ok=True)

    x, digit = digits()
    ink = x.sum(axis=(1, 2))
    readings = {}

    def interpret(title: str, known: pij.Knowledge, y: object) -> None:
        _say(f"Interpreting {title}")
        readings[title] = pij.interpret(known, x, y, steps=steps)
        print(f"{title}\n{readings[title]}\n", flush=True)

    _say("Learning the digit")
    known = pij.learn(known, "digit", x, digit, steps=steps)
    _say("Splitting off else")
    before = pij.split(known, x, steps=steps)
    interpret("parity", before, digit % 2)
    interpret("ink", before, ink)
    _say("Promoting ink, saving and loading")
    pij.save(pij.promote(before, readings["ink"], "ink", x), checkpoint)
    after = pij.load(checkpoint)
    interpret("ink again", after, ink)

    _say("Auditing, and drawing the report")
    stages = {"before": before, "after": after}
    html = page.render(
        "demo.html",
        readings=readings,
        audits={stage: pij.audit(known, x, steps=steps) for stage, known in stages.items()},
        scans={stage: scans.figure(known, x) for stage, known in stages.items()},
        version=pij.__version__,
    )
    content = {"format": FORMAT, "rows": len(x)} | {k: r.to_dict() for k, r in readings.items()}
    result.write_text(json.dumps(content, indent=2, allow_nan=False), encoding="utf-8")
    report.write_text(html, encoding="utf-8")
    print(f"Wrote {result}, {report} and {checkpoint}")


def _say(message: str) -> None:
    print(f"{message}...", file=sys.stderr, flush=True)
