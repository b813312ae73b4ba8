import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special, stats

from pij.channels import Categorical, categorical

batches = arrays(float, (6, 4), elements=st.floats(-8, 8))


def test_samples_follow_the_probabilities():
    p = np.array([0.2, 0.0, 0.7, 0.1])
    code = categorical.sample(jax.random.key(0), np.tile(np.log(p + 1e-300), (20_000, 1)))
    assert set(np.unique(code)) == {0, 1}
    assert code[:, 1].sum() == 0
    np.testing.assert_allclose(code.mean(axis=0), p, atol=0.01)


@given(batches)
def test_at_the_best_prior_the_rate_is_the_information_and_the_penalty_the_entropy(logits):
    p = special.softmax(logits, axis=1)
    prior = np.log(p.mean(axis=0))
    information = categorical.information(p)
    assert categorical.rate(logits, prior).mean() == pytest.approx(information, abs=1e-4)
    entropy = stats.entropy(p.mean(axis=0))
    assert Categorical(4).penalty(logits, prior).mean() == pytest.approx(entropy, abs=1e-4)


def test_the_rate_has_a_gradient_when_the_code_is_certain():
    gradient = jax.grad(categorical.rate)(np.array([500.0, -500.0]), np.zeros(2))
    np.testing.assert_allclose(gradient, 0)


def test_the_finished_code_carries_its_entropy():
    logits = np.eye(3)[[0, 0, 1, 2]]
    code = np.asarray(Categorical(3).emit(jax.random.key(0), logits))
    assert Categorical(3).carried(logits, code) == pytest.approx([1.5 * np.log(2)] * 2)
