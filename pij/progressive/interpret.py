"""Reading what a new task draws from each partition (He and Toyoizumi, Sec. 4.3)."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import numpy as np

from pij import networks
from pij.channels import Bernoulli, Channel, bernoulli
from pij.inputs import examples as example_inputs
from pij.inputs import targets
from pij.inputs.division import TRAIN
from pij.progressive import ceiling, knowledge, options, probes, samples, sweep
from pij.progressive.knowledge import ELSE, Knowledge
from pij.progressive.port import Port
from pij.progressive.problem import Problem
from pij.progressive.reader import Limited, Reader
from pij.progressive.reading import Reading
from pij.progressive.summary import summarise

MAX_PARTITIONS = 128
MAX_GAMMAS = 100


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options of `interpret` that say how to read."""

    gamma: Any = None
    tolerance: float | None = None
    sharpen: bool = True
    steps: int | None = None
    channel: Any = None
    network: Any = None
    head: nn.Module | None = None

    def check(self, names: Sequence[str]) -> None:
        if len(names) > MAX_PARTITIONS:
            raise ValueError(f"There are {len(names):,} partitions; the limit is {MAX_PARTITIONS}.")
        if self.gamma is not None:
            if not 0 < np.size(self.gamma) <= MAX_GAMMAS:
                raise ValueError(f"gamma must be a number, or a list of 1 to {MAX_GAMMAS}.")
            for gamma in np.ravel(self.gamma).tolist():
                options.check_weight("gamma", gamma)
        options.check_weight("tolerance", self.tolerance)
        options.check_steps(self.steps)
        networks.check_module("head", self.head)
        for network in _for_each("network", self.network, names):
            networks.check_module("network", network)
        for channel in _for_each("channel", self.channel, names):
            options.check_channel(channel)
            if isinstance(channel, Bernoulli):
                bernoulli.check_enumerable(channel.width)


def interpret(
    known: Knowledge,
    x: Any,
    y: Any,
    *,
    seeds: int | Iterable[int] | None = None,
    gamma: float | Sequence[float] | None = None,
    tolerance: float | None = None,
    sharpen: bool = True,
    steps: int | None = None,
    channel: Channel | Mapping[str, Channel] | None = None,
    network: nn.Module | Mapping[str, nn.Module] | None = None,
    head: nn.Module | None = None,
    kinds: Mapping[str, str] | None = None,
    groups: Any = None,
    test: Any = None,
    mask: Any = None,
) -> Reading:
    """Measures the least information from each partition that predicts `y` as well as all of it.

    Args:
        known: The partitions, which stay as they are.
        x: An array [n, ...], or a mapping of named arrays.
        y: Classes [n], or numbers [n, ...].
        seeds: For a one-seed `known`, a count or list of seeds to read it with.
        gamma: The weight of each partition's rate, or a list to choose from. The default is a
            sweep scaled to the task.
        tolerance: The share of what there is to gain that a cheaper code may give up. The default
            is 0.01 for classes and 0.04 for numbers.
        sharpen: Whether to merge symbols of a continuous partition that lead to the same class
            and differ only in how sure they are.
        steps: The most steps in each stage of training.
        channel: The bottleneck, for all partitions or by name. The default is categorical.
        network: A Flax module from a batch of a continuous partition to features, for all such
            partitions or by name.
        head: A Flax module from features [batch, 16 × partitions] to one output for each class
            or number. With `mask` it gets [batch, objects, ..., 16 × partitions] and the mask.
        kinds: "categorical" or "continuous" for "target", or for a field new to `known`.
        groups: A label for each row. Rows that share one are all trained on or all held out.
        test: A boolean mask of the test rows.
        mask: For sets of objects, which slots of [n, objects, ...] are real. The reading is then
            in nats per real object.
    """
    knowledge.check(known, "interpret")
    settings = Settings(gamma, tolerance, sharpen, steps, channel, network, head)
    settings.check(known.names)
    chosen = known.seeds if seeds is None else knowledge.read_seeds(seeds)
    if len(known.seeds) > 1 and chosen != known.seeds:
        raise ValueError(
            f"seeds= is for partitions of one seed, and these have {len(known.seeds)}. Leave it "
            "out, and each seed reads its own partitions."
        )
    examples = example_inputs.read(x, known._fields, kinds, mask)
    rows = example_inputs.divide(examples, known._history, groups, test)
    target = targets.read(y, rows, kinds)
    return read(known, Problem(examples, rows, target, np.array(chosen, np.int32), steps), settings)


def read(known: Knowledge, problem: Problem, settings: Settings) -> Reading:
    """`interpret`, on inputs that have been checked."""
    target, names = problem.target, known.names
    each = problem.rows.per_example(problem.examples)
    codes = samples.standardised(known, problem.examples, each.of(TRAIN))
    ports = [
        Port.of(partition.space, network, channel, target.field.width * target.categorical)
        for partition, network, channel in zip(
            known._partitions,
            _for_each("network", settings.network, names),
            _for_each("channel", settings.channel, names),
            strict=True,
        )
    ]
    reader = Reader.of(problem, ports, list(codes.values()), settings.head)
    limited = Limited(reader, np.array([knowledge.stream("read", names, name) for name in names]))

    top = ceiling.fit(problem, reader, "ceiling")
    gammas = None if settings.gamma is None else np.unique(np.asarray(settings.gamma, float))
    swept = sweep.sweep(problem, limited, top, gammas, settings.sharpen)
    tolerance = settings.tolerance
    if tolerance is None:
        tolerance = 0.01 if target.categorical else 0.04
    has_else = ELSE in names
    return summarise(
        known,
        problem,
        limited,
        swept,
        sweep.choose(problem, swept, top, tolerance),
        ceiling=top,
        without_else=ceiling.fit(problem, reader, "no else", len(names) - 1) if has_else else None,
        raw=ceiling.fit_on_raw(problem, reader, known, settings.head) if has_else else None,
        dependence=probes.dependence(known, codes, each),
    )


def _for_each(option: str, value: Any, names: Sequence[str]) -> list[Any]:
    """An option's value for each partition, whether it was given once or by name."""
    if not isinstance(value, Mapping):
        return [value] * len(names)
    for name in value.keys() - set(names):
        raise ValueError(f"{option}= names {name!r}, which is not one of {list(names)}.")
    return [value.get(name) for name in names]
