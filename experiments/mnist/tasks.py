"""The benchmark of Fig. 5: name a digit's group, and its group by ink within that digit."""

from typing import Any

import jax
import numpy as np

import pij
from experiments.mnist.presets import Preset
from experiments.store import Store
from pij.data import Mnist


def digit_group(digits: np.ndarray, groups: int) -> np.ndarray:
    return digits * groups // 10


def ink_group(data: Mnist, groups: int) -> np.ndarray:
    """Each image's quantile of ink among images of its digit, with cuts from the training rows."""
    ink = data.images.sum(axis=(1, 2))
    group = np.zeros(len(ink), int)
    for digit in np.unique(data.digits):
        mine = data.digits == digit
        cuts = np.quantile(ink[mine & ~data.test], np.arange(1, groups) / groups)
        group[mine] = np.searchsorted(cuts, ink[mine])
    return group


def run(store: Store, known: pij.Knowledge, data: Mnist, preset: Preset) -> dict[str, Any]:
    """For each task: theory, the readings, and the control. A constant target has no readings."""
    results: dict[str, Any] = {}
    for d in preset.digit_groups:
        results |= _row(store, known, data, preset, d)
        jax.clear_caches()  # The next row has other shapes, and compiled programs take memory.
    return results


def _row(store: Store, known: pij.Knowledge, data: Mnist, preset: Preset, d: int) -> dict[str, Any]:
    names = {s: f"d{d} s{s}" for s in preset.ink_groups}
    targets = {
        name: digit_group(data.digits, d) * s + ink_group(data, s)
        for s, name in names.items()
        if d * s > 1
    }
    # Neighbouring classes are equally common, so 30 or 40 of them would be taken for an amount.
    options = {**preset.tasks, "kinds": dict.fromkeys(targets, "categorical")}
    if "head" in options:
        options["head"] = options["head"].clone(outputs=d * max(preset.ink_groups))

    def read(auxiliary: bool) -> dict[str, Any]:
        readings = pij.interpret_each(known, data.images, targets, auxiliary=auxiliary, **options)
        return {name: reading.to_dict() for name, reading in readings.items()}

    plain = store.result(f"d{d}", lambda: read(False))
    auxiliary = store.result(f"d{d}-auxiliary", lambda: read(True))
    with_ink = {names[s]: targets[names[s]] for s in names if s > 1}
    control = {}
    if d < 10:
        steps = options.get("steps")
        control = store.result(f"d{d}-control", lambda: _control(known, data, d, with_ink, steps))
    return {
        name: {
            "theory": {"digit": np.log(d), "else": np.log(s)},
            "plain": plain.get(name),
            "auxiliary": auxiliary.get(name),
            "ceiling_from_group_alone": control.get(name),
        }
        for s, name in names.items()
    }


def _control(
    known: pij.Knowledge, data: Mnist, d: int, targets: dict[str, np.ndarray], steps: int | None
) -> dict[str, list[float]]:
    """The ceiling from "else" and the digit's group, which is all that theory allows.

    Where it is below the ceiling from "else" and the whole digit, the task truly needs more.
    """
    codes = pij.encode(known, data.images)
    ceilings: dict[str, list[float]] = {name: [] for name in targets}
    for seed, digit, rest in zip(known.seeds, codes["digit"], codes["else"], strict=True):
        x = {"group": digit_group(digit.argmax(axis=-1), d), "rest": rest}
        given = pij.give(pij.give(pij.start([seed]), "group", x), "rest", x)
        readings = pij.interpret_each(given, x, targets, gamma=1.0, steps=steps, test=data.test)
        for name, reading in readings.items():
            ceilings[name].append(reading.ceiling.item())
    return ceilings
