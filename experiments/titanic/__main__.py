"""Reproduce Table 1 of Ganguly and Gupta, with controls. Both presets are the paper's size."""

import argparse
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

import pij
from experiments import command
from experiments.store import FORMAT, write_json
from experiments.titanic import figure, network, passengers, table
from pij import infoexplain

_TEST_SHARE = 0.3


def one_seed(x: np.ndarray, survived: np.ndarray, seed: int) -> dict[str, Any]:
    """The seed draws the test rows and the network's initial weights."""
    test = np.random.default_rng(seed).permutation(len(x)) < _TEST_SHARE * len(x)
    initial = network.initial(seed)
    model = functools.partial(network.logits, network.trained(initial, x[~test], survived[~test]))
    untrained = functools.partial(network.logits, initial)
    decisions = np.argmax(model(x), axis=1)
    rank = functools.partial(infoexplain.rank, model, x, seeds=[seed], test=test)
    decoders = infoexplain.DECODERS

    def from_labels(decoder: str) -> float:
        fitted = infoexplain.fit_decoder(x[~test], survived[~test], decoder, seed=seed)
        return float(1 - fitted.disagrees(x[test], decisions[test]).mean())

    return {
        "accuracy": float(np.mean(decisions[test] == survived[test])),
        "fixed_class": rank(decoders=decoders, untrained=untrained).to_dict(),
        "predicted_class": rank(target="predicted", untrained=untrained).to_dict(),
        "literal": rank(target="predicted", decoders=decoders, controls=False).to_dict(),
        "ability_from_labels": {decoder: from_labels(decoder) for decoder in decoders},
    }


def _run(options: argparse.Namespace) -> str:
    seeds = pij.start(options.seeds).seeds
    x, survived = passengers.load(options.data)
    store = command.store(options, (x, survived))
    results = [
        store.result(f"seed-{seed}", functools.partial(one_seed, x, survived, seed))
        for seed in seeds
    ]
    content = {"format": FORMAT, "settings": store.settings, "rows": len(x), "seeds": results}
    write_json(store.folder / "result.json", content)
    figure.draw(results).savefig(store.folder / "consistency.png", dpi=110)
    text = table.markdown(results)
    (store.folder / "table.md").write_text(text, encoding="utf-8")
    return text


def main(arguments: Sequence[str] | None = None) -> int:
    data = "has titanic/titanic3.csv (default: fetch it from OpenML)"
    return command.execute(command.parser("titanic", __doc__, data), _run, arguments)


if __name__ == "__main__":
    sys.exit(main())
