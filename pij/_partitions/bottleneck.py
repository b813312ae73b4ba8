"""The path from one partition to the task head: features, a channel, and features again."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from pij import networks
from pij._engine.runs import Tree
from pij._inputs.fields import Field
from pij.channels import Categorical, Channel

FEATURES = 16
_MAX_SYMBOLS = 256


def symbols_for(classes: int, least: int) -> int:
    """The width of a code that has room for a target of so many classes."""
    return min(max(least, 2 * classes), _MAX_SYMBOLS)


class Bottleneck(NamedTuple):
    """A port's weights.

    Attributes:
        encoder: From the partition to features.
        kernel, bias: From the features to the channel's input.
        prior: The channel's prior.
        table: From the code to the features that the head sees, [width, FEATURES].
    """

    encoder: Tree
    kernel: Any
    bias: Any
    prior: Any
    table: Any


@dataclasses.dataclass(frozen=True)
class Port:
    """The static description of that path.

    A categorical code has a table `merged` beside its weights, which sends each symbol to the
    one that stands for it. The table changes between rounds of training and not within them.

    Attributes:
        categories: How many the partition has; 0 if it is continuous.
        shape: Of one example of a continuous partition.
        network: Its feature network. Categories need none.
    """

    categories: int
    shape: tuple[int, ...]
    network: nn.Module | None
    channel: Channel

    @classmethod
    def of(
        cls, space: Field, network: nn.Module | None, channel: Channel | None, classes: int = 0
    ) -> "Port":
        """A port for a partition, with enough symbols for a target of so many classes."""
        symbols = symbols_for(classes, Categorical().width)
        if space.categories:
            symbols = space.width if space.width <= _MAX_SYMBOLS else symbols
            return cls(space.width, (), network, channel or Categorical(symbols))
        network = networks.MLP((64, 64)) if network is None else network
        return cls(0, space.shape or (1,), network, channel or Categorical(symbols))

    @property
    def symbolic(self) -> bool:
        return isinstance(self.channel, Categorical)

    @property
    def direct(self) -> bool:
        """Whether each category starts as a symbol of its own, so that no encoder is needed."""
        return self.symbolic and self.network is None and self.categories <= self.channel.width

    @property
    def _encoder(self) -> nn.Module:
        if self.network is None:
            return networks.Lookup(self.categories, FEATURES)
        features = networks.Features(self.network, FEATURES)
        return networks.PerCategory(features, self.categories) if self.categories else features

    def _shaped(self, code: Array) -> Array:
        return code.reshape(len(code), *self.shape)

    def initial(self, key: Array, code: Array) -> Tree:
        return networks.initialise(self._encoder, key, self._shaped(code))

    def features(
        self,
        encoder: Tree,
        code: Array,
        key: Array | None = None,
        then: networks.Affine | None = None,
    ) -> Any:
        """[n, FEATURES] from a batch of the partition. A key means that it is training."""
        rngs = None if key is None else {"dropout": key}
        return self._encoder.apply(
            {"params": encoder}, self._shaped(code), key is not None, then, rngs=rngs
        )

    def unmerged(self, weights: Bottleneck, code: Array, key: Array | None = None) -> Array:
        """The channel's input, before any symbols are merged."""
        return self.features(weights.encoder, code, key, (weights.kernel, weights.bias))

    def stats(
        self, weights: Bottleneck, merged: Array, code: Array, key: Array | None = None
    ) -> Array:
        stats = self.unmerged(weights, code, key)
        if not self.symbolic:
            return stats
        return jnp.log(jax.nn.softmax(stats) @ jax.nn.one_hot(merged, len(merged)) + 1e-20)

    def sample(
        self, weights: Bottleneck, merged: Array, code: Array, key: Array, progress: Array
    ) -> tuple[Array, Array]:
        """In training: a code [n, width], or a direct port's symbols [n]; and the penalty [n]."""
        if self.direct:
            return merged[code], jnp.zeros(len(code))
        stats = self.stats(weights, merged, code, key)
        return self.channel.sample(key, stats, progress), self.channel.penalty(stats, weights.prior)

    def delivered(self, weights: Bottleneck, sampled: Array) -> Array:
        """Features for the head [n, FEATURES], from a code that `sample` drew."""
        if self.direct:
            return networks.look_up(weights.table, sampled)
        return networks.project(sampled, weights.table)

    def received(self, weights: Bottleneck, code: Array) -> Array:
        """Features for the head [n, FEATURES], from a finished code."""
        return weights.table[code] if self.symbolic else code @ weights.table

    def emit(
        self, weights: Bottleneck, merged: Array, code: Array, keys: Array
    ) -> tuple[Array, Array | None]:
        """After training: symbols [n], or a code [n, width] and the stats it was drawn from."""
        if self.direct:
            return merged[code], None
        stats = self.stats(weights, merged, code)
        if self.symbolic:
            return jnp.argmax(stats, axis=-1), None
        return jax.vmap(self.channel.emit)(keys, stats), stats
