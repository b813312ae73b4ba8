"""What "else" holds about the target, beyond the named partitions."""

import numpy as np

from pij._base.estimate import Estimate
from pij._base.types import ELSE
from pij._engine.feeding import Matrix
from pij._partitions.knowledge import Knowledge
from pij._readings.named import Named
from pij._readings.solution import Answers, Predictions
from pij._readings.task import Task
from pij._reliance import assess
from pij._reliance.assess import Finding
from pij._reliance.grid import Grid
from pij._reliance.study import Study

_FIT_NOISE = 0.01  # Nats by which two networks on the same partitions can differ.


def assess_else(
    known: Knowledge,
    task: Task,
    named: Named,
    code: np.ndarray,
    rows: np.ndarray,
    probe_x: bool,
) -> Finding:
    """By a probe, on those rows, of x or else of one seed's code [n, ...]."""
    rest = known.partitions[ELSE]
    code = np.eye(rest.space.width, dtype=np.float32)[code] if rest.space.categories else code
    found = _beyond(named, rest.source(task.examples) if probe_x else code, rows)
    nothing = Named(Grid([], named.grid.outcome), [], {})
    return found._replace(alone=_beyond(nothing, code, rows).unique)


def _beyond(named: Named, x: Matrix, rows: np.ndarray) -> Finding:
    """What a vector adds to the named partitions."""
    wider, concept, _ = named.beside(x, rows)
    grid = wider.grid.take(rows)
    found = assess.unique(Study(grid, wider.codes), concept, grid)
    return found._replace(rows=len(rows), room=assess.room(grid.outcome, np.inf))


def with_networks(probed: Finding, task: Task, answers: Answers) -> tuple[Finding, np.ndarray]:
    """It holds at least what the probe or any of the networks finds. Also gives `missing`."""
    assert answers.named is not None
    gains = [
        task.nats_gained(fit.test, answers.named.test)
        for fit in (answers.ceiling, answers.raw)
        if isinstance(fit, Predictions)
    ]
    missing = np.max(
        [np.full(len(task.seeds), probed.unique.value), *(gain.mean for gain in gains)], axis=0
    )
    # A network that happens to fit worse without "else" would otherwise pass for a finding.
    sure = max(float(np.min(gain.mean - 3 * gain.error)) for gain in gains) - _FIT_NOISE
    value = float(missing.mean())
    unique = Estimate(value, max(probed.unique.low, sure), max(probed.unique.high, value))
    chance = min(probed.chance, 0.001) if sure > 0 else probed.chance
    return probed._replace(unique=unique, share=unique, chance=chance), missing
