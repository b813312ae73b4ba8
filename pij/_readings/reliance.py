"""How much the target relies on each concept, and the difference between two readings."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._plots.result import Figures, Quantity, Result
from pij._reliance.gains import Gain
from pij._reliance.verdicts import CANNOT_TELL, UNUSED, USED


@dataclasses.dataclass(frozen=True)
class Reliance:
    """What one concept tells about the target. Each estimate is in nats.

    Attributes:
        alone: I(y; concept), what it tells on its own.
        unique: I(y; concept | the other named concepts), what would be lost without it.
        share: Its part of I(y; all named concepts): what it adds, averaged over every order in
            which they could be added (the Shapley value). An unused concept gets a part of the
            credit of a used one that it goes with.
        verdict: "used" if `p_value` is at most 0.05. "unused" if it is not, the other concepts are
            shown to suffice, and what this one adds is under a twentieth of what it could have
            been. Otherwise "cannot tell".
        p_value: Of the test that `unique` is zero, corrected for the number of concepts (Holm).
            Far below 0.001 it is only an upper bound.
        rows: In how many rows it varies apart from the other concepts. Only those can tell.
        lower_bound: Whether it is a vector. Each `value` and `low` is then of what was found in
            it, and each `high` is all that was left to know.
    """

    alone: Estimate
    unique: Estimate
    share: Estimate
    verdict: str
    p_value: float
    rows: int
    lower_bound: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Pairing:
    """What `contrast` needs of a reading.

    Attributes:
        rows: The rows that the gains rest on.
        gains: Behind each `unique`.
        groups: Of all the rows; None if they are independent.
        digests: Of each given concept's values, by which the same rows are known.
        left: The nats that learners left unexplained, some of which may be their own error. For
            numbers it is half the log of the share of variance. None if the table was counted.
        classes: Whether the target was classes, as only then are two of those comparable.
    """

    rows: np.ndarray
    gains: dict[str, Gain]
    groups: np.ndarray | None
    digests: dict[str, int]
    left: float | None = None
    classes: bool = True


def by_verdict(verdicts: Mapping[str, str], sizes: Mapping[str, Estimate]) -> list[list[str]]:
    """The names in `sizes` that are used, unused and in doubt, each with the largest first."""
    ranked = sorted(sizes, key=lambda name: -np.nan_to_num(sizes[name].value))
    return [[n for n in ranked if verdicts[n] == each] for each in (USED, UNUSED, CANNOT_TELL)]


def figure_cells(estimate: Estimate) -> list[str]:
    """A cell for the value, and one for the interval, which says in words if it has no end."""
    value, low, high = estimate
    if math.isnan(value):
        return ["unknown", ""]
    ends = {
        (True, True): f"{low:z.3f} to {high:z.3f}",
        (True, False): f"{low:z.3f} or more",
        (False, True): f"{high:z.3f} or less",
        (False, False): "any",
    }
    return [f"{value:z.3f}", ends[math.isfinite(low), math.isfinite(high)]]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Contrast(Result, Mapping[str, Estimate]):
    """Maps each concept to its `unique` in one reading less that in another.

    Attributes:
        differences: That mapping, as a dict.
        warnings: Reasons to doubt it.
    """

    differences: dict[str, Estimate]
    warnings: Sequence[Doubt]

    def __getitem__(self, name: str) -> Estimate:
        return self.differences[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.differences)

    def __len__(self) -> int:
        return len(self.differences)

    @property
    def finding(self) -> str:
        first = [name for name, one in self.items() if one.low > 0]
        second = [name for name, one in self.items() if one.high < 0]
        rest = [name for name in self if name not in first + second]
        openings = {
            "The first target relies more on": first,
            "The second target relies more on": second,
            "The rows cannot tell which target relies more on": rest,
        }
        return " ".join(
            f"{o} {formatting.quoted(names)}." for o, names in openings.items() if names
        )

    def figures(self) -> Figures:
        """The Matplotlib figure "differences"."""
        from pij._plots import charts

        label = "unique nats, first less second (line: 95% interval)"
        return {"differences": charts.intervals({label: self.differences})}

    def _quantities(self) -> Iterator[Quantity]:
        yield "differences", "", self.differences

    def _cells(self) -> list[list[str]]:
        def larger(e: Estimate) -> str:
            return "the first" if e.low > 0 else "the second" if e.high < 0 else CANNOT_TELL

        lines = [[name, *figure_cells(e), larger(e)] for name, e in self.items()]
        return [["", "unique, first less second", "95% interval", "relies more"], *lines]

    def _lines(self) -> list[str]:
        return [formatting.aligned(self._cells())]

    def _page(self) -> dict[str, Any]:
        title = "Which target relies more on each concept?"
        return {"template": "contrast.html", "title": title, "table": self._cells()}
