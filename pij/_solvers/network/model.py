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

from pij import heads, networks
from pij._engine import devices, runs
from pij._engine.runs import Tree
from pij._engine.train_loop import Run
from pij._inputs import targets
from pij._partitions import code_samples as samples
from pij._partitions import knowledge
from pij._partitions.bottleneck import FEATURES, Port
from pij._readings.task import Problem
from pij._solvers.network.batching import Batch, Layout


class Weights(NamedTuple):
    ports: tuple[Tree, ...]
    head: Tree


class Factors(NamedTuple):
    """The head's input, as the product of codes [examples, width] and a table [width, features]."""

    codes: Array
    table: Array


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

    def gather(self, features: Sequence[Array]) -> Array:
        """The ports' features as [examples, ports, FEATURES], zero where closed.

        The transposes here and in `Head.each` keep the layout of `networks.project`.
        """
        across = jnp.stack([each.T for each in features]) * self.open[:, None, None]
        return across.transpose(2, 0, 1)

    def factor(self, codes: Sequence[Array], tables: Sequence[Array]) -> Factors:
        """The same for the features `code @ table` of each port, which are left unmultiplied."""
        table = jax.scipy.linalg.block_diag(*tables) * jnp.repeat(self.open, FEATURES)[None]
        return Factors(jnp.concatenate([code.T for code in codes]).T, table)


class Head(nn.Module):
    """Any task head, in two steps. For all but an `ObjectHead` the first does nothing."""

    network: nn.Module
    outputs: int

    @property
    def folds(self) -> bool:
        """Whether it can multiply the ports' tables into its own first layer, which is faster."""
        return isinstance(self.network, heads.ObjectHead) and hasattr(
            self.network, "each_of_product"
        )

    def each(self, gathered: Array | Factors) -> Array:
        if isinstance(gathered, Factors):
            return self.network.each_of_product(*gathered)
        features = gathered.transpose(1, 2, 0).reshape(-1, len(gathered)).T
        if isinstance(self.network, heads.ObjectHead):
            return self.network.each(features)
        return features

    def pool(self, values: Array, mask: Array | None, train: bool = False) -> Array:
        if isinstance(self.network, heads.ObjectHead) and mask is not None:
            outputs = self.network.pool(values, mask)
        else:
            inputs = (values,) if mask is None else (values, mask)
            outputs = networks.call(self.network, *inputs, train=train)
        if outputs.size != len(values) * self.outputs:
            raise ValueError(
                f"The head gives shape {outputs.shape[1:]} for each row, but the target needs "
                f"({self.outputs},): one output for each class or number."
            )
        return outputs.reshape(len(values), self.outputs)

    def __call__(self, gathered: Array | Factors, batch: Batch, train: bool = False) -> Array:
        return self.pool(batch.lay_out(self.each(gathered)), batch.mask, train)


def head_for(problem: Problem, network: nn.Module | None) -> Head:
    if isinstance(network, heads.ObjectHead) and not problem.in_sets:
        raise ValueError(f"{type(network).__name__} is a head for sets of objects. Pass mask=.")
    if network is None and problem.in_sets:
        network = heads.ChoiceHead() if problem.questions else heads.SetHead(problem.outputs)
    if network is None:
        network = networks.MLP((128, 128), problem.outputs)
    return Head(network, problem.outputs)


class Reader(struct.PyTreeNode):
    """The data and the head.

    Attributes:
        codes: For each port, [seeds, draws, examples, ...].
        y: The targets, [tasks, rows] or [tasks, rows, width].
    """

    ports: tuple[Port, ...] = struct.field(pytree_node=False)
    head: Head = struct.field(pytree_node=False)
    codes: tuple[Any, ...]
    y: Any
    layout: Layout

    @classmethod
    def of(
        cls,
        problems: Sequence[Problem],
        ports: Sequence[Port],
        codes: Sequence[np.ndarray],
        head: nn.Module | None,
    ) -> "Reader":
        y = np.stack([problem.target.values for problem in problems])
        arrays = devices.replicate((tuple(codes), y, Layout.of(problems)))
        return cls(tuple(ports), head_for(problems[0], head), *arrays)

    def inputs(self, wiring: Wiring, examples: Array, key: Array | None = None) -> list[Array]:
        """Each port's input. A key picks a draw for training."""
        draw = 0 if key is None else jax.random.key_data(key)[0]
        return [samples.pick(code, wiring.source, draw, examples) for code in self.codes]

    def answer(
        self, head: Tree, gathered: Array | Factors, batch: Batch, key: Array | None = None
    ) -> Any:
        """Logits or standardised numbers [rows, outputs]. A key means that it is training."""
        rngs = None if key is None else {"dropout": key}
        return self.head.apply({"params": head}, gathered, batch, key is not None, rngs=rngs)

    def error(self, outputs: Array, wiring: Wiring, batch: Batch, train: bool) -> Array:
        """The mean loss, which outside training is at the best confidence."""
        y = self.y[wiring.task, batch.rows]
        if train:
            return batch.per_row(targets.loss(outputs, y))
        return targets.calibrated_loss(outputs, y)


