"""Computes the figures of a `Reading` from any solver's solution."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from pij._inputs.examples import TARGET
from pij._inputs.holdout import MIN_ROWS, Past
from pij._partitions.code_samples import Views
from pij._partitions.knowledge import Knowledge
from pij._readings import intervals, warnings
from pij._readings.reading import Reading
from pij._readings.reliance_estimation import estimate_reliance
from pij._readings.solution import Solution, TaskRecord
from pij._readings.task import Task
from pij._stats.uncertainty import Mean, estimate
from pij.information import entropy

_TYPICAL = 64  # Examples whose codes stand in for one that `Reading.example` replaces.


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
    rates = intervals.rate_intervals(task, answers.codes, categories, reliance)
    doubts = warnings.doubts(task, solution, [p.space for p in known._partitions])
    raised = {doubt.code for doubt in doubts}
    more = warnings.reliance_doubts(task, solution, estimates, rates.lost)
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
        nats_interval=rates.intervals,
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
