"""What is found in CEBaB's reviews when each aspect in turn is hidden, with the stars as target.

The data is CEBaB 1.1 (Abraham and others, 2022; CC BY 4.0).
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pij
from benchmarks import measuring
from benchmarks.discovery import peers
from benchmarks.discovery.cases import ASPECTS
from experiments.store import write_json
from pij._discovery.embedding import FOR_TEXTS
from pij._models.encoders import Encoder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    options = parser.parse_args()
    parts = [pd.read_csv(options.data / "cebab" / f"{n}.csv") for n in ("observed", "edited")]
    frame = pd.concat(parts, ignore_index=True)
    frame["stars"] = pd.to_numeric(frame.stars, errors="coerce")
    frame = frame.dropna(subset="stars").reset_index(drop=True)
    texts, stars = frame.text.tolist(), frame.stars.to_numpy(int)
    vectors = Encoder(FOR_TEXTS, takes_texts=True)(texts)
    by_text = dict(zip(texts, vectors, strict=True))
    discover = functools.partial(
        pij.discover,
        y=stars,
        rest=texts,
        groups=frame.original_id,
        encoder=lambda some: np.array([by_text[text] for text in some]),  # The default, run once.
    )
    result: dict[str, Any] = {}
    for hidden in ASPECTS:
        named = frame[[name for name in ASPECTS if name != hidden]].fillna("not given")
        found, labelled = discover(named), frame[hidden].notna().to_numpy()
        rows = labelled & found.held_out
        truth = frame[hidden][rows].to_numpy(str)
        matches = {n: peers.best_match(truth, [v[rows]]) for n, v in found.concepts.items()}
        for name in peers.NAMES:
            offered = peers.proposals(name, peers.design(named), [stars], vectors)
            matches[name] = peers.best_match(truth, [one[rows] for one in offered])
        result[hidden] = {"found": found.to_dict(), "normalised mutual information": matches}
        print(f"Without {hidden}: missing {found.missing['target']}, left {found.left['target']}")
        for name, match in matches.items():
            print(f"  {name}, {match:.2f} like it. {found.descriptions.get(name, '')}", flush=True)
    write_json(options.out / "result.json", result | {"machine": measuring.machine()})


if __name__ == "__main__":
    main()
