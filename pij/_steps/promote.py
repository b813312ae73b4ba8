"""Naming what a task drew from "else" (He and Toyoizumi, Sec. 3, step 4)."""

import dataclasses
import warnings
from typing import Any

import flax.linen as nn
import numpy as np
from flax import struct
from jax import Array

from pij._base.seeds import place_of
from pij._engine import runs
from pij._inputs import examples as example_inputs
from pij._inputs.examples import Examples
from pij._inputs.fields import Field
from pij._partitions import knowledge
from pij._partitions.bottleneck import Bottleneck, Port
from pij._partitions.knowledge import ELSE, Codes, Knowledge
from pij._partitions.rest import Rest, code_space, extend
from pij._readings.reading import Reading
from pij._solvers.network.fitted import Solution
from pij.channels import Channel


class Concept(struct.PyTreeNode):
    """The encoder through which a reading drew on "else".

    Attributes:
        open: 0 for a seed that drew nothing, and 1 otherwise.
        labels: The number that each symbol goes by; None if the code is not symbolic.
    """

    port: Port = struct.field(pytree_node=False)
    stream: int = struct.field(pytree_node=False)
    seed: Any
    weights: Bottleneck
    merged: Any
    open: Any
    labels: Any


def _emit(stream: Array, mine: tuple[Concept, Array], rows: Array) -> Array:
    concept, source = mine
    keys = runs.row_keys(concept.seed, stream, rows)
    code, _ = concept.port.emit(concept.weights, concept.merged, source[rows], keys)
    code = code * concept.open.astype(code.dtype)
    return concept.labels[code] if concept.port.symbolic else code


class Promoted(struct.PyTreeNode):
    """A concept, with the "else" that it was drawn from."""

    name: str = struct.field(pytree_node=False)
    source: Rest
    concept: Concept

    @property
    def space(self) -> Field:
        return code_space(self.name, self.concept.port.channel)

    @property
    def noisy(self) -> bool:
        return True

    def encode(self, examples: Examples, earlier: Codes, draw: int) -> np.ndarray:
        mine = self.concept, self.source.encode(examples, earlier, draw)
        stream = np.uint32((self.concept.stream + draw) % 2**32)
        return runs.map_rows(_emit, stream, mine, np.arange(examples.size))


def promote(
    known: Knowledge,
    reading: Reading,
    name: str,
    x: Any,
    *,
    seed: int | None = None,
    gamma: float | None = None,
    adversary: float | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    channel: Channel | None = None,
    network: nn.Module | None = None,
    decoder: nn.Module | None = None,
    groups: Any = None,
    test: Any = None,
    mask: Any = None,
) -> Knowledge:
    """Makes what `reading` drew from "else" a partition of its own, and splits again.

    The options are those of `split`, and default to what the last split was given. A reading with
    more seeds than its one-seed `known` gives knowledge with the reading's seeds.

    Args:
        known: The partitions that `reading` read.
        reading: From `interpret`.
        name: Of the new partition.
        x: An array [n, ...], or a mapping of named arrays.
        seed: One of the reading's seeds, to go on with that one alone.
    """
    knowledge.check(known, "promote")
    if ELSE not in known.names:
        raise ValueError(
            "pij.promote names part of 'else', and there is none. "
            "Call pij.split, then pij.interpret."
        )
    if not isinstance(reading, Reading):
        raise ValueError(f"pij.promote takes a Reading from pij.interpret, not {type(reading)}.")
    knowledge.check_name(known, name)
    if knowledge.fingerprint(reading.known) != knowledge.fingerprint(known):
        raise ValueError(
            "This reading came from other partitions. Call pij.interpret on this Knowledge, and "
            "promote that reading."
        )
    changes: dict[str, Any] = {
        "gamma": gamma,
        "adversary": adversary,
        "steps": steps,
        "learning_rate": learning_rate,
        "channel": channel,
        "network": network,
        "decoder": decoder,
    }
    recipe = dataclasses.replace(
        known.partitions[ELSE].recipe, **{k: v for k, v in changes.items() if v is not None}
    )
    examples = example_inputs.read(x, known._fields, mask=mask)
    # The concept was trained on the reading's rows, so their roles bind later steps too.
    history = reading._history
    rows = example_inputs.divide(examples, history, groups, test)
    places = np.arange(len(reading.seeds)) if seed is None else [place_of(seed, reading.seeds)]
    empty = [reading.seeds[place] for place in places if reading.nats[ELSE][place] < 1e-3]
    if empty:
        warnings.warn(
            f"The task drew nothing from 'else' in seeds {empty}, so '{name}' is empty there.",
            stacklevel=2,
        )

    source = knowledge.for_seeds(reading._solution.source, reading.seeds).partitions[ELSE]
    promoted = runs.take(Promoted(name, source, _concept(reading._solution)), places)
    known = knowledge.select(knowledge.for_seeds(known, reading.seeds), places)
    return extend(known.replace(_history=history), promoted, examples, rows, recipe)


def _concept(solution: Solution) -> Concept:
    weights, run = solution.chosen.weights, solution.chosen.run
    return Concept(
        solution.ports[-1],
        int(solution.streams[-1]),
        run.seed,
        weights.ports[-1],
        run.frozen.merged[-1],
        run.frozen.open[:, -1],
        solution.labels[-1],
    )
