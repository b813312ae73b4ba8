"""From a finished sweep to the figures of a `Reading`."""

from typing import Any

import numpy as np

from pij import runs
from pij.information import entropy
from pij.inputs.examples import TARGET, remember
from pij.progressive import sweep as sweeps
from pij.progressive.ceiling import Fit
from pij.progressive.doubts import Findings, doubts
from pij.progressive.knowledge import ELSE, Knowledge
from pij.progressive.probes import Dependence
from pij.progressive.problem import Predictions, Problem
from pij.progressive.promote import Concept
from pij.progressive.reader import Limited
from pij.progressive.reading import Curve, Reading
from pij.progressive.split import Rest
from pij.progressive.sweep import Drawn, Sweep
from pij.uncertainty import estimate


def summarise(
    known: Knowledge,
    problem: Problem,
    limited: Limited,
    swept: Sweep,
    choice: np.ndarray,
    *,
    ceiling: Fit,
    without_else: Fit | None,
    raw: Fit | None,
    dependence: Dependence,
    retention: np.ndarray | None,
    retrained: Rest | None,
    flags: bool,
) -> Reading:
    """Scores each seed's chosen point on the test rows, which played no part in choosing it."""
    target, examples, tested = problem.target, problem.examples, problem.test
    count, points = swept.gamma.shape
    picked = np.arange(count) * points + choice
    chosen = _predictions(problem, limited, swept, picked)
    closed = _predictions(problem, limited, swept, np.arange(1, count + 1) * points - 1)
    every_row = np.arange(examples.rows)
    drawn = [sweeps.draw(problem, limited, swept.weights, swept.run, i, every_row) for i in picked]
    by_port = zip(limited.reader.ports, zip(*drawn, strict=True), strict=True)
    figures = [_port_figures(problem, port.channel.width, mine) for port, mine in by_port]
    bounds, intervals, codes, labels = (
        dict(zip(known.names, part, strict=True)) for part in zip(*figures, strict=True)
    )
    concept = None
    if ELSE in known.names:
        weights, run = runs.take((swept.weights, swept.run), picked)
        concept = Concept(
            limited.reader.ports[-1],
            int(limited.streams[-1]),
            run.seed,
            weights.ports[-1],
            run.frozen.merged[-1],
            run.frozen.open[:, -1],
            labels[ELSE],
        )

    def score(predictions: Predictions) -> np.ndarray:
        return target.credits(predictions.test, tested).mean(axis=-1)

    log_loss = _log_loss(problem, ceiling.predictions.test)
    scored = estimate(target.credits(chosen.test, tested), problem.rows.groups[tested])
    reading = Reading(
        nats={name: ends.mean(axis=1) for name, ends in bounds.items()},
        score=scored.mean,
        metric=target.metric,
        ceiling=score(ceiling.predictions),
        chance=max(target.chance(tested), float(score(closed).mean())),
        missing=None
        if without_else is None
        else np.maximum(_log_loss(problem, without_else.predictions.test) - log_loss, 0.0),
        warnings=[],
        seeds=tuple(problem.seeds.tolist()),
        gamma=swept.gamma.ravel()[picked],
        curve=Curve(
            swept.gamma,
            dict(zip(known.names, np.moveaxis(swept.nats, -1, 0), strict=True)),
            target.credits(swept.predictions, problem.validation).mean(axis=-1),
            target.losses(swept.predictions, problem.validation).mean(axis=-1),
        ),
        rows=examples.rows,
        test_size=len(tested),
        log_loss=_log_loss(problem, chosen.test),
        balanced_accuracy=_balanced_accuracy(problem, chosen.test),
        target_entropy=_target_entropy(problem),
        named_score=None if without_else is None else score(without_else.predictions),
        retention=None if retention is None else np.resize(retention, count),
        raw_score=None if raw is None else score(raw.predictions),
        bounds=bounds,
        nats_interval=intervals,
        score_interval=scored.interval(0.0 if target.categorical else -np.inf, 1.0),
        leak={name: found.mean for name, found in dependence.leak.items()},
        overlap={name: found.mean for name, found in dependence.overlap.items()},
        kinds={name: f.kind for name, f in examples.fields.items()} | {TARGET: target.field.kind},
        auxiliary=retrained is not None,
        codes={name: examples.pad(code) for name, code in codes.items()},
        known=known,
        _concept=concept,
        _retrained=retrained,
        _history=concept and remember(known._history, examples, problem.rows),
    )
    findings = Findings(reading, problem, chosen, closed, ceiling, raw, dependence, flags)
    reading.warnings.extend(doubts(findings))
    return reading


def _predictions(problem: Problem, limited: Limited, swept: Sweep, at: np.ndarray) -> Predictions:
    weights, run = runs.take((swept.weights, swept.run), at)
    predictions = problem.predictions(
        *(
            runs.map_rows(Limited.passed, limited, (weights, run), rows).outputs
            for rows in (problem.validation, problem.test)
        )
    )
    if problem.examples.mask is None:
        for part in predictions:
            part[~run.frozen.open.any(axis=1)] = problem.guess
    return predictions


def _port_figures(problem: Problem, width: int, drawn: tuple[Drawn, ...]) -> tuple[Any, ...]:
    """A port's bounds, sampling intervals, codes, and the label that each symbol got."""
    bounds = np.array([one.bounds for one in drawn])
    codes = np.stack([one.code for one in drawn])
    if codes.ndim == 3:
        return bounds, bounds, codes, None
    owner = problem.examples.owner
    y = problem.target.values.reshape(problem.examples.rows, -1)[owner, 0]
    # Training rows alone order the symbols, since a promoted concept keeps the order.
    taught = problem.training_examples
    surprises, labels = [], []
    for code in codes:
        surprises.append(-np.log(np.bincount(code)[code] / len(code)))
        counts = np.bincount(code[taught], minlength=width)
        means = np.bincount(code[taught], y[taught], width) / np.maximum(counts, 1)
        unused = np.bincount(code, minlength=width) == 0
        labels.append(np.argsort(np.lexsort([means, unused])).astype(np.int32))
    interval = estimate(np.stack(surprises), problem.rows.groups[owner]).interval(low=0.0)
    return bounds, interval, np.take_along_axis(np.stack(labels), codes, 1), np.stack(labels)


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
