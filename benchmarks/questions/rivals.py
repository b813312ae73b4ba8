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

from benchmarks.questions.baseline import DEVICE, Problem, Trainer

BATCH = 128
_UNTIMED_STEPS = 10
_WARM_UP = 400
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


def _timed(losses: Iterator[torch.Tensor], steps: int) -> float:
    began = time.perf_counter()
    *_, last = itertools.islice(losses, steps)
    last.item()  # Waits for a GPU.
    return time.perf_counter() - began


def step_seconds(problem: Problem, rows: np.ndarray, steps: int, fair: bool, runs: int) -> float:
    """For each step of some runs that train together."""
    losses = Trainer(problem, fair, runs=runs).steps(rows, BATCH, warm_up=0)
    _timed(losses, _UNTIMED_STEPS)
    return _timed(losses, steps) / steps


def to_target(
    problem: Problem, rows: list[np.ndarray], target: float, seed: int, most: int, fair: bool
) -> dict[str, Any]:
    """Trains one run until it validates at the target. Its time is that of the steps alone.

    Args:
        rows: For training, validation and the test.
        most: The steps after which it gives up.
    """
    trainer = Trainer(problem, fair, seed)
    losses = trainer.steps(rows[0], BATCH, _WARM_UP)
    steps, seconds, reached = 0, 0.0, False
    while steps < most and not reached:
        some = min(_CHECK_EVERY, most - steps)
        steps, seconds = steps + some, seconds + _timed(losses, some)
        reached = steps > _WARM_UP and trainer.accuracy(rows[1]).item() >= target
    accuracy = trainer.accuracy(rows[2]).item()
    return {"steps": steps, "seconds": seconds, "reached": reached, "accuracy": accuracy}
