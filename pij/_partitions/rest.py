"""Splits off "else", and promotes what a task drew from it (He and Toyoizumi 2023, Sec. 4.2)."""

import dataclasses
import math
from collections.abc import Callable

import flax.linen as nn
import numpy as np
from flax import struct
from jax import Array

from pij import networks
from pij._base import checks, constants
from pij._base.sampling import shuffled, spread_over
from pij._base.seeds import stream_for
from pij._base.types import ELSE, AnyArray, Tree
from pij._engine import devices, runs
from pij._engine.feeding import Matrix
from pij._engine.train_loop import Run, Schedule, train
from pij._inputs import examples as example_inputs
from pij._inputs.examples import Examples, Rows
from pij._inputs.fields import Field
from pij._inputs.holdout import TRAIN, VALIDATION
from pij._inputs.view import View, join
from pij._partitions import code_samples, knowledge
from pij._partitions.autoencoder import Autoencoder, Frame, Side, Splitting, fit_frame
from pij._partitions.bottleneck import Bottleneck, BottleneckParams
from pij._partitions.knowledge import Codes, Given, Knowledge, Partition
from pij._stats import pca
from pij.channels import Categorical, Channel, Gaussian, check_channel

MAX_CONTEXT = MAX_HIDDEN = 4096
_DEFAULT_UNITS = 32  # More than the budget of nats can fill, so that γ sets the size of the code.
_VALIDATION_ROWS = 2048
_REBUILT_VALUES = 20_000_000

# From a seed's place, standardised x [n, width] and its rows to the directions [width, count] that
# a task needs.
Needed = Callable[[int, np.ndarray, np.ndarray], np.ndarray]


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
    hidden: int | None = None

    def __post_init__(self) -> None:
        checks.check_weight("gamma", self.gamma)
        checks.check_weight("adversary", self.adversary)
        if self.hidden is not None:
            checks.check_whole("hidden", self.hidden, 1, MAX_HIDDEN)
        checks.check_steps(self.steps)
        checks.check_learning_rate(self.learning_rate)
        check_channel(self.channel)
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

    noisy = True

    @property
    def space(self) -> Field:
        return code_space(ELSE, self.channel)

    def encode(self, examples: Examples, earlier: Codes, draw: int) -> np.ndarray:
        view = runs.take(self.view, 0)
        view.check_units(examples.values)
        x = view.placed(examples)
        run = self.params, self.sides(earlier), self.seed
        rows, block = np.arange(examples.size), runs.block_for(sum(view.widths))
        code = runs.map_rows(Splitting.encode, self.splitting(x, draw), run, rows, block)
        return code.argmax(axis=-1).astype(np.int32) if self.space.categories else code

    def source(self, examples: Examples) -> Matrix:
        """The standardised x that it was split from, [n, width]."""
        return runs.take(self.view, 0).whole(examples.values)

    def rebuild(self, codes: Codes) -> np.ndarray:
        """Standardised x [seeds, n, width] from all the codes."""
        code = codes[ELSE]
        if self.space.categories:
            code = np.eye(self.channel.width)[code]
        code = np.broadcast_to(code.astype(np.float32), (len(self.seed), *code.shape[1:]))
        run = self.params, self.sides(codes), code
        rows, block = np.arange(code.shape[1]), runs.block_for(sum(self.view.widths))
        return runs.map_rows(Splitting.decode, self.splitting(()), run, rows, block)

    def splitting(self, x: tuple[Tree, ...], purpose: int | str = 0) -> Splitting:
        recipe = self.recipe
        weight = constants.ADVERSARY_WEIGHT if recipe.adversary is None else float(recipe.adversary)
        weight *= recipe.conditional
        hidden = 256 if math.prod(self.view.shape) > constants.SPLIT_COMPONENTS else 128
        hidden = int(recipe.hidden or hidden)
        model = Autoencoder(
            self.channel, self.view.shape, recipe.network, recipe.decoder, weight, hidden
        )
        stream = stream_for(ELSE, [field.name for field in self.context.fields], purpose)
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
    """The `Field` that describes a channel's output."""
    if isinstance(channel, Categorical):
        return Field(name, (), tuple(range(channel.width)))
    return Field(name, (channel.width,))


def extend(
    known: Knowledge,
    partition: Partition | None,
    examples: Examples,
    rows: Rows,
    recipe: Recipe | None = None,
    needed: Needed | None = None,
) -> Knowledge:
    """Adds any new partition to `known`, and records that these rows were trained on.

    Given a recipe, or with an "else" already there, it splits.
    """
    partitions = knowledge.named(known) + (() if partition is None else (partition,))
    if recipe is None and ELSE in known.names:
        recipe = known.partitions[ELSE].recipe
    if recipe is not None:
        each = rows.per_example(examples)
        partitions += (_train_rest(known.seeds, partitions, examples, each, recipe, needed),)
    history = example_inputs.remember(known._history, examples, rows)
    return Knowledge(known.seeds, partitions, tuple(examples.fields.values()), history)


