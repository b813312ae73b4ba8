"""The network that solves a task, and its two losses: without bottlenecks, and with them.

Each partition has a path to one shared head. Both losses use the same feature networks and head, so
the second can start from the weights of the first.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij import heads, networks
from pij._base.seeds import stream_for
from pij._base.types import AnyArray, Tree
from pij._engine import devices, kernels, runs
from pij._engine.train_loop import Run
from pij._inputs import targets
from pij._partitions import code_samples
from pij._partitions.bottleneck import FEATURES, Bottleneck, CategoryBottleneck
from pij._readings.task import Task
from pij._solvers.network.batching import Batch, Batcher, tuning_for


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
        """The inputs of one run for each of a task's seeds."""
        count = len(task.seeds)
        source = task.index * count + np.arange(count)
        return cls(np.full(count, task.index), source, runs.repeat(np.float32(is_open), count))

    def gather(self, features: Sequence[Array]) -> Array:
        """Each partition's features as [examples, partitions, FEATURES], zero where closed."""
        return jnp.stack(features, axis=1) * self.open[None, :, None]

    def factor(self, codes: Sequence[Array], tables: Sequence[Array]) -> Factors:
        """The head's input as `Factors`, for features `code @ table` of each partition."""
        table = jax.scipy.linalg.block_diag(*tables) * jnp.repeat(self.open, FEATURES)[None]
        return Factors(kernels.join(codes), table)


class TaskHead(nn.Module):
    """Wraps any head as two steps, `each` and `pool`. Only an `ObjectHead` uses the first."""

    network: nn.Module
    outputs: int

    @property
    def folds(self) -> bool:
        """Whether it can multiply the codes' tables into its own first layer, which is faster."""
        is_object_head = isinstance(self.network, heads.ObjectHead)
        return is_object_head and hasattr(self.network, "each_of_product")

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


def head_for(task: Task, network: nn.Module | None) -> TaskHead:
    if isinstance(network, heads.ObjectHead) and task.layout.single:
        raise ValueError(f"{type(network).__name__} is a head for sets of objects. Pass mask=.")
    if network is None:
        network = tuning_for(task.layout).head(task.outputs)
    return TaskHead(network, task.outputs)


class TaskModel(struct.PyTreeNode):
    """The paths, the head and the data.

    Attributes:
        codes: For each bottleneck, [seeds, draws, examples, ...].
        y: The targets, [tasks, rows] or [tasks, rows, width].
    """

    bottlenecks: tuple[Bottleneck, ...] = struct.field(pytree_node=False)
    head: TaskHead = struct.field(pytree_node=False)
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
    ) -> "TaskModel":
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
        """Each partition's code for these examples. In training, a key picks the draw."""
        draw = 0 if key is None else jax.random.key_data(key)[0]
        return [code_samples.pick(code, inputs.source, draw, examples) for code in self.codes]

    def answer(
        self, head: Tree, gathered: Array | Factors, batch: Batch, key: Array | None = None
    ) -> Tree:
        """Logits or standardised numbers [rows, outputs]. A key means that it is training."""
        rngs = None if key is None else {"dropout": key}
        return self.head.apply({"params": head}, gathered, batch, key is not None, rngs=rngs)

    def error(self, outputs: Array, inputs: RunInputs, batch: Batch, train: bool) -> Array:
        """The mean loss. Outside training it is taken after temperature scaling."""
        y = self.y[inputs.task, batch.rows]
        if train:
            return batch.per_row(targets.loss(outputs, y))
        return targets.calibrated_loss(outputs, y)


