"""The one form of every readable decoder: rules that vote, in the explanation's own units.

A decoder predicts through this form, so the rules that it prints are the decoder.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Box = Mapping[int, tuple[float, float]]  # Column -> (low, high), for low < value <= high.

EVERYWHERE = (-np.inf, np.inf)
_DIGITS = 6  # Significant digits of thresholds and votes. Trees are fitted in single precision.


class Rule(NamedTuple):
    """The box in which a rule fires, and the votes that it then adds to each class."""

    box: Box
    votes: np.ndarray


def narrowed(box: Box, column: int, threshold: float, above: bool) -> Box:
    """The part of a box on one side of a threshold."""
    low, high = box.get(column, EVERYWHERE)
    return {**box, column: (max(low, threshold), high) if above else (low, min(high, threshold))}


def _exact(number: float) -> str:
    """The shortest text that reads back as that number."""
    return repr(float(number) + 0.0).removesuffix(".0")


@dataclasses.dataclass(frozen=True, eq=False)
class Rules:
    """A weighted rule set, which predicts the class with the most votes.

    Attributes:
        start: The votes before any rule fires.
        disjoint: Whether exactly one rule fires everywhere, as for the leaves of a tree.
    """

    rules: Sequence[Rule]
    start: np.ndarray
    disjoint: bool = False

    def firing(self, table: np.ndarray) -> np.ndarray:
        """Which rules fire on each row, [rules, n]."""
        fires = np.ones((len(self.rules), len(table)), bool)
        for fire, rule in zip(fires, self.rules, strict=True):
            for column, (low, high) in rule.box.items():
                fire &= (low < table[:, column]) & (table[:, column] <= high)
        return fires

    def votes(self, table: np.ndarray) -> np.ndarray:
        totals = np.tile(self.start, (len(table), 1))
        for fire, rule in zip(self.firing(table), self.rules, strict=True):
            totals[fire] += rule.votes
        return totals

    def predict(self, table: np.ndarray) -> np.ndarray:
        blocks = np.array_split(table, -(-len(table) // 10_000))
        return np.concatenate([self.votes(block).argmax(axis=1) for block in blocks])

    def shortened(self, table: np.ndarray) -> "Rules":
        """The rules with fewer digits, rounded so that no row of `table` crosses a threshold."""
        spreads = table.std(axis=0)

        @functools.cache
        def short(column: int, border: float) -> float:
            if not (np.isfinite(border) and spreads[column]):
                return border
            values, first = table[:, column], _DIGITS - int(np.ceil(np.log10(spreads[column])))
            above = np.count_nonzero(values > border)
            rounded = (round(float(border), decimals) for decimals in range(first, first + 12))
            return next((one for one in rounded if np.count_nonzero(values > one) == above), border)

        def tally(votes: np.ndarray) -> np.ndarray:
            return np.array([float(f"{vote:.{_DIGITS}g}") for vote in votes])

        rules = []
        for box, votes in self.rules:
            borders = {c: (short(c, low), short(c, high)) for c, (low, high) in box.items()}
            rules.append(Rule(borders, tally(votes)))
        return Rules(rules, tally(self.start), self.disjoint)

    def text(self, names: Sequence[str], one_hot: Sequence[slice], classes: Sequence[Any]) -> str:
        flags = {column for span in one_hot for column in range(span.start, span.stop)}

        def condition(column: int, low: float, high: float) -> str:
            name = names[column]
            if column in flags:
                return name if low >= 0 else f"not {name}"
            if high == np.inf:
                return f"{name} > {_exact(low)}"
            if low == -np.inf:
                return f"{name} <= {_exact(high)}"
            return f"{_exact(low)} < {name} <= {_exact(high)}"

        def tally(votes: np.ndarray) -> str:
            return ", ".join(
                f"{'+' if v > 0 else ''}{_exact(v)} for {classes[c]}"
                for c, v in enumerate(votes)
                if v
            )

        lines = [] if self.disjoint else ["the class with the most votes wins"]
        if self.start.any():
            lines.append(f"start with {tally(self.start)}")
        for box, votes in self.rules:
            where = " and ".join(condition(column, *ends) for column, ends in box.items())
            what = classes[int(votes.argmax())] if self.disjoint else tally(votes)
            lines.append(f"if {where}: {what}" if where else f"always: {what}")
        return "\n".join(lines)
