"""Whether `pij interpret` finds a concept that is in the embeddings and not in --concepts.

The target is "green and metal". With the material withheld, "else" should read its ln 2 nats.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import measuring
from pij.cli import main as pij

ROWS = 6000
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = {
    "size": ("small", "large"),
    "colour": ("red", "green", "blue", "grey"),
    "material": ("rubber", "metal"),
    "shape": ("cube", "ball", "cylinder"),
}
# These vary the sentences, and have nothing to do with the target.
_WHO = ("A child", "The teacher", "My neighbour", "An engineer", "The cook", "A tourist", "Nobody")
_DID = ("found", "dropped", "sold", "photographed", "lost", "carried", "hid", "measured")
_WHERE = ("in the garden", "at the station", "under a table", "near the river", "in a museum")
_WHEN = ("yesterday", "last winter", "at noon", "before dinner", "on Monday", "years ago")

Factors = dict[str, np.ndarray]


def mixed(factors: Factors, rng: np.random.Generator, material: float = 1.0) -> np.ndarray:
    """A random direction for each value of each factor, among 12 that do not matter, with noise."""
    total = rng.normal(size=(ROWS, 12)) @ rng.normal(size=(12, 64)) / 2
    for name, values in factors.items():
        scale = material if name == "material" else 1.0
        total += scale * rng.normal(size=(len(WORDS[name]), 64))[values]
    return total + 0.05 * rng.normal(size=total.shape)


def sentences(factors: Factors, rng: np.random.Generator) -> np.ndarray:
    """The mean token embedding of "A child found a small green metal cube in the garden ..."."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    columns = [rng.choice(_WHO, ROWS), rng.choice(_DID, ROWS), np.full(ROWS, "a")]
    columns += [np.array(WORDS[name])[values] for name, values in factors.items()]
    columns += [rng.choice(_WHERE, ROWS), rng.choice(_WHEN, ROWS)]
    texts = [" ".join(words) for words in zip(*columns, strict=True)]
    tokenizer, model = AutoTokenizer.from_pretrained(EMBEDDER), AutoModel.from_pretrained(EMBEDDER)
    parts = []
    for first in range(0, ROWS, 200):
        inputs = tokenizer(texts[first : first + 200], padding=True, return_tensors="pt")
        with torch.inference_mode():
            mask = inputs["attention_mask"][..., None]
            parts.append(((model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)).numpy())
    return np.concatenate(parts)


SOURCES: dict[str, Callable[[Factors, np.random.Generator], np.ndarray]] = {
    "mixed": mixed,
    "faint": lambda factors, rng: mixed(factors, rng, material=0.03),
    "pretrained": sentences,
}
_THREE = ["--concepts", "size,colour,shape", "--ignore", "material"]
_FOUR = ["--concepts", ",".join(WORDS)]
CASES = {
    "mixed": {"withheld": _THREE, "given": _FOUR},
    "faint": {"withheld": _THREE, "auxiliary": [*_THREE, "--auxiliary"]},
    "pretrained": {"withheld": _THREE, "auxiliary": [*_THREE, "--auxiliary"], "given": _FOUR},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--seeds", default="3")
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    results = {}
    for source in options.sources:
        rng, file = np.random.default_rng(0), options.out / f"{source}.npz"
        factors = {name: rng.integers(len(words), size=ROWS) for name, words in WORDS.items()}
        named = {name: np.array(WORDS[name])[values] for name, values in factors.items()}
        y = (named["colour"] == "green") & (named["material"] == "metal")
        np.savez(file, allow_pickle=False, embeddings=SOURCES[source](factors, rng), y=y, **named)
        for case, flags in CASES[source].items():
            out = options.out / f"{source}-{case}"
            where = ["--seeds", options.seeds, "--out", str(out), "--overwrite"]
            if pij(["interpret", str(file), "--target", "y", *flags, *where]):
                raise SystemExit(1)
            found = json.loads((out / "result.json").read_text(encoding="utf-8"))
            codes = sorted({doubt["code"] for doubt in found["warnings"]})
            results[out.name] = {"else": found["nats"]["else"], "warnings": codes}
    print(*(f"{name}: {result}" for name, result in results.items()), sep="\n")
    report = {"machine": measuring.machine(), "results": results}
    (options.out / "result.json").write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
