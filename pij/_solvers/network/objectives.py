"""The model's two losses: with no bottleneck, which gives the ceiling, and with bottlenecks.

Both use the same feature networks and head, so the second can start from the weights of the first.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from pij import networks
from pij._base.seeds import stream_for
from pij._base.types import Tree
from pij._engine import runs
from pij._engine.train_loop import Run
from pij._partitions.bottleneck import FEATURES, Bottleneck
from pij._solvers.network.batching import Batch
from pij._solvers.network.model import Factors, Model, Params


class CeilingObjective(struct.PyTreeNode):
    """The model with no bottleneck. The weights of each path are those of its encoder.

    Attributes:
        skipped: A path that is closed in every run, and so need not be computed.
    """

    model: Model
    skipped: int | None = struct.field(pytree_node=False, default=None)

    @property
    def validation(self) -> Tree:
        return self.model.batcher.validation

    def initial(self, run: Run) -> Params:
        model = self.model
        keys = jax.random.split(runs.key(run.seed, stream_for("read")), len(model.bottlenecks) + 1)
        batch = model.batcher.plain(run.frozen.task, self.validation[:1])
        encoders = map(
            Bottleneck.initial, model.bottlenecks, keys, model.batch_of(run.frozen, batch.examples)
        )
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
        """For validation or test rows."""
        batcher = self.model.batcher
        return self._answer(*trained, batcher.shared(trained[1].frozen.task, rows, batcher.tested))

    def validate(self, params: Params, run: Run) -> Array:
        batch = self.model.batcher.validating(run.frozen.task)
        return self.model.error(self._answer(params, run, batch), run.frozen, batch, train=False)

    def sensitivity(self, trained: tuple[Params, Run], rows: Array) -> tuple[Array, Array, Array]:
        """For each slot of each row: its features, the gradient in them of a random projection of
        the prediction, and whether it is real."""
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
    """The model with a bottleneck on each partition (He and Toyoizumi, Eq. 7).

    Attributes:
        streams: For each bottleneck, what sets the noise of its finished code apart.
    """

    model: Model
    streams: Tree

    def loss(
        self, params: Params, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        model, inputs = self.model, run.frozen
        batch = model.batcher.packed(inputs.task, rows)
        x = model.batch_of(inputs, batch.examples, key)
        keys = jax.random.split(key, len(x))
        codes, penalties = zip(
            *(
                bottleneck.sample(params.bottlenecks[i], inputs.merged[i], x[i], keys[i], progress)
                for i, bottleneck in enumerate(model.bottlenecks)
            ),
            strict=True,
        )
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
        return run.frozen.gather(
            [bottleneck.received(own, code) for bottleneck, own, code in paths]
        )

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
        """For validation or test rows."""
        batch = self.model.batcher.shared(trained[1].frozen.task, rows, self.model.batcher.tested)
        gathered = self.gathered(*trained, self.emit(trained, batch.examples).codes)
        return self.model.answer(trained[0].head, gathered, batch)
