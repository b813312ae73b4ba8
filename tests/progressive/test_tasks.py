"""Several tasks on the run axis, and auxiliary auto-encoding."""

import jax
import numpy as np
import pytest

import pij

BIT = np.log(2)
_rng = np.random.default_rng(5)
DIGIT, SIDE = _rng.integers(10, size=2999), _rng.integers(2, size=2999)
X = {"digit": DIGIT, "side": SIDE}
GIVEN = pij.give(pij.give(pij.start(2), "digit", X), "side", X)


def test_tasks_with_different_classes_share_one_compilation(compilations):
    """No other test has so many rows, so these programs cannot have been compiled before."""
    tasks = {"parity": DIGIT % 2, "both": DIGIT % 5 * 2 + SIDE, "side": np.array(["l", "r"])[SIDE]}
    readings = pij.interpret_each(GIVEN, X, tasks, steps=200)
    assert compilations.count("jit(_advance)") == 3  # The probes', the ceiling's and the sweep's.
    found = [list(reading.nats.values()) for reading in readings.values()]
    truth = np.array([[BIT, 0], [np.log(5), BIT], [0, BIT]])
    np.testing.assert_allclose(found, np.stack([truth] * 2, axis=-1), atol=0.01)
    assert all((r.score == 1).all() and r.warnings == [] for r in readings.values())
    alone = pij.interpret(GIVEN, X, tasks["both"], steps=200)
    np.testing.assert_allclose(readings["both"].curve.loss, alone.curve.loss, atol=1e-5)


@pytest.mark.parametrize(
    ("tasks", "options", "message"),
    [
        ({}, {}, "tasks must map"),
        ([SIDE], {}, "tasks must map"),
        ({"a": SIDE, "b": 0 * SIDE}, {}, "Task 'b': The target 'b' is constant"),
        ({"a": SIDE}, {"auxiliary": True}, r"there is none\. Call pij\.split"),
    ],
)
def test_bad_tasks_are_named(tasks, options, message):
    with pytest.raises(ValueError, match=message):
        pij.interpret_each(GIVEN, X, tasks, **options)


def test_auxiliary_auto_encoding_recovers_a_faint_factor_in_a_copy(rng, tmp_path):
    a, faint = rng.integers(2, size=(2, 3000))
    rest = np.column_stack([rng.normal(size=(3000, 20)), 0.02 * faint]) @ rng.normal(size=(21, 40))
    x = {"a": a, "rest": rest}
    known = pij.split(pij.give(pij.start(1), "a", x), x, steps=600)
    before = [leaf.tobytes() for leaf in jax.tree.leaves(known)]

    plain = pij.interpret(known, x, 2 * a + faint, steps=300, gamma=0.02)
    assert "split_lost" in [doubt.code for doubt in plain.warnings] and plain.score < 0.6
    reading = pij.interpret(known, x, 2 * a + faint, auxiliary=True, gamma=[0.02, 0.1])
    np.testing.assert_allclose([reading.nats["a"], reading.nats["else"]], BIT, atol=0.03)
    assert reading.score > 0.99 and reading.auxiliary and reading.warnings == []
    assert [leaf.tobytes() for leaf in jax.tree.leaves(known)] == before

    pij.save(pij.promote(known, reading, "faint", x, steps=10), tmp_path)
    code = pij.encode(pij.load(tmp_path), x)["faint"].argmax(axis=-1)
    np.testing.assert_array_equal(code, reading.codes["else"])
