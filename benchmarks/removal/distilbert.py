"""The time and memory of a fix of DistilBERT on 2,000 short reviews, beside the peers'.

The model is the published one, so the cue is a word that it cannot ignore: each review opens with
"Sadly," or "Happily,", which agrees with its stars nine times in ten.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import pij
from benchmarks import measuring
from benchmarks.interventions import distilbert
from benchmarks.removal import peers, shortcuts
from experiments.store import write_json

_WORDS = 12  # That are kept of a review.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has the tables in DIR/cebab")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    table, pipeline = shortcuts.reviews(options.data).sort_values("original_id"), distilbert.load()
    texts = np.array([" ".join(text.split()[:_WORDS]) for text in table.text], object)

    def plant(texts: np.ndarray, values: np.ndarray) -> list[str]:
        return [("Sadly, ", "Happily, ")[v] + text for v, text in zip(values, texts, strict=True)]

    y, source = table.y.to_numpy(), table.original_id.factorize()[0]
    cue = y ^ (rng.random(len(y)) > np.where(np.arange(len(y)) < 2000, shortcuts.SKEW, 0.5))
    given = shortcuts.Rows(texts[:2000], y[:2000], cue[:2000], plant, source[:2000])
    judging = shortcuts.Rows(texts[2000:], y[2000:], cue[2000:], plant)
    problem = shortcuts.Problem(pipeline.model, "classifier", given, judging, pipeline.tokenizer)
    began = time.process_time()
    with measuring.cost() as cost:
        fix = pij.remove(
            pipeline, given.x, {"cue": given.cue}, "cue", y=given.y, groups=given.groups
        )
    print(fix, cost, sep="\n", flush=True)
    methods = {
        "model": (lambda x: peers.margins(problem, pipeline.model, x) > 0, 0.0),
        "pij": (
            lambda x: peers.margins(problem, fix.model.model, x) > 0,
            time.process_time() - began,
        ),
    } | peers.fitted(problem, [one.layer for one in fix.choices if one.layer], rng)
    found = {
        name: {
            "worst": peers.worst_group(decide(judging.x), judging.y, judging.cue),
            "seconds": spent,
        }
        for name, (decide, spent) in methods.items()
    }
    print(found)
    write_json(options.out / "result.json", found | {"cost": cost, "machine": measuring.machine()})


if __name__ == "__main__":
    main()
