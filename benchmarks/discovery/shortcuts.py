"""Whether the description names a shortcut that was planted in real data."""

import argparse
from pathlib import Path
from typing import Any

import pij
from benchmarks import measuring
from benchmarks.discovery import cases
from experiments.store import write_json
from experiments.tables import markdown


def _run(case: cases.Case, folder: Path) -> dict[str, Any]:
    encoder = cases.embedded(case.rest, folder)[1]
    found = pij.discover(case.concepts, case.decisions, rest=case.rest, encoder=encoder)
    said = [*found.descriptions.values()]
    named = [case.names(sentence) for sentence in said]
    print(f"{case.what}; flips {case.flips:.2f}; {named}", *said, sep="\n  ", flush=True)
    return {"what": case.what, "flips": case.flips, "named": named, "said": said}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--first", type=int, default=600, help="the seed of the first case")
    options, result, rows = parser.parse_args(), dict[str, Any](), []
    for draw, count in cases.COUNTS.items():
        drawn = (draw(options.data, options.first + number) for number in range(count))
        result[draw.__name__] = runs = [_run(case, options.out / "vectors") for case in drawn]
        flips = [run["flips"] for run in runs]
        counts = [str(sum(any(run["named"][:most]) for run in runs)) for most in (None, 1)]
        rows.append([draw.__name__, str(count), f"{min(flips):.2f} to {max(flips):.2f}", *counts])
    print(markdown(["shortcut", "cases", "flips", "named", "first"], rows))
    write_json(options.out / "result.json", result | {"machine": measuring.machine()})


if __name__ == "__main__":
    main()
