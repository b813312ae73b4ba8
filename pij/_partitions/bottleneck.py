"""The path from one partition to the task head: features, a channel, and features again."""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij import networks
from pij._base.types import AnyArray, Tree
from pij._engine import kernels
from pij._inputs.fields import Field
from pij.channels import Bernoulli, Categorical, Channel, bernoulli

FEATURES = 16  # From each partition. Users' heads are written for this width.
_MAX_SYMBOLS = 256
_DROPPED = 0.5  # The chance that nested dropout ends a code after each unit, at first.
# Adam moves a weight by about its learning rate in a step. So scaled, a prior keeps up with its
# bits, and it starts away from even odds, where its entropy has no slope.
_PRIOR_SPEED, _FIRST_PRIOR = 4.0, -1.0


class BottleneckParams(NamedTuple):
    """A bottleneck's weights. A `CategoryBottleneck` has only the table.

    Attributes:
        encoder: From the partition to features.
        kernel, bias: From the features to the channel's input.
        prior: The channel's prior.
        table: From the code to the features that the head sees, [width, FEATURES].
    """

    encoder: Tree
    kernel: Tree
    bias: Tree
    prior: Tree
    table: Tree


@dataclasses.dataclass(frozen=True)
class Bottleneck(abc.ABC):
    """The architecture of one partition's path to the head, without its weights.

    A discrete code has a table `merged` beside its weights, which sends each symbol to the one that
    stands for it. The table changes between rounds of training and not within them.

    Attributes:
        categories: How many the partition has; 0 if it is continuous.
        shape: The shape of one example of a continuous partition.
        network: Its feature network. Categories need none.
    """

    categories: int
    shape: tuple[int, ...]
    network: nn.Module | None
    channel: Channel

    @property
    def _encoder(self) -> nn.Module:
        if self.network is None:
            return networks.Lookup(self.categories, FEATURES)
        features = networks.Features(self.network, FEATURES)
        return networks.PerCategory(features, self.categories) if self.categories else features

    def _shaped(self, x: Array) -> Array:
        return x.reshape(len(x), *self.shape)

    def initial(self, key: Array, x: Array) -> Tree:
        """Weights for the encoder, given a batch `x` of the partition."""
        return networks.initialise(self._encoder, key, self._shaped(x))

    def features(
        self, encoder: Tree, x: Array, key: Array | None = None, then: networks.Affine | None = None
    ) -> Tree:
        """The features [n, FEATURES] of a batch of the partition. A key means training."""
        rngs = None if key is None else {"dropout": key}
        return self._encoder.apply(
            {"params": encoder}, self._shaped(x), key is not None, then, rngs=rngs
        )

    def unmerged(self, params: BottleneckParams, x: Array, key: Array | None = None) -> Array:
        """The channel's input, before any symbols are merged."""
        return self.features(params.encoder, x, key, (params.kernel, params.bias))

    def stats(
        self, params: BottleneckParams, merged: Array, x: Array, key: Array | None = None
    ) -> Array:
        """The channel's input."""
        return self.unmerged(params, x, key)

    @abc.abstractmethod
    def sample(
        self, params: BottleneckParams, merged: Array, x: Array, key: Array, progress: Array
    ) -> tuple[Array, Array]:
        """A differentiable sample of the code for training, and its rate penalty [n]."""

    def delivered(self, params: BottleneckParams, sampled: Array) -> Array:
        """Features for the head [n, FEATURES], from a code that `sample` drew."""
        return kernels.project(sampled, params.table)

    @abc.abstractmethod
    def emit(
        self, params: BottleneckParams, merged: Array, x: Array, keys: Array
    ) -> tuple[Array, Array | None]:
        """The code after training, and for a noisy code the parameters that it was drawn from."""

    @abc.abstractmethod
    def received(self, params: BottleneckParams, code: AnyArray) -> Tree:
        """Features for the head [n, FEATURES], from a finished code."""

    @abc.abstractmethod
    def rate(
        self, params: BottleneckParams, code: Array, stats: Array, mean: Callable[[Array], Array]
    ) -> Array | float:
        """The rate that γ multiplies in validation, given a `mean` over examples."""


class NoisyBottleneck(Bottleneck):
    """A Gaussian code [n, width] (He and Toyoizumi 2023, Sec. 8.3.1).

    Left alone, a code spreads one fact over several units, and tells equivalent values apart. The
    head then needs every unit, and no small step can drop one. So in the first half of training,
    nested dropout (Rippel et al. 2014) cuts the code short at random. The first units come to do
    all that they can, and γ is free to switch off the others.
    """

    def _drawn(self, key: Array, stats: Array, progress: Array) -> Array:
        return self.channel.sample(key, stats, progress)

    def _penalty(self, params: BottleneckParams, stats: Array) -> Array:
        return self.channel.penalty(stats, params.prior)

    def sample(
        self, params: BottleneckParams, merged: Array, x: Array, key: Array, progress: Array
    ) -> tuple[Array, Array]:
        stats = self.stats(params, merged, x, key)
        goes_on = 1 - _DROPPED * jnp.clip(2 - 4 * progress, 0, 1)
        reached = goes_on ** np.arange(self.channel.width)[:, None]
        kept = kernels.uniform(jax.random.fold_in(key, 1), (1, len(x))) < reached
        return (self._drawn(key, stats, progress).T * kept).T, self._penalty(params, stats)

    def emit(
        self, params: BottleneckParams, merged: Array, x: Array, keys: Array
    ) -> tuple[Array, Array | None]:
        stats = self.stats(params, merged, x)
        return jax.vmap(self.channel.emit)(keys, stats), stats

    def received(self, params: BottleneckParams, code: AnyArray) -> Tree:
        return code @ params.table

    def rate(
        self, params: BottleneckParams, code: Array, stats: Array, mean: Callable[[Array], Array]
    ) -> Array | float:
        return mean(self._penalty(params, stats))


