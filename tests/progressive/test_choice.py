"""Multiple choice among scenes whose objects' properties are given."""

import types

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pij
from pij._solvers.network.batching import Batcher, Listing
from pij.information import entropy


def make_scenes(seed, count):
    rng = np.random.default_rng(seed)
    mask = np.arange(5) < rng.integers(1, 6, (count, 1))
    x = {"colour": rng.integers(4, size=mask.shape), "shiny": rng.integers(2, size=mask.shape)}
    x["shape"] = rng.integers(3, size=mask.shape)
    green, shiny = x["colour"] == 1, x["shiny"] == 1
    choice = pij.MultipleChoice(
        (green & shiny & mask).any(axis=1), questions=4000, test_questions=2000
    )
    return types.SimpleNamespace(x=x, mask=mask, green=green, shiny=shiny, choice=choice)


@pytest.fixture(scope="module")
def scenes():
    return make_scenes(0, 2000)


@pytest.fixture(scope="module")
def asked(scenes):
    return pij.measure(
        scenes.x, scenes.choice, mask=scenes.mask, seeds=[0, 4], gamma=0.05, steps=400
    )


def entropy_on(reading, scenes, truth):
    shown = reading.questions
    return entropy(np.bincount(truth[shown][scenes.mask[shown]]))


def test_the_nats_are_the_entropies_over_the_objects_that_the_questions_show(asked, scenes):
    assert asked.score.min() == 1
    np.testing.assert_allclose(asked.nats["colour"], entropy_on(asked, scenes, scenes.green))
    np.testing.assert_allclose(asked.nats["shiny"], entropy_on(asked, scenes, scenes.shiny))
    assert not asked.nats["shape"].any()
    assert (asked.codes["colour"] == (scenes.green & scenes.mask)[None]).all()


def test_chance_is_what_counting_the_objects_scores(asked, scenes):
    tested = asked.questions[-asked.test_size :]
    counts, right = scenes.mask.sum(axis=1)[tested], scenes.choice.matches[tested]
    fullest = counts == counts.max(axis=1, keepdims=True)
    expected = np.mean((fullest & right).sum(axis=1) / fullest.sum(axis=1))
    assert expected > 0.35
    assert asked.chance == pytest.approx(expected, abs=0.03)


def test_an_answer_is_explained_by_the_codes_that_decide_it(asked, scenes):
    matching = (scenes.green & scenes.shiny & scenes.mask)[asked.questions]
    row = np.flatnonzero(matching.sum(axis=(1, 2)) == 1)[-1]
    example = asked.example(row, seed=4)
    assert example.prediction == example.truth == matching[row].any(axis=1).argmax()
    assert example.seed == 4
    assert np.abs(example.effects["shape"]).max() < 1e-6
    for name in ("colour", "shiny"):
        assert example.effects[name][matching[row]] > 0.1
    pictures = [np.eye(3)] * 4
    objects = [[np.eye(3)] * count for count in example.mask.sum(axis=1)]
    figure = example.figure(pictures, objects, {"colour": matching[row]})
    assert sum(len(axes.texts) for axes in figure.axes) == 3 * example.mask.sum()
    assert sum(len(axes.patches) for axes in figure.axes) == 1
    with pytest.raises(ValueError, match="objects must have"):
        example.figure(objects=objects[1:])


def test_a_retest_scores_other_scenes_by_their_own_labels(asked):
    other = make_scenes(1, 300)
    other.x["colour"][::2] = 0
    again = pij.retest(asked, other.x, other.choice, mask=other.mask)
    assert again.rows == again.test_size == 2000
    wrong = np.flatnonzero((again.questions[other.choice.matches[again.questions]] % 2) == 0)
    assert set(again.mistakes()) <= set(wrong)
    assert again.score[0] == pytest.approx(1 - len(again.mistakes()) / 2000)
    assert 0.5 < again.score[0] < 0.75
    np.testing.assert_allclose(
        again.nats["colour"], entropy_on(again, other, other.x["colour"] == 1)
    )
    with pytest.raises(ValueError, match="MultipleChoice of 4"):
        pij.retest(asked, other.x, other.choice.matches, mask=other.mask)
    with pytest.raises(ValueError, match="with mask="):
        pij.retest(asked, other.x, other.choice)


@pytest.mark.parametrize("head", [pij.heads.ChoiceHead(), pij.heads.SetHead(3)])
def test_neither_order_nor_padding_changes_an_answer(head):
    rng = np.random.default_rng(0)
    objects, mask = rng.normal(size=(6, 4, 7, 3)), rng.random((6, 4, 7)) < 0.5
    params = jax.jit(head.init)(jax.random.key(0), objects, mask)
    answer, order = jax.jit(head.apply), rng.permutation(7)
    before = answer(params, objects, mask)
    changed = np.where(mask[..., None], objects, 99.0)[:, :, order]
    np.testing.assert_allclose(answer(params, changed, mask[:, :, order]), before, atol=1e-5)
    assert not np.allclose(answer(params, changed + 1, mask[:, :, order]), before, atol=1e-3)


@settings(max_examples=12)  # Most have shapes of their own, and compile.
@given(st.integers(0, 999), st.sampled_from([0.1, 0.5, 0.9]), st.booleans())
def test_each_list_of_examples_lays_out_as_the_same_rows(seed, share, votes):
    rng = np.random.default_rng(seed)
    mask, members = rng.random((12, 5)) < share, rng.integers(12, size=(1, 30, 3))
    slots = np.where(mask, np.cumsum(mask).reshape(mask.shape) - 1, 0)
    rows = rng.integers(30, size=16)
    listing = Listing.of(slots, mask, members[:, rows])
    layout = Batcher((7.0, 0.5, 15), votes, rows, slots, mask, members, listing)
    real = mask[members[0, rows]]
    expected = np.where(real, slots[members[0, rows]] + 1, 0)
    for batch, laid in _laid_out(layout, rows):
        kept = np.ones(16, bool) if batch.kept is None else np.asarray(batch.kept)
        assert kept[:7].all()
        if batch.options is not None:
            laid = np.asarray(laid)[:, 0][np.asarray(batch.options)]
        assert (np.asarray(laid)[..., 0] == expected * kept[:, None, None]).all()
        times = np.bincount(batch.examples, batch.shown, 60)
        assert (times == np.bincount(expected[kept].ravel(), minlength=61)[1:]).all()


@jax.jit
def _laid_out(layout, rows):
    batches = [f(0, rows) for f in (layout.plain, layout.packed)]
    return [(b, b.lay_out(b.examples[:, None] + 1)) for b in [*batches, layout.validating(0)]]
