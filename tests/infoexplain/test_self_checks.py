"""No attribution, and no printed rule, is silently wrong."""

import re
import warnings

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

from pij.infoexplain import attribute, fit_decoder, rank

X = np.column_stack([np.arange(30) % 3, np.linspace(-1, 1, 30)]).astype(np.float32)
TABLE = jnp.array([[0.0, 0.0], [0.0, 5.0], [0.0, -5.0]])


def with_vjp(slope):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, gradient: (slope * gradient,))
    return identity


def with_jvp(slope):
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvps(lambda tangent, _, x: slope * tangent)
    return jax.jit(identity)


@pytest.mark.parametrize("make", [with_vjp, with_jvp])
@pytest.mark.parametrize("form", [float, lambda slope: np.full((1, 2), slope, np.float32)])
def test_models_that_differ_only_in_their_gradient_are_kept_apart(make, form):
    for slope in (1, 5):
        assert attribute(make(form(slope)), X, "saliency")[0, 1] == slope


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x - x.mean(axis=0, keepdims=True),
        lambda x: jnp.cumsum(x, axis=0),
        lambda x: x / jnp.abs(x).max(),
        lambda x: x * jax.random.bernoulli(jax.random.key(0), 0.5, x.shape),
    ],
    ids=["batch norm", "order", "largest", "dropout"],
)
def test_a_model_that_mixes_rows_is_refused(model):
    with pytest.raises(ValueError, match="other rows of its batch"):
        attribute(model, X, "saliency")


def test_training_mode_is_named():
    model = nnx.Sequential(nnx.BatchNorm(2, rngs=nnx.Rngs(0)), nnx.Dropout(0.3, rngs=nnx.Rngs(0)))
    linen = nn.Dropout(0.3, deterministic=False)
    for one in (model, lambda x: linen.apply({}, x)):
        with pytest.raises(ValueError, match=r"model\.eval\(\)"):
            attribute(one, X, "saliency")
    model.eval()
    np.testing.assert_allclose(attribute(model, X, "saliency")[:, 1], 1, atol=1e-4)


@pytest.mark.parametrize(
    "lookup",
    [
        lambda codes: TABLE[codes.astype(int)],
        lambda codes: jnp.take(TABLE, jax.jit(lambda c: c.astype(int))(codes), axis=0),
        lambda codes: (codes[:, None] == jnp.arange(3)[None]) @ TABLE,
        lambda codes: jnp.round(codes)[:, None],
    ],
    ids=["index", "in jit", "one-hot", "round"],
)
@pytest.mark.parametrize("method", ["saliency", "integrated_gradients"])
def test_a_lookup_is_warned_of(lookup, method):
    with pytest.warns(UserWarning) as said:
        attribute(lambda x: lookup(x[:, 0]) + x, X, method)
    assert "as a code" in str(said[0].message)


def test_deeplift_refuses_a_lookup_and_recommends_no_gradient():
    with pytest.raises(ValueError, match="no attribution method here"):
        attribute(lambda x: TABLE[x[:, 0].astype(int)], X, "deeplift")


@pytest.mark.parametrize(
    ("model", "steps"),
    [
        (jax.lax.stop_gradient, 50),
        (lambda x: 3.0 * (x > 0.5) + x, 50),
        (lambda x: jnp.tanh(40 * x), 2),
    ],
    ids=["stopped", "jump", "few steps"],
)
def test_a_sum_that_misses_is_warned_of(model, steps):
    with pytest.warns(UserWarning, match="does not sum"):
        attribute(model, X, "integrated_gradients", "all", steps=steps)


def test_a_sound_model_gets_no_warning(rng):
    first, second = rng.normal(size=(2, 32)), rng.normal(size=(32, 3))

    def model(x):
        hidden = jax.nn.relu(x @ first + 0.3) * (x[:, :1] > -1).astype(int)
        return jnp.where(hidden == 0, 0, hidden) @ second

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert attribute(model, X, "integrated_gradients", "all").any()


def test_probabilities_are_noticed_and_cut_at_a_half(rng):
    with pytest.warns(UserWarning, match="probabilities"):
        attribute(jax.nn.softmax, X, "saliency")
    x = rng.normal(size=(300, 3))
    ranking = rank(lambda x: jax.nn.sigmoid(x[:, :1]), x, methods=["saliency"], seeds=1)
    assert ranking.entropy > 0.68 and "probabilities" in {d.code for d in ranking.warnings}


@pytest.mark.parametrize("last", [lambda sums: sums, jnp.log])
def test_a_sum_of_exponentials_is_no_softmax(last):
    def model(x):
        return last(jnp.exp(x).sum(axis=1, keepdims=True))

    change = (model(X) - model(0 * X))[:, 0]
    np.testing.assert_allclose(attribute(model, X, "deeplift", 0).sum(axis=1), change, atol=1e-5)


@given(
    st.integers(0, 999), st.sampled_from([0, -7, 1.7e9, 1e12]), st.integers(-9, 9), st.booleans()
)
def test_printed_rules_are_the_decoder_at_any_offset_and_scale(seed, offset, power, votes):
    rng = np.random.default_rng(seed)
    plain = rng.uniform(0, 300, 400)
    column, y = (plain + offset) * 10.0**power, (plain > 100) & (plain < 200)
    decoder = fit_decoder({"v": column[:200]}, y[:200], "boosted_rules" if votes else "tree")
    borders = [float(text) for text in re.findall(r"v (?:>|<=) (\S+):", decoder.rules())]
    values = np.concatenate([column, borders, np.nextafter(borders, np.inf)])
    totals = np.zeros((2, len(values)))
    for condition, what in re.findall(r"if (.*): (.*)", decoder.rules()):
        vote, _, label = what.rpartition(" for ")
        totals[int(label == "True")] += [
            float(vote or 1) * eval(condition, {"v": v}) for v in values
        ]
    assert np.array_equal(totals.argmax(axis=0), decoder.predict({"v": values}))
    assert np.mean(decoder.predict({"v": column}) == y) > 0.95
