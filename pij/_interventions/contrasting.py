"""The flips of one model less another's, paired by row."""

import dataclasses
import math
from typing import Any

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.estimate import UNKNOWN, Estimate
from pij._base.types import Stored
from pij._interventions.counterfactuals import Counterfactuals
from pij._interventions.effects import Effects
from pij._plots.result import Figures
from pij._readings.reliance import CANNOT_TELL, Contrast
from pij._stats import uncertainty


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class EffectsContrast(Contrast):
    """Maps each concept to its `flips` in one model less those in another."""

    @property
    def finding(self) -> str:
        sides = {name: _larger(one) for name, one in self.items()}
        openings = {
            "the first": "More of the first model's decisions flip with",
            "the second": "More of the second model's decisions flip with",
            CANNOT_TELL: "The rows cannot tell which model's decisions flip more with",
        }
        named = {side: [name for name in self if sides[name] == side] for side in openings}
        return " ".join(f"{openings[s]} {formatting.quoted(n)}." for s, n in named.items() if n)

    def figures(self) -> Figures:
        """The Matplotlib figure "differences"."""
        from pij._plots import charts

        label = "flips, first less second (line: 95% interval)"
        return {"differences": charts.intervals({label: self.differences})}

    def _cells(self) -> list[list[str]]:
        lines = [[name, str(one), _larger(one)] for name, one in self.items()]
        return [["", "flips, first less second", "flips more"], *lines]

    def _page(self) -> dict[str, Any]:
        title = "Which model does each concept move more?"
        return {"template": "effects_contrast.html", "title": title, "table": self._cells()}


TAGS = {"EffectsContrast": Stored(EffectsContrast, "differences warnings")}


def _larger(difference: Estimate) -> str:
    return (
        "the first" if difference.low > 0 else "the second" if difference.high < 0 else CANNOT_TELL
    )


def contrast(first: Any, second: Any) -> EffectsContrast:
    if not (isinstance(first, Effects) and isinstance(second, Effects)):
        kinds = " and ".join(type(one).__name__ for one in (first, second))
        raise ValueError(f"pij.contrast takes two Readings or two Effects, not {kinds}.")
    if not (names := [name for name in first.flips if name in second.flips]):
        raise ValueError("The two effects have no concept in common.")
    if (first.outputs == "numbers") != (second.outputs == "numbers"):
        raise ValueError("One model gives numbers and the other decisions, whose flips differ.")
    differences = {}
    for name in names:
        tables = [one._found(name)[1] for one in (first, second)]
        if first._digests[name] != second._digests[name]:
            raise ValueError(
                f"'{name}' differs between the effects. Give both the same rows, in one order, "
                "with the same groups."
            )
        differences[name] = _difference(first.flips[name], second.flips[name], *tables)
    warnings = [
        Doubt(doubt.code, f"In the {which} effects: {doubt.message}")
        for which, each in (("first", first), ("second", second))
        for doubt in each.warnings
    ]
    return EffectsContrast(differences, warnings)


def _difference(
    one: Estimate, two: Estimate, first: Counterfactuals | None, second: Counterfactuals | None
) -> Estimate:
    """Paired through each group's influence on both means. The errors of swaps are added whole."""
    if first is None or second is None:
        return UNKNOWN
    value, low, high = one.value - two.value, one.low - two.high, one.high - two.low
    if not (first.by_row and second.by_row) or (first.ends is None) != (second.ends is None):
        return Estimate(value, low, high)
    size = max(first.groups.max(), second.groups.max()) + 1
    influences = [
        np.bincount(t.groups, t.distances[0] - t.distances[0].mean(), size) / len(t.rows)
        for t in (first, second)
    ]
    sizes = min(
        (np.bincount(t.groups, None, size) for t in (first, second)), key=uncertainty.effective
    )
    count = uncertainty.effective(sizes)
    error = float(uncertainty.jackknife(influences[0] - influences[1], sizes))
    t = uncertainty.student(count - 1)
    half = math.hypot(t * error, t**2 / (2 * count)) + t**2 / (2 * count)
    a, b = ((0, 0) if table.reach is None else table.reach[0] for table in (first, second))
    ends = max(value - half - a[0] - b[1], low), min(value + half + a[1] + b[0], high)
    return Estimate(value, float(ends[0]), float(ends[1]))
