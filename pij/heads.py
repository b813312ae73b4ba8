"""Task heads for rows that are sets of objects. Neither order nor padding changes an answer."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from pij.networks import MLP

__all__ = ["ChoiceHead", "ObjectHead", "SetHead"]

_EMPTY = -1e4


class ObjectHead(nn.Module):
    """A head that looks at each object alone, and then pools. Subclasses define both steps.

    It is faster than other heads, because pij gives `each` no padding and no object twice. Make the
    layers in `setup`.

    A subclass may also define `each_of_product(codes, table)`, equal to `each(codes @ table)`.
    Training calls it where it can, so the head may multiply the table into its first layer.
    """

    def each(self, objects: Array) -> Array:
        """Maps each object's features [n, features] to values [n, width]."""
        raise NotImplementedError("A subclass of ObjectHead must define `each`.")

    def pool(self, values: Array, mask: Array) -> Array:
        """Maps values [batch, ..., width], zero where `mask` is false, to the outputs."""
        raise NotImplementedError("A subclass of ObjectHead must define `pool`.")

    def __call__(self, objects: Array, mask: Array) -> Array:
        values = self.each(objects.reshape(-1, objects.shape[-1])).reshape(*mask.shape, -1)
        return self.pool(jnp.where(mask[..., None], values, 0), mask)


class SetHead(ObjectHead):
    """Deep Sets (Zaheer et al. 2017): predicts from the sum and maximum over the objects."""

    outputs: int
    hidden: int = 64

    def setup(self) -> None:
        self.inward = MLP((self.hidden, self.hidden))
        self.outward = MLP((self.hidden,), self.outputs)

    def each(self, objects: Array) -> Array:
        return self.inward(objects)

    def pool(self, values: Array, mask: Array) -> Array:
        values = values.reshape(len(mask), -1, self.hidden)
        return self.outward(jnp.concatenate([values.max(axis=1), values.sum(axis=1) / 8], axis=-1))


class ChoiceHead(ObjectHead):
    """Chooses among sets [batch, options, objects]: each object votes for the one that holds it.

    An option's logit is log Σ exp(score) over its objects, and an empty one is never chosen. A
    floor under that sum would hide from the gradient the matching objects that are overlooked.

    Attributes:
        hidden: The layers of the network that scores an object. With one, XOR often stalls.
    """

    hidden: tuple[int, ...] = (32, 32)

    def setup(self) -> None:
        self.scorer = MLP(self.hidden, 1)

    def each(self, objects: Array) -> Array:
        return self.scorer(objects)

    def pool(self, values: Array, mask: Array) -> Array:
        scores = jnp.where(mask, values[..., 0], _EMPTY).reshape(*mask.shape[:2], -1)
        return jax.nn.logsumexp(scores, axis=-1)
