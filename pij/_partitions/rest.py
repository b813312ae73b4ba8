"""Splitting off "else": what the named partitions leave of x (He and Toyoizumi, Sec. 4.2)."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import numpy as np
from flax import struct

from pij import networks
from pij._base import checks as options
from pij._base import pca as components
from pij._engine import devices, runs
from pij._engine.runs import Tree
from pij._engine.train_loop import Run, Schedule, train
from pij._inputs import examples as example_inputs
from pij._inputs.examples import Examples, Rows
from pij._inputs.fields import Field
from pij._inputs.holdout import TRAIN, VALIDATION
from pij._inputs.view import View, join, shuffled, spread_over
from pij._partitions import code_samples as samples
from pij._partitions import knowledge
from pij._partitions.adversary import WEIGHT
from pij._partitions.autoencoder import COMPONENTS, Autoencoder, Frame, Side, Splitting, fit_frame
from pij._partitions.given import Given
from pij._partitions.knowledge import ELSE, Codes, Knowledge, Partition
from pij.channels import Categorical, Channel, Gaussian

MAX_CONTEXT = 4096
_DEFAULT_UNITS = 32
_VALIDATION_ROWS = 2048


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The user's choices for a split. A later split of the same knowledge follows them."""

    gamma: float | None = None
    steps: int | None = None
    channel: Channel | None = None
    network: nn.Module | None = None
    decoder: nn.Module | None = None
    learning_rate: float | None = None
    adversary: float | None = None
    conditional: bool = True

    def __post_init__(self) -> None:
        options.check_weight("gamma", self.gamma)
        options.check_weight("adversary", self.adversary)
        options.check_steps(self.steps)
        options.check_learning_rate(self.learning_rate)
        options.check_channel(self.channel)
        networks.check_module("network", self.network)
        networks.check_module("decoder", self.decoder)


class Rest(struct.PyTreeNode):
    """The code "else", with the decoder that rebuilds x from it and the named codes.

    Attributes:
        gamma: The weight that its rate had, shape [seeds].
    """

    recipe: Recipe = struct.field(pytree_node=False)
    channel: Channel = struct.field(pytree_node=False)
    seed: np.ndarray
    gamma: np.ndarray
    view: View
    context: View
    frame: Frame
    params: Tree

    @property
    def space(self) -> Field:
        return code_space(ELSE, self.channel)

    @property
    def noisy(self) -> bool:
        return True

    def encode(self, examples: Examples, earlier: Codes, draw: int) -> np.ndarray:
        view = runs.take(self.view, 0)
        view.check_units(examples.values)
        x = view.standardise(examples.values)
        mine = self.params, self.sides(earlier), self.seed
        code = runs.map_rows(
            Splitting.encode, self.splitting(x, draw), mine, np.arange(examples.size)
        )
        return code.argmax(axis=-1).astype(np.int32) if self.space.categories else code

    def rebuild(self, codes: Codes) -> np.ndarray:
        """Standardised x [seeds, n, width] from all the codes."""
        code = codes[ELSE]
        if self.space.categories:
            code = np.eye(self.channel.width)[code]
        code = np.broadcast_to(code.astype(np.float32), (len(self.seed), *code.shape[1:]))
        mine = self.params, self.sides(codes), code
        return runs.map_rows(Splitting.decode, self.splitting(()), mine, np.arange(code.shape[1]))

    def splitting(self, x: tuple[np.ndarray, ...], purpose: int | str = 0) -> Splitting:
        recipe = self.recipe
        weight = WEIGHT if recipe.adversary is None else float(recipe.adversary)
        weight *= recipe.conditional
        model = Autoencoder(self.channel, self.view.shape, recipe.network, recipe.decoder, weight)
        stream = knowledge.stream(ELSE, [field.name for field in self.context.fields], purpose)
        return Splitting(
            model, self.view.widths, self.context.widths, recipe.conditional, x, stream
        )

    def sides(self, codes: Codes, with_draws: bool = False) -> Side:
        if not with_draws:
            codes = {name: code[:, None] for name, code in codes.items()}
        contexts = [
            runs.take(self.context, index).standardise(knowledge.of_seed(codes, index))
            for index in range(len(self.seed))
        ]
        return Side(self.frame, runs.stack(contexts))


def code_space(name: str, channel: Channel) -> Field:
    """What comes out of a channel."""
    if isinstance(channel, Categorical):
        return Field(name, (), tuple(range(channel.width)))
    return Field(name, (channel.width,))


