"""Computes the figures of a `Reading`, and their intervals, from any solver's solution."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from scipy import special

from pij._counting.cells import Cells, crossed
from pij._counting.grid import MOST_INTERVALS
from pij._counting.outcome import Outcome
from pij._inputs.examples import TARGET
from pij._inputs.holdout import MIN_ROWS, Past
from pij._partitions.code_samples import Views
from pij._partitions.knowledge import Knowledge
from pij._readings import warnings
from pij._readings.reading import Reading
from pij._readings.reliance import USED, Reliance
from pij._readings.reliance_estimation import estimate_reliance
from pij._readings.solution import Code, Solution, TaskRecord
from pij._readings.task import Task
from pij._reliance import significance
from pij._reliance.verdicts import SMALL_SHARE
from pij._stats.uncertainty import Mean, estimate
from pij.information import entropy

_TYPICAL = 64  # Examples whose codes stand in for one that `Reading.example` replaces.
_ALPHA = 1e-3  # The p-value below which a distinction that a code dropped is reported as lost.
_NEGLIGIBLE_NATS = 0.005
_EXACT = 1e-6  # The variance within cells below which a target is a function of them.


def summarise(
    known: Knowledge,
    task: Task,
    solution: Solution,
    views: Views,
    history: tuple[Past, ...],
    retention: np.ndarray | None,
    codes: Mapping[str, np.ndarray],
    probe_x: bool,
) -> Reading:
    """Scores each seed's chosen point on the test rows, which played no part in choosing it.

    Args:
        known: The partitions that were read.
        task, solution: The task, and the solver's result.
        views, history: As in `TaskRecord`.
        retention: The share of x's variance that is kept, for each seed of the partitions.
        codes: As `code_samples.draw` gives them.
        probe_x: As in `estimate_reliance`.
    """
    values = {name: code[:, 0] for name, code in codes.items()}
    target, examples, tested, answers = task.target, task.examples, task.test, solution.answers
    chosen, named, raw = answers.chosen.test, answers.named, answers.raw
    scored = estimate(target.credits(chosen, tested), task.rows.groups[tested])
    interval = scored.proportion_interval() if target.categorical else scored.interval(high=1.0)
    estimates, missing, dependence = None, None, solution.dependence
    if task.layout.single and examples.rows >= MIN_ROWS:
        estimates = estimate_reliance(known, task, values, solution, probe_x)
        missing = estimates.missing
        if not dependence.overlap:
            each = {
                n: Mean(np.full(len(task.seeds), m.mean), np.full(len(task.seeds), m.error))
                for n, m in estimates.overlap.items()
            }
            dependence = dependence._replace(overlap=each)
            solution = dataclasses.replace(solution, dependence=dependence)
    elif named is not None:
        missing = np.maximum(task.nats_gained(answers.ceiling.test, named.test).mean, 0.0)
    reliance = estimates.reliance if estimates else {}
    categories = {name: each for name, each in values.items() if each.ndim == 2}
    nats_interval, lost = _rate_intervals(task, answers.codes, categories, reliance)
    doubts = warnings.doubts(task, solution, [p.space for p in known._partitions])
    if estimates is not None:
        if any(one.verdict == USED for one in reliance.values()):  # So the rows do line up.
            doubts = [doubt for doubt in doubts if doubt.code != "unpredictable"]
        raised = {doubt.code for doubt in doubts}
        more = warnings.reliance_doubts(task, solution, estimates, lost)
        doubts += [doubt for doubt in more if doubt.code not in raised]
    shares = task.layout.shown / task.layout.shown.sum()
    record = TaskRecord(
        task.layout,
        target,
        task.guess,
        np.random.default_rng(0).choice(len(shares), _TYPICAL, p=shares),
        [_mistakes(task, predictions) for predictions in chosen],
        history,
        views,
        solution.dependence,
        solution.rest,
    )
    return Reading(
        nats={name: code.nats for name, code in answers.codes.items()},
        score=scored.mean,
        metric=target.metric,
        ceiling=task.score(answers.ceiling.test),
        chance=task.chance(answers.closed.test),
        missing=missing,
        warnings=doubts,
        seeds=tuple(task.seeds.tolist()),
        gamma=solution.gamma,
        curve=solution.curve,
        rows=len(task.rows.roles),
        test_size=len(tested),
        log_loss=_log_loss(task, chosen),
        balanced_accuracy=_balanced_accuracy(task, chosen),
        target_entropy=_target_entropy(task),
        named_score=None if named is None else task.score(named.test),
        retention=None if retention is None else np.resize(retention, len(task.seeds)),
        raw_score=None if raw is None else task.score(raw.test),
        bounds={name: code.bounds for name, code in answers.codes.items()},
        nats_interval=nats_interval,
        score_interval=interval,
        leak={name: found.mean for name, found in solution.dependence.leak.items()},
        overlap={name: found.mean for name, found in solution.dependence.overlap.items()},
        kinds={name: f.kind for name, f in examples.fields.items()} | {TARGET: target.field.kind},
        auxiliary=solution.rest is not None,
        codes={name: examples.pad(code.values) for name, code in answers.codes.items()},
        questions=task.layout.questions,
        known=known,
        _record=record,
        _predictor=solution.predictor,
        reliance=reliance,
        _pairing=estimates.pairing if estimates else None,
    )


def _mistakes(task: Task, predictions: np.ndarray) -> np.ndarray:
    target, tested = task.target, task.test
    order = np.argsort(-target.losses(predictions, tested), kind="stable")
    wrong = (target.credits(predictions, tested) == 0) | (not target.categorical)
    return tested[order[wrong[order]]]


def _log_loss(task: Task, predictions: np.ndarray) -> np.ndarray:
    target = task.target
    if target.scaling is None:
        return target.losses(predictions, task.test).mean(axis=-1)
    errors = ((predictions - target.values[task.test]) ** 2).mean(axis=1, dtype=np.float64)
    return _gaussian_entropy(errors, target.scaling.scale)


def _target_entropy(task: Task) -> float:
    target = task.target
    if target.scaling is None:
        return float(entropy(np.bincount(target.values)))
    return float(_gaussian_entropy(target.values.var(axis=0), target.scaling.scale))


def _gaussian_entropy(variance: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.sum(np.log(2 * np.pi * np.e * (variance + 1e-6) * scale**2), axis=-1) / 2


def _balanced_accuracy(task: Task, predictions: np.ndarray) -> np.ndarray | None:
    if not task.target.categorical:
        return None
    y = task.target.values[task.test]
    counts = np.bincount(y)
    return task.target.credits(predictions, task.test) @ (1 / counts[y]) / np.sum(counts > 0)


def _rate_intervals(
    task: Task,
    codes: dict[str, Code],
    categories: dict[str, np.ndarray],
    reliance: dict[str, Reliance],
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Widens each code's sampling interval to cover the finer codes that the rows cannot exclude.

    Args:
        task, codes: The task, and the code that passed from each partition.
        categories: The values [seeds, examples] of each partition that is categorical.
        reliance: Empty for sets and multiple choice.

    Returns:
        Each partition's intervals [seeds, 2], and which seeds lost a significant distinction.
    """
    intervals = {name: np.zeros((len(task.seeds), 2)) for name in codes}
    lost_in = {name: np.zeros(len(task.seeds), bool) for name in codes}
    for seed in range(len(task.seeds)):
        if seed and all(code.values.strides[0] == 0 for code in codes.values()):
            for array in [*intervals.values(), *lost_in.values()]:
                array[seed] = array[0]  # One array stands for every seed.
            continue
        each = {name: _symbols(code.values[seed]) for name, code in codes.items()}
        sent = {name: symbols for name, symbols in each.items() if symbols is not None}
        whole = crossed(sent.values(), task.examples.size) if reliance else None
        exact = whole is not None and len(sent) == len(codes) and _is_exact(task.outcome, whole)
        for name, code in codes.items():
            low, high = _entropy_interval(task, sent[name]) if name in sent else code.bounds[seed]
            noisy = code.values.ndim > 2
            if noisy and name in sent:  # Its entropy is its information plus that of its noise.
                noise = entropy(np.bincount(sent[name].of_row, task.layout.shown)) - code.nats[seed]
                low, high = max(low - noise, 0.0), high - noise
            relied = name in reliance and reliance[name].verdict == USED
            used = relied and task.target.categorical  # A number is always read to some precision.
            lost = used and code.nats[seed] < _NEGLIGIBLE_NATS and _is_missed(task, reliance[name])
            if name in sent and name in categories:
                values = Cells.of(categories[name][seed % len(categories[name])])
                merges = noisy or values.size > sent[name].size
                if merges and not (exact and _all_seen(values, sent, name)):
                    high = max(high, _entropy_interval(task, values)[1])
                    lost = lost or (
                        used
                        and whole is not None
                        and not (noisy and _passes_nearly_all(task.outcome, values, sent, name))
                        and _differ_significantly(task.outcome, values, whole, len(codes))
                    )
            elif name in sent and not exact:
                high = max(high, np.log(MOST_INTERVALS))
            intervals[name][seed] = low * (relied or not reliance), high
            lost_in[name][seed] = lost
    return intervals, lost_in


