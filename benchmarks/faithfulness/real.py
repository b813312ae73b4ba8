"""Whether a fake is ever recommended for networks on real data, and what faithfulness costs."""

import argparse
import contextlib
import functools
import io
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import pandas as pd

import pij
from benchmarks import measuring
from experiments.store import write_json
from experiments.tables import markdown, spread
from experiments.titanic import network, passengers
from pij import cli, infoexplain, networks
from pij._engine import runs
from pij.infoexplain._faithfulness import testing
from pij.infoexplain._ranking import recommending

_ROWS = 600
_COMMANDS = {
    "Titanic": "titanic/titanic3.csv --target survived --ignore boat,body",
    "wine": "tables/winequality-white.csv --target quality",
    "penguins": "tables/penguins.csv --target species",
}


def _titanic(data: Path, seed: int) -> tuple[np.ndarray, Any, Any]:
    x, survived = passengers.load(data)
    order, initial = np.random.default_rng(seed).permutation(len(x)), network.initial(seed)
    trained = network.trained(initial, x[order[_ROWS:]], survived[order[_ROWS:]])
    model, untrained = (functools.partial(network.logits, one) for one in (trained, initial))
    return x[order[:_ROWS]], model, untrained


def _learned(x: np.ndarray, y: np.ndarray, seed: int) -> tuple[np.ndarray, Any, Any]:
    """Two layers of 64 units, as `pij explain` trains."""
    test = np.random.default_rng(seed).permutation(len(x)) < _ROWS
    options: dict[str, Any] = {"network": networks.MLP((64, 64)), "test": test, "steps": 600}
    learned = pij.learn(pij.start([seed]), "y", x, y, **options).partitions["y"]
    (flat,) = runs.take(learned.view, 0).standardise({"x": x[test].reshape(_ROWS, -1)})
    module = networks.Features(learned.network, learned.space.width)
    initial = networks.initialise(module, jax.random.key(seed), flat[:1])

    def model(params: Any, batch: Any) -> Any:
        return module.apply({"params": params}, batch.reshape(len(batch), -1))

    both = (functools.partial(model, one) for one in (runs.take(learned.params, 0), initial))
    return (flat.reshape(-1, *x.shape[1:]), *both)  # type: ignore[return-value]


def _wine(data: Path, seed: int) -> tuple[np.ndarray, Any, Any]:
    table = pd.read_csv(data / "tables/winequality-white.csv", sep=";")
    good = table.pop("quality").to_numpy() > 5
    return _learned(table.to_numpy(), good, seed)


def _mnist(data: Path, seed: int) -> tuple[np.ndarray, Any, Any]:
    return _learned(*pij.data.digits(), seed)


def _run(x: np.ndarray, model: Any, untrained: Any, seed: int) -> dict[str, Any]:
    """The fakes come as explanations like any other, and not as controls."""
    logits = np.asarray(model(x))
    target = 1 if logits.shape[1] == 2 else seed % 10
    noise = 0.15 * np.ptp(x, axis=0) if x.ndim == 2 else None

    def explain(network: Any, label: str) -> dict[str, np.ndarray]:
        return {
            f"{label}{name}": infoexplain.attribute(network, x, name, target, noise=noise, steps=20)
            for name in infoexplain.METHODS
        }

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        real, fakes = explain(model, ""), explain(untrained, "untrained ")
    fakes["the output"] = np.repeat(logits[:, target] / x[0].size, x[0].size).reshape(x.shape)

    def ranked(explanations: dict[str, np.ndarray]) -> infoexplain.Ranking:
        slopes = [name for name in explanations if name.endswith(("smoothgrad", "backprop"))]
        options: dict[str, Any] = {"x": x, "model": model, "target": target, "baseline": 0.0}
        options |= {"seeds": [seed], "controls": False, "slopes": slopes, "jobs": 1}
        return infoexplain.compare(explanations, logits.argmax(axis=1), **options)

    both, alone = ranked(real | fakes), ranked(fakes)
    scores = {name: one.value for name, one in both.faithfulness.items()}
    return {
        "recommended": [both.recommended, *both.recommended_ties],
        "alone": alone.recommended,
        "scores": scores,
        "best fake": max(scores[name] for name in fakes),
    }


def _cost(data: Path, arguments: str) -> dict[str, float]:
    """Of one command, after its imports, and of the two steps of faithfulness within it."""
    spent = []

    def timed(function: Any) -> Any:
        def run(*inputs: Any) -> Any:
            began = time.perf_counter()
            result = function(*inputs)
            spent.append(time.perf_counter() - began)
            return result

        return run

    file, *options = arguments.split()
    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.object(testing, "Bench", timed(testing.Bench)),
        mock.patch.object(recommending, "findings", timed(recommending.findings)),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        timed(cli.main)(["explain", str(data / file), *options, "--out", out])
    return {"faithfulness": sum(spent[:-1]), "the rest": spent[-1] - sum(spent[:-1])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--first", type=int, default=1000, help="the seed of the first network")
    parser.add_argument("--networks", type=int, default=10, help="for each data set")
    options = parser.parse_args()
    costs = {name: _cost(options.data, arguments) for name, arguments in _COMMANDS.items()}
    result, lines = dict[str, Any](), []
    for name, make in {"Titanic": _titanic, "wine": _wine, "MNIST": _mnist}.items():
        seeds = range(options.first, options.first + options.networks)
        result[name] = found = [_run(*make(options.data, seed), seed) for seed in seeds]
        chosen = [run["recommended"] for run in found]
        fakes = sum(any(one not in (None, *infoexplain.METHODS) for one in each) for each in chosen)
        firsts = [str(each[0]) for each in chosen]
        lines.append(
            [
                name,
                ", ".join(f"{one} {firsts.count(one)}" for one in dict.fromkeys(firsts)),
                spread([max(run["scores"].values()) for run in found], 2),
                spread([run["best fake"] for run in found], 2),
                f"{fakes}, {sum(run['alone'] is not None for run in found)}",
            ]
        )
    header = [
        "",
        "recommended",
        "the best",
        "the best fake",
        "a fake recommended: beside them, alone",
    ]
    print(markdown(header, lines))
    for name, cost in costs.items():
        print(f"{name}: {cost['faithfulness']:.1f} s beside {cost['the rest']:.1f} s")
    write_json(
        options.out / "result.json", result | {"costs": costs, "machine": measuring.machine()}
    )


if __name__ == "__main__":
    main()
