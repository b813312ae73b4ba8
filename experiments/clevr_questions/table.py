"""The experiment's tables, as Markdown."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from experiments import tables
from experiments.clevr_questions import paper

Readings = Mapping[str, Mapping[str, Any]]


def markdown(result: Mapping[str, Any]) -> str:
    scenes = result["scenes"]
    tables_of: dict[str, tuple[str, Mapping[str, tuple[float, ...]]]] = {
        "table1": ("Table 1", paper.TABLE_1),
        "paper": ("Table 1, with the paper's networks and Bernoulli codes", paper.TABLE_1),
        "table6": ("Table 6, XOR", paper.TABLE_6),
        "table5": ("Table 5, with the auto-code as else, which has no reference", paper.TABLE_5),
        "promoted": ("With size promoted", {}),
    }
    trainings = {"": result} | {
        f", on the partitions of fold {fold}": found
        for fold, found in enumerate(result.get("folds", ()), 1)
    }
    sections = {
        title + which: _readings(found[part], theirs)
        for which, found in trainings.items()
        for part, (title, theirs) in tables_of.items()
        if part in found
    }
    if "real" in result:
        sections["Table 1 on the held-out real scenes"] = _real(result["real"])
    if "concepts" in result:
        sections["The new concepts"] = _concepts(result["concepts"])
        sections["Causes of mistakes, in % of the test questions"] = _causes(result)
    return (
        "A cell has the mean ± deviation over the seeds, and then (the reference entropy; the "
        "paper's figure). Nats are per object.\n"
        f"Accuracy is on {scenes['rendered test']:,} rendered scenes, which are easier than the "
        "paper's real ones.\n"
    ) + "".join(f"\n{title}\n\n{body}" for title, body in sections.items())


def _mean(values: Any, digits: int = 3) -> str:
    deviation = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{deviation}"


def _accuracy(reading: Mapping[str, Any]) -> str:
    scores = 100 * np.array(reading["score"])
    return f"{_mean(scores, 2)}, least {scores.min():.2f}"


def _readings(readings: Readings, theirs: Mapping[str, tuple[float, ...]]) -> str:
    names = list(next(iter(readings.values()))["nats"])
    header = ["question", *names, "% right, rendered", "chance"]
    header += ["paper, % right on real"] * bool(theirs)
    rows = []
    for words, reading in readings.items():
        row = [words]
        for place, name in enumerate(names):
            beside = [reading["reference"][name]] if "reference" in reading else []
            beside += theirs.get(words, ())[place : place + 1]
            notes = "; ".join(f"{value:.3f}" if value else "0" for value in beside)
            nats = reading["nats"][name]
            row.append(f"{_mean(nats) if any(nats) else 0} ({notes})")
        row += [_accuracy(reading), f"{100 * reading['chance']:.0f}"]
        row += [f"{theirs[words][-1]:.1f}"] if theirs else []
        rows.append(row)
    return tables.markdown(header, rows)


def _real(real: Readings) -> str:
    theirs = {words: figures[-1] for words, figures in paper.TABLE_1.items()}
    theirs["mean"] = float(np.mean(list(theirs.values())))
    return tables.markdown(
        ["question", "% right", "95% interval", "paper", "scenes that match", "mistakes, by cause"],
        (
            [
                words,
                f"{100 * found['accuracy']:.1f}",
                " to ".join(f"{100 * end:.1f}" for end in found["interval"]),
                f"{theirs[words]:.1f}",
                str(found.get("matching scenes", "")),
                ", ".join(
                    f"{cause} {share:.0%}" for cause, share in found.get("causes", {}).items()
                ),
            ]
            for words, found in real.items()
        ),
    )


def _concepts(concepts: Readings) -> str:
    return tables.markdown(
        ["question", "true label", "its entropy", "nats in the code", "labels shuffled", "paper"],
        (
            [
                words,
                found["about"],
                f"{found['entropy']:.3f}",
                tables.spread(found["nats"]),
                tables.spread(found["shuffled"], 5),
                str(paper.CONCEPTS.get(words, "")),
            ]
            for words, found in concepts.items()
        ),
    )


def _causes(result: Mapping[str, Any]) -> str:
    xor = {words.replace(" ", " XOR "): r for words, r in result.get("table6", {}).items()}
    readings = result["table1"] | xor
    totals: dict[str, collections.Counter[str]] = {
        words: sum(map(collections.Counter, reading["causes"]), collections.Counter())
        for words, reading in readings.items()
    }
    causes = sorted(set().union(*totals.values()))
    asked = {words: r["test_size"] * len(r["seeds"]) for words, r in readings.items()}
    return tables.markdown(
        ["question", *causes],
        (
            [words, *(f"{100 * n[c] / asked[words]:.2f}" for c in causes)]
            for words, n in totals.items()
        ),
    )
