"""The steps of the experiment, in order."""

import functools
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

import pij
from experiments.mnist import figures, ink, table, tasks
from experiments.mnist.presets import Preset
from experiments.store import FORMAT, Store, write_json
from pij._steps.vary import scan_figure
from pij.data import Mnist

PARTS = ("promote", "tasks", "scan")


def run(
    store: Store, data: Mnist, preset: Preset, seeds: tuple[int, ...], parts: Collection[str]
) -> str:
    """Takes the steps that are not yet stored, writes the results, and returns their table."""
    x, digits, test = data
    # The paper weighs the rate against a pixel's squared error, and pij against its share.
    variance = float(x[~test].var(axis=0, dtype=np.float64).mean())

    def split(gamma: float | None, **options: Any) -> pij.Knowledge:
        return pij.split(learned, x, gamma=gamma and gamma / variance, **preset.split | options)

    def audit(known: pij.Knowledge) -> dict[str, Any]:
        gamma = known.partitions["else"].gamma * variance
        return pij.audit(known, x, **preset.audit).to_dict() | {"gamma": gamma.tolist()}

    def scan(gamma: float) -> dict[str, Any]:
        return store.result(f"gamma-{gamma:g}", lambda: audit(split(gamma, **preset.scan)))

    def describe(reading: pij.Reading) -> dict[str, Any]:
        return reading.to_dict() | {"codes_by_digit": ink.codes_by_digit(reading, data)}

    @functools.cache  # A reading is not stored whole, but the same call gives the same one again.
    def read_ink() -> pij.Reading:
        return pij.interpret(before, x, ink.of(data), **preset.ink)

    def inspect(known: pij.Knowledge) -> dict[str, Any]:
        left = ink.left_in_else(known, read_ink(), data, preset.ink.get("steps"))
        return left | {"audit": audit(known)}

    learned = store.knowledge(
        "digit", lambda: pij.learn(pij.start(seeds), "digit", x, digits, test=test, **preset.learn)
    )
    before = store.knowledge("split", lambda: split(preset.split_gamma))
    result = {
        "format": FORMAT,
        "settings": store.settings,
        "rows": len(x),
        "digit_accuracy": learned.partitions["digit"].score.tolist(),
        "mean_ink": ink.digit_means(data).tolist(),
        "parity": store.result(
            "parity", lambda: describe(pij.interpret(before, x, digits % 2, **preset.parity))
        ),
        "ink": store.result("ink", lambda: describe(read_ink())),
        "before": store.result("before", lambda: inspect(before)),
    }
    stages = {"before": before}
    if "promote" in parts:
        after = store.knowledge("promote", lambda: pij.promote(before, read_ink(), "ink", x))
        stages["after"], result["after"] = after, store.result("after", lambda: inspect(after))
    jax.clear_caches()  # The programs so far are not needed again, and take memory.
    if "tasks" in parts:
        result["tasks"] = tasks.run(store, before, data, preset)
    if "scan" in parts:
        result["leak_against_gamma"] = [scan(gamma) for gamma in preset.scanned_gammas]
    return _write(store, result, stages, x[test])


def _write(
    store: Store, result: dict[str, Any], stages: dict[str, pij.Knowledge], images: np.ndarray
) -> str:
    result["ink"]["rank_correlation"] = [
        ink.rank_correlation(medians, result["mean_ink"])
        for medians in result["ink"]["codes_by_digit"]["medians"]
    ]
    write_json(store.folder / "result.json", result)
    drawn = figures.draw(result)
    drawn |= {f"scans-{stage}": scan_figure(known, images) for stage, known in stages.items()}
    for name, figure in drawn.items():
        figure.savefig(store.folder / f"{name}.png", dpi=110)
    text = table.markdown(result)
    (store.folder / "table.md").write_text(text, encoding="utf-8")
    return text
