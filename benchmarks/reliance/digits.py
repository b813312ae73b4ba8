"""Whether four models that lean ever more on a digit's colour come out in that order.

Each is trained on digits whose colour gives the digit away more often. Its true reliance is the
share of its decisions that change when held-out digits are recoloured. pij sees only the digit, the
colour and the decision.
"""

import argparse
import itertools
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier

import pij
from benchmarks import measuring
from pij.data import digits

CUES = (0.0, 0.6, 0.9, 0.99)  # How often a training digit has its own colour, and not a random one.
CORRELATIONS = (0.9, 1.0)
_TRAINING = 2000
_PALETTE = np.array([c for c in itertools.product([0.0, 0.5, 1.0], repeat=3) if max(c) == 1])[::2]


def colours(digit: np.ndarray, cue: float, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.random(len(digit)) < cue, digit, rng.integers(10, size=len(digit)))


def painted(images: np.ndarray, colour: np.ndarray) -> np.ndarray:
    return (images[:, ::2, ::2, None] * _PALETTE[colour, None, None]).reshape(len(images), -1)


def trial(seed: int) -> dict[str, Any]:
    """New models, and a new colouring of the held-out digits at each correlation."""
    rng, (images, digit) = np.random.default_rng(seed), digits()
    taught, held = np.split(rng.permutation(len(digit)), [_TRAINING])
    models = []
    for cue in CUES:
        x = painted(images[taught], colours(digit[taught], cue, rng))
        with warnings.catch_warnings(action="ignore"):
            models.append(
                MLPClassifier((64,), max_iter=30, random_state=seed).fit(x, digit[taught])
            )
    images, digit = images[held], digit[held]
    own, other = (
        painted(images, digit),
        painted(images, (digit + rng.integers(1, 10, len(digit))) % 10),
    )
    found: dict[str, Any] = {"flips": [np.mean(m.predict(own) != m.predict(other)) for m in models]}
    for correlation in CORRELATIONS:
        concepts = {"digit": digit, "colour": colours(digit, correlation, rng)}
        x = painted(images, concepts["colour"])
        readings = [pij.measure(concepts, model.predict(x)) for model in models]
        each = [reading.to_dict()["reliance"]["colour"] for reading in readings]
        steps = [pij.contrast(b, a)["colour"].low > 0 for a, b in itertools.pairwise(readings)]
        found[str(correlation)] = {"colour": each, "surely_rises": steps}
        print(f"seed {seed}, correlation {correlation}: each step surely rises: {steps}")
        for flips, reading in zip(found["flips"], readings, strict=True):
            one = reading.reliance["colour"]
            print(f"  flips {flips:.1%}: unique {one.unique}, {one.verdict}, {one.rows} rows apart")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--seeds", type=int, default=6)
    options = parser.parse_args()
    trials = [trial(seed) for seed in range(options.seeds)]
    in_order = sum(
        np.array_equal(
            np.argsort(t["flips"]), np.argsort([c["unique"]["value"] for c in t["0.9"]["colour"]])
        )
        for t in trials
    )
    untold = sum(c["verdict"] == "cannot tell" for t in trials for c in t["1.0"]["colour"])
    print(f"In order at 90%: {in_order} of {len(trials)} seeds.")
    print(f"'Cannot tell' at 100%: {untold} of {len(trials) * len(CUES)} models.")
    options.out.mkdir(parents=True, exist_ok=True)
    report = {"machine": measuring.machine(), "trials": trials}
    (options.out / "result.json").write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
