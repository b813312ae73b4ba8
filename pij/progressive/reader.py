"""The network that solves a new task from the partitions, without bottlenecks and with them.

Both forms share their feature networks and their head, so the second can start from the first.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij import networks, runs
from pij.inputs import targets
from pij.progressive import knowledge, samples
from pij.progressive.port import FEATURES, Port
from pij.progressive.problem import Problem
from pij.runs import Tree
from pij.training import Run


class Weights(NamedTuple):
    ports: tuple[Tree, ...]
    head: Tree


class Wiring(NamedTuple):
    """The frozen part of a run.

    Attributes:
        task: Which target it predicts.
        source: Which seed of the partitions it reads, counted on through the tasks.
        open: For each port, 1 if the head sees it and 0 if not.
        merged: For each port, the table of merged symbols.
    """

    task: Any
    source: Any
    open: Any
    merged: tuple[Any, ...] = ()

    @classmethod
    def of(cls, problem: Problem, is_open: np.ndarray) -> "Wiring":
        """For each of a problem's seeds."""
        count = len(problem.seeds)
        source = problem.task * count + np.arange(count)
        return cls(np.full(count, problem.task), source, runs.repeat(np.float32(is_open), count))


class Reader(struct.PyTreeNode):
    """The data and the head.

    Attributes:
        codes: For each port, [seeds, draws, examples, ...].
        y: The targets, [tasks, rows] or [tasks, rows, width].
        slots: Index of the example in each slot: [rows], or [rows, objects, ...] for sets.
        mask: For sets, which slots are real.
    """

    ports: tuple[Port, ...] = struct.field(pytree_node=False)
    head: nn.Module = struct.field(pytree_node=False)
    outputs: int = struct.field(pytree_node=False)
    codes: tuple[Any, ...]
    y: Any
    slots: Any
    mask: Any
    validation: Any

    @classmethod
    def of(
        cls,
        problems: Sequence[Problem],
        ports: list[Port],
        codes: list[np.ndarray],
        head: nn.Module | None,
    ) -> "Reader":
        examples, width = problems[0].examples, problems[0].outputs
        y = np.stack([problem.target.values for problem in problems])
        if head is None:
            flat = examples.mask is None
            head = networks.MLP((128, 128), width) if flat else networks.SetHead(width)
        slots = examples.pad(np.arange(examples.size, dtype=np.int32)[None])[0]
        arrays = tuple(codes), y, slots, examples.mask, problems[0].validation
        return cls(tuple(ports), head, width, *jax.device_put(arrays))

    def inputs(self, wiring: Wiring, rows: Array, key: Array | None = None) -> list[Array]:
        """Each port's input for every slot of these rows. A key picks a draw for training."""
        draw = 0 if key is None else jax.random.key_data(key)[0]
        slots = self.slots[rows].ravel()
        return [samples.pick(code, wiring.source, draw, slots) for code in self.codes]

    def truth(self, wiring: Wiring, rows: Array) -> Array:
        return self.y[wiring.task, rows]

    def gather(self, features: list[Array], wiring: Wiring, rows: Array) -> Array:
        """The ports' features as [rows, ..., ports, FEATURES], zero where closed or padded."""
        joined = jnp.stack(features, axis=1) * wiring.open[None, :, None]
        joined = joined.reshape(len(rows), *self.slots.shape[1:], *joined.shape[1:])
        return joined if self.mask is None else joined * self.mask[rows][..., None, None]

    def _head_inputs(self, gathered: Array, rows: Array) -> tuple[Array, ...]:
        joined = gathered.reshape(*gathered.shape[:-2], -1)
        return (joined,) if self.mask is None else (joined, self.mask[rows])

    def initial_head(self, key: Array) -> Tree:
        gathered = jnp.zeros((1, *self.slots.shape[1:], len(self.ports), FEATURES))
        inputs = self._head_inputs(gathered, self.validation[:1])
        return networks.initialise(networks.Head(self.head), key, *inputs)

    def answer(self, head: Tree, gathered: Array, rows: Array, key: Array | None = None) -> Array:
        """Logits or standardised numbers [rows, outputs]. A key means that it is training."""
        outputs: Any = networks.Head(self.head).apply(
            {"params": head},
            *self._head_inputs(gathered, rows),
            train=key is not None,
            rngs=None if key is None else {"dropout": key},
        )
        if outputs.size != len(rows) * self.outputs:
            raise ValueError(
                f"The head gives shape {outputs.shape[1:]} for each row, but the target needs "
                f"({self.outputs},): one output for each class or number."
            )
        return outputs.reshape(len(rows), self.outputs)

    def per_example(self, values: Array, rows: Array) -> Array:
        """The mean over the real slots of these rows, from [slots, ...]."""
        weights = jnp.ones(len(rows)) if self.mask is None else self.mask[rows].ravel() * 1.0
        return jnp.tensordot(weights, values, 1) / jnp.maximum(weights.sum(), 1)


