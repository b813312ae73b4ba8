"""Whether the first slice is one in which a model was made to fail, in real data.

A model with a planted shortcut fails where that and the label disagree, and the label is named.
Or the errors are drawn, six times as often in a real subgroup as elsewhere, and nothing is named.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import pij
from benchmarks import measuring
from benchmarks.discovery import cases, peers, real
from experiments.store import write_json
from experiments.tables import markdown

_RATES, _PRECISE, _SUBGROUPS = (0.6, 0.1), 0.8, 4


class Problem(NamedTuple):
    """`failing` is for scoring alone."""

    kind: str
    rest: Any
    named: dict[str, np.ndarray]
    wrong: np.ndarray
    failing: np.ndarray


def problems(data: Path, first: int) -> Iterator[Problem]:
    for draw, count in cases.COUNTS.items():
        for case in (draw(data, first + number) for number in range(count)):
            wrong, failing = case.decisions != case.label, case.has != case.label
            yield Problem(
                f"shortcut: {draw.__name__}", case.rest, {"label": case.label}, wrong, failing
            )
    digits, wine = real.cohort(data, 0), pd.read_csv(data / "tables/winequality-white.csv", sep=";")
    for seed in range(first, first + _SUBGROUPS):
        rng, texts = np.random.default_rng(seed), real.intents(data, seed)
        one, other = (wine[name].to_numpy() for name in rng.choice(wine.columns[:-1], 2, False))
        subgroups = {
            "an intent": (texts.rest, texts.labels[:, 0]),
            "a digit": (digits.rest, digits.named["digit"] == rng.integers(10)),
            "two columns": (wine, (one > np.quantile(one, 0.65)) & (other < np.median(other))),
        }
        for kind, (rest, failing) in subgroups.items():
            wrong = rng.random(len(failing)) < np.where(failing, *_RATES)
            yield Problem(f"subgroup: {kind}", rest, {}, wrong, failing)


def _run(problem: Problem, folder: Path) -> dict[str, Any]:
    """The mixture's first slice is its component with the highest lower bound on the error."""
    _, rest, named, wrong, failing = problem
    vectors, encoder = cases.embedded(rest, folder)
    found = pij.discover(named, wrong, rest=rest, encoder=encoder)
    firsts = {"pij": np.isin(np.arange(len(wrong)), found.slices[0].rows if found.slices else [])}
    x, label = peers.Peers(vectors).reduced, named.get("label", 0 * wrong).astype(int)
    for size in peers.SIZES:
        parts = peers.mixture(x, label, wrong.astype(int), found.searched, size)
        rates = pd.Series(wrong[found.searched]).groupby(parts[found.searched])
        firsts[f"mixture/{size}"] = parts == (rates.mean() - rates.size() ** -0.5).idxmax()
    firsts = {name: rows & found.held_out for name, rows in firsts.items()}
    run = {name: np.sum(rows & failing) / max(rows.sum(), 1) for name, rows in firsts.items()}
    run["recall"] = np.sum(firsts["pij"] & failing) / np.sum(found.held_out & failing)
    said = found.slices[0].sentence if found.slices else ""
    print(problem.kind, np.round([*run.values()], 2), said, flush=True)
    return {"kind": problem.kind, "said": said} | run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--first", type=int, default=600, help="the seed of the first case")
    options, rows = parser.parse_args(), []
    runs = [_run(one, options.out / "vectors") for one in problems(options.data, options.first)]
    frame = pd.DataFrame(runs)
    peer = frame.filter(like="mixture").mean().idxmax()
    for kind, some in [*frame.groupby("kind", sort=False), ("all", frame)]:
        cells = [f"{some[m].mean():.2f} ({np.sum(some[m] >= _PRECISE)})" for m in ("pij", peer)]
        rows.append([kind, str(len(some)), *cells, f"{some.recall.mean():.2f}"])
    print(markdown(["slice", "runs", "pij", peer, "pij's recall"], rows))
    write_json(options.out / "result.json", {"runs": runs, "machine": measuring.machine()})


if __name__ == "__main__":
    main()
