"""A code of independent bits with a learned prior (He and Toyoizumi 2023, Secs. 8.1.3, 8.3.2)."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij._engine import kernels
from pij.channels.base import BaseChannel
from pij.information import Bounds, entropy

MAX_EXACT_BITS = 20


def temperature(progress: Array | float, scans: int) -> Array:
    """exp(-5 frac(scans × progress)): falls from 1 to 0.007, `scans` times over (Sec. 8.1.3)."""
    return jnp.exp(-5 * jnp.mod(scans * progress, 1.0))


def relaxed(key: Array, logits: Array, temperature: Array | float) -> Array:
    """The Gumbel-softmax relaxation of bits (Jang et al. 2017), Eq. 9 of He and Toyoizumi."""
    return (1 + jnp.tanh(_noisy(key, logits) * (0.5 / temperature))).T / 2


def _noisy(key: Array, logits: Array) -> Array:
    """Transposed, the bits keep the layout of `kernels.project`."""
    return logits.T + kernels.logistic(key, logits.T.shape)


def sample(key: Array, logits: Array, temperature: Array | float = 1.0) -> Array:
    """Exact bits, with the gradient of `relaxed`.

    Args:
        key: Random key.
        logits: Log-odds of each bit, shape [..., bits].
        temperature: The relaxation's temperature. It changes the gradient and not the bits.
    """
    return _threshold(_noisy(key, logits), jnp.float32(temperature)).T


@jax.custom_jvp
def _threshold(x: Array, temperature: Array) -> Array:
    return (x > 0).astype(x.dtype)


@_threshold.defjvp
def _threshold_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    x, temperature = primals
    return _threshold(*primals), tangents[0] * (_slope(x * (1 / temperature)) * (1 / temperature))


def _slope(x: Array) -> Array:
    """The derivative of the sigmoid."""
    return (1 - jnp.tanh(x / 2) ** 2) / 4


def _cross_entropy(logits: Array, other: Array) -> Array:
    return jnp.sum(jax.nn.softplus(other) - jax.nn.sigmoid(logits) * other, axis=-1)


def rate(logits: Array, prior_logits: Array) -> Array:
    """Σ KL(bit ‖ prior), in nats per example. Its mean is an upper bound on I(input; code).

    Args:
        logits: Log-odds of each bit, shape [..., bits].
        prior_logits: Log-odds under the prior, shape [bits].
    """
    chex.assert_shape(prior_logits, logits.shape[-1:])
    return _rate(logits, prior_logits)


@jax.custom_vjp
def _rate(logits: Array, prior: Array) -> Array:
    prior = jnp.broadcast_to(prior, logits.shape)
    return _cross_entropy(logits, prior) - _cross_entropy(logits, logits)


def _rate_backward(saved: tuple[Array, Array], weights: Array) -> tuple[Array, Array]:
    """The gradient of `_rate` in closed form, which needs one tanh for each bit."""
    logits, prior = saved
    flat, weights = logits.reshape(-1, len(prior)).T, weights.ravel()
    for_logits = weights[None] * _slope(flat) * (flat - prior[:, None])
    for_prior = (weights.sum() * jnp.tanh(prior / 2) - jnp.tanh(flat / 2) @ weights) / 2
    return for_logits.T.reshape(logits.shape), for_prior


_rate.defvjp(lambda *inputs: (_rate(*inputs), inputs), _rate_backward)


def prior_entropy(prior_logits: Array) -> Array:
    """The prior's entropy. As a penalty it switches unused bits off instead of leaving noise."""
    return _cross_entropy(prior_logits, prior_logits)


def information(logits: np.ndarray) -> float:
    """H(code) - H(code | input), exactly, by enumerating the joint code.

    Args:
        logits: Log-odds of each bit for each example, shape [n, bits].
    """
    chex.assert_rank(logits, 2)
    n, bits = logits.shape
    check_enumerable(bits)
    on = (1 + np.tanh(np.asarray(logits, np.float64) / 2)) / 2
    each = np.stack([1 - on, on], axis=-1)
    # The joint factorises for each row, so its mean is a product of two half-size tables.
    marginal = sum(
        _joint(block[:, : bits // 2]).T @ _joint(block[:, bits // 2 :])
        for block in np.array_split(each, -(-n // 4096))
    )
    return max(float(entropy(np.ravel(marginal)) - entropy(each).sum(axis=1).mean()), 0.0)


def check_enumerable(bits: int) -> None:
    if bits > MAX_EXACT_BITS:
        raise ValueError(
            f"Exact information is limited to codes of {MAX_EXACT_BITS} bits, not {bits}."
        )


def _joint(each: np.ndarray) -> np.ndarray:
    """The joint distribution [n, 2 ** bits] of independent bits [n, bits, 2]."""
    table = np.ones((len(each), 1))
    for bit in each.swapaxes(0, 1):
        table = (table[:, :, None] * bit[:, None, :]).reshape(len(each), -1)
    return table


@dataclasses.dataclass(frozen=True)
class Bernoulli(BaseChannel):
    """A channel of `width` bits. Its information is exact.

    Attributes:
        entropy_weight: Weight of the prior's entropy beside the rate.
        scans: How many times the temperature falls during training.
    """

    width: int = 8
    entropy_weight: float = 1.0
    scans: int = 4

    def sample(self, key: Array, stats: Array, progress: Array | float = 1.0) -> Array:
        return sample(key, stats, temperature(progress, self.scans))

    def emit(self, key: Array, stats: Array) -> Array:
        return (stats + jax.random.logistic(key, stats.shape) > 0).astype(stats.dtype)

    def penalty(self, stats: Array, prior: Array) -> Array:
        return rate(stats, prior) + self.entropy_weight * prior_entropy(prior)

    def carried(self, stats: np.ndarray, codes: np.ndarray) -> Bounds:
        nats = information(stats)
        return Bounds(nats, nats)
