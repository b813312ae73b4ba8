"""Model selection along a sweep of γ."""

import numpy as np

from pij._base import constants
from pij._readings.task import Task


def choose(
    task: Task,
    predictions: np.ndarray,
    nats: np.ndarray,
    ceiling: np.ndarray,
    tolerance: float | None = None,
) -> int:
    """The point of least rate whose validation loss is within a margin of the best.

    This is the one-standard-error rule (Breiman et al. 1984), widened by `tolerance` times the gain
    over chance (at most one nat). Where nothing beats chance, it is the last point.

    Args:
        task: The points are compared on its validation rows.
        predictions: Shape [points, rows, width]. At the last point nothing passes.
        nats: The total rate of all the partitions, [points].
        ceiling: The predictions with no bottleneck, [rows, width].
        tolerance: The default depends on the kind of target.
    """
    rows, categorical = task.validation, task.target.categorical
    if tolerance is None:
        tolerance = (
            constants.TOLERANCE_FOR_CLASSES if categorical else constants.TOLERANCE_FOR_NUMBERS
        )
    # For numbers the tolerance is wide enough to cover this.
    overfit = constants.OVERFIT_NATS / (len(rows) + constants.OVERFIT_ROWS) * categorical
    points, closed, cost = predictions[:-1], predictions[-1], nats[:-1].round(9)
    best = np.argmin(task.target.losses(points, rows).mean(axis=-1) + overfit * cost)
    gain = task.loss_reduction(np.stack([ceiling, points[best]]), closed, rows)
    if not (gain.exceeds(0.0).any() or _is_evident(task, ceiling, closed)):
        return len(points)
    behind = task.loss_reduction(points[best], points, rows)
    margin = tolerance * min(gain.mean.max(), 1.0) + behind.error + overfit * (cost[best] - cost)
    return int(np.lexsort([behind.mean, np.where(behind.mean <= margin, cost, np.inf)])[0])


def _is_evident(task: Task, better: np.ndarray, worse: np.ndarray) -> bool:
    """A likelihood-ratio test, which can detect a rare class where a test of the mean cannot."""
    rows = task.validation
    gains = task.target.losses(worse, rows) - task.target.losses(better, rows)
    independent = len(np.unique(task.rows.groups[rows]))
    return bool(gains.mean() * independent > constants.EVIDENCE_NATS)
