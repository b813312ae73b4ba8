"""The user's options for a solver."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import numpy as np

from pij import networks
from pij._base import checks
from pij._base.types import ELSE
from pij._engine.train_loop import Schedule
from pij._partitions.bottleneck import Bottleneck, for_partition
from pij._partitions.knowledge import Knowledge
from pij.channels import Bernoulli, Channel, bernoulli, check_channel

MAX_PARTITIONS = 128
MAX_GAMMAS = MAX_RESTARTS = 100
SOLVERS = ("auto", "counting", "network")
_OF_TRAINING = ("steps", "batch", "learning_rate", "restarts")
_FOR_NETWORKS = (*_OF_TRAINING, "channel", "network", "head", "auxiliary")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `interpret` that a solver reads.

    Attributes:
        round_steps: The most steps in each round of a sweep over discrete codes.
    """

    solver: str = "auto"
    gamma: float | Sequence[float] | None = None
    tolerance: float | None = None
    sharpen: bool = True
    steps: int | None = None
    batch: int | None = None
    learning_rate: float | None = None
    restarts: int | None = None
    channel: Channel | Mapping[str, Channel] | None = None
    network: nn.Module | Mapping[str, nn.Module] | None = None
    head: nn.Module | None = None
    auxiliary: bool | None = False
    raw_check: bool = True
    round_steps: int = 800

    def for_networks(self) -> list[str]:
        """The names of the given options that only the network solver takes."""
        return [option for option in _FOR_NETWORKS if getattr(self, option) not in (None, False)]

    def check(self, names: Sequence[str]) -> None:
        if self.solver not in SOLVERS:
            raise ValueError(f"solver must be one of {list(SOLVERS)}, not {self.solver!r}.")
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
                checks.check_weight("gamma", gamma)
        checks.check_weight("tolerance", self.tolerance)
        if self.restarts is not None:
            checks.check_whole("restarts", self.restarts, 1, MAX_RESTARTS)
        checks.check_steps(self.steps)
        checks.check_batch(self.batch)
        checks.check_learning_rate(self.learning_rate)
        networks.check_module("head", self.head)
        for network in _for_each("network", self.network, names):
            networks.check_module("network", network)
        for channel in _for_each("channel", self.channel, names):
            check_channel(channel)
            if isinstance(channel, Bernoulli):
                bernoulli.check_enumerable(channel.width)

    def applied_to(self, usual: Schedule) -> Schedule:
        """A stage's schedule, with the user's choices in place of its own."""
        return dataclasses.replace(
            usual,
            steps=self.steps or usual.steps,
            batch=self.batch or usual.batch,
            learning_rate=self.learning_rate or usual.learning_rate,
        )

    def bottlenecks(self, known: Knowledge, classes: int) -> list[Bottleneck]:
        """A bottleneck for each partition, for a target of so many classes."""
        chosen = self.network
        if not isinstance(chosen, Mapping):
            continuous = [n for n, p in known.partitions.items() if not p.space.categories]
            chosen = {} if chosen is None else dict.fromkeys(continuous, chosen)
        return [
            for_partition(partition.space, network, channel, classes)
            for partition, network, channel in zip(
                known._partitions,
                _for_each("network", chosen, known.names),
                _for_each("channel", self.channel, known.names),
                strict=True,
            )
        ]


def _for_each(option: str, value: object, names: Sequence[str]) -> list[Any]:
    """An option's value for each partition, whether it was given once or by name."""
    if not isinstance(value, Mapping):
        return [value] * len(names)
    if unknown := [name for name in value if name not in names]:
        raise ValueError(f"{option}= names {unknown[0]!r}, which is not one of {list(names)}.")
    return [value.get(name) for name in names]
