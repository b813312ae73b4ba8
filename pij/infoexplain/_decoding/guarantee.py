"""A finite-sample bound on how often a decoder disagrees with the model, on the cases it accepts.

This is selective classification with a guaranteed risk (Geifman and El-Yaniv 2017). The training
rows alone order the cases by the decoder's confidence, and fix m nested subsets. A subset with k
errors in n calibration rows gets the exact bound Beta⁻¹(1 − α/m; k + 1, n − k) (Clopper and Pearson
1934). With that Bonferroni correction, the largest that passes may be chosen. It assumes that the
calibration rows and new cases are independent draws from one distribution.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from pij._base.types import Data, Json
from pij._inputs.holdout import identify
from pij.infoexplain._decoding.learners import Opaque
from pij.infoexplain._decoding.rules import Rules

_SHARES = np.array([1, 0.95, 0.9, 0.8, 0.7, 0.55, 0.4, 0.2])

Sureness = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Guarantee:
    """The cases on which the decoder may stand in for the model. The rest go to a person.

    With probability `confidence` over the calibration rows, the decoder disagrees with the model on
    at most `bound` of the accepted cases, if new cases are drawn as those rows were.

    Attributes:
        certified: Whether any subset met `risk`. If not, no case is accepted.
        bound: At most `risk` if certified, and otherwise the least that any subset reached.
        coverage: The share of the calibration rows that is accepted.
        rows: How many calibration rows there were.
    """

    certified: bool
    risk: float
    confidence: float
    bound: float
    coverage: float
    rows: int
    _accepts: Callable[[Any], np.ndarray]

    def accepts(self, explanation: Data) -> np.ndarray:
        """Marks the rows that are certified. A person should decide the others."""
        return self._accepts(explanation)

    def to_dict(self) -> dict[str, Json]:
        """Plain JSON."""
        return {"format": 1} | {k: v for k, v in vars(self).items() if not k.startswith("_")}

    def __repr__(self) -> str:
        sure = f"{100 * self.confidence:g}% confidence"
        if self.certified:
            return (
                f"With {sure}, the decoder disagrees with the model on at most {self.bound:.2%} of "
                f"the cases that it accepts, which are {self.coverage:.1%} of all. Defer the rest."
            )
        return (
            f"Nothing can be certified at a risk of {100 * self.risk:g}% with {sure}: the least "
            f"bound from {self.rows:,} calibration rows is {self.bound:.2%}. Defer every case, or "
            "give more rows, a better explanation or a higher risk."
        )


def sureness(model: Rules | Opaque, training: np.ndarray, y: np.ndarray) -> Sureness:
    """How far each row's decoding may be trusted. Only the order matters."""
    if isinstance(model, Opaque):
        return model.margin

    def cells(table: np.ndarray) -> np.ndarray:
        """Rows on which the same rules fire share a cell."""
        blocks = np.array_split(table, -(-len(table) // 10_000))
        fired = (np.vstack([np.ones(len(b), bool), model.firing(b)]).T for b in blocks)
        return np.concatenate([identify([np.packbits(rows, axis=1)]) for rows in fired])

    seen, index, counts = np.unique(cells(training), return_inverse=True, return_counts=True)
    agreement = (np.bincount(index, model.predict(training) == y) + 1) / (counts + 2)

    def of(table: np.ndarray) -> np.ndarray:
        mine = cells(table)
        at = np.minimum(np.searchsorted(seen, mine), len(seen) - 1)
        return np.where(seen[at] == mine, agreement[at], 0.0)

    return of


def choose(
    trained: np.ndarray, sure: np.ndarray, wrong: np.ndarray, risk: float, confidence: float
) -> tuple[float | None, float]:
    """The least sureness that can be certified, if any, and its bound.

    Args:
        trained: The sureness of the training rows.
        sure, wrong: For each calibration row, its sureness and whether it is decoded wrongly.
    """
    # A subset that could not pass even without an error would only weaken the other bounds.
    shares = _SHARES[(1 - risk) ** (_SHARES * len(sure)) <= 1 - confidence]
    thresholds = np.unique(np.r_[-np.inf, np.quantile(trained, 1 - shares[1:], method="lower")])
    thresholds = thresholds[thresholds != trained.min()]
    accepted = sure >= thresholds[:, None]
    cases, errors = accepted.sum(axis=1), (accepted & wrong).sum(axis=1)
    level = 1 - (1 - confidence) / len(thresholds)
    bounds = np.where(errors < cases, stats.beta.ppf(level, errors + 1, cases - errors), 1.0)
    for threshold, bound in zip(thresholds, bounds, strict=True):
        if bound <= risk:
            return float(threshold), float(bound)
    return None, float(bounds.min())


def check_fresh(training: np.ndarray, table: np.ndarray) -> None:
    """Refuses rows that repeat training rows more often than those repeat each other."""
    seen, counts = np.unique(identify([training]), return_counts=True)
    usual = 1 - np.sum(counts == 1) / len(training)  # Good and Turing's estimate.
    found = np.isin(identify([table]), seen).mean()
    error = np.sqrt(max(usual * (1 - usual), 0.01) * (1 / len(table) + 2 / len(training)))
    if found > usual + 4 * error:
        raise ValueError(
            f"{found:.0%} of the calibration rows are rows that the decoder was fitted to, so a "
            "bound from them would not hold. Calibrate on rows of their own."
        )