class Unlimited(struct.PyTreeNode):
    """The reader with no bottleneck. Its ports' weights are their encoders."""

    reader: Reader

    def initial(self, run: Run) -> Weights:
        reader = self.reader
        keys = jax.random.split(runs.key(run.seed, knowledge.stream("read")), len(reader.ports) + 1)
        batch = reader.layout.plain(run.frozen.task, reader.layout.validation[:1])
        encoders = map(Port.initial, reader.ports, keys, reader.inputs(run.frozen, batch.examples))
        gathered = jnp.zeros((len(batch.examples), len(reader.ports), FEATURES))
        return Weights(tuple(encoders), networks.initialise(reader.head, keys[-1], gathered, batch))

    def gathered(
        self,
        weights: Weights,
        run: Run,
        batch: Batch,
        key: Array | None = None,
        last: Array | None = None,
    ) -> Array:
        """The head's input, with `last` in place of the last port's code if it is given."""
        inputs = self.reader.inputs(run.frozen, batch.examples, key)
        if last is not None:
            inputs[-1] = last
        ports = zip(self.reader.ports, weights.ports, inputs, strict=True)
        return run.frozen.gather([port.features(own, code, key) for port, own, code in ports])

    def _answer(self, weights: Weights, run: Run, batch: Batch, key: Array | None = None) -> Array:
        return self.reader.answer(weights.head, self.gathered(weights, run, batch, key), batch, key)

    def loss(
        self, params: Weights, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        batch = self.reader.layout.packed(run.frozen.task, rows)
        outputs = self._answer(params, run, batch, key)
        return self.reader.error(outputs, run.frozen, batch, train=True), jnp.zeros(())

    def outputs(self, mine: tuple[Weights, Run], rows: Array) -> Array:
        return self._answer(*mine, self.reader.layout.shared(mine[1].frozen.task, rows))

    def validate(self, params: Weights, run: Run) -> Array:
        batch = self.reader.layout.validating(run.frozen.task)
        return self.reader.error(self._answer(params, run, batch), run.frozen, batch, train=False)

    def sensitivity(self, mine: tuple[Weights, Run], rows: Array) -> tuple[Array, Array, Array]:
        """For each slot of each row: its features, the gradient in them of a random projection of
        the prediction, and whether it is real."""
        weights, run = mine
        batch = self.reader.layout.plain(run.frozen.task, rows)
        shape = len(rows), self.reader.head.outputs
        projection = jax.random.rademacher(runs.key(run.seed, rows[0]), shape, jnp.float32)

        def projected(gathered: Array) -> Array:
            outputs = self.reader.answer(weights.head, gathered, batch)
            predictions = outputs if self.reader.y.ndim == 3 else jax.nn.softmax(outputs)
            return jnp.sum(projection * predictions)

        gathered = self.gathered(weights, run, batch)
        found = gathered, jax.grad(projected)(gathered), batch.shown > 0
        return jax.tree.map(lambda each: each.reshape(len(rows), -1, *each.shape[1:]), found)


class Emitted(NamedTuple):
    """Some examples' finished codes and their stats, with one entry for each port."""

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
        batch = reader.layout.packed(wiring.task, rows)
        inputs = reader.inputs(wiring, batch.examples, key)
        keys = jax.random.split(key, len(inputs))
        codes, penalties = zip(
            *(
                port.sample(params.ports[i], wiring.merged[i], inputs[i], keys[i], progress)
                for i, port in enumerate(reader.ports)
            ),
            strict=True,
        )
        gathered: Array | Factors
        if reader.head.folds and not any(port.direct for port in reader.ports):
            gathered = wiring.factor(codes, [own.table for own in params.ports])
        else:
            gathered = wiring.gather([*map(Port.delivered, reader.ports, params.ports, codes)])
        outputs = reader.answer(params.head, gathered, batch, key)
        rate = batch.per_example(jnp.stack(penalties).sum(axis=0))
        return reader.error(outputs, wiring, batch, train=True), rate

    def emit(self, mine: tuple[Weights, Run], examples: Array) -> Emitted:
        (weights, run), reader = mine, self.reader
        inputs = reader.inputs(run.frozen, examples)
        emitted = [
            port.emit(
                weights.ports[i],
                run.frozen.merged[i],
                inputs[i],
                runs.row_keys(run.seed, self.streams[i], examples),
            )
            for i, port in enumerate(reader.ports)
        ]
        return Emitted(*zip(*emitted, strict=True))

    def gathered(self, weights: Weights, run: Run, codes: Sequence[Array]) -> Array:
        """The head's input, from finished codes."""
        ports = zip(self.reader.ports, weights.ports, codes, strict=True)
        return run.frozen.gather([port.received(own, code) for port, own, code in ports])

    def validate(self, params: Weights, run: Run) -> Array:
        reader = self.reader
        batch = reader.layout.validating(run.frozen.task)
        codes, stats = self.emit((params, run), batch.examples)
        outputs = reader.answer(params.head, self.gathered(params, run, codes), batch)
        loss = reader.error(outputs, run.frozen, batch, train=False)
        for i, port in enumerate(reader.ports):
            if not port.symbolic:
                penalty = port.channel.penalty(stats[i], params.ports[i].prior)
                loss += run.gamma * batch.per_example(penalty)
            elif not port.direct:
                shares = batch.per_example(jax.nn.one_hot(codes[i], port.channel.width))
                loss += run.gamma * jax.scipy.special.entr(shares).sum()
        return loss

    def outputs(self, mine: tuple[Weights, Run], rows: Array) -> Array:
        batch = self.reader.layout.shared(mine[1].frozen.task, rows)
        gathered = self.gathered(*mine, self.emit(mine, batch.examples).codes)
        return self.reader.answer(mine[0].head, gathered, batch)
