import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pij._partitions.autoencoder import Critic, opposed

_rng = np.random.default_rng(4)


@jax.jit
def found_by_a_trained_critic(code, context):
    """From rows in batches [40, 128, width], of which the first half trains."""
    critic, adam = Critic(), optax.adam(0.01)

    def step(state, index):
        params, moments = state
        batch = code[index % 20], context[index % 20]
        gradient = jax.grad(lambda p: -critic.apply(p, *batch).mean())(params)
        updates, moments = adam.update(gradient, moments)
        return (optax.apply_updates(params, updates), moments), None

    params = critic.init(jax.random.key(0), code[0], context[0])
    (params, _), _ = jax.lax.scan(step, (params, adam.init(params)), jnp.arange(100))
    return jax.vmap(critic.apply, (None, 0, 0))(params, code[20:], context[20:]).mean()


@pytest.mark.parametrize("correlation", [0.0, 0.8])
def test_the_critic_finds_the_information_of_a_gaussian_pair(rng, correlation):
    context, noise = rng.normal(size=(2, 40, 128, 1))
    code = correlation * context + np.sqrt(1 - correlation**2) * noise
    truth = -np.log(1 - correlation**2) / 2
    assert found_by_a_trained_critic(code, context) == pytest.approx(truth, abs=0.06)


@given(st.floats(0, 10), st.floats(0.3, 1))
def test_opposing_keeps_the_value_and_reverses_the_gradient(weight, progress):
    value, gradient = jax.value_and_grad(opposed)(1.5, weight, progress)
    assert (value, gradient) == pytest.approx((1.5, -weight), abs=1e-5)