def split(
    known: Knowledge,
    x: Any,
    *,
    gamma: float | None = None,
    adversary: float | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    channel: Channel | None = None,
    network: nn.Module | None = None,
    decoder: nn.Module | None = None,
    conditional: bool = True,
    kinds: Mapping[str, str] | None = None,
    groups: Any = None,
    test: Any = None,
    mask: Any = None,
) -> Knowledge:
    """Adds the partition "else": the least that the others need beside them to rebuild `x`.

    Fields of `x` that are partitions themselves are left out. An earlier "else" is replaced.

    Args:
        known: At least one named partition.
        x: An array [n, ...], or a mapping of named arrays.
        gamma: Weight of the rate against the share of x's variance that is lost. Lower keeps more
            of x and leaks more. The default is set from the spectrum of x.
        adversary: The extra price of a leaked nat, in units of `gamma`. The default is 6, and 0
            gives the paper's loss.
        steps: Training steps.
        learning_rate: Its peak. The default, 0.005, is too high for deep networks of your own.
        channel: The code. The default is Gaussian, with up to 32 units.
        network: A Flax module from a batch of standardised x to features.
        decoder: A Flax module from features [batch, 256] to standardised x.
        conditional: False hides the named codes from the auto-encoder, so that "else" holds them
            too. That is the control for the split itself (Sec. 8.7).
        kinds: "categorical", "continuous" or "pixels" for any field, in place of a guess.
        groups: A label for each row. Rows that share one are all trained on or all held out.
        test: A boolean mask of the test rows.
        mask: For sets of objects, which slots of [n, objects, ...] are real.
    """
    knowledge.check(known, "split")
    recipe = Recipe(
        gamma, steps, channel, network, decoder, learning_rate, adversary, bool(conditional)
    )
    examples = example_inputs.read(x, known._fields, kinds, mask)
    for field in examples.fields.values():
        if field.doubt and field not in known._fields:
            warnings.warn(field.doubt, stacklevel=2)
    rows = example_inputs.divide(examples, known._history, groups, test)
    return extend(known, None, examples, rows, recipe)


def extend(
    known: Knowledge,
    partition: Partition | None,
    examples: Examples,
    rows: Rows,
    recipe: Recipe | None = None,
) -> Knowledge:
    """`known` after a step that trained on these rows, with any new partition and a fitting else.

    Given a recipe, or with an "else" already there, it splits.
    """
    partitions = knowledge.named(known) + (() if partition is None else (partition,))
    if recipe is None and ELSE in known.names:
        recipe = known.partitions[ELSE].recipe
    if recipe is not None:
        rest = _train_rest(known.seeds, partitions, examples, rows.per_example(examples), recipe)
        partitions += (rest,)
    history = example_inputs.remember(known._history, examples, rows)
    return Knowledge(known.seeds, partitions, tuple(examples.fields.values()), history)


def _train_rest(
    seeds: tuple[int, ...],
    partitions: tuple[Partition, ...],
    examples: Examples,
    rows: Rows,
    recipe: Recipe,
) -> Rest:
    given = {partition.space.name for partition in partitions if isinstance(partition, Given)}
    fields = [field for name, field in examples.fields.items() if name not in given]
    if not fields:
        raise ValueError("Every field of x is a partition already, so nothing is left to split.")
    spaces = [partition.space for partition in partitions]
    context_width = sum(space.width for space in spaces)
    if context_width > MAX_CONTEXT:
        raise ValueError(
            f"The named partitions have {context_width:,} categories and columns between them; "
            f"a split takes at most {MAX_CONTEXT:,}."
        )

    training = rows.of(TRAIN)
    view = View.fit(fields, examples.values, training)
    x = view.standardise(examples.values)
    codes = samples.draw(partitions, examples)
    sample = components.rows_to_fit(training, sum(view.widths) + context_width)
    x_sample = join(view.widths, x, sample)
    contexts, frames = [], []
    for index in range(len(seeds)):
        mine = runs.take(knowledge.of_seed(codes, index), 0)
        context = View.fit(spaces, mine, training)
        contexts.append(context)
        shown = join(context.widths, context.standardise(mine), sample)
        frames.append(fit_frame(x_sample, shown if recipe.conditional else 0 * shown))

    frame = runs.stack(frames)
    rest = Rest(
        recipe=recipe,
        channel=recipe.channel or Gaussian(min(sum(view.widths), _DEFAULT_UNITS)),
        seed=np.array(seeds, np.int32),
        gamma=frame.gamma if recipe.gamma is None else np.full_like(frame.gamma, recipe.gamma),
        view=runs.repeat(view, len(seeds)),
        context=runs.stack(contexts),
        frame=frame,
        params=None,
    )
    validation = shuffled(spread_over(rows.of(VALIDATION), _VALIDATION_ROWS))
    splitting = devices.replicate(rest.splitting(x, "train").replace(validation=validation))
    run = Run(rest.seed, rest.gamma, rest.sides(codes, with_draws=True))
    least = 6000 if sum(view.widths) > COMPONENTS else 3000
    steps = recipe.steps or int(np.clip(len(training) // 5, least, 2 * least))
    decay = 0.1 * min(5000 / len(training), 1.0)
    rate = recipe.learning_rate or 5e-3
    schedule = Schedule(steps, learning_rate=rate, weight_decay=decay, warm_up=0.02)
    initial = runs.map_runs(Splitting.initial, splitting, run)
    return rest.replace(params=train(splitting, initial, run, training, schedule, "split").params)
