import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import special, stats

from pij._engine import kernels
from pij.channels import Bernoulli, bernoulli

log_odds = st.floats(-8, 8)


def words(logits):
    """The probability of every word of bits, by brute force."""
    p = special.expit(logits)
    every = itertools.product([False, True], repeat=logits.shape[-1])
    return np.stack([np.where(word, p, 1 - p).prod(axis=-1) for word in every], axis=-1)


@given(arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=5), elements=log_odds))
def test_information_matches_enumeration(logits):
    p = words(logits)
    expected = stats.entropy(p.mean(axis=0)) - stats.entropy(p, axis=1).mean()
    assert bernoulli.information(logits) == pytest.approx(expected, abs=1e-9)


@given(arrays(float, (4, 3), elements=log_odds), arrays(float, 3, elements=log_odds))
def test_the_penalty_is_the_divergence_plus_the_priors_entropy(logits, prior):
    divergence = stats.entropy(words(logits), words(prior)[None], axis=1)
    np.testing.assert_allclose(bernoulli.rate(logits, prior), divergence, atol=1e-4)
    penalty = Bernoulli(3, entropy_weight=2.0).penalty(logits, prior)
    np.testing.assert_allclose(penalty, divergence + 2 * stats.entropy(words(prior)), atol=1e-4)


@pytest.mark.parametrize("temperature", [1.0, 0.05])
def test_samples_are_bits_at_the_stated_odds_and_pass_a_gradient(temperature):
    def bits(logit):
        return bernoulli.sample(jax.random.key(0), logit + np.zeros(20_000), temperature)

    assert set(np.unique(bits(1.0))) == {0, 1}
    assert bits(1.0).mean() == pytest.approx(special.expit(1), abs=0.01)
    assert jax.grad(lambda logit: bits(logit).mean())(1.0) > 0.1


def test_the_temperature_falls_once_in_each_scan():
    temperatures = bernoulli.temperature(np.array([0, 0.125, 0.25, 0.875]), scans=4)
    np.testing.assert_allclose(temperatures, np.exp([0, -2.5, 0, -2.5]), rtol=1e-5)


def test_a_code_too_long_to_enumerate_is_refused():
    with pytest.raises(ValueError, match="20 bits, not 21"):
        bernoulli.information(np.zeros((2, 21)))


@given(arrays(np.float32, (2, 4, 3), elements=st.floats(-8, 8, width=32)))
def test_the_rates_gradient_is_that_of_its_definition(values):
    def divergence(logits, prior):
        on, off = jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)
        gaps = on - jax.nn.log_sigmoid(prior)[None], off - jax.nn.log_sigmoid(-prior)[None]
        return (jax.numpy.exp(on) * gaps[0] + jax.numpy.exp(off) * gaps[1]).sum(axis=-1)

    logits, prior, weights = values[0], values[1, 0], values[1, :, 0]
    found, expected = (jax.vjp(f, logits, prior)[1](weights) for f in (bernoulli.rate, divergence))
    np.testing.assert_allclose(np.vstack(found), np.vstack(expected), atol=1e-4)


def test_training_noise_is_logistic_and_independent_between_places_and_keys():
    draw = jax.jit(jax.vmap(lambda key: kernels.logistic(key, (2**14,))))
    noise = np.asarray(draw(jax.vmap(jax.random.key)(np.arange(16))))
    assert stats.kstest(noise.ravel(), "logistic").pvalue > 0.01
    assert np.abs(np.corrcoef(noise) - np.eye(16)).max() < 0.03
    for gap in (1, 2, 8, 128, 862, 4096):
        assert abs(np.corrcoef(noise[:, gap:].ravel(), noise[:, :-gap].ravel())[0, 1]) < 0.008
