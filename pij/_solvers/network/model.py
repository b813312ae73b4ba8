"""The network that solves a task: a path from each partition, and one head for them all."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij import heads, networks
from pij._base.types import AnyArray, Tree
from pij._engine import devices, kernels, runs
from pij._inputs import targets
from pij._partitions import code_samples
from pij._partitions.bottleneck import (
    FEATURES,
    Bottleneck,
    CategoryBottleneck,
)
from pij._readings.task import Task
from pij._solvers.network import tuning
from pij._solvers.network.batching import Batch, Batcher


class Params(NamedTuple):
    bottlenecks: tuple[Tree, ...]
    head: Tree


class Factors(NamedTuple):
    """The head's input, as the product of codes [examples, width] and a table [width, features]."""

    codes: Array
    table: Array


class RunInputs(NamedTuple):
    """The frozen part of a run.

    Attributes:
        task: Which target it predicts.
        source: Which seed of the partitions it reads, counted on through the tasks.
        open: For each bottleneck, 1 if the head sees it and 0 if not.
        merged: For each bottleneck, the table of merged symbols.
    """

    task: AnyArray
    source: AnyArray
    open: AnyArray
    merged: tuple[Tree, ...] = ()

    @classmethod
    def of(cls, task: Task, is_open: np.ndarray) -> "RunInputs":
        """For each of a task's seeds."""
        count = len(task.seeds)
        source = task.index * count + np.arange(count)
        return cls(np.full(count, task.index), source, runs.repeat(np.float32(is_open), count))

    def gather(self, features: Sequence[Array]) -> Array:
        """Each partition's features as [examples, partitions, FEATURES], zero where closed."""
        return jnp.stack(features, axis=1) * self.open[None, :, None]

    def factor(self, codes: Sequence[Array], tables: Sequence[Array]) -> Factors:
        """The same for the features `code @ table` of each partition, left unmultiplied."""
        table = jax.scipy.linalg.block_diag(*tables) * jnp.repeat(self.open, FEATURES)[None]
        return Factors(kernels.join(codes), table)


class Head(nn.Module):
    """Any task head, in two steps. For all but an `ObjectHead` the first does nothing."""

    network: nn.Module
    outputs: int

    @property
    def folds(self) -> bool:
        """Whether it can multiply the codes' tables into its own first layer, which is faster."""
        return isinstance(self.network, heads.ObjectHead) and hasattr(
            self.network, "each_of_product"
        )

    @property
    def votes(self) -> bool:
        """Whether an option's logit is log Σ exp(score) over its own objects."""
        return getattr(type(self.network), "pool", None) is heads.ChoiceHead.pool

    def each(self, gathered: Array | Factors) -> Array:
        if isinstance(gathered, Factors):
            return self.network.each_of_product(*gathered)
        features = gathered.reshape(len(gathered), -1)
        if isinstance(self.network, heads.ObjectHead):
            return self.network.each(features)
        return features

    def pool(
        self, values: Array, mask: Array | None, train: bool = False, options: Array | None = None
    ) -> Array:
        """Outputs [rows, outputs]. `mask` and `options` are as in `Batch`."""
        if isinstance(self.network, heads.ObjectHead) and mask is not None:
            outputs = self.network.pool(values, mask)
            if options is not None:
                return outputs[:, 0][options]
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
        return self.pool(batch.lay_out(self.each(gathered)), batch.mask, train, batch.options)


def head_for(task: Task, network: nn.Module | None) -> Head:
    if isinstance(network, heads.ObjectHead) and task.layout.single:
        raise ValueError(f"{type(network).__name__} is a head for sets of objects. Pass mask=.")
    if network is None:
        network = tuning.for_layout(task.layout).head(task.outputs)
    return Head(network, task.outputs)


class Model(struct.PyTreeNode):
    """The paths, the head and the data.

    Attributes:
        codes: For each bottleneck, [seeds, draws, examples, ...].
        y: The targets, [tasks, rows] or [tasks, rows, width].
    """

    bottlenecks: tuple[Bottleneck, ...] = struct.field(pytree_node=False)
    head: Head = struct.field(pytree_node=False)
    codes: tuple[AnyArray, ...]
    y: AnyArray
    batcher: Batcher

    @classmethod
    def of(
        cls,
        tasks: Sequence[Task],
        bottlenecks: Sequence[Bottleneck],
        codes: Sequence[AnyArray],
        head: nn.Module | None,
    ) -> "Model":
        y = np.stack([task.target.values for task in tasks])
        chosen = head_for(tasks[0], head)
        arrays = devices.replicate((tuple(codes), y, Batcher.of(tasks, chosen.votes)))
        return cls(tuple(bottlenecks), chosen, *arrays)

    @property
    def only_categories(self) -> bool:
        """Whether no code has an encoder, so that γ changes nothing in training."""
        return all(isinstance(each, CategoryBottleneck) for each in self.bottlenecks)

    @property
    def any_category(self) -> bool:
        return any(isinstance(each, CategoryBottleneck) for each in self.bottlenecks)

    def batch_of(self, inputs: RunInputs, examples: Array, key: Array | None = None) -> list[Array]:
        """Those examples of each partition. A key picks a draw for training."""
        draw = 0 if key is None else jax.random.key_data(key)[0]
        return [code_samples.pick(code, inputs.source, draw, examples) for code in self.codes]

    def answer(
        self, head: Tree, gathered: Array | Factors, batch: Batch, key: Array | None = None
    ) -> Tree:
        """Logits or standardised numbers [rows, outputs]. A key means that it is training."""
        rngs = None if key is None else {"dropout": key}
        return self.head.apply({"params": head}, gathered, batch, key is not None, rngs=rngs)

    def error(self, outputs: Array, inputs: RunInputs, batch: Batch, train: bool) -> Array:
        """The mean loss, which outside training is at the best confidence."""
        y = self.y[inputs.task, batch.rows]
        if train:
            return batch.per_row(targets.loss(outputs, y))
        return targets.calibrated_loss(outputs, y)
