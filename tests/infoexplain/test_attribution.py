import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pij.infoexplain import METHODS, attribute

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def layers(seed, scale=1.0):
    rng = np.random.default_rng(seed)
    shapes = [(4, 7), (7, 5), (5, 3)]
    return [
        (np.float32(scale * rng.normal(size=s)), np.float32(rng.normal(size=(1, s[1]))))
        for s in shapes
    ]


def network(weights, activation):
    def model(x):
        for w, b in weights[:-1]:
            x = activation(x @ w + b)
        return x @ weights[-1][0] + weights[-1][1]

    return model


def flax_network(weights, activation):
    dense = [nn.Dense(w.shape[1]) for w, _ in weights]
    module = nn.Sequential([dense[0], activation, dense[1], activation, dense[2]])
    params = {f"layers_{2 * i}": {"kernel": w, "bias": b[0]} for i, (w, b) in enumerate(weights)}
    return lambda x: module.apply({"params": params}, x)


@pytest.mark.parametrize("build", [network, flax_network])
@pytest.mark.parametrize("index", [0, 1])
def test_methods_match_captum(index, build, real_data):
    case = json.loads((real_data / "captum_reference.json").read_text())[index]
    weights = [(np.float32(layer["w"]), np.float32([layer["b"]])) for layer in case["layers"]]
    model = build(weights, getattr(jax.nn, case["activation"]))
    assert len(case["expected"]) == 5
    for method, expected in case["expected"].items():
        found = attribute(model, case["x"], method=method, target=case["target"])
        np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0, err_msg=method)


@pytest.mark.parametrize(
    ("method", "activation"),
    [
        *(("integrated_gradients", f) for f in (jnp.tanh, nn.sigmoid)),
        *(("deeplift", f) for f in (jnp.tanh, nn.sigmoid, nn.relu, nn.gelu, nn.silu, nn.elu)),
        *(("deeplift", f) for f in (nn.softplus, nn.leaky_relu, lambda x: x * (x > 0))),
    ],
)
@settings(max_examples=8)
@given(seed=st.integers(0, 1000), scale=st.floats(0.01, 1), reach=st.sampled_from([0, 1e-4, 1]))
def test_attributions_sum_to_the_change_from_the_baseline(method, activation, seed, scale, reach):
    model = network(layers(seed, scale), activation)
    baseline = np.float32(X + reach * np.random.default_rng(seed).normal(size=X.shape))
    found = attribute(model, X, method, 2, baseline=baseline)
    np.testing.assert_allclose(found.sum(axis=1), (model(X) - model(baseline))[:, 2], atol=1e-4)


@pytest.mark.parametrize("activation", [jnp.tanh, nn.gelu, nn.relu])
def test_deeplift_of_one_unit_shares_its_change_by_each_inputs_part(activation):
    w = np.float32([[1], [-2], [0.5], [3]])
    found = attribute(lambda x: activation(x @ w + 0.3), X, target=0)
    change = activation(X @ w + 0.3) - activation(0.3)
    np.testing.assert_allclose(found, X * w.T / (X @ w) * change, atol=1e-5)
    cancelling = np.float32([[2, 1, 0, 0]])
    found = attribute(lambda x: activation(x @ w + 0.3), cancelling, target=0)
    np.testing.assert_allclose(found, cancelling * w.T * jax.grad(activation)(0.3), atol=1e-5)


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.BatchNorm(use_running_average=True)(nn.Conv(4, (3, 3))(x)))
        x = nn.max_pool(x + nn.relu(nn.Conv(4, (3, 3))(x)), (3, 3), (2, 2), "SAME")
        x = jnp.concatenate([nn.avg_pool(x, (2, 2)).mean(axis=(1, 2)), x.max(axis=(1, 2))], axis=1)
        return nn.Dense(3)(x)


def test_deeplift_is_complete_on_an_image_network():
    images = np.random.default_rng(1).random((3, 8, 8, 2), np.float32)
    variables = jax.jit(Residual().init)(jax.random.key(0), images)
    model = jax.jit(lambda x: Residual().apply(variables, x))
    found = attribute(model, images, "deeplift", "all", baseline=0.5)  # Which is full of ties.
    change = model(images) - model(0 * images + 0.5)
    np.testing.assert_allclose(found.sum(axis=(2, 3, 4)), change, atol=1e-5)


