"""How a task is to be read."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import numpy as np

from pij import networks
from pij._base import checks as options
from pij._engine import devices
from pij._engine.train_loop import Schedule
from pij._partitions.bottleneck import Port
from pij._partitions.knowledge import ELSE, Knowledge
from pij._readings.task import Problem
from pij.channels import Bernoulli, bernoulli

MAX_PARTITIONS = 128
MAX_GAMMAS = 100
_SLOTS_A_STEP = 2560
_LEAST_BATCH = 32


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options of `interpret` that say how to read.

    Attributes:
        round_steps: The most steps in each round of a sweep over symbolic codes.
        flags: Whether warnings name the command's flags, or else Python's arguments.
    """

    gamma: Any = None
    tolerance: float | None = None
    sharpen: bool = True
    steps: int | None = None
    batch: int | None = None
    learning_rate: float | None = None
    channel: Any = None
    network: Any = None
    head: nn.Module | None = None
    auxiliary: bool = False
    raw_check: bool = True
    round_steps: int = 800
    flags: bool = False

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Settings":
        """From those of a function's arguments that are settings."""
        return cls(**{name: arguments[name] for name in arguments.keys() & cls.__annotations__})

    def check(self, names: Sequence[str]) -> None:
        if len(names) > MAX_PARTITIONS:
            raise ValueError(f"There are {len(names):,} partitions; the limit is {MAX_PARTITIONS}.")
        if self.auxiliary and ELSE not in names:
            raise ValueError(
                "auxiliary=True trains 'else' again, and there is none. Call pij.split first, "
                "or give pij.measure a rest."
            )
        if self.gamma is not None:
            if not 0 < np.size(self.gamma) <= MAX_GAMMAS:
                raise ValueError(f"gamma must be a number, or a list of 1 to {MAX_GAMMAS}.")
            for gamma in np.ravel(self.gamma).tolist():
                options.check_weight("gamma", gamma)
        options.check_weight("tolerance", self.tolerance)
        options.check_steps(self.steps)
        options.check_batch(self.batch)
        options.check_learning_rate(self.learning_rate)
        networks.check_module("head", self.head)
        for network in _for_each("network", self.network, names):
            networks.check_module("network", network)
        for channel in _for_each("channel", self.channel, names):
            options.check_channel(channel)
            if isinstance(channel, Bernoulli):
                bernoulli.check_enumerable(channel.width)

    def schedule(self, usual: Schedule, problem: Problem) -> Schedule:
        """A stage's schedule, with the user's choices, and fewer rows a step for large sets."""
        fitting = max(_SLOTS_A_STEP // problem.slots, _LEAST_BATCH)
        batch = self.batch or min(usual.batch, fitting)
        # A CPU is a quarter faster on slices whose activations stay in its cache.
        loads = batch * problem.slots / _SLOTS_A_STEP
        slices = 2 ** math.ceil(math.log2(2 * loads)) if loads > 1 and devices.on_cpu() else 1
        return dataclasses.replace(
            usual,
            steps=self.steps or usual.steps,
            batch=batch,
            slices=math.gcd(batch, slices),
            learning_rate=self.learning_rate or usual.learning_rate,
        )

    def ports(self, known: Knowledge, classes: int) -> list[Port]:
        """A port for each partition, for a target of so many classes."""
        chosen = self.network
        if not isinstance(chosen, Mapping):
            chosen = {n: chosen for n, p in known.partitions.items() if not p.space.categories}
        return [
            Port.of(partition.space, network, channel, classes)
            for partition, network, channel in zip(
                known._partitions,
                _for_each("network", chosen, known.names),
                _for_each("channel", self.channel, known.names),
                strict=True,
            )
        ]


def _for_each(option: str, value: Any, names: Sequence[str]) -> list[Any]:
    """An option's value for each partition, whether it was given once or by name."""
    if not isinstance(value, Mapping):
        return [value] * len(names)
    for name in value.keys() - set(names):
        raise ValueError(f"{option}= names {name!r}, which is not one of {list(names)}.")
    return [value.get(name) for name in names]
