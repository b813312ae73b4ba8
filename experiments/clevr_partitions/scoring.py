"""How well the named partitions read an object, and what fresh probes find in "else"."""

from typing import Any

import numpy as np

import pij
from experiments.clevr_partitions.cache import PROPERTIES, Table
from experiments.clevr_partitions.objects import Objects
from pij.clevr.questions import thirds
from pij.clevr.scenes import WIDTH

NAMED = ("colour", "material")
UNNAMED = ("shape", "size")


def perception(known: pij.Knowledge, objects: Objects, steps: int) -> dict[str, Any]:
    """For each source of held-out scenes, lists over the seeds.

    "found" is the accuracy on the objects that the segmenter found. "end to end" counts the others
    as errors.
    """
    rows = objects.rows
    codes = pij.encode(known, objects.x)
    guesses = {name: codes[name].argmax(axis=-1) for name in NAMED}
    for name in UNNAMED:
        guesses[name] = np.stack([_probe(code, rows, name, steps) for code in codes["else"]])
    scores = {}
    for source, counts in objects.counts.items():
        tested = objects.tested(source)
        right = {n: (g == rows[n][None])[:, tested].sum(axis=1) for n, g in guesses.items()}
        misses = (codes["position"] - rows["position"][None])[:, tested]
        scores[source] = counts | {
            "objects found": int(tested.sum()),
            "position RMSE": (np.sqrt(np.mean(np.sum(misses**2, -1), axis=1)) / WIDTH).tolist(),
            "found": {name: (n / tested.sum()).tolist() for name, n in right.items()},
            "end to end": {name: (n / counts["objects"]).tolist() for name, n in right.items()},
        }
    return scores


def _probe(code: np.ndarray, rows: Table, name: str, steps: int) -> np.ndarray:
    """Each row's class, by a new network that learns it from the code of the training rows."""
    division: dict[str, Any] = {"groups": rows["group"], "test": rows["held out"]}
    probe = pij.learn(pij.start(1), name, code, rows[name], steps=steps, **division)
    return pij.encode(probe, code)[name][0].argmax(axis=-1)


def shares(known: pij.Knowledge, objects: Objects, some: slice, steps: int) -> dict[str, Any]:
    """The share of each true property's entropy that a probe finds in "else", for each seed.

    It trains on `some` of the training rows, and is scored on those held out from both sources.
    Position counts as the third of the image in which the object lies, as the questions ask it.
    """
    rows = {name: column[some] for name, column in objects.rows.items()}
    truths = {"position": thirds(rows["position"][:, 0])}
    truths |= {name: rows[name] for name in PROPERTIES}
    codes = pij.encode(known, objects.take(some))["else"]

    def share(code: np.ndarray, truth: np.ndarray) -> float:
        pair = {"truth": truth, "code": code}
        given = pij.give(pij.give(pij.start(1), "truth", pair), "code", pair)
        audit = pij.audit(given, pair, steps=steps, groups=rows["group"], test=rows["held out"])
        return float(audit.overlap["truth"][0] / pij.information.entropy(np.bincount(truth)))

    return {name: [share(code, truth) for code in codes] for name, truth in truths.items()}
