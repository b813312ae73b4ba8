"""A code that is one of several symbols. It makes sharp cuts at no extra cost."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij.channels.base import BaseChannel
from pij.information import Bounds, entropy, mutual_information


def sample(key: Array, logits: Array) -> Array:
    """A one-hot draw from [..., symbols], with a straight-through gradient (Bengio et al. 2013)."""
    p = jax.nn.softmax(logits)
    # Inverting the distribution function takes one random number a row; Gumbel noise takes one
    # a symbol, which on a CPU costs more than the networks do.
    cumulative = jnp.matmul(p, np.tri(p.shape[-1], dtype=np.float32).T, precision="highest")
    level = jax.random.uniform(key, (*p.shape[:-1], 1)) * cumulative[..., -1:]
    symbol = jnp.argmax(jnp.where(p > 0, cumulative, -1.0) >= level, axis=-1)
    return jax.nn.one_hot(symbol, p.shape[-1]) + (p - jax.lax.stop_gradient(p))


def cross_entropy(logits: Array, prior_logits: Array) -> Array:
    """-Σ p(code | input) ln prior(code). At the best prior its mean is the code's entropy.

    Args:
        logits: Shape [..., symbols].
        prior_logits: Shape [symbols].
    """
    chex.assert_shape(prior_logits, logits.shape[-1:])
    return -jax.nn.softmax(logits) @ jax.nn.log_softmax(prior_logits)


def rate(logits: Array, prior_logits: Array) -> Array:
    """KL divergence from the prior in nats, [..., symbols] and [symbols] -> [...]."""
    noise = -jnp.sum(jax.nn.softmax(logits) * jax.nn.log_softmax(logits), axis=-1)
    return cross_entropy(logits, prior_logits) - noise


def information(probabilities: np.ndarray) -> float:
    """H(code) - H(code | input), exactly, from p(code | input) of shape [n, symbols]."""
    chex.assert_rank(probabilities, 2)
    return mutual_information(probabilities)


@dataclasses.dataclass(frozen=True)
class Categorical(BaseChannel):
    """A channel of `width` symbols.

    It trains on samples and then emits the likeliest symbol, so the information that it carries
    is exactly the entropy of the code.
    """

    width: int = 32

    def sample(self, key: Array, stats: Array, progress: Array | float = 1.0) -> Array:
        return sample(key, stats)

    def emit(self, key: Array, stats: Array) -> Array:
        return jax.nn.one_hot(jnp.argmax(stats, axis=-1), self.width)

    def penalty(self, stats: Array, prior: Array) -> Array:
        return cross_entropy(stats, prior)

    def carried(self, stats: np.ndarray, codes: np.ndarray) -> Bounds:
        nats = float(entropy(codes.sum(axis=0, dtype=np.float64)))
        return Bounds(nats, nats)
