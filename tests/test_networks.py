import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy import special

from pij import networks
from pij._engine import kernels


def test_a_projection_has_the_value_and_gradients_of_a_dense_layer():
    rng = np.random.default_rng(0)
    *inputs, weights = (rng.standard_normal(s, np.float32) for s in [(7, 3), (3, 5), 5, (7, 5)])
    found, back = jax.vjp(kernels.project, *inputs)
    expected, plain_back = jax.vjp(lambda x, kernel, bias: x @ kernel + bias[None], *inputs)
    chex.assert_trees_all_close((found, back(weights)), (expected, plain_back(weights)), atol=1e-4)


def test_a_network_for_each_category_is_that_network_of_one_hot_rows():
    rng, index = np.random.default_rng(0), np.array([2, 0, 0, 3])
    inner = networks.Features(nn.Dense(6), 4)
    outer = networks.PerCategory(inner, 5)
    params = jax.jit(outer.init)(jax.random.key(0), index)["params"]
    kernel, bias = rng.standard_normal((4, 2), np.float32), rng.standard_normal(2, np.float32)
    expected = inner.apply({"params": params["network"]}, np.eye(5)[index]) @ kernel + bias[None]
    found = outer.apply({"params": params}, index, then=(kernel, bias))
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("rows", [3, 40])
def test_looking_up_and_joining_have_the_values_and_gradients_of_indexing(rows):
    rng = np.random.default_rng(0)
    table, weights = (rng.standard_normal(s, np.float32) for s in [(rows, 2), (9, 4)])
    index = rng.integers(rows, size=9)
    found, back = jax.vjp(lambda t: kernels.join([kernels.look_up(t, index), t[-index]]), table)
    expected, plain = jax.vjp(lambda t: jax.numpy.hstack([t[index], t[-index]]), table)
    chex.assert_trees_all_close((found, back(weights)), (expected, plain(weights)), atol=1e-5)


def test_logistic_noise_is_the_log_odds_of_uniform_noise():
    key, shape = jax.random.key(0), (200_000,)
    level = np.asarray(kernels.uniform(key, shape), np.float64)
    np.testing.assert_allclose(kernels.logistic(key, shape), special.logit(level), atol=3e-4)