@pytest.mark.parametrize(
    "window", [((2, 2), (2, 2), "VALID"), ((3, 2), (2, 1), "SAME"), ((6, 6), (1, 1), "SAME")]
)
def test_max_pooling_keeps_its_gradient_and_deeplift_its_sum(window):
    images = np.random.default_rng(2).normal(size=(3, 7, 9, 2)).astype(np.float32)

    def model(x):
        return jnp.sin(nn.max_pool(x + 1, *window)).sum(axis=(1, 2))

    gradient = jax.jit(jax.grad(lambda x: model(x)[:, 1].sum()))(images)
    np.testing.assert_allclose(attribute(model, images, "saliency"), abs(gradient), atol=1e-5)
    found = attribute(model, images, baseline=2).sum(axis=(1, 2, 3))
    np.testing.assert_allclose(found, (model(images) - model(0 * images + 2))[:, 1], atol=1e-4)


@pytest.mark.parametrize(
    "relu", [nn.relu, lambda x: jnp.maximum(0, x), lambda x: jnp.where(x > 0, x, 0)]
)
def test_guided_backprop_finds_a_relu_however_it_is_written(relu):
    (w1, b1), (w2, b2), (w3, _) = weights = layers(1)
    first = X @ w1 + b1
    back = np.maximum(w3[:, 1], 0) * (np.maximum(first, 0) @ w2 + b2 > 0)
    expected = (np.maximum(back @ w2.T, 0) * (first > 0)) @ w1.T
    found = attribute(jax.jit(network(weights, relu)), X, "guided_backprop")
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("activation", [nn.softplus, nn.leaky_relu, nn.elu])
def test_guided_backprop_leaves_other_activations_alone(activation):
    model = network(layers(1), activation)
    gradient = jax.jit(jax.grad(lambda x: model(x)[:, 1].sum()))(X)
    np.testing.assert_allclose(attribute(model, X, "guided_backprop"), gradient, atol=1e-5)


def test_smoothgrad_is_the_mean_gradient_under_noise():
    found = attribute(jnp.sin, X, "smoothgrad", noise=0.5, steps=4000)
    np.testing.assert_allclose(found[:, 1], np.cos(X[:, 1]) * np.exp(-0.125), atol=0.03)
    assert not np.array_equal(
        found, attribute(jnp.sin, X, "smoothgrad", noise=0.5, steps=4000, seed=1)
    )


@pytest.mark.parametrize("method", METHODS)
def test_batches_and_targets_of_each_row_change_nothing(method):
    model, targets = network(layers(2), nn.relu), np.arange(5) % 3
    every = attribute(model, X[:5], method, "all")
    found = attribute(model, X[:5], method, targets, batch_size=2)
    np.testing.assert_allclose(found, every[np.arange(5), targets], atol=1e-4)


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda x: jax.jit(lambda x: f(x))(x)])
def test_new_weights_are_seen(wrap):
    weights = {}
    model = wrap(lambda x: x @ weights["w"])
    for value in (1, 2):
        weights["w"] = np.full((4, 2), value, np.float32)
        np.testing.assert_array_equal(attribute(model, X, "saliency"), np.full(X.shape, value))


def test_new_weights_compile_nothing(compilations):
    attribute(network(layers(3), jnp.tanh), X)
    compilations.clear()
    attribute(network(layers(4), jnp.tanh), X)
    assert compilations == []


def looped(x):
    return jax.lax.scan(lambda h, _: (nn.relu(h), None), x, length=2)[0]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.softmax, {}, "softmax.*pass logits"),
        (nn.log_softmax, {}, "softmax.*pass logits"),
        (jnp.sort, {}, "no rule for the operation 'sort'"),
        (lambda x: x[:, :2] * x[:, 2:], {}, "'mul' between arrays"),
        (looped, {}, "'scan'"),
        (looped, {"method": "guided_backprop"}, "inside 'scan'"),
        (jnp.tanh, {"method": "shap"}, "method must be one of"),
        (jnp.tanh, {"target": 4}, "target 4 is out of range"),
        (jnp.tanh, {"target": -1}, "target -1 is out of range"),
        (jnp.tanh, {"target": [0, 1]}, "one for each of 6 rows"),
        (jnp.tanh, {"baseline": np.zeros(3)}, r"baseline has shape \(3,\)"),
        (jnp.tanh, {"x": X * np.nan}, "'x' holds NaN"),
        (jnp.tanh, {"steps": 0}, "steps must be"),
        (jnp.sqrt, {"method": "saliency"}, "gives NaN"),
        (lambda x: x.sum(axis=1), {}, "must give logits"),
        (np.tanh, {}, "JAX cannot run the model"),
        (nn.Dense(2), {}, "module.apply"),
    ],
)
def test_bad_input_is_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        attribute(model, **{"x": X} | options)
