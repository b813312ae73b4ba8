"""How often the intervals from labels alone hold the truth, on random models of random tables."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

import pij
from benchmarks import measuring
from experiments.store import write_json

_WIDTH, _UNNAMED = 30, 3
FAMILIES = ("categories", "numbers", "ten concepts", "missing labels", "bent", "outputs only")


@dataclasses.dataclass(frozen=True)
class _World:
    """The concepts share a hidden cause. The model reads all but the last, and unnamed factors."""

    family: str
    values: np.ndarray
    unnamed: np.ndarray
    noise: np.ndarray
    axes: np.ndarray
    weights: np.ndarray
    pairs: np.ndarray

    @classmethod
    def draw(cls, family: str, rng: np.random.Generator) -> "_World":
        rows, count = int(10 ** rng.uniform(2.5, 3.7)), 10 if family == "ten concepts" else 3
        share, size = rng.uniform(0.3, 0.9), count + _UNNAMED
        values = rng.normal(size=(rows, 1)) * share**0.5
        values = values + rng.normal(size=(rows, count)) * (1 - share) ** 0.5
        read = np.arange(size) != count - 1
        return cls(
            family,
            values if family == "numbers" else np.sign(values),
            rng.normal(size=(rows, _UNNAMED)),
            rng.normal(size=(rows, _WIDTH)) * 0.05,
            np.linalg.qr(rng.normal(size=(_WIDTH, size))).Q.T,
            rng.normal(size=size) * read,
            rng.normal(size=(size, size)) * np.outer(read, read) * rng.uniform(0, 0.3),
        )

    def inputs(self, values: np.ndarray) -> np.ndarray:
        mixed = np.c_[values, self.unnamed] @ self.axes + self.noise
        return np.sinh(2 * mixed) if self.family == "bent" else mixed

    def model(self, x: np.ndarray) -> np.ndarray:
        factors = (np.arcsinh(x) / 2 if self.family == "bent" else x) @ self.axes.T
        return factors @ self.weights + ((factors @ self.pairs) * factors).sum(axis=1)


def _trial(family: str, seed: int) -> list[dict[str, Any]]:
    rng = np.random.default_rng([seed, FAMILIES.index(family)])
    world = _World.draw(family, rng)
    x, (rows, count) = world.inputs(world.values), world.values.shape
    logits, labels = world.model(x), world.values.copy()
    labels[(rng.random(labels.shape) < 0.4) & (family == "missing labels")] = np.nan
    concepts = {f"c{i}": column for i, column in enumerate(labels.T)}
    if family == "outputs only":
        names = [*map(str, range(rows))]
        effects = pij.intervene(lambda batch: logits[[*map(int, batch)]], names, concepts)
    else:
        effects = pij.intervene(world.model, x, concepts)
    found = []
    for place, (name, column) in enumerate(zip(concepts, world.values.T, strict=True)):
        shares, values = [], world.values.copy()
        for _ in range(10 if family == "numbers" else 1):
            values[:, place] = rng.permutation(column) if family == "numbers" else -column
            shares.append(np.mean((world.model(world.inputs(values)) > 0) != (logits > 0)))
        flips = effects.to_dict()["flips"][name]
        about = {"truth": np.mean(shares), "idle": place == count - 1, "rows": rows}
        found.append(flips | about | {"verdict": effects.verdicts[name]})
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--first", type=int, default=1000, help="the seed of the first problem")
    parser.add_argument("--problems", type=int, default=50, help="in each family")
    options = parser.parse_args()
    seeds, result = range(options.first, options.first + options.problems), {}
    print(
        "| family | answered | covers | error: median, most | median width | idle: used, unused |"
    )
    for family in FAMILIES:
        result[family] = found = [one for seed in seeds for one in _trial(family, seed)]
        told = [one for one in found if one["value"] is not None]
        value, low, high, truth = (
            np.array([one[k] for one in told]) for k in ("value", "low", "high", "truth")
        )
        covered = np.mean((low <= truth) & (truth <= high))
        idle, errors = [one["verdict"] for one in found if one["idle"]], np.abs(value - truth)
        print(
            f"| {family} | {len(told)}/{len(found)} | {covered:.0%} "
            f"| {np.median(errors):.3f}, {errors.max():.2f} | {np.median(high - low):.2f} "
            f"| {idle.count('used')}, {idle.count('unused')} |",
            flush=True,
        )
    write_json(options.out / "result.json", result | {"machine": measuring.machine()})


if __name__ == "__main__":
    main()
