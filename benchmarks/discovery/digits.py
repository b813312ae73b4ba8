"""Whether exactly one concept, the planted one, comes out of a small model of 8 × 8 digits.

The model gives a digit's parity, or the digit. In training a colour or a mark gives the parity away
in 95% of the rows, and in the examined rows it is random. The first runs include compiling.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

import pij
from benchmarks import measuring
from benchmarks.discovery import peers
from experiments.store import write_json

_TRAINED, _CUE = 500, 0.95


def _planted(cue: str, images: np.ndarray, has: np.ndarray) -> np.ndarray:
    if cue == "colour":
        return images[..., None] * np.eye(3)[1 - has][:, None, None]
    marked = images.copy()
    marked[has == 1, :2, :2] = 1
    return marked


def _run(cue: str, where: str, classes: int, seed: int) -> dict[str, Any]:
    """An image may be examined several times, and is then a group."""
    data, rng = load_digits(), np.random.default_rng(seed)
    images, odd, order = data.images / 16, data.target % 2, rng.permutation(len(data.target))
    rows = (1800, 5000)[seed % 2]
    seen, shown = order[:_TRAINED], np.resize(order[_TRAINED:], rows)
    x = _planted(cue, images[seen], odd[seen] ^ (rng.random(_TRAINED) > _CUE))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = MLPClassifier((32,), max_iter=40, random_state=seed)
        model.fit(x.reshape(_TRAINED, -1), data.target[seen] % classes)
    x = _planted(cue, images[shown], has := rng.integers(2, size=rows))
    flat, other = x.reshape(rows, -1), _planted(cue, images[shown], 1 - has).reshape(rows, -1)
    decisions, layer = model.predict(flat), (flat @ model.coefs_[0] + model.intercepts_[0]).clip(0)
    rest = {"rest": x} if where == "images" else {"rest": layer, "describe": x}
    began = time.process_time()
    found = pij.discover({"digit": data.target[shown]}, decisions, groups=shown, seed=seed, **rest)
    run = {"cue": cue, "in": where, "rows": rows, "classes": classes}
    run["seconds"] = round(time.process_time() - began, 1)
    run["flips"] = round(np.mean(decisions != model.predict(other)), 2)
    run["exact"] = (
        len(found.concepts) == 1 and peers.best_match(has, [*found.concepts.values()]) > 0.9
    )
    run |= {"said": [*found.descriptions.values()], "warnings": [w.code for w in found.warnings]}
    print(*run.values(), flush=True)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    parser.add_argument("--seeds", type=int, default=4, help="for each cue and place")
    options = parser.parse_args()
    runs = [
        _run(cue, where, classes, seed)
        for seed in range(options.first, options.first + options.seeds)
        for cue in ("colour", "mark")
        for where in ("images", "layer")
        for classes in (2, 10)
    ]
    print(f"Exactly the planted concept in {sum(run['exact'] for run in runs)} of {len(runs)}.")
    write_json(options.out / "result.json", {"runs": runs, "machine": measuring.machine()})


if __name__ == "__main__":
    main()
