"""Training the limited reader at each γ, and choosing among the results."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from pij._engine import runs
from pij._engine.train_loop import Run, Schedule
from pij._inputs.view import spread_over
from pij._readings.task import Problem, train_together
from pij._solvers.network import borders, ceiling
from pij._solvers.network.ceiling import Fit
from pij._solvers.network.merge_evidence import coarsen, evidence_rows
from pij._solvers.network.model import Limited, Weights
from pij._solvers.network.quantise import insert_bottlenecks
from pij._solvers.network.settings import Settings
from pij.information import entropy

# Each is multiplied by what there is to gain, so that a rare class is swept like a common one.
# Classes give a curve of a few plateaus; numbers give a smooth one, which needs more points.
_GAMMAS_FOR_CLASSES = np.geomspace(0.002, 0.5, 8)
_GAMMAS_FOR_NUMBERS = np.geomspace(0.004, 0.5, 14)
_WARM_UP = dataclasses.replace(
    ceiling.SCHEDULE,
    steps=3000,
    batch=128,
    learning_rate=2e-3,
    weight_decay=0.0,
    patience=400,
    stalled_patience=400,
)
_ROUNDS = 2
_CURVE_EXAMPLES = 16_384
_EVIDENCE_NATS = 6.0
_LUCK_NATS = 6.0


class Sweep(NamedTuple):
    """Runs [seeds × points]. Each seed's last point has every port closed: γ is infinite.

    Attributes:
        gamma: Shape [seeds, points].
        nats: From each port, shape [seeds, points, ports].
        predictions: On the validation rows, [seeds, points, rows, width].
    """

    weights: Weights
    run: Run
    gamma: np.ndarray
    nats: np.ndarray
    predictions: np.ndarray


def sweep(
    problems: Sequence[Problem],
    limited: Limited,
    tops: Sequence[Fit],
    settings: Settings,
) -> list[Sweep]:
    """Warms up once for each task and seed, then branches into a run for each γ."""
    symbolic = all(port.symbolic for port in limited.reader.ports)
    warm_up, settle = _schedules(problems[0], symbolic, settings)
    gammas = None if settings.gamma is None else np.unique(np.asarray(settings.gamma, float))
    tasks = [_Runs(p, limited, top, gammas) for p, top in zip(problems, tops, strict=True)]
    room = sum(len(task.parents) for task in tasks)

    def train_due(schedule: Schedule, label: str) -> None:
        due = [task for task in tasks if len(task.due)]
        starts = [runs.take((task.weights, task.run), task.due) for task in due]
        if due:
            some = [task.problem for task in due]
            results = train_together(limited, some, starts, schedule, label, room)
            for task, trained in zip(due, results, strict=True):
                task.keep(trained.params)

    train_due(warm_up, "warm up")
    for index in range(_ROUNDS):
        for task in tasks:
            task.branch(settings.sharpen, first=index == 0)
        train_due(settle, "sweep γ")
    if problems[0].questions:
        for task in tasks:
            task.move_borders()
    return [task.finish() for task in tasks]


class _Runs:
    """One task's runs: at first one for each seed, and then one for each γ and one closed.

    Attributes:
        due: The runs that need training.
        parents: For each point of the sweep, the run whose weights it has.
    """

    def __init__(
        self, problem: Problem, limited: Limited, top: Fit, gammas: np.ndarray | None
    ) -> None:
        self.problem, self.limited = problem, limited
        count = len(problem.seeds)
        if gammas is None:
            gain = problem.advantage(top.predictions.validation, problem.guess, problem.validation)
            relative = _GAMMAS_FOR_CLASSES if problem.target.categorical else _GAMMAS_FOR_NUMBERS
            gammas = np.maximum(gain.mean, 0.02 * problem.ignorant_loss)[:, None] * relative
        self.gammas = np.broadcast_to(gammas, (count, gammas.shape[-1]))
        self.points = self.gammas.shape[1] + 1
        self.due = np.arange(count)
        self.parents = np.repeat(self.due, self.points)
        weights, run = insert_bottlenecks(problem, limited.reader, top)
        if any(port.direct for port in limited.reader.ports):
            least = self.gammas[:, 0]
            weights, run = coarsen(problem, limited, weights, run, self.due, least, False)
        self.weights, self.run = weights, run._replace(gamma=np.zeros(count))

    def branch(self, sharpen: bool, first: bool) -> None:
        """Merges each point's symbols to suit its γ."""
        gammas = np.column_stack([self.gammas, self.gammas[:, -1]]).ravel()
        is_open = np.arange(len(gammas)) % self.points < self.points - 1
        before = np.hstack(self.run.frozen.merged)[self.parents]
        self.weights, run = coarsen(
            self.problem, self.limited, self.weights, self.run, self.parents, gammas, sharpen
        )
        self.run = run._replace(frozen=run.frozen._replace(open=run.frozen.open * is_open[:, None]))
        after = np.hstack(run.frozen.merged)
        # Runs that would train alike are trained once.
        gamma_trains = not all(port.direct for port in self.limited.reader.ports)
        recipes = np.column_stack([self.parents, is_open, gammas * gamma_trains, after])
        _, distinct, twin = np.unique(recipes, axis=0, return_index=True, return_inverse=True)
        # A closed head is trained only for sets, where it can still count the objects.
        trainable = is_open | self.problem.in_sets
        changed = first | (before != after).any(axis=1)
        self.due = distinct[(trainable & changed)[distinct]]
        self.parents = distinct[twin.ravel()]

    def keep(self, trained: Weights) -> None:
        jax.tree.map(lambda old, new: operator.setitem(old, self.due, new), self.weights, trained)

    def move_borders(self) -> None:
        rows, _ = evidence_rows(self.problem, self.limited.reader)
        self.due = np.unique(self.parents)

        def moved(index: int) -> Weights:
            weights, run = runs.take((self.weights, self.run), index)
            return borders.move(self.limited, weights, run, rows)

        self.keep(runs.stack(runs.in_parallel(moved, self.due.tolist())))

    def finish(self) -> Sweep:
        problem, limited, examples = self.problem, self.limited, self.problem.examples
        mine = runs.take(self.weights, self.parents), self.run
        shape = len(problem.seeds), self.points
        outputs = problem.answers(Limited.outputs, limited, mine, problem.validation)
        predictions = problem.calibrate(problem.confidence(outputs), outputs)
        predictions = predictions.reshape(*shape, *predictions.shape[1:])
        if not problem.in_sets:
            predictions[:, -1] = problem.guess
        some = spread_over(np.arange(examples.size), _CURVE_EXAMPLES)

        def carried(index: int) -> list[float]:
            return [float(np.mean(d.bounds)) for d in draw(problem, limited, *mine, index, some)]

        nats = np.reshape(runs.in_parallel(carried, range(len(self.parents))), (*shape, -1))
        gamma = np.column_stack([self.gammas, np.full(len(self.gammas), np.inf)])
        return Sweep(*mine, gamma, nats, predictions)


