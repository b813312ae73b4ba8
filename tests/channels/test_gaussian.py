import jax
import numpy as np
import pytest
from scipy import stats

from pij.channels import Gaussian, gaussian


def test_samples_have_the_stated_moments():
    shape = (20_000, 1)
    code = gaussian.sample(jax.random.key(0), np.full(shape, 2.0), np.full(shape, np.log(9.0)))
    assert (code.mean(), code.std()) == pytest.approx((2, 3), abs=0.06)


def test_rate_matches_numerical_integration():
    q = stats.norm(0.7, 0.4)
    expected = q.expect(lambda z: q.logpdf(z) - stats.norm.logpdf(z))
    assert gaussian.rate(np.array([0.7]), np.log([0.16])) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("noise", [0.2, 1.0, 3.0])
def test_bounds_meet_the_capacity_formula(noise):
    signal, error = np.random.default_rng(0).normal(size=(2, 2000, 1))
    log_variance = np.full_like(signal, 2 * np.log(noise))
    lower, upper = gaussian.information(signal, log_variance, signal + noise * error)
    assert lower <= upper
    assert (lower, upper) == pytest.approx([np.log(1 + noise**-2) / 2] * 2, abs=0.05)


def test_a_bit_sent_three_times_counts_once():
    rng = np.random.default_rng(0)
    mean = np.tile(4.0 * rng.choice([-1, 1], size=(5000, 1)), 3)
    stats_ = np.hstack([mean, np.zeros_like(mean)])
    channel = Gaussian(3)
    bounds = channel.carried(stats_, np.asarray(channel.emit(jax.random.key(0), stats_)))
    assert bounds == pytest.approx([np.log(2)] * 2, abs=0.01)