class CeilingObjective(struct.PyTreeNode):
    """The model with no bottleneck. The weights of each path are those of its encoder.

    Attributes:
        skipped: A path that is closed in every run, and so need not be computed.
    """

    model: TaskModel
    skipped: int | None = struct.field(pytree_node=False, default=None)

    @property
    def validation(self) -> Tree:
        return self.model.batcher.validation

    def initial(self, run: Run) -> Params:
        model = self.model
        keys = jax.random.split(runs.key(run.seed, stream_for("read")), len(model.bottlenecks) + 1)
        batch = model.batcher.plain(run.frozen.task, self.validation[:1])
        inputs = model.batch_of(run.frozen, batch.examples)
        encoders = map(Bottleneck.initial, model.bottlenecks, keys, inputs)
        gathered = jnp.zeros((len(batch.examples), len(model.bottlenecks), FEATURES))
        return Params(tuple(encoders), networks.initialise(model.head, keys[-1], gathered, batch))

    def gathered(
        self,
        params: Params,
        run: Run,
        batch: Batch,
        key: Array | None = None,
        replaced: Mapping[int, Array] | None = None,
    ) -> Array:
        """The head's input, with `replaced` codes for the partitions at those places."""
        inputs = self.model.batch_of(run.frozen, batch.examples, key)
        for place, code in (replaced or {}).items():
            inputs[place] = code
        paths = zip(self.model.bottlenecks, params.bottlenecks, inputs, strict=True)
        features = [bottleneck.features(own, code, key) for bottleneck, own, code in paths]
        if self.skipped is not None:
            features[self.skipped] = jnp.zeros_like(features[self.skipped])
        return run.frozen.gather(features)

    def _answer(self, params: Params, run: Run, batch: Batch, key: Array | None = None) -> Array:
        return self.model.answer(params.head, self.gathered(params, run, batch, key), batch, key)

    def loss(
        self, params: Params, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        batch = self.model.batcher.packed(run.frozen.task, rows)
        outputs = self._answer(params, run, batch, key)
        return self.model.error(outputs, run.frozen, batch, train=True), jnp.zeros(())

    def outputs(self, trained: tuple[Params, Run], rows: Array) -> Array:
        """The head's outputs for validation or test rows."""
        batcher = self.model.batcher
        batch = batcher.shared(trained[1].frozen.task, rows, batcher.test_listing)
        return self._answer(*trained, batch)

    def validate(self, params: Params, run: Run) -> Array:
        batch = self.model.batcher.validating(run.frozen.task)
        return self.model.error(self._answer(params, run, batch), run.frozen, batch, train=False)

    def sensitivity(self, trained: tuple[Params, Run], rows: Array) -> tuple[Array, Array, Array]:
        """Each slot's features, a gradient with respect to them, and whether the slot is real.

        The gradient is that of a random projection of the prediction.
        """
        params, run = trained
        batch = self.model.batcher.plain(run.frozen.task, rows)
        shape = len(rows), self.model.head.outputs
        projection = jax.random.rademacher(runs.key(run.seed, rows[0]), shape, jnp.float32)

        def projected(gathered: Array) -> Array:
            outputs = self.model.answer(params.head, gathered, batch)
            predictions = outputs if self.model.y.ndim == 3 else jax.nn.softmax(outputs)
            return jnp.sum(projection * predictions)

        gathered = self.gathered(params, run, batch)
        found = gathered, jax.grad(projected)(gathered), batch.shown > 0
        return jax.tree.map(lambda each: each.reshape(len(rows), -1, *each.shape[1:]), found)


class Emitted(NamedTuple):
    """Some examples' finished codes and their stats, with one entry for each bottleneck."""

    codes: tuple[Tree, ...]
    stats: tuple[Tree, ...]


class BottleneckObjective(struct.PyTreeNode):
    """The variational information bottleneck on each partition (Alemi et al. 2017).

    The loss is the head's error + γ Σᵢ penalty(codeᵢ). That is Eq. 7 of He and Toyoizumi (2023),
    whose γ / (n + 1) is our γ. The rates are unique only if the partitions are independent.

    Attributes:
        streams: The random stream of each bottleneck's finished code.
    """

    model: TaskModel
    streams: Tree

    def loss(
        self, params: Params, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        model, inputs = self.model, run.frozen
        batch = model.batcher.packed(inputs.task, rows)
        x = model.batch_of(inputs, batch.examples, key)
        keys = jax.random.split(key, len(x))
        sampled = [
            bottleneck.sample(params.bottlenecks[i], inputs.merged[i], x[i], keys[i], progress)
            for i, bottleneck in enumerate(model.bottlenecks)
        ]
        codes, penalties = zip(*sampled, strict=True)
        gathered: Array | Factors
        if model.head.folds and not model.any_category:
            gathered = inputs.factor(codes, [own.table for own in params.bottlenecks])
        else:
            paths = zip(model.bottlenecks, params.bottlenecks, codes, strict=True)
            gathered = inputs.gather([path.delivered(own, code) for path, own, code in paths])
        outputs = model.answer(params.head, gathered, batch, key)
        rate = batch.per_example(jnp.stack(penalties).sum(axis=0))
        return model.error(outputs, inputs, batch, train=True), rate

    def emit(self, trained: tuple[Params, Run], examples: Array) -> Emitted:
        (params, run), model = trained, self.model
        inputs = model.batch_of(run.frozen, examples)
        emitted = [
            bottleneck.emit(
                params.bottlenecks[i],
                run.frozen.merged[i],
                inputs[i],
                runs.row_keys(run.seed, self.streams[i], examples),
            )
            for i, bottleneck in enumerate(model.bottlenecks)
        ]
        return Emitted(*zip(*emitted, strict=True))

    def gathered(self, params: Params, run: Run, codes: Sequence[Array]) -> Array:
        """The head's input, from finished codes."""
        paths = zip(self.model.bottlenecks, params.bottlenecks, codes, strict=True)
        return run.frozen.gather([path.received(own, code) for path, own, code in paths])

    def validate(self, params: Params, run: Run) -> Array:
        model = self.model
        batch = model.batcher.validating(run.frozen.task)
        codes, stats = self.emit((params, run), batch.examples)
        outputs = model.answer(params.head, self.gathered(params, run, codes), batch)
        loss = model.error(outputs, run.frozen, batch, train=False)
        for bottleneck, own, code, stat in zip(
            model.bottlenecks, params.bottlenecks, codes, stats, strict=True
        ):
            loss += run.gamma * bottleneck.rate(own, code, stat, batch.per_example)
        return loss

    def outputs(self, trained: tuple[Params, Run], rows: Array) -> Array:
        """The head's outputs for validation or test rows."""
        batcher = self.model.batcher
        batch = batcher.shared(trained[1].frozen.task, rows, batcher.test_listing)
        gathered = self.gathered(*trained, self.emit(trained, batch.examples).codes)
        return self.model.answer(trained[0].head, gathered, batch)
