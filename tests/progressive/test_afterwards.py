"""What can be done with a finished reading: retests, single examples, and pictures of a concept."""

import numpy as np
import pytest

import pij


@pytest.fixture(scope="module")
def fresh(world):
    """The same factors, with other noise."""
    return (world.x + 0.05 * np.random.default_rng(1).normal(size=world.x.shape))[:1000]


def test_a_retest_on_like_rows_agrees_and_follows_their_labels(reading, world, fresh):
    y = ((world.shape % 2) ^ world.bright)[:1000]
    y[:100] ^= 1
    again = pij.retest(reading, fresh, y)
    assert again.test_size == 1000
    np.testing.assert_allclose(again.score, 0.9, atol=0.015)
    for name, nats in reading.nats.items():
        np.testing.assert_allclose(again.nats[name], nats, atol=0.02)
    assert len(set(again.mistakes(3)) & set(range(100))) > 95
    assert np.mean(again.codes["else"] == reading.codes["else"][:, :1000]) > 0.98


def test_a_retest_refuses_rows_that_were_trained_on_and_new_classes(reading, world, fresh):
    with pytest.raises(ValueError, match="trained on"):
        pij.retest(reading, world.x[:50], world.bright[:50])
    with pytest.raises(ValueError, match="never saw"):
        pij.retest(reading, fresh, world.shape[:1000])


def test_an_example_of_xor_owes_a_bit_to_each_code(reading, world):
    example = reading.example(5)
    assert example.truth == example.prediction == (world.shape[5] % 2) ^ world.bright[5]
    assert example.codes["else"] == reading.codes["else"][0, 5]
    for effect in example.effects.values():
        assert effect == pytest.approx(np.log(2), abs=0.25)
    assert "predicted" in example.figure([world.x[5]]).axes[0].get_title()
    with pytest.raises(ValueError, match="row must be from 0 to 2,999"):
        reading.example(3000)
    with pytest.raises(ValueError, match=r"seed must be one of \[0, 3\]"):
        reading.example(0, seed=1)


def test_varying_a_promoted_concept_changes_what_it_names(promoted, world):
    varied = pij.vary(promoted, "bright", world.x, rows=np.arange(20))
    step = world.x[world.bright == 1].mean(axis=0) - world.x[world.bright == 0].mean(axis=0)
    change = (varied.x[:, 1] - varied.x[:, 0]).reshape(20, -1)
    assert np.abs(change @ step.ravel() / np.sum(step**2)).min() > 0.8
    own = varied.x[np.arange(20), varied.own]
    assert np.mean((own - world.x[:20]) ** 2) < 0.05 * world.x.var()
    assert len(varied.figure().axes[0].patches) == 20
    assert pij.vary(promoted, "else", world.x, seed=3).x.shape == (8, 9, 4, 5)
    with pytest.raises(ValueError, match="rows must list"):
        pij.vary(promoted, "bright", world.x, rows=[3000])
    with pytest.raises(ValueError, match="not one of the partitions"):
        pij.vary(promoted, "tall", world.x)


def test_one_seed_can_be_promoted_alone(known, reading, promoted, world):
    alone = pij.promote(known, reading, "bright", world.x, seed=3)
    assert alone.seeds == (3,)
    for name, code in pij.encode(promoted, world.x).items():
        np.testing.assert_allclose(pij.encode(alone, world.x)[name][0], code[1], atol=1e-4)


def test_a_concept_that_acts_only_together_with_else_is_not_cleared(reading):
    assert reading.verdicts == {"shape": "cannot tell", "else": "used"}
