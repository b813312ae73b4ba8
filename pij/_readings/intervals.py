"""Intervals for `nats`, which cover sampling error and uncertainty about which code is right."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pij._readings.reliance import USED, Reliance
from pij._readings.solution import Code
from pij._readings.task import Task
from pij._reliance import loss as losses
from pij._reliance import significance
from pij._reliance.cells import Cells, crossed
from pij._reliance.grid import MOST_INTERVALS
from pij._reliance.outcome import Outcome
from pij._stats.uncertainty import Mean, estimate

_ALPHA = 1e-3  # The p-value below which a distinction that a code dropped is reported as lost.
_NEGLIGIBLE_NATS = 0.005
_EXACT = 1e-6  # The variance within cells below which a target is a function of them.


class RateIntervals(NamedTuple):
    """Each partition's intervals [seeds, 2], and which seeds lost a significant distinction."""

    intervals: dict[str, np.ndarray]
    lost: dict[str, np.ndarray]


def rate_intervals(
    task: Task,
    codes: dict[str, Code],
    categories: dict[str, np.ndarray],
    reliance: dict[str, Reliance],
) -> RateIntervals:
    """Widens each code's sampling interval to cover the finer codes that the rows cannot exclude.

    Args:
        task, codes: The task, and the code that passed from each partition.
        categories: The values [seeds, examples] of each partition that is categorical.
        reliance: Empty for sets and multiple choice.
    """
    result = RateIntervals(
        {name: np.zeros((len(task.seeds), 2)) for name in codes},
        {name: np.zeros(len(task.seeds), bool) for name in codes},
    )
    for seed in range(len(task.seeds)):
        if seed and all(code.values.strides[0] == 0 for code in codes.values()):
            for array in [*result.intervals.values(), *result.lost.values()]:
                array[seed] = array[0]  # One array stands for every seed.
            continue
        sent = {
            n: Cells.of(code.values[seed]) for n, code in codes.items() if code.values.ndim == 2
        }
        whole = crossed(sent.values(), task.examples.size) if reliance else None
        exact = whole is not None and len(sent) == len(codes) and _is_exact(task.outcome, whole)
        for name, code in codes.items():
            low, high = _entropy_interval(task, sent[name]) if name in sent else code.bounds[seed]
            used = name in reliance and reliance[name].verdict == USED
            lost = used and code.nats[seed] < _NEGLIGIBLE_NATS
            if name in sent and name in categories:
                values = Cells.of(categories[name][seed % len(categories[name])])
                if values.size > sent[name].size and not (exact and _all_seen(values, sent, name)):
                    high = max(high, _entropy_interval(task, values)[1])
                    lost = lost or (
                        used
                        and whole is not None
                        and _differ_significantly(task.outcome, values, whole, len(codes))
                    )
            elif name in sent and not exact:
                high = max(high, np.log(MOST_INTERVALS))
            result.intervals[name][seed] = low * (used or not reliance), high
            result.lost[name][seed] = lost
    return result


def _entropy_interval(task: Task, symbols: Cells) -> np.ndarray:
    """The 95% delta-method interval of a plug-in entropy (Basharin 1959), for a fixed code.

    Its variance is Var(-ln p(symbol)) / n, where groups are the n independent units. That is zero
    for k equal shares, so the upper end adds the second-order term χ²(k - 1, 0.975) / 2n.
    """
    if symbols.size == 1:
        return np.zeros(2)
    shown, groups = task.layout.shown, task.example_rows.groups
    shares = np.bincount(symbols.of_row, shown) / shown.sum()
    surprisals = -np.log(np.maximum(shares, 1e-300))
    if task.layout.single and task.outcome.groups is None:
        units, mean = len(shown), shares @ surprisals
        error = np.sqrt(shares @ (surprisals - mean) ** 2 / units)
        sampled = Mean(np.array(mean), error, units)
    else:
        seen = shown > 0
        units = int(np.count_nonzero(np.bincount(groups[seen])))
        sampled = estimate(surprisals[symbols.of_row[seen]], groups[seen], shown[seen])
    # Even shares have no error to first order, and a sample's are always a little uneven.
    uneven = special.chdtri(symbols.size - 1, 0.025) / 2 / units
    return sampled.interval(low=0.0) + np.array([0.0, uneven])


def _is_exact(outcome: Outcome, cells: Cells) -> bool:
    """Whether the target is a function of the cells. Noise could hide a small change of odds."""
    repeated = np.sum(cells.counts() == 1) < 0.01 * outcome.rows
    return bool(repeated and np.mean(cells.centred(outcome.vectors) ** 2) < _EXACT)


def _all_seen(values: Cells, sent: dict[str, Cells], name: str) -> bool:
    """Whether each value has met every combination of the other codes."""
    others = crossed([c for n, c in sent.items() if n != name], len(values.of_row)).compact()
    return others.cross(values).compact().size == others.size * values.size


def _differ_significantly(outcome: Outcome, values: Cells, sent: Cells, concepts: int) -> bool:
    """Whether values that share a symbol differ in the target, with a Bonferroni correction."""
    if not outcome.classes:
        outcome = Outcome(*losses.levels_of(sent.centred(outcome.vectors)[0], 4), outcome.groups)
    tests = (significance.in_each_stratum, significance.across_strata)
    return any(test(values, outcome, sent).chance * concepts < _ALPHA for test in tests)
