"""The bottleneck against independent fits, and on concepts that have no gap."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score

import pij
from pij._discovery.heads import Head, Task
from pij._discovery.training import Code, Model, Trainer


@pytest.mark.parametrize("size", [1, 7, 50])
def test_each_score_is_ridge_regression_without_the_rows_own_fold_or_group(size, rng):
    x, aims = rng.normal(size=(400, 10)).astype("f"), rng.normal(size=(400, 1)).astype("f")
    aims, groups = aims - aims.mean(), np.arange(400) // size
    trainer = Trainer(x, np.zeros((0, 400)), [Task(aims, np.ones(400))], groups, 7.0)
    folds = trainer.places // trainer.folds.inflations.shape[-1]
    assert len({*zip(groups, folds, strict=True)}) == len({*groups}) and len({*folds}) >= 8
    for penalty, scores in zip([7.0, 0], trainer.predict(aims).T, strict=True):
        for own in (folds == fold for fold in {*folds}):
            fit = Ridge(penalty, fit_intercept=False).fit(x[~own], aims[~own, 0])
            assert scores[own] == pytest.approx(fit.predict(x[own]), abs=1e-3)


def test_a_folds_chances_owe_nothing_to_its_targets_in_training(rng):
    x = rng.normal(size=(400, 10)).astype("f") / 3
    y, guess, first = x[:, 0] + 0.2 * rng.normal(size=400) > 0, np.float32(x[:, 0] > 0.1), slice(32)
    model, chances = Model([Code(guess, guess)], [Head([(), (0,)], y, 0.0, 0.0)], 0.0), []
    for _ in range(2):
        task = Task(np.eye(2, dtype="f")[1 * y], np.ones(400, "f"))
        trainer = Trainer(x, np.zeros((0, 400), "f"), [task], np.arange(400), 1.0)
        chances.append(trainer.finished(model)[0].p)
        y[first] = ~y[first]
    moved = abs(chances[0] - chances[1])
    assert moved[first].max() < 1e-6 and moved[32:].mean() > 0.005


def overlapping(plant, count):
    """Rare labels that move the embeddings by a few deviations, among others that do so too."""
    labels = np.array([plant.flag(0.15) for _ in range(count + 4)])
    return labels[:count], plant.embedded(*labels, noise=0.4)


def test_concepts_with_no_gap_come_apart_behind_one_number(plant):
    labels, rest = overlapping(plant, 3)
    found = pij.discover(
        {}, [1.9, -1.5, 1.1] @ labels + 0.5 * plant.rng.normal(size=plant.rows), rest=rest
    )
    assert [one.kind for one in found.details.values()] == ["blend"] * 3
    search, held = found.searched, found.held_out
    for label in labels:
        ceiling = LogisticRegression().fit(rest[search], label[search]).predict(rest[held])
        best = max(f1_score(label[held], values[held]) for values in found.concepts.values())
        assert best > 0.9 * f1_score(label[held], ceiling)


def test_words_sharpen_a_concept_that_the_vectors_only_hint_at(plant):
    """Each of 12 words marks a few of its rows, so that none is a concept by itself."""
    label, which = plant.flag(0.3), plant.rng.integers(12, size=plant.rows)
    words = plant.texts(**{f"sign{i}": label & (which == i) for i in range(12)})
    texts = [f"{text} {row}" for row, text in enumerate(words)]
    vectors, y = plant.embedded(label, noise=0.7), 2 * label + plant.rng.normal(size=plant.rows)
    table = dict(zip(texts, vectors, strict=True))
    found = pij.discover({}, y, rest=texts, encoder=lambda some: np.array([*map(table.get, some)]))
    held, without = found.held_out, pij.discover({}, y, rest=vectors).concepts["found 1"]
    values = found.concepts["found 1"][held]
    assert f1_score(label[held], values) > f1_score(label[held], without[held]) + 0.1
    np.testing.assert_equal(found.assign(texts)["found 1"][held], values)


def test_a_searched_rows_value_does_not_know_its_own_target(plant):
    """With wide rows, a reader that saw a row's target follows the noise in it."""
    a, flipped = plant.flag(), plant.flag(0.25)
    rest = plant.rng.normal(size=(plant.rows, 120))
    rest[:, :6] += 1.2 * a[:, None]
    found = pij.discover({}, a ^ flipped, rest=rest)

    def follows_noise(values):
        right = ((values == a) == (np.mean(values == a) > 0.5))[found.searched]
        return (
            right[flipped[found.searched] == 0].mean() - right[flipped[found.searched] == 1].mean()
        )

    assert (
        follows_noise(found.concepts["found 1"])
        < follows_noise(found.assign(rest)["found 1"]) - 0.04
    )
    held = found.held_out
    np.testing.assert_equal(found.assign(rest[held])["found 1"], found.concepts["found 1"][held])


def test_a_function_of_the_named_numbers_holds_nothing_beyond_them(rng):
    x = rng.normal(size=(1500, 3))
    layer = np.tanh(x @ rng.normal(size=(3, 24)) + rng.normal(size=24))
    score = layer @ rng.normal(size=24)
    assert not pij.discover(
        dict(zip("abc", x.T, strict=True)), score > np.median(score), rest=layer
    ).concepts