class BitsBottleneck(NoisyBottleneck):
    """A Bernoulli code [n, width] (He and Toyoizumi 2023, Sec. 8.3.2).

    In training the head gets relaxed bits. At exact ones its slope says little about what a flip
    would cost, and with noisy labels nothing, so that an XOR is lost as soon as γ rises.
    """

    channel: Bernoulli

    def _drawn(self, key: Array, stats: Array, progress: Array) -> Array:
        # The scans end at 0.08 and not at 0.007, where almost no example has a gradient.
        temperature = jnp.sqrt(bernoulli.temperature(progress, self.channel.scans))
        return bernoulli.relaxed(key, stats, temperature)

    def _penalty(self, params: BottleneckParams, stats: Array) -> Array:
        """Scaled so that a sure bit costs its entropy once, and γ is the price of a nat."""
        prior = _PRIOR_SPEED * params.prior + _FIRST_PRIOR
        return self.channel.penalty(stats, prior) / (1 + self.channel.entropy_weight)


class DiscreteBottleneck(Bottleneck):
    """An encoder picks one symbol for each example, [n]."""

    def stats(
        self, params: BottleneckParams, merged: Array, x: Array, key: Array | None = None
    ) -> Array:
        shares = jax.nn.softmax(self.unmerged(params, x, key))
        return jnp.log(shares @ jax.nn.one_hot(merged, len(merged)) + 1e-20)

    def sample(
        self, params: BottleneckParams, merged: Array, x: Array, key: Array, progress: Array
    ) -> tuple[Array, Array]:
        stats = self.stats(params, merged, x, key)
        return self.channel.sample(key, stats, progress), self.channel.penalty(stats, params.prior)

    def emit(
        self, params: BottleneckParams, merged: Array, x: Array, keys: Array
    ) -> tuple[Array, Array | None]:
        return jnp.argmax(self.stats(params, merged, x), axis=-1), None

    def received(self, params: BottleneckParams, code: AnyArray) -> Tree:
        return params.table[code]

    def rate(
        self, params: BottleneckParams, code: Array, stats: Array, mean: Callable[[Array], Array]
    ) -> Array | float:
        return jax.scipy.special.entr(mean(jax.nn.one_hot(code, self.channel.width))).sum()


class CategoryBottleneck(DiscreteBottleneck):
    """Each category starts as a symbol of its own, so only merging changes the code."""

    def sample(
        self, params: BottleneckParams, merged: Array, x: Array, key: Array, progress: Array
    ) -> tuple[Array, Array]:
        return merged[x], jnp.zeros(len(x))

    def delivered(self, params: BottleneckParams, sampled: Array) -> Array:
        return params.table[sampled]

    def emit(
        self, params: BottleneckParams, merged: Array, x: Array, keys: Array
    ) -> tuple[Array, Array | None]:
        return merged[x], None

    def rate(
        self, params: BottleneckParams, code: Array, stats: Array, mean: Callable[[Array], Array]
    ) -> Array | float:
        return 0.0  # Training cannot change it.


def build(
    categories: int, shape: tuple[int, ...], network: nn.Module | None, channel: Channel
) -> Bottleneck:
    """The kind of bottleneck that these fields call for."""
    if isinstance(channel, Bernoulli):
        return BitsBottleneck(categories, shape, network, channel)
    if not isinstance(channel, Categorical):
        return NoisyBottleneck(categories, shape, network, channel)
    if network is None and categories <= channel.width:
        return CategoryBottleneck(categories, shape, network, channel)
    return DiscreteBottleneck(categories, shape, network, channel)


def for_partition(
    space: Field, network: nn.Module | None, channel: Channel | None = None, classes: int = 0
) -> Bottleneck:
    """A partition's bottleneck, by default with enough symbols for so many classes."""
    symbols = symbols_for(classes, Categorical().width)
    if space.categories:
        symbols = space.width if space.width <= _MAX_SYMBOLS else symbols
        return build(space.width, (), network, channel or Categorical(symbols))
    network = networks.MLP((64, 64)) if network is None else network
    return build(0, space.shape or (1,), network, channel or Categorical(symbols))


def symbols_for(classes: int, least: int) -> int:
    """The width of a code that has room for a target of so many classes."""
    return min(max(least, 2 * classes), _MAX_SYMBOLS)