def _symbols(code: np.ndarray) -> Cells | None:
    """The examples by their symbols [n] or their words of bits [n, bits]; None for numbers."""
    if code.ndim == 1:
        return Cells.of(code)
    are_bits = np.all((code == 0) | (code == 1))
    return Cells.of(code.astype(np.intp) @ 2 ** np.arange(code.shape[1])) if are_bits else None


def _is_missed(task: Task, one: Reliance) -> bool:
    """Whether an empty code misleads. A vector's is never whole, so it may leave out a little."""
    most = min(_target_entropy(task), 1.0)
    return not one.lower_bound or one.unique.low > SMALL_SHARE * most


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


def _passes_nearly_all(outcome: Outcome, values: Cells, sent: dict[str, Cells], name: str) -> bool:
    """Whether a code keeps most of what its values explain. Even sure bits flip now and then."""
    others = crossed([c for n, c in sent.items() if n != name], outcome.rows)
    without, coded, whole = (
        np.mean(cells.centred(outcome.vectors) ** 2)
        for cells in (others, others.cross(sent[name]), others.cross(values))
    )
    return bool(coded - whole < SMALL_SHARE * (without - whole))


def _differ_significantly(outcome: Outcome, values: Cells, sent: Cells, concepts: int) -> bool:
    """Whether values that share a symbol differ in the target, with a Bonferroni correction."""
    tests = (significance.in_each_stratum, significance.across_strata)
    return any(test(values, outcome, sent).p_value * concepts < _ALPHA for test in tests)
