"""Whether `flips` of a digit's colour, from labels alone, is that of recolouring."""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pij
from benchmarks import measuring
from benchmarks.interventions import coloured, peers, timing
from benchmarks.interventions.coloured import Painted
from experiments.store import write_json

_TRAINING, _CORRELATION = 10_000, 0.9


def _case(data: Any, kind: str, colours: int, cue: float, seed: int, rows: int) -> dict[str, Any]:
    rng = np.random.default_rng([seed, colours, round(100 * cue), len(kind), ord(kind[0])])
    taught, held, _ = np.split(rng.permutation(len(data.digits)), [_TRAINING, _TRAINING + rows])
    digits = data.digits.astype(int)
    lessons = Painted.of(data.images[taught], digits[taught], colours, cue, rng)
    model = coloured.trained(kind, lessons, seed)
    shown = Painted.of(data.images[held], digits[held], colours, _CORRELATION, rng)
    concepts, x = {"digit": shown.digit, "colour": shown.colour}, shown.x
    with timing.beside_passes(model) as cost:
        estimated = pij.intervene(model, x, concepts)
    # With its values in another order the input is no image, and pij cannot tint it.
    order = rng.permutation(x[0].size)

    def scrambled(batch: np.ndarray) -> torch.Tensor:
        with torch.no_grad():
            return model(torch.tensor(batch[:, np.argsort(order)]).reshape(-1, *x.shape[1:]))

    results = {
        "labels": estimated,
        "no image": pij.intervene(scrambled, x.reshape(rows, -1)[:, order], concepts),
        "edit": pij.intervene(model, x, concepts, edit=shown.recolour),
    }
    layers = {}
    if cue == coloured.CUES[colours][2]:  # Where flips are furthest from both 0 and 1.
        names = [i for i, part in enumerate(model[:-1]) if hasattr(part, "weight")]
        forms = {
            "PyTorch": (model, [str(i) for i in names]),
            "Flax": (coloured.in_flax(model), [f"layers.{i + 1}" for i in names]),
        }
        for form, (network, wanted) in forms.items():
            found = pij.intervene(network, x, concepts, layers=wanted)
            each = [found.flips, *(layer.flips for layer in found.layers.values())]
            layers[form] = [flips["colour"].value for flips in each]
    with torch.no_grad():
        last = model[:-1](torch.tensor(x))
    return {
        "case": [kind, colours, cue],
        "seed": seed,
        "truth": coloured.true_flips(model, shown),
        "flips": {name: list(each.flips["colour"]) for name, each in results.items()},
        "methods": {name: each.methods["colour"] for name, each in results.items()},
        "peers": peers.compare(last, model[-1], shown.colour, rng),
        "layers (-1 is none)": {k: np.nan_to_num(v, nan=-1).tolist() for k, v in layers.items()},
        "cost": cost,
    }


def _summarise(cases: list[dict[str, Any]]) -> None:
    truth = np.array([case["truth"] for case in cases])
    for name in cases[0]["flips"]:
        value, low, high = np.array([case["flips"][name] for case in cases]).T
        errors = np.abs(value - truth)
        print(
            f"{name}: within 0.05 in {np.sum(errors <= 0.05)} of {len(cases)}; error median "
            f"{np.median(errors):.3f}, most {errors.max():.3f}; covers "
            f"{np.sum((low <= truth) & (truth <= high))}; median width {np.median(high - low):.3f}"
        )
    both = [list(forms.values()) for case in cases if (forms := case["layers (-1 is none)"])]
    ours, flax = np.concatenate(both, axis=1)
    told = (ours >= 0) & (flax >= 0)
    print(
        f"PyTorch and Flax: both answer in {told.sum()} of {len(told)}, and differ by at most "
        f"{np.abs(ours - flax)[told].max():.4f}; only one in {np.sum((ours < 0) != (flax < 0))}"
    )
    weak = truth < 0.1
    for name in cases[0]["peers"]:
        figures = np.array([case["peers"][name]["figure"] for case in cases])
        errors, seconds = np.abs(figures - truth), [c["peers"][name]["seconds"] for c in cases]
        print(
            f"{name}: within 0.05 in {np.sum(errors <= 0.05)}; error median {np.median(errors):.3f}"
            f", most {errors.max():.3f}; {figures[weak].min():.2f} to {figures[weak].max():.2f} in "
            f"the {weak.sum()} with a truth under 0.1; {np.median(seconds):.2f} s"
        )
    for kind in ("mlp", "cnn"):
        costs = [case["cost"] for case in cases if case["case"][0] == kind]
        whole = np.array([cost["seconds"] for cost in costs])
        times = np.median(whole / [cost["passes_seconds"] for cost in costs])
        print(f"{kind}: {np.median(whole):.2f} s, {times:.1f} times its forward passes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has the IDX files in DIR/mnist")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105))
    parser.add_argument("--rows", type=int, default=10_000, help="that are examined")
    options = parser.parse_args()
    data, cases = pij.data.mnist(options.data / "mnist"), []
    for seed, colours, kind in itertools.product(options.seeds, coloured.CUES, ("mlp", "cnn")):
        for cue in coloured.CUES[colours]:
            cases.append(case := _case(data, kind, colours, cue, seed, options.rows))
            shown = {name: str(pij.Estimate(*each)) for name, each in case["flips"].items()}
            print(seed, *case["case"], f"truth {case['truth']:.3f}", shown, flush=True)
            write_json(
                options.out / "result.json", {"machine": measuring.machine(), "cases": cases}
            )
    _summarise(cases)


if __name__ == "__main__":
    main()
