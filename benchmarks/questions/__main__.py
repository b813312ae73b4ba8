"""Time CLEVR's question stage, and two PyTorch versions of the paper's model beside it."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from benchmarks import measuring
from benchmarks.questions import baseline, race, step, table1
from experiments import clevr_scenes, command
from experiments.clevr_partitions import data
from experiments.clevr_questions.run import prepare
from experiments.store import FORMAT, read_json, write_json

_PARTS = ("step", "table1", "race")
_OF_THE_EXPERIMENT = ("data", "preset", "seeds", "scenes", "steps", "labels")


def _run(options: argparse.Namespace) -> str:
    counts = options.timed_steps, options.repeats, options.race_steps, options.turns
    if min(*options.runs, *counts) < 1:
        raise ValueError("Counts of runs, steps and repeats must be 1 or more.")
    path = options.out / "result.json"
    result = read_json(path) if path.exists() else {}  # It may be the experiment's own.
    result |= {"format": FORMAT, "machine": measuring.machine() | baseline.versions()}
    lines = [json.dumps(result["machine"])]
    if "step" in options.parts:
        result |= step.measure(options.runs, options.timed_steps, options.repeats)
        lines += step.lines(result)
        write_json(path, result)
    if {"table1", "race"} & set(options.parts):
        shared = (options.out / "checkpoints").is_dir()
        folder = options.clevr or (options.out if shared else options.out / "clevr")
        theirs = {name: getattr(options, name) for name in _OF_THE_EXPERIMENT}
        _, asker, known, _ = prepare(argparse.Namespace(**theirs, out=folder, validation=None))
    if "table1" in options.parts:
        jax.clear_caches()
        result |= table1.measure(asker, known)
        lines += _table1_lines(result)
        write_json(path, result)
    if "race" in options.parts:
        result["race"] = race.race(asker, known, options.race_steps, options.turns)
        lines += race.lines(result["race"])
        write_json(path, result)
    return "\n".join(lines)


def _table1_lines(result: dict[str, Any]) -> list[str]:
    return [
        "\n| question | target, % | least, % | most error, nats | seeds that meet both |",
        "|---|---|---|---|---|",
        *(
            f"| {words} | {100 * row['target']:.1f} | {100 * min(row['accuracy']):.2f} | "
            f"{max(row['nats_error']):.3f} | {sum(row['met'])} of {len(row['met'])} |"
            for words, row in result["table1_scores"].items()
        ),
        "\nTable 1 took {seconds:.1f} s, {compile_seconds:.1f} of them compiling, and "
        "{gigabytes} GB.".format(**result["table1_cost"]),
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = command.parser("questions", __doc__, clevr_scenes.DATA_HELP)
    parser.prog = "python -m benchmarks.questions"
    data.add_options(parser)
    add = parser.add_argument
    add("--parts", nargs="+", choices=_PARTS, default=_PARTS, help="default: all")
    add(
        "--clevr",
        type=Path,
        metavar="DIR",
        help="the --out of experiments.clevr_questions (default: made in this --out)",
    )
    add("--runs", type=int, nargs="+", default=[1, 5, 240], help="to time a step with, beside 30")
    add("--timed-steps", type=int, default=300, help="steps in each timing")
    add("--repeats", type=int, default=5, help="timings with 30 runs")
    add("--race-steps", type=int, default=2400, help="the most that a run may take")
    add("--turns", type=int, default=3, help="of each side in the race")
    return command.execute(parser, _run, arguments)


if __name__ == "__main__":
    sys.exit(main())
