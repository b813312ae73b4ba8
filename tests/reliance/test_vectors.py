"""Vectors and "else". The search for directions is tested on arrays, and once through networks."""

import numpy as np
import pytest

import pij
from pij._counting.columns import Column
from pij._counting.outcome import Outcome
from pij._partitions.autoencoder import fit_frame
from pij._reliance.assess import conditional_information

N = 3000
BIT = np.log(2)


def embedded(hidden, scale, rng, width=60):
    """Turned, so that no one column shows it."""
    x = rng.normal(size=(len(hidden), width))
    x[:, 0] = scale * (2 * hidden - 1.0)
    return x @ np.linalg.qr(rng.normal(size=(width, width))).Q


def finding(a, x, y):
    return conditional_information(Outcome(y.astype(int), 2), [Column(a, 2), x], [1])[0]


@pytest.mark.parametrize("scale", [1e-3, 0.1, 10])
@pytest.mark.parametrize(("rule", "nats"), [(np.logical_and, BIT / 2), (np.logical_xor, BIT)])
def test_a_direction_is_found_whatever_its_variance(scale, rule, nats, rng):
    a, hidden = rng.integers(2, size=(2, N))
    found = finding(a, embedded(hidden, scale, rng), rule(a, hidden))
    assert found.unique.value == pytest.approx(nats, abs=0.03) and found.p_value < 1e-6


def test_a_vector_of_noise_is_cleared_only_where_nothing_is_left_to_know(rng):
    a, x = rng.integers(2, size=N), rng.normal(size=(N, 60))
    assert finding(a, x, a).unique.high < 0.01
    # No linear probe reads this, so the interval must leave room for it.
    found = finding(a, x, a ^ (x[:, 0] * x[:, 1] * x[:, 2] > 0))
    assert found.unique.low == 0 and found.unique.high >= BIT and found.p_value > 0.05


def test_directions_that_were_fitted_to_noise_are_seldom_significant(rng):
    p_values = [
        finding(a, rng.normal(size=(300, 20)), y).p_value
        for a, y in rng.integers(2, size=(20, 2, 300))
    ]
    assert np.sum(np.array(p_values) <= 0.05) <= 2


def test_a_split_magnifies_a_faint_direction_and_leaves_a_plain_one(rng):
    x, context = rng.normal(size=(N, 80)).astype(np.float32), np.ones((N, 1), np.float32)
    x[:, 0] *= 0.01
    x[:, 1] *= 30
    usual, faint, plain = (
        fit_frame(x, context, n) for n in (None, np.eye(80)[:, :1], np.eye(80)[:, 1:2])
    )
    assert np.abs(usual.basis[0]).max() < 0.01 and np.array_equal(plain.basis, usual.basis)
    assert np.std(x @ faint.basis[:, 0]) > 5 * np.std(x @ faint.basis[:, -1])
    assert np.abs(faint.basis[:, 0] @ faint.basis[:, 1:]).max() < 0.01


def test_else_comes_after_the_named_partitions(reading):
    """The task is an XOR of a bit of the shape with a factor that has no name."""
    shape, rest = reading.reliance["shape"], reading.reliance["else"]
    assert rest.verdict == "used" and rest.lower_bound and not shape.lower_bound
    assert rest.unique.value == reading.missing.mean() == pytest.approx(BIT, abs=0.05)
    assert rest.share == rest.unique and rest.alone.low == 0 and shape.unique.high < 0.05


def test_measure_keeps_a_faint_factor_that_a_plain_split_loses(rng):
    a, hidden = rng.integers(2, size=(2, N))
    x, options = {"a": a, "else": embedded(hidden, 0.05, rng, 24)}, {"steps": 500, "gamma": 0.02}
    reading = pij.measure({"a": a}, a & hidden, rest=x["else"], seeds=1, **options)
    assert reading.nats["else"] == pytest.approx(BIT, abs=0.1)
    rebuilt = pij.decode(reading.known, pij.encode(reading.known, x))["else"]
    assert np.mean((rebuilt - x["else"]) ** 2) < np.var(x["else"])

    plain = pij.split(pij.give(pij.start(1), "a", x), x, steps=500)
    lossy = pij.interpret(plain, x, a & hidden, auxiliary=False, **options)
    assert lossy.nats["else"] < 0.1 and "split_lost" in {doubt.code for doubt in lossy.warnings}
    for each in (reading, lossy):
        assert each.missing == pytest.approx(BIT / 2, abs=0.05)
        assert each.reliance["else"].verdict == "used"
