"""A critic that looks for the named codes in "else", and an encoder that learns to evade it.

The rate of a code is the information it holds about x given the named codes, plus its leak, plus a
mismatch with the prior. Eq. 5 therefore charges a leaked nat no more than any other, and leaves
some. The critic's estimate of the leak is charged again, at a higher price.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

_RAMP = 0.3  # The share of training over which its price rises, while the critic learns.
_CONTRASTS = 128  # InfoNCE can show at most the log of this, 4.9 nats.
_FEATURES = 32


class Critic(nn.Module):
    """InfoNCE between a code and its context, which may mix categories and numbers."""

    @nn.compact
    def __call__(self, code: Array, context: Array, real: Array | None = None) -> Array:
        """For each example, nats whose mean is a lower bound on the leak.

        Args:
            code: Shape [batch, units].
            context: Shape [batch, width].
            real: Which examples are not padding, shape [batch].
        """
        for _ in range(2):
            code = nn.silu(nn.Dense(128)(code))
        code = nn.Dense(_FEATURES, kernel_init=nn.initializers.zeros)(code)
        context = nn.Dense(_FEATURES)(nn.silu(nn.Dense(64)(context)))
        others = jnp.arange(len(code))[:, None] != jnp.arange(min(len(code), _CONTRASTS))[None]
        if real is not None:
            others &= real[None, :_CONTRASTS]
        margins = code @ context[:_CONTRASTS].T - jnp.sum(code * context, axis=1, keepdims=True)
        rivals = jax.nn.logsumexp(jnp.where(others, margins, -1e9), axis=1)
        return jnp.log1p(others.sum(axis=1)) - jax.nn.softplus(rivals)


def opposed(code: Array, weight: float, progress: Array) -> Array:
    """`code`, with its gradient reversed and weighted, so that one loss trains both players."""
    fixed = jax.lax.stop_gradient(code)
    return fixed + weight * jnp.minimum(progress / _RAMP, 1.0) * (fixed - code)
