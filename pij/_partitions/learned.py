"""Learning a task's partition from x (He and Toyoizumi, Sec. 4.2)."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij import networks
from pij._base import checks as options
from pij._engine import devices, runs
from pij._engine.runs import Tree
from pij._engine.train_loop import Run, Schedule, train
from pij._inputs import examples as example_inputs
from pij._inputs import targets
from pij._inputs.examples import TARGET, Examples
from pij._inputs.fields import Field, as_array
from pij._inputs.holdout import TEST, TRAIN, VALIDATION
from pij._inputs.scaling import Scaling
from pij._inputs.view import View, join
from pij._partitions import knowledge
from pij._partitions.knowledge import Codes, Knowledge
from pij._partitions.rest import extend
from pij.channels import categorical

_WIDE = 256  # Inputs this wide are redundant enough for dropout to help.


class _Task(struct.PyTreeNode):
    """Predicts a target from x. Only training needs the last three arrays."""

    model: networks.Features = struct.field(pytree_node=False)
    widths: tuple[int, ...] = struct.field(pytree_node=False)
    shape: tuple[int, ...] = struct.field(pytree_node=False)
    x: tuple[Any, ...]
    y: Any = None
    validation: Any = None
    guess: Any = None

    def _batch(self, rows: Array) -> Array:
        return join(self.widths, self.x, rows).reshape(len(rows), *self.shape)

    def initial(self, run: Run) -> Tree:
        key = runs.key(run.seed, run.frozen)
        return networks.initialise(self.model, key, self._batch(self.validation[:1]))

    def outputs(self, params: Tree, rows: Array) -> Any:
        return self.model.apply({"params": params}, self._batch(rows))

    def loss(
        self, params: Tree, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        outputs: Any = self.model.apply(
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
        task = _task(self.network, self.space, view, examples)
        outputs = runs.map_rows(_Task.outputs, task, self.params, np.arange(examples.size))
        if self.scaling is None:
            return outputs.argmax(axis=-1).astype(np.int32)
        if self.noisy:
            stream = int(knowledge.stream("code", self.space.name, draw))
            noise = [
                np.random.RandomState([s, stream]).randn(*outputs.shape[1:]) for s in self.seed
            ]
            outputs = outputs + np.sqrt(self.gamma / (1 + self.gamma)) * np.stack(noise)
        return runs.take(self.scaling, 0).undo(outputs)


def _task(network: nn.Module, space: Field, view: View, examples: Examples) -> _Task:
    model = networks.Features(network, space.width)
    return _Task(model, view.widths, view.shape, view.standardise(examples.values))


def learn(
    known: Knowledge,
    name: str,
    x: Any,
    y: Any,
    *,
    gamma: float = 0.0,
    steps: int | None = None,
    learning_rate: float | None = None,
    network: nn.Module | None = None,
    fields: Sequence[str] | None = None,
    kinds: Mapping[str, str] | None = None,
    groups: Any = None,
    test: Any = None,
    mask: Any = None,
) -> Knowledge:
    """Learns to predict `y` from `x`, and freezes the prediction as a partition.

    The code is the predicted class or value and nothing more, so it holds as little else about x
    as it can. If `known` has an "else", that is split again.

    Args:
        known: The partitions so far.
        name: Of the new partition.
        x: An array [n, ...], or a mapping of named arrays.
        y: Classes [n], or numbers [n, ...].
        gamma: Weight of the code's rate. For numbers it adds Gaussian noise, with γ / (1 + γ) of
            the target's variance.
        steps: Training steps. The default is about 25 passes over the rows.
        learning_rate: Its peak. The default is 0.002.
        network: A Flax module from a batch of standardised x to features.
        fields: The fields of a mapping to learn from. The default is all of them.
        kinds: "categorical", "continuous" or "pixels" for any field, or for "target".
        groups: A label for each row. Rows that share one are all trained on or all held out.
        test: A boolean mask of the test rows.
        mask: For sets of objects, which slots of [n, objects, ...] are real, in `x` and `y`.
    """
    knowledge.check(known, "learn", needs_partitions=False)
    knowledge.check_name(known, name)
    options.check_weight("gamma", gamma)
    options.check_steps(steps)
    options.check_learning_rate(learning_rate)
    networks.check_module("network", network)
    examples = example_inputs.read(x, known._fields, kinds, mask)
    used = _choose_fields(examples, fields)
    rows = example_inputs.divide(examples, known._history, groups, test)
    each = rows.per_example(examples)
    if mask is not None:
        y = example_inputs.real_objects(TARGET, as_array(TARGET, y), examples.mask)
    target = targets.read(y, each, kinds)
    for field in [*used, target.field]:
        if field.doubt:
            warnings.warn(field.doubt, stacklevel=2)

    training = each.of(TRAIN)
    view = View.fit(used, examples.values, training)
    if network is None:
        network = networks.MLP(dropout=0.2 * (target.categorical and sum(view.widths) >= _WIDE))
    space = dataclasses.replace(target.field, name=name, doubt=None, pixels=False)
    task = _task(network, space, view, examples).replace(
        y=target.values, validation=each.of(VALIDATION), guess=target.constant_guess(training)
    )
    task = devices.replicate(task)
    count, seed, gamma = len(known.seeds), np.array(known.seeds, np.int32), float(gamma or 0)
    run = Run(seed, np.full(count, gamma), np.full(count, knowledge.stream("learn", name)))
    steps = steps or int(np.clip(25 * len(training) // 128, 1500, 12_000))
    schedule = Schedule(steps, learning_rate=learning_rate or 2e-3, weight_decay=0.05, warm_up=0.05)
    initial = runs.map_runs(_Task.initial, task, run)
    params = train(task, initial, run, training, schedule, f"learn {name}").params

    tested = each.of(TEST)
    predictions = target.predictions(runs.map_rows(_Task.outputs, task, params, tested))
    score = target.credits(predictions, tested).mean(axis=-1)
    if score.min() <= target.chance(tested) + 0.01:
        warnings.warn(
            f"'{name}' is predicted no better than chance on the test rows ({target.metric} "
            f"{score.min():.3f}), so its partition may not hold that concept.",
            stacklevel=2,
        )
    view, scaling = runs.repeat((view, target.scaling), count)
    learned = Learned(space, network, gamma, seed, view, params, scaling, score)
    return extend(known, learned, examples, rows)


def _choose_fields(examples: Examples, names: Sequence[str] | None) -> list[Field]:
    if names is None:
        return list(examples.fields.values())
    if isinstance(names, str) or not names or not set(names) <= set(examples.fields):
        raise ValueError(f"fields= must list some of {list(examples.fields)}, not {names!r}.")
    return [examples.fields[name] for name in names]
