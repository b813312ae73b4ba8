"""Training the model with its bottlenecks at each γ, and choosing a point of that sweep."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from pij._base import constants
from pij._base.constants import GAMMAS_FOR_CLASSES, GAMMAS_FOR_NUMBERS, LEAST_GAIN
from pij._base.sampling import spread_over
from pij._engine import runs
from pij._engine.parallel import in_parallel
from pij._engine.train_loop import Run, Schedule
from pij._partitions.bottleneck import DiscreteBottleneck
from pij._readings.task import Task
from pij._solvers.network import borders, ceiling
from pij._solvers.network.batching import schedule_for, tuning_for
from pij._solvers.network.ceiling import CeilingFit
from pij._solvers.network.coarsening import coarsen, evidence_rows
from pij._solvers.network.fitting import calibrate, draw, train_together
from pij._solvers.network.model import BottleneckObjective, Params
from pij._solvers.network.starts import insert_bottlenecks
from pij._solvers.settings import Settings

# These weights already solve the task, so the rate is gentler and nothing decays.
_WARM_UP = dataclasses.replace(
    ceiling.SCHEDULE,
    steps=3000,
    batch=128,
    learning_rate=2e-3,
    weight_decay=0.0,
    patience=400,
    stalled_patience=400,
)
# A Gaussian or Bernoulli code is compressed by gradient descent alone, after a warm-up at γ = 0.
_VARIATIONAL = Schedule(2400, batch=256, learning_rate=8e-3, warm_up=0.2)
_RESTARTS = 3  # Of such a code, which can settle in a poor local minimum.
_ROUNDS = 2  # Training after a merge can make further symbols alike, so merging is done again.
_CURVE_EXAMPLES = 16_384
# Where borders are searched for, a run that has lost no more than this share of the ceiling's gain
# is not trained. That would take half of a reading's time, and leave its score no better.
_LOST_GAIN = 0.02


class NetworkSweep(NamedTuple):
    """Runs [seeds × points]. Each seed's last point has every bottleneck closed: γ is infinite.

    Attributes:
        gamma: Shape [seeds, points].
        nats: From each bottleneck, shape [seeds, points, bottlenecks].
        predictions: On the validation rows, [seeds, points, rows, width].
    """

    params: Params
    run: Run
    gamma: np.ndarray
    nats: np.ndarray
    predictions: np.ndarray

    def at(self, points: np.ndarray) -> tuple[Params, Run]:
        """Each seed's run at its entry of `points`."""
        count, width = self.gamma.shape
        return runs.take((self.params, self.run), np.arange(count) * width + points % width)


def sweep(
    tasks: Sequence[Task],
    objective: BottleneckObjective,
    ceilings: Sequence[CeilingFit],
    settings: Settings,
) -> list[NetworkSweep]:
    """Warms up once for each task, seed and restart, then branches into a run for each γ."""
    discrete = [isinstance(each, DiscreteBottleneck) for each in objective.model.bottlenecks]
    warm_up, settle = _schedules(tasks[0], all(discrete), settings)
    gammas = None if settings.gamma is None else np.unique(np.asarray(settings.gamma, float))
    restarts = settings.restarts or (1 if all(discrete) else _RESTARTS)
    branches = [
        _Runs(task, objective, fit, gammas, restart)
        for task, fit in zip(tasks, ceilings, strict=True)
        for restart in range(restarts)
    ]
    searches = tuning_for(tasks[0].layout).moves_borders
    most_runs = sum(len(each.parents) for each in branches)

    def train_due(schedule: Schedule, label: str, few: int) -> None:
        for each in branches if searches else ():
            each.skip_solved(few)
        due = [each for each in branches if len(each.due)]
        starts = [runs.take((each.params, each.run), each.due) for each in due]
        if due:
            some = [each.task for each in due]
            results = train_together(objective, some, starts, schedule, label, most_runs)
            for each, trained in zip(due, results, strict=True):
                each.keep(trained.params)

    if any(discrete):
        train_due(warm_up, "warm up", few=3)
    for index in range(_ROUNDS):
        for each in branches:
            each.branch(settings.sharpen, first=index == 0)
        train_due(settle, "sweep γ", few=2)  # Training can merge a third, borderline, symbol.
    if searches:
        for each in branches:
            each.move_borders()
    swept = [each.finish() for each in branches]
    return [_best(task, swept[i * restarts : (i + 1) * restarts]) for i, task in enumerate(tasks)]


def _best(task: Task, restarts: Sequence[NetworkSweep]) -> NetworkSweep:
    """For each seed and γ, the restart with the least validation loss + γ × nats (Eq. 7)."""
    gamma, every = restarts[0].gamma, runs.stack(restarts)
    losses = task.target.losses(every.predictions, task.validation).mean(axis=-1)
    best = np.argmin(losses + np.nan_to_num(gamma, posinf=0) * every.nats.sum(axis=-1), axis=0)
    best[:, -1] = 0  # Only the first restart trains its closed run.
    params, run = runs.take((every.params, every.run), (best.ravel(), np.arange(best.size)))
    nats, predictions = runs.take((every.nats, every.predictions), (best, *np.indices(best.shape)))
    return NetworkSweep(params, run, gamma, nats, predictions)


