"""A partition that is a network's prediction from x (He and Toyoizumi 2023, Sec. 4.2)."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij import networks
from pij._base.seeds import stream_for
from pij._base.types import AnyArray, Tree
from pij._engine import devices, runs
from pij._engine.train_loop import Run, Schedule, train
from pij._inputs import targets
from pij._inputs.examples import Examples, Rows
from pij._inputs.fields import Field
from pij._inputs.holdout import TEST, TRAIN, VALIDATION
from pij._inputs.scaling import Scaling
from pij._inputs.targets import Target
from pij._inputs.view import View, join
from pij._partitions.knowledge import Codes
from pij.channels import categorical

_PASSES = 25  # Epochs. The best weights are kept, so too many cost only time.
_WIDE = 256  # Inputs this wide are redundant enough for dropout to help.


class _Learning(struct.PyTreeNode):
    """Predicts a target from x. Only training needs the last three arrays."""

    model: networks.Features = struct.field(pytree_node=False)
    widths: tuple[int, ...] = struct.field(pytree_node=False)
    shape: tuple[int, ...] = struct.field(pytree_node=False)
    x: tuple[AnyArray, ...]
    y: Tree = None
    validation: Tree = None
    guess: Tree = None

    def _batch(self, rows: Array) -> Array:
        return join(self.widths, self.x, rows).reshape(len(rows), *self.shape)

    def initial(self, run: Run) -> Tree:
        key = runs.key(run.seed, run.frozen)
        return networks.initialise(self.model, key, self._batch(self.validation[:1]))

    def outputs(self, params: Tree, rows: Array) -> Tree:
        return self.model.apply({"params": params}, self._batch(rows))

    def loss(
        self, params: Tree, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        outputs: Tree = self.model.apply(
            {"params": params}, self._batch(rows), train=True, rngs={"dropout": key}
        )
        # A number is the mean of a Gaussian channel, whose best variance has a closed form.
        rate = (
            outputs**2 / 2 if self.y.ndim == 2 else categorical.rate(outputs, jnp.log(self.guess))
        )
        return targets.loss(outputs, self.y[rows]).mean(), rate.mean()

    def validate(self, params: Tree, run: Run) -> Array:
        outputs = self.outputs(params, self.validation)
        loss = targets.calibrated_loss(outputs, self.y[self.validation])
        return loss + run.gamma * jnp.mean(outputs**2) / 2 if self.y.ndim == 2 else loss


class Learned(struct.PyTreeNode):
    """The predicted class, or the predicted numbers in the target's units.

    Attributes:
        score: Accuracy or R² of the code on the test rows, shape [seeds].
    """

    space: Field = struct.field(pytree_node=False)
    network: nn.Module = struct.field(pytree_node=False)
    gamma: float = struct.field(pytree_node=False)
    seed: np.ndarray
    view: View
    params: Tree
    scaling: Scaling | None
    score: np.ndarray

    @property
    def noisy(self) -> bool:
        return self.scaling is not None and self.gamma > 0

    def encode(self, examples: Examples, earlier: Codes, draw: int) -> np.ndarray:
        view = runs.take(self.view, 0)
        view.check_units(examples.values)
        learning = _learning(self.network, self.space, view, examples)
        outputs = _outputs(learning, self.params, np.arange(examples.size))
        if self.scaling is None:
            return outputs.argmax(axis=-1).astype(np.int32)
        if self.noisy:
            stream = int(stream_for("code", self.space.name, draw))
            noise = [
                np.random.RandomState([s, stream]).randn(*outputs.shape[1:]) for s in self.seed
            ]
            outputs = outputs + np.sqrt(self.gamma / (1 + self.gamma)) * np.stack(noise)
        return runs.take(self.scaling, 0).undo(outputs)


def _outputs(learning: _Learning, params: Tree, rows: np.ndarray) -> np.ndarray:
    block = runs.block_for(sum(learning.widths))
    return runs.map_rows(_Learning.outputs, learning, params, rows, block)


def _learning(network: nn.Module, space: Field, view: View, examples: Examples) -> _Learning:
    model = networks.Features(network, space.width)
    return _Learning(model, view.widths, view.shape, view.placed(examples))


def fit(
    name: str,
    fields: Sequence[Field],
    examples: Examples,
    rows: Rows,
    target: Target,
    seeds: tuple[int, ...],
    *,
    gamma: float,
    steps: int | None,
    learning_rate: float | None,
    network: nn.Module | None,
) -> Learned:
    """Trains a network for each seed to predict the target from those fields of the examples."""
    training, tested, count = rows.of(TRAIN), rows.of(TEST), len(seeds)
    view = View.fit(fields, examples.values, training)
    if network is None:
        network = networks.MLP(dropout=0.2 * (target.categorical and sum(view.widths) >= _WIDE))
    space = dataclasses.replace(target.field, name=name, doubt=None, pixels=False)
    learning = _learning(network, space, view, examples).replace(
        y=target.values, validation=rows.of(VALIDATION), guess=target.constant_guess(training)
    )
    learning = devices.replicate(learning)
    seed = np.array(seeds, np.int32)
    run = Run(seed, np.full(count, gamma), np.full(count, stream_for("learn", name)))
    steps = steps or int(np.clip(_PASSES * len(training) // Schedule.batch, 1500, 12_000))
    schedule = Schedule(steps, learning_rate=learning_rate or 2e-3, weight_decay=0.05, warm_up=0.05)
    initial = runs.map_runs(_Learning.initial, learning, run)
    params = train(learning, initial, run, training, schedule, f"learn {name}").params
    predictions = target.predictions(_outputs(learning, params, tested))
    score = target.credits(predictions, tested).mean(axis=-1)
    view, scaling = runs.repeat((view, target.scaling), count)
    return Learned(space, network, gamma, seed, view, params, scaling, score)