class Unlimited(struct.PyTreeNode):
    """The reader with no bottleneck. Its ports' weights are their encoders."""

    reader: Reader

    def initial(self, run: Run) -> Weights:
        reader = self.reader
        keys = jax.random.split(runs.key(run.seed, knowledge.stream("read")), len(reader.ports) + 1)
        inputs = reader.inputs(run.frozen, reader.validation[:1])
        encoders = map(Port.initial, reader.ports, keys, inputs)
        return Weights(tuple(encoders), reader.initial_head(keys[-1]))

    def gathered(
        self,
        weights: Weights,
        run: Run,
        rows: Array,
        key: Array | None = None,
        last: Array | None = None,
    ) -> Array:
        """The head's input, with `last` in place of the last port's code if it is given."""
        inputs = self.reader.inputs(run.frozen, rows, key)
        if last is not None:
            inputs[-1] = last
        features = [
            port.features(encoder, code, key)
            for port, encoder, code in zip(self.reader.ports, weights.ports, inputs, strict=True)
        ]
        return self.reader.gather(features, run.frozen, rows)

    def loss(
        self, params: Weights, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        outputs = self.reader.answer(params.head, self.gathered(params, run, rows, key), rows, key)
        return targets.loss(outputs, self.reader.truth(run.frozen, rows)).mean(), jnp.zeros(())

    def outputs(self, mine: tuple[Weights, Run], rows: Array) -> Array:
        return self.reader.answer(mine[0].head, self.gathered(*mine, rows), rows)

    def validate(self, params: Weights, run: Run) -> Array:
        rows = self.reader.validation
        outputs = self.outputs((params, run), rows)
        return targets.calibrated_loss(outputs, self.reader.truth(run.frozen, rows))

    def sensitivity(self, mine: tuple[Weights, Run], rows: Array) -> tuple[Array, Array]:
        """The features, and the gradient in them of a random projection of the prediction."""
        weights, run = mine
        shape = len(rows), self.reader.outputs
        projection = jax.random.rademacher(runs.key(run.seed, rows[0]), shape, jnp.float32)

        def projected(gathered: Array) -> Array:
            outputs = self.reader.answer(weights.head, gathered, rows)
            predictions = outputs if self.reader.y.ndim == 3 else jax.nn.softmax(outputs)
            return jnp.sum(projection * predictions)

        gathered = self.gathered(weights, run, rows)
        return gathered, jax.grad(projected)(gathered)


class Passed(NamedTuple):
    """What a limited reader makes of some rows. Codes and stats have one entry for each port."""

    outputs: Any
    codes: tuple[Any, ...]
    stats: tuple[Any, ...]


class Limited(struct.PyTreeNode):
    """The reader with a bottleneck on each partition (He and Toyoizumi, Eq. 7).

    Attributes:
        streams: For each port, what sets the noise of its finished code apart.
    """

    reader: Reader
    streams: Any

    def loss(
        self, params: Weights, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        reader, wiring = self.reader, run.frozen
        inputs = reader.inputs(wiring, rows, key)
        keys = jax.random.split(key, len(inputs))
        features, penalties = zip(
            *(
                port.sample(params.ports[i], wiring.merged[i], inputs[i], keys[i], progress)
                for i, port in enumerate(reader.ports)
            ),
            strict=True,
        )
        outputs = reader.answer(params.head, reader.gather(list(features), wiring, rows), rows, key)
        rate = reader.per_example(jnp.stack(penalties).sum(axis=0), rows)
        return targets.loss(outputs, reader.truth(wiring, rows)).mean(), rate

    def emit(self, weights: Weights, run: Run, rows: Array) -> tuple[Array, Any, Any]:
        """The finished codes: their gathered features, then each port's codes and stats."""
        reader, wiring = self.reader, run.frozen
        inputs = reader.inputs(wiring, rows)
        features, codes, stats = [], [], []
        for i, port in enumerate(reader.ports):
            keys = runs.row_keys(run.seed, self.streams[i], reader.slots[rows].ravel())
            code, drawn_from = port.emit(weights.ports[i], wiring.merged[i], inputs[i], keys)
            table = weights.ports[i].table
            features.append(table[code] if port.symbolic else code @ table)
            codes.append(code)
            stats.append(drawn_from)
        return reader.gather(features, wiring, rows), tuple(codes), tuple(stats)

    def validate(self, params: Weights, run: Run) -> Array:
        reader, rows = self.reader, self.reader.validation
        gathered, codes, stats = self.emit(params, run, rows)
        outputs = reader.answer(params.head, gathered, rows)
        loss = targets.calibrated_loss(outputs, reader.truth(run.frozen, rows))
        for i, port in enumerate(reader.ports):
            if not port.symbolic:
                penalty = port.channel.penalty(stats[i], params.ports[i].prior)
                loss += run.gamma * reader.per_example(penalty, rows)
            elif not port.direct:
                shares = reader.per_example(jax.nn.one_hot(codes[i], port.channel.width), rows)
                loss += run.gamma * jax.scipy.special.entr(shares).sum()
        return loss

    def passed(self, mine: tuple[Weights, Run], rows: Array) -> Passed:
        gathered, *emitted = self.emit(*mine, rows)
        layout = len(rows), *self.reader.slots.shape[1:]
        emitted = jax.tree.map(lambda leaf: leaf.reshape(*layout, *leaf.shape[1:]), emitted)
        return Passed(self.reader.answer(mine[0].head, gathered, rows), *emitted)