class _Runs:
    """One task's runs: at first one for each seed, and then one for each γ and one closed.

    Attributes:
        gain: What each seed's ceiling gains over a guess.
        due: The runs that need training.
        parents: For each point of the sweep, the run whose weights it has.
    """

    def __init__(
        self,
        task: Task,
        objective: BottleneckObjective,
        ceiling_fit: CeilingFit,
        gammas: np.ndarray | None,
        restart: int,
    ) -> None:
        self.task, self.objective, self.restart = task, objective, restart
        count = len(task.seeds)
        gain = task.loss_reduction(ceiling_fit.predictions.validation, task.guess, task.validation)
        self.gain = gain.mean
        if gammas is None:
            relative = GAMMAS_FOR_CLASSES if task.target.categorical else GAMMAS_FOR_NUMBERS
            gammas = np.maximum(gain.mean, LEAST_GAIN * task.null_loss)[:, None] * relative
        self.gammas = np.broadcast_to(gammas, (count, gammas.shape[-1]))
        self.points = self.gammas.shape[1] + 1
        self.due = np.arange(count)
        self.parents = np.repeat(self.due, self.points)
        params, run = insert_bottlenecks(task, objective.model, ceiling_fit.fitted, restart)
        if objective.model.any_category:
            least = self.gammas[:, 0]
            params, run = coarsen(task, objective, params, run, self.due, least, False)
        self.params, self.run = params, run._replace(gamma=np.zeros(count))

    def branch(self, sharpen: bool, first: bool) -> None:
        """Merges each point's symbols to suit its γ."""
        gammas = np.column_stack([self.gammas, self.gammas[:, -1]]).ravel()
        is_open = np.arange(len(gammas)) % self.points < self.points - 1
        before = np.hstack(self.run.frozen.merged)[self.parents]
        self.params, run = coarsen(
            self.task, self.objective, self.params, self.run, self.parents, gammas, sharpen
        )
        self.run = run._replace(frozen=run.frozen._replace(open=run.frozen.open * is_open[:, None]))
        after = np.hstack(run.frozen.merged)
        # Runs that would train alike are trained once.
        gamma_trains = not self.objective.model.only_categories
        recipes = np.column_stack([self.parents, is_open, gammas * gamma_trains, after])
        _, distinct, twin = np.unique(recipes, axis=0, return_index=True, return_inverse=True)
        # A closed head is trained only for sets, to count the objects. One that votes does already.
        counts = tuning_for(self.task.layout).counts_objects and not self.restart
        trainable = is_open | (counts and not self.objective.model.head.votes)
        changed = first | (before != after).any(axis=1)
        self.due = distinct[(trainable & changed)[distinct]]
        self.parents = distinct[twin.ravel()]

    def skip_solved(self, few: int) -> None:
        """Drops from `due` the runs that near the ceiling with at most `few` symbols a code."""
        task, model = self.task, self.objective.model
        plain = self.due[borders.suffice(model, runs.take(self.run, self.due), few)]
        if len(plain):
            params, run = runs.take((self.params, self.run), plain)
            _, predictions = calibrate(task, self.objective, params, run)
            gain = task.loss_reduction(predictions, task.guess, task.validation).mean
            possible = self.gain[run.frozen.source % len(self.gain)]
            self.due = np.setdiff1d(self.due, plain[gain > (1 - _LOST_GAIN) * np.abs(possible)])

    def keep(self, trained: Params) -> None:
        jax.tree.map(lambda old, new: operator.setitem(old, self.due, new), self.params, trained)

    def move_borders(self) -> None:
        rows, _ = evidence_rows(self.task, self.objective.model)
        self.due = np.unique(self.parents)

        def moved(index: int) -> Params:
            params, run = runs.take((self.params, self.run), index)
            return borders.move(self.task, self.objective, params, run, rows)

        self.keep(runs.stack(in_parallel(moved, self.due.tolist())))

    def finish(self) -> NetworkSweep:
        task, objective, examples = self.task, self.objective, self.task.examples
        points = runs.take(self.params, self.parents), self.run
        shape = len(task.seeds), self.points
        _, predictions = calibrate(task, objective, *points)
        predictions = predictions.reshape(*shape, *predictions.shape[1:])
        some = spread_over(np.arange(examples.size), _CURVE_EXAMPLES)
        drawn = draw(task, objective, *points, some)
        nats = np.reshape([[np.mean(one.bounds) for one in each] for each in drawn], (*shape, -1))
        gamma = np.column_stack([self.gammas, np.full(len(self.gammas), np.inf)])
        return NetworkSweep(*points, gamma, nats, predictions)


def _schedules(task: Task, discrete: bool, settings: Settings) -> tuple[Schedule, Schedule]:
    """The schedules of the warm-up, and of each round of the sweep."""
    warm_up = schedule_for(_WARM_UP, task.layout, settings)
    if not discrete:
        return warm_up, schedule_for(_VARIATIONAL, task.layout, settings)
    # Merging has done the compressing, and training only has to tidy up.
    steps = min(settings.steps or settings.round_steps, settings.round_steps)
    return warm_up, dataclasses.replace(warm_up, steps=steps, patience=200, stalled_patience=200)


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
