"""Several tasks on the run axis, and auxiliary auto-encoding."""

import jax
import numpy as np
import pytest

import pij
from pij._steps import split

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


def test_a_faint_factor_that_the_split_lost_is_recovered_in_a_copy(rng, tmp_path):
    a, faint = rng.integers(2, size=(2, 3000))
    rest = np.column_stack([rng.normal(size=(3000, 20)), 0.02 * faint]) @ rng.normal(size=(21, 40))
    x = {"a": a, "rest": rest}
    known = pij.split(pij.give(pij.start(1), "a", x), x, steps=600)
    before = [leaf.tobytes() for leaf in jax.tree.leaves(known)]

    plain = pij.interpret(known, x, 2 * a + faint, steps=300, gamma=0.02, auxiliary=False)
    assert "split_lost" in [doubt.code for doubt in plain.warnings] and plain.score < 0.6
    reading = pij.interpret(known, x, a & faint, steps=500, gamma=0.02)
    np.testing.assert_allclose([reading.nats["a"], reading.nats["else"]], BIT, atol=0.03)
    assert reading.score > 0.99 and reading.auxiliary and reading.warnings == []
    # The factor is coded in the rows where the task has no use for it too, so nothing leaks.
    assert np.mean(reading.codes["else"][0] == faint) > 0.97 and reading.leak["a"] < 0.05
    assert [leaf.tobytes() for leaf in jax.tree.leaves(known)] == before

    pij.save(pij.promote(known, reading, "faint", x, steps=10), tmp_path)
    code = pij.encode(pij.load(tmp_path), x)["faint"].argmax(axis=-1)
    np.testing.assert_array_equal(code, reading.codes["else"])


def test_promote_splits_again_until_the_concept_is_gone_or_warns(
    known, reading, world, monkeypatch
):
    """The probe's findings are scripted: the first seed is clean at once, and the others never."""
    count, prices, again = len(reading.seeds), [], split.split_again
    found = iter(np.where(np.arange(count), left, 0.0) for left in (0.4, 0.2, 0.3))

    def recorded(known, examples, rows, recipe):
        prices.append((recipe.adversary, again(known, examples, rows, recipe)))
        return prices[-1][1]

    monkeypatch.setattr(split, "_left_in_else", lambda *_: next(found))
    monkeypatch.setattr(split, "split_again", recorded)
    with pytest.warns(UserWarning, match=r"still holds up to 0\.20 nats"):
        rest = pij.promote(known, reading, "bright", world.x, steps=10).partitions["else"]
    assert [price for price, _ in prices] == [24, 96]
    same = jax.tree.map(np.equal, rest.params, prices[0][1].params)
    by_seed = np.all([leaf.reshape(count, -1).all(axis=1) for leaf in jax.tree.leaves(same)], 0)
    assert by_seed.tolist() == [False] + [True] * (count - 1)


def test_promote_warns_of_a_concept_that_a_probe_still_finds(rng):
    """The concept scales a factor, so no linear map takes it out, and nothing pays to."""
    a, wide = rng.integers(2, size=(2, 3000))
    noise = rng.normal(size=(3000, 3)) * np.where(wide, 1, 0.05)[:, None]
    x = {"a": a, "rest": np.column_stack([wide, noise])}
    known = pij.split(pij.give(pij.start(1), "a", x), x, steps=300)
    reading = pij.interpret(known, x, wide, steps=300, gamma=0.02, raw_check=False)
    with pytest.warns(UserWarning, match="still holds up to"):
        pij.promote(known, reading, "wide", x, gamma=0.0, adversary=0)
