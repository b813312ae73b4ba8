"""Timings of the PyTorch baseline. Its processes load this module, and so no JAX."""

import contextlib
import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import joblib
import numpy as np
import torch

from benchmarks.questions.baseline import DEVICE, Problem, Recipe, Trainer

_UNTIMED_STEPS = 10
_CHECK_EVERY = 100

Map = Callable[..., Iterator[Any]]


def workers() -> int:
    """How many processes share the runs of the fair baseline."""
    return joblib.cpu_count() if DEVICE == "cpu" else 1


@contextlib.contextmanager
def spread() -> Iterator[Map]:
    """A `map` with a core for each call, whose processes have started."""
    if workers() == 1:
        yield map
        return
    context = multiprocessing.get_context("spawn")
    started = context.Barrier(workers())
    with ProcessPoolExecutor(workers(), context, _settle, (started,)) as pool:
        list(pool.map(abs, range(workers())))
        yield pool.map


def _settle(started: Any) -> None:
    torch.set_num_threads(1)
    started.wait()


@contextlib.contextmanager
def _without_denormals() -> Iterator[None]:
    """XLA flushes them too, and relaxed bits come very close to 0. NumPy shares the setting."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _timed(losses: Iterator[torch.Tensor], steps: int) -> float:
    began = time.perf_counter()
    *_, last = itertools.islice(losses, steps)
    last.item()  # Waits for a GPU.
    return time.perf_counter() - began


@_without_denormals()
def step_seconds(problem: Problem, rows: np.ndarray, steps: int, fair: bool, runs: int) -> float:
    """For each step of some runs that train together."""
    losses = Trainer(problem, fair, runs=runs).steps(rows, Recipe(_UNTIMED_STEPS + steps))
    _timed(losses, _UNTIMED_STEPS)
    return _timed(losses, steps) / steps


@_without_denormals()
def to_target(
    problem: Problem, rows: list[np.ndarray], target: float, seed: int, recipe: Recipe
) -> dict[str, Any]:
    """Trains one fair run past its warm-up, until it has validated at the target or its steps end.

    `rows` are those for training, validation and the test.
    """
    trainer = Trainer(problem, seed=seed)
    losses, best, kept = trainer.steps(rows[0], recipe), -1.0, trainer.average
    steps = 0
    while steps < recipe.steps and (best < target or steps < recipe.warm_up * recipe.steps):
        steps += len(list(itertools.islice(losses, _CHECK_EVERY)))
        if (accuracy := trainer.accuracy(rows[1], trainer.average)) >= best:
            best, kept = accuracy, [weight.clone() for weight in trainer.average]
    return {"reached": best >= target, "accuracy": trainer.accuracy(rows[2], kept)}
