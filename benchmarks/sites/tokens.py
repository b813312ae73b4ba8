"""How the time of a study of layers grows with the tokens, beside that of the model's own pass."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import pij
from benchmarks import measuring
from benchmarks.removal.shortcuts import SMALL_BERT
from experiments.store import write_json

_ROWS = 120


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    options, rng, found = parser.parse_args(), np.random.default_rng(0), {}
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(SMALL_BERT).eval()
    concepts, pairs = {"word": np.arange(_ROWS) % 2}, np.arange(_ROWS).reshape(-1, 2)
    studies: dict[str, dict[str, Any]] = {
        "heads": {"pairs": pairs, "layers": "heads"},
        "pairs": {"pairs": pairs, "layers": "all", "positions": [1, -1]},
        "labels": {"layers": "all"},
    }
    for tokens in (8, 48, 384):  # The first warms up.
        ids = rng.integers(2000, 20_000, (_ROWS // 2, tokens)).repeat(2, axis=0)
        ids[:, 1] = 2204 + concepts["word"]
        began = time.process_time()
        with torch.no_grad():
            for some in torch.tensor(ids).split(8):
                model(some)
        found[tokens] = seconds = {"model": time.process_time() - began}
        for name, keywords in studies.items():
            began = time.process_time()
            pij.intervene(model, ids, concepts, outputs="logits", **keywords)
            seconds[name] = time.process_time() - began
    growth = {name: found[384][name] / found[48][name] for name in seconds}
    print(found, growth, sep="\n")
    write_json(options.out / "result.json", {"growth": growth, "machine": measuring.machine()})


if __name__ == "__main__":
    main()
