"""The black box. The paper names none, so it is that of Captum's Titanic tutorial."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

Weights = list[tuple[Array, Array]]

_WIDTHS = (12, 12, 8, 2)
_EPOCHS = 200


def initial(seed: int) -> Weights:
    """As PyTorch draws them."""
    keys = iter(jax.random.split(jax.random.key(seed), 2 * len(_WIDTHS)))

    def draw(inputs: int, shape: tuple[int, int]) -> Array:
        return jax.random.uniform(next(keys), shape, minval=-1) / inputs**0.5

    return [(draw(m, (m, n)), draw(m, (1, n))) for m, n in itertools.pairwise(_WIDTHS)]


def logits(weights: Weights, x: Array | np.ndarray) -> Array:
    for w, b in weights[:-1]:
        x = jax.nn.sigmoid(x @ w + b)
    return x @ weights[-1][0] + weights[-1][1]


@jax.jit
def trained(weights: Weights, x: Array, y: Array) -> Weights:
    """After full-batch Adam at 0.1."""
    adam = optax.adam(0.1)

    def loss(weights: Weights) -> Array:
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits(weights, x), y))

    def epoch(_: int, state: tuple[Weights, optax.OptState]) -> tuple[Weights, optax.OptState]:
        updates, moments = adam.update(jax.grad(loss)(state[0]), state[1])
        return optax.apply_updates(state[0], updates), moments

    return jax.lax.fori_loop(0, _EPOCHS, epoch, (weights, adam.init(weights)))[0]