def _schedules(problem: Problem, symbolic: bool, settings: Settings) -> tuple[Schedule, Schedule]:
    """For the warm-up, and for each round of the sweep."""
    warm_up = settings.schedule(_WARM_UP, problem)
    if symbolic:  # Merging has done the compressing, and training only has to tidy up.
        steps = min(settings.steps or settings.round_steps, settings.round_steps)
        return warm_up, dataclasses.replace(
            warm_up, steps=steps, patience=200, stalled_patience=200
        )
    rate = settings.learning_rate or 5e-3
    return warm_up, dataclasses.replace(warm_up, learning_rate=rate, warm_up=0.1, patience=None)


class Drawn(NamedTuple):
    """One run's code for some examples, and the information in it as the rows show them."""

    code: np.ndarray
    bounds: tuple[float, float]


def draw(
    problem: Problem, limited: Limited, weights: Weights, run: Run, index: int, some: np.ndarray
) -> list[Drawn]:
    """What one of the runs draws through each port, for `some` of the examples."""
    mine = runs.take((weights, run), slice(index, index + 1))
    codes, stats = runs.take(runs.map_rows(Limited.emit, limited, mine, some), 0)
    shown = problem.shown[some]
    drawn = []
    for i, (port, code) in enumerate(zip(limited.reader.ports, codes, strict=True)):
        if not run.frozen.open[index, i]:
            drawn.append(Drawn(np.zeros_like(code), (0.0, 0.0)))
        elif port.symbolic:
            nats = float(entropy(np.bincount(code, shown)))
            drawn.append(Drawn(code, (nats, nats)))
        else:
            # As many examples again, each in proportion to how often it is shown.
            at = np.searchsorted(np.cumsum(shown), (np.arange(len(some)) + 0.5) * shown.mean())
            drawn.append(Drawn(code, port.channel.carried(stats[i][at], code[at])))
    return drawn


def choose(problem: Problem, swept: Sweep, best_fit: Fit, tolerance: float) -> np.ndarray:
    """For each seed, the cheapest point that validates as well as any, within the tolerance.

    The margin is `tolerance` times what the ceiling gains over chance (at most one nat), plus one
    standard error. Where nothing beats chance, it is the closed point.
    """
    rows, target = problem.validation, problem.target
    # Merging consulted these rows' labels, so each nat that it kept flatters a point a little.
    # For numbers the tolerance is wide enough to cover that.
    luck = _LUCK_NATS / (len(rows) + 500) * target.categorical
    chosen = []
    for predictions, nats, top in zip(
        swept.predictions, swept.nats, best_fit.predictions.validation, strict=True
    ):
        cost = nats[:-1].sum(axis=-1).round(9)
        best = np.argmin(target.losses(predictions[:-1], rows).mean(axis=-1) + luck * cost)
        gain = problem.advantage(np.stack([top, predictions[best]]), predictions[-1], rows)
        if not (gain.exceeds(0.0).any() or _is_evident(problem, top, predictions[-1])):
            chosen.append(len(predictions) - 1)
            continue
        behind = problem.advantage(predictions[best], predictions[:-1], rows)
        margin = tolerance * min(gain.mean.max(), 1.0) + behind.error + luck * (cost[best] - cost)
        close = behind.mean <= margin
        chosen.append(np.lexsort([behind.mean, np.where(close, cost, np.inf)])[0])
    return np.array(chosen)


def _is_evident(problem: Problem, better: np.ndarray, worse: np.ndarray) -> bool:
    """A likelihood-ratio test, which a few rows of a rare class can pass where a mean cannot."""
    rows = problem.validation
    gains = problem.target.losses(worse, rows) - problem.target.losses(better, rows)
    independent = len(np.unique(problem.rows.groups[rows]))
    return bool(gains.mean() * independent > _EVIDENCE_NATS)
