"""From a task's trained networks to the figures of a `Reading`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pij._base.uncertainty import estimate
from pij._engine import runs
from pij._inputs.examples import TARGET
from pij._inputs.holdout import Past
from pij._partitions.bottleneck import Port
from pij._partitions.knowledge import Knowledge
from pij._readings.reading import Curve, Reading
from pij._readings.task import Problem
from pij._readings.warnings import Findings, doubts
from pij._solvers.network import sweep as sweeps
from pij._solvers.network.ceiling import Fit
from pij._solvers.network.effects import Record
from pij._solvers.network.fitted import Solution
from pij._solvers.network.model import Limited
from pij._solvers.network.sweep import Drawn, Sweep
from pij.information import entropy


def curve(known: Knowledge, problem: Problem, swept: Sweep) -> Curve:
    return Curve(
        swept.gamma,
        dict(zip(known.names, np.moveaxis(swept.nats, -1, 0), strict=True)),
        problem.target.credits(swept.predictions, problem.validation).mean(axis=-1),
        problem.target.losses(swept.predictions, problem.validation).mean(axis=-1),
    )


def summarise(
    known: Knowledge,
    problem: Problem,
    limited: Limited,
    solution: Solution,
    *,
    curve: Curve,
    gamma: np.ndarray,
    retention: np.ndarray | None,
    history: tuple[Past, ...],
    flags: bool = False,
) -> Reading:
    """Scores each seed's chosen point on the test rows, which played no part in choosing it."""
    target, examples, tested = problem.target, problem.examples, problem.test
    chosen, without_else, raw = solution.chosen, solution.without_else, solution.raw
    count, every = len(problem.seeds), np.arange(examples.size)
    by_seed = runs.in_parallel(
        lambda i: sweeps.draw(problem, limited, chosen.weights, chosen.run, i, every), range(count)
    )
    by_port = list(zip(*by_seed, strict=True))
    labels = solution.labels or tuple(
        _labels(problem, port, drawn) for port, drawn in zip(solution.ports, by_port, strict=True)
    )
    figures = [_port_figures(problem, *mine) for mine in zip(by_port, labels, strict=True)]
    bounds, intervals, codes = (
        dict(zip(known.names, part, strict=True)) for part in zip(*figures, strict=True)
    )

    def score(fit: Fit) -> np.ndarray:
        return target.credits(fit.predictions.test, tested).mean(axis=-1)

    def log_loss(fit: Fit) -> np.ndarray:
        return _log_loss(problem, fit.predictions.test)

    scored = estimate(target.credits(chosen.predictions.test, tested), problem.rows.groups[tested])
    reading = Reading(
        nats={name: ends.mean(axis=1) for name, ends in bounds.items()},
        score=scored.mean,
        metric=target.metric,
        ceiling=score(solution.ceiling),
        chance=max(target.chance(tested), float(score(solution.closed).mean())),
        missing=None
        if without_else is None
        else np.maximum(log_loss(without_else) - log_loss(solution.ceiling), 0.0),
        warnings=[],
        seeds=tuple(problem.seeds.tolist()),
        gamma=gamma,
        curve=curve,
        rows=len(problem.rows.roles),
        test_size=len(tested),
        log_loss=log_loss(chosen),
        balanced_accuracy=_balanced_accuracy(problem, chosen.predictions.test),
        target_entropy=_target_entropy(problem),
        named_score=None if without_else is None else score(without_else),
        retention=None if retention is None else np.resize(retention, count),
        raw_score=None if raw is None else score(raw),
        bounds=bounds,
        nats_interval=intervals,
        score_interval=scored.interval(0.0 if target.categorical else -np.inf, 1.0),
        leak={name: found.mean for name, found in solution.dependence.leak.items()},
        overlap={name: found.mean for name, found in solution.dependence.overlap.items()},
        kinds={name: f.kind for name, f in examples.fields.items()} | {TARGET: target.field.kind},
        auxiliary=solution.source is not known,
        codes={name: examples.pad(code) for name, code in codes.items()},
        questions=problem.questions.members if problem.questions else None,
        known=known,
        _solution=dataclasses.replace(solution.kept(), labels=labels),
        _record=Record.of(problem, chosen.predictions.test),
        _history=history,
    )
    findings = Findings(
        reading,
        problem,
        chosen.predictions,
        solution.closed.predictions,
        solution.ceiling,
        raw,
        solution.dependence,
        flags,
    )
    reading.warnings.extend(doubts(findings))
    return reading


def _labels(problem: Problem, port: Port, drawn: Sequence[Drawn]) -> np.ndarray | None:
    """For each seed, the number that each symbol is to go by."""
    if not port.symbolic:
        return None
    y = problem.questions.matches if problem.questions else problem.target.values
    y = y.reshape(problem.examples.rows, -1)[problem.examples.owner, 0]
    # Training rows alone order the symbols, since a promoted concept keeps the order.
    taught, width, labels = problem.training_examples, port.channel.width, []
    for code, _ in drawn:
        counts = np.bincount(code[taught], minlength=width)
        means = np.bincount(code[taught], y[taught], width) / np.maximum(counts, 1)
        unused = np.bincount(code, minlength=width) == 0
        labels.append(np.argsort(np.lexsort([means, unused])).astype(np.int32))
    return np.stack(labels)


def _port_figures(problem: Problem, drawn: Sequence[Drawn], labels: Any) -> tuple[Any, ...]:
    """A port's bounds, sampling intervals and codes."""
    bounds = np.array([one.bounds for one in drawn])
    codes = np.stack([one.code for one in drawn])
    if labels is None:
        return bounds, bounds, codes
    seen = problem.shown > 0
    shown, groups = problem.shown[seen], problem.example_rows.groups[seen]
    surprises = [-np.log(np.bincount(code, shown)[code] / shown.sum()) for code in codes[:, seen]]
    interval = estimate(np.stack(surprises), groups, shown).interval(low=0.0)
    return bounds, interval, np.take_along_axis(labels, codes, 1)


def _log_loss(problem: Problem, predictions: np.ndarray) -> np.ndarray:
    target = problem.target
    if target.scaling is None:
        return target.losses(predictions, problem.test).mean(axis=-1)
    errors = ((predictions - target.values[problem.test]) ** 2).mean(axis=1, dtype=np.float64)
    return _gaussian_entropy(errors, target.scaling.scale)


def _target_entropy(problem: Problem) -> float:
    target = problem.target
    if target.scaling is None:
        return float(entropy(np.bincount(target.values)))
    return float(_gaussian_entropy(target.values.var(axis=0), target.scaling.scale))


def _gaussian_entropy(variance: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.sum(np.log(2 * np.pi * np.e * (variance + 1e-6) * scale**2), axis=-1) / 2


def _balanced_accuracy(problem: Problem, predictions: np.ndarray) -> np.ndarray | None:
    if not problem.target.categorical:
        return None
    y = problem.target.values[problem.test]
    counts = np.bincount(y)
    return problem.target.credits(predictions, problem.test) @ (1 / counts[y]) / np.sum(counts > 0)
