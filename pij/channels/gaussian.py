"""A diagonal Gaussian code with a unit prior (He and Toyoizumi 2023, Sec. 8.3.1)."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij.channels.base import BaseChannel
from pij.information import Bounds, contrastive_bounds

FIRST_LOG_VARIANCE = -2.0  # Starting quiet lets the signal through before the rate pushes back.
_BOUND_ROWS = 2048  # The bounds compare every pair of rows.


def sample(key: Array, mean: Array, log_variance: Array) -> Array:
    """A reparameterised draw μ + σε (Kingma and Welling 2014). Both arrays are [..., units]."""
    chex.assert_equal_shape([mean, log_variance])
    return mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)


def rate(mean: Array, log_variance: Array) -> Array:
    """KL from the unit Gaussian, ½ Σ (μ² + σ² - 1 - ln σ²) nats, [..., units] -> [...]."""
    chex.assert_equal_shape([mean, log_variance])
    return jnp.sum(mean**2 + jnp.expm1(log_variance) - log_variance, axis=-1) / 2


def information(mean: np.ndarray, log_variance: np.ndarray, codes: np.ndarray) -> Bounds:
    """`contrastive_bounds` on I(input; code) for the joint code, so repeated units count once.

    Args:
        mean: Shape [n, units].
        log_variance: Shape [n, units].
        codes: One draw for each row, shape [n, units].
    """
    chex.assert_equal_shape([mean, log_variance, codes])
    mean, log_variance, codes = (np.asarray(a, np.float64) for a in (mean, log_variance, codes))
    precision = np.exp(-log_variance)
    log_density = -0.5 * (
        codes**2 @ precision.T
        - 2 * codes @ (mean * precision).T
        + np.sum(mean**2 * precision + log_variance, axis=1)
    )
    lower, upper = contrastive_bounds(log_density)
    # The KL term is an upper bound too, and the tighter one when the code is very precise.
    kl = np.mean(np.sum(mean**2 + np.expm1(log_variance) - log_variance, axis=1)) / 2
    upper = max(min(upper, float(kl)), 0.0)
    return Bounds(min(max(lower, 0.0), upper), upper)


@dataclasses.dataclass(frozen=True)
class Gaussian(BaseChannel):
    """A channel of `width` Gaussian units. Its information is known within bounds."""

    width: int = 8

    @property
    def inputs(self) -> int:
        return 2 * self.width

    def _moments(self, stats: Array | np.ndarray) -> tuple[Array, Array]:
        log_variance = jnp.clip(stats[..., self.width :] + FIRST_LOG_VARIANCE, -16.0, 4.0)
        return jnp.asarray(stats[..., : self.width]), log_variance

    def sample(self, key: Array, stats: Array, progress: Array | float = 1.0) -> Array:
        return sample(key, *self._moments(stats))

    def penalty(self, stats: Array, prior: Array) -> Array:
        return rate(*self._moments(stats))

    def carried(self, stats: np.ndarray, codes: np.ndarray) -> Bounds:
        order = np.random.default_rng(0).permutation(len(stats))[: 4 * _BOUND_ROWS]
        mean, log_variance = map(np.asarray, self._moments(stats[order]))
        blocks = np.array_split(np.arange(len(order)), -(-len(order) // _BOUND_ROWS))
        bounds = [information(mean[b], log_variance[b], codes[order[b]]) for b in blocks]
        return Bounds(*np.mean(bounds, axis=0).tolist())