def split_again(
    known: Knowledge, examples: Examples, rows: Rows, recipe: Recipe, needed: Needed | None = None
) -> Rest:
    """Another "else" that takes its inputs as this one does, so their seeds can be exchanged."""
    each, rest = rows.per_example(examples), known.partitions[ELSE]
    again = _train_rest(known.seeds, knowledge.named(known), examples, each, recipe, needed, rest)
    return again.replace(recipe=rest.recipe)


def _train_rest(
    seeds: tuple[int, ...],
    partitions: tuple[Partition, ...],
    examples: Examples,
    rows: Rows,
    recipe: Recipe,
    needed: Needed | None,
    like: Rest | None = None,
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
    view = runs.take(like.view, 0) if like else View.fit(fields, examples.values, training)
    x = view.placed(examples)
    codes = code_samples.draw(partitions, examples)
    sample = pca.rows_to_fit(training, sum(view.widths) + context_width)
    x_sample = view.matrix(examples.values, sample)
    contexts, frames = [], []
    for index in range(len(seeds)):
        first_draw = runs.take(knowledge.of_seed(codes, index), 0)
        context = runs.take(like.context, index) if like else View.fit(spaces, first_draw, training)
        contexts.append(context)
        shown = join(context.widths, context.standardise(first_draw), sample)
        kept = needed(index, x_sample, sample) if needed else None
        frames.append(fit_frame(x_sample, shown if recipe.conditional else 0 * shown, kept))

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
    least = 6000 if sum(view.widths) > constants.SPLIT_COMPONENTS else 3000
    steps = recipe.steps or int(np.clip(len(training) // 5, least, 2 * least))
    # Few rows are learned by heart without decay, and many need none.
    decay = 0.1 * min(5000 / len(training), 1.0)
    rate = recipe.learning_rate or 5e-3
    schedule = Schedule(steps, learning_rate=rate, weight_decay=decay, warm_up=0.02)
    initial = runs.map_runs(Splitting.initial, splitting, run)
    return rest.replace(params=train(splitting, initial, run, training, schedule, "split").params)


def retention(
    known: Knowledge, examples: Examples, tested: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The share of x's variance that the codes rebuild, and the mean squared error, on `tested`."""
    rest = known.partitions[ELSE]
    view = runs.take(rest.view, 0)
    tested = spread_over(tested, max(_REBUILT_VALUES // sum(view.widths), 200))
    values = {name: array[tested] for name, array in examples.values.items()}
    x = view.matrix(values, slice(None))
    codes = knowledge.draw_codes(known._partitions, Examples(examples.fields, values, None))
    errors = np.mean((rest.rebuild(codes) - x) ** 2, axis=1, dtype=np.float64)
    kept = 1 - errors.sum(axis=1) / max(x.var(axis=0, dtype=np.float64).sum(), 1e-12)
    parts = np.split(errors, np.cumsum(view.widths)[:-1], axis=1)
    squares = [part * s.scale**2 for part, s in zip(parts, view.scalings, strict=True) if s]
    return kept, np.concatenate(squares, axis=1).mean(axis=1) if squares else None


def with_rest(known: Knowledge, rest: Rest | None, seeds: tuple[int, ...]) -> Knowledge:
    """`known` for these seeds with `rest` as its "else", or unchanged if `rest` is None."""
    if rest is None:
        return known
    known = knowledge.for_seeds(known, seeds)
    return known.replace(_partitions=(*knowledge.named(known), rest))


class ConceptEncoder(struct.PyTreeNode):
    """The encoder through which a reading drew on "else".

    Attributes:
        open: 0 for a seed that drew nothing, and 1 otherwise.
        labels: The number that each symbol goes by; None if the code is not discrete.
    """

    bottleneck: Bottleneck = struct.field(pytree_node=False)
    stream: int = struct.field(pytree_node=False)
    seed: Array
    params: BottleneckParams
    merged: Array
    open: Array
    labels: AnyArray | None


def _emit(stream: Array, run: tuple[ConceptEncoder, Array], rows: Array) -> Array:
    concept, source = run
    keys = runs.row_keys(concept.seed, stream, rows)
    code, _ = concept.bottleneck.emit(concept.params, concept.merged, source[rows], keys)
    code = code * concept.open.astype(code.dtype)
    return code if concept.labels is None else concept.labels[code]


class Promoted(struct.PyTreeNode):
    """A concept, with the "else" that it was drawn from."""

    name: str = struct.field(pytree_node=False)
    source: Rest
    concept: ConceptEncoder

    noisy = True

    @property
    def space(self) -> Field:
        return code_space(self.name, self.concept.bottleneck.channel)

    def encode(self, examples: Examples, earlier: Codes, draw: int) -> np.ndarray:
        run = self.concept, self.source.encode(examples, earlier, draw)
        stream = np.uint32((self.concept.stream + draw) % 2**32)
        return runs.map_rows(_emit, stream, run, np.arange(examples.size))
