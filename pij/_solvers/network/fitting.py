"""Training several tasks side by side, and asking what was trained for predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._base.types import Tree
from pij._engine import runs
from pij._engine.train_loop import Objective, Run, Schedule, Trained, train
from pij._readings.solution import Predictions
from pij._readings.task import Task
from pij._solvers.network import tuning
from pij._solvers.network.model import Params
from pij._solvers.network.objectives import BottleneckObjective, CeilingObjective

_SLOTS_A_BLOCK = 1_500_000

AnyObjective = BottleneckObjective | CeilingObjective


class Fitted(NamedTuple):
    """A trained model for each run.

    Attributes:
        confidence: The factor on its outputs that calibrates them on the validation rows.
    """

    params: Params
    run: Run
    confidence: np.ndarray


def train_together(
    objective: Objective,
    tasks: Sequence[Task],
    starts: Sequence[tuple[Tree, Run]],
    schedule: Schedule,
    label: str,
    most_runs: int = 0,
) -> list[Trained]:
    """Trains each task's weights and runs, all on one run axis.

    The schedule's thresholds are shares of a task's `ignorant_loss`.
    """
    sizes = [len(run.seed) for _, run in starts]
    scale = np.repeat([task.ignorant_loss for task in tasks], sizes)
    params, run = runs.concatenate(starts)
    trained = train(objective, params, run, tasks[0].training, schedule, label, scale, most_runs)
    ends = np.cumsum(sizes)
    return [runs.take(trained, slice(end - n, end)) for n, end in zip(sizes, ends, strict=True)]


def calibrate(
    task: Task, objective: AnyObjective, params: Params, run: Run
) -> tuple[Fitted, np.ndarray]:
    """The fitted runs, and their predictions on the validation rows."""
    if tuning.for_layout(task.layout).shares_examples:  # Then the test's examples are left out.
        model, batcher = objective.model, objective.model.batcher
        batcher = batcher.replace(tested=batcher.held_out)
        objective = objective.replace(model=model.replace(batcher=batcher))
    return _calibrated(task, params, run, _outputs(task, objective, params, run, task.validation))


def _calibrated(
    task: Task, params: Params, run: Run, outputs: np.ndarray
) -> tuple[Fitted, np.ndarray]:
    factors = [task.target.confidence(one, task.validation) for one in outputs]
    fitted = Fitted(params, run, np.array(factors, np.float32))
    return fitted, _predictions(task, fitted, outputs)


def predict(task: Task, objective: AnyObjective, fitted: Fitted) -> np.ndarray:
    """On the test rows, [runs, rows, width]."""
    return _predictions(task, fitted, _outputs(task, objective, *fitted[:2], task.test))


def finish(
    task: Task, objective: AnyObjective, params: Params, run: Run
) -> tuple[Fitted, Predictions]:
    """`calibrate` and `predict`."""
    outputs = _outputs(task, objective, params, run, np.concatenate([task.validation, task.test]))
    on_validation, on_test = np.split(outputs, [len(task.validation)], axis=1)
    fitted, calibrated = _calibrated(task, params, run, on_validation)
    return fitted, Predictions(calibrated, _predictions(task, fitted, on_test))


def _outputs(
    task: Task, objective: AnyObjective, params: Params, run: Run, rows: np.ndarray
) -> np.ndarray:
    block = runs.BLOCK
    if tuning.for_layout(task.layout).shares_examples:
        blocks = -(-len(rows) * task.layout.slots // _SLOTS_A_BLOCK)
        block = -(-len(rows) // blocks)
    return runs.map_rows(type(objective).outputs, objective, (params, run), rows, block)


def _predictions(task: Task, fitted: Fitted, outputs: np.ndarray) -> np.ndarray:
    predictions = task.target.predictions(outputs * fitted.confidence[:, None, None])
    if not tuning.for_layout(task.layout).counts_objects:  # Then a closed head was never trained.
        predictions[~fitted.run.frozen.open.any(axis=1)] = task.guess
    return predictions
