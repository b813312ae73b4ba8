"""Solvers, which find the least information that a task needs from each partition."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from pij._partitions.knowledge import Knowledge
from pij._readings.solution import Solution
from pij._readings.task import Task
from pij._solvers.settings import Settings


class Solver(Protocol):
    def __call__(
        self,
        tasks: Sequence[Task],
        known: Knowledge,
        codes: dict[str, np.ndarray],
        settings: Settings,
    ) -> list[Solution]:
        """Solves each task.

        Args:
            tasks: They share their rows of x. The targets are all classes, all numbers of one
                width, or all questions of one size.
            known: The partitions.
            codes: Each partition's standardised code, as `code_samples.draw` lays it out.
            settings: The user's options.
        """
