import json
import re
import warnings

import imodels
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.tree import DecisionTreeClassifier

from pij.infoexplain import DECODERS, fit_decoder

_rng = np.random.default_rng(0)
E = _rng.normal(size=(600, 3))
LABELS = {
    2: np.where((E[:, 0] > -0.5) & (E[:, 1] > 0), 7, 3),
    3: np.where(E[:, 0] > 0.5, "c", np.where(E[:, 1] > 0, "a", "b")),
}
TINY = 1e-7 * E + [0, 1e-5, 0]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", [*DECODERS, LogisticRegression()], ids=str)
def test_each_decoder_learns_tiny_attributions_and_each_counterfactual_flips_it(name, classes):
    y = LABELS[classes]
    decoder = fit_decoder(TINY[:400], y[:400], name)
    assert decoder.disagrees(TINY[400:], y[400:]).mean() < 0.2  # Chance misses 35% or more.
    cases = TINY[400:430]
    found = decoder.counterfactual(cases)
    assert (decoder.predict(found.explanation) == found.decisions).all()
    assert (decoder.predict(np.float32(found.explanation)) != decoder.predict(cases)).all()
    # No training row of another class is nearer.
    distances = np.linalg.norm((cases[:, None] - TINY[:400]) / TINY[:400].std(axis=0), axis=2)
    other = decoder.predict(cases)[:, None] != decoder.predict(TINY[:400])
    assert (found.distance <= np.where(other, distances, np.inf).min(axis=1) + 1e-3).all()
    assert (decoder.counterfactual(cases, to=y[0]).decisions == y[0]).all()


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("boosted_rules", "BoostedRulesClassifier"),
        ("c45", "C45TreeClassifier"),
        ("greedy_rule_list", "GreedyRuleListClassifier"),
    ],
)
def test_our_rules_decide_as_imodels_does(name, theirs):
    table = np.round(2 * E) * [1, 10, 0.1]
    y = (E @ [1, 0.7, -0.4] + E[::-1, 0] / 2 > 0) * 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = getattr(imodels, theirs)().fit(table, y).predict(table)
    assert 0.7 < np.mean(expected == y) < 1
    ours = fit_decoder(table, y, name)
    if name == "c45":  # In a leaf that is evenly split, imodels' choice goes by Python's hash seed.
        leaf = ours._model.firing(table).argmax(axis=0)
        expected = np.where(np.bincount(leaf, 2 * y - 1)[leaf] == 0, 0, expected)
    np.testing.assert_array_equal(ours.predict(table), expected)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(2, 4))
def test_c45_grows_the_tree_of_imodels(seed, classes):
    rng = np.random.default_rng(seed)
    table = rng.integers(12, size=(200, 3)).astype(float)
    y = np.digitize(table @ [1, -1, 0.5], np.linspace(-1, 7, classes - 1))
    theirs = imodels.C45TreeClassifier().fit(table, y)
    ours = fit_decoder(table, y, "c45")
    assert ours.rules().count("\n") == theirs.complexity_
    np.testing.assert_array_equal(ours.predict(table), theirs.predict(table))


def test_the_printed_rules_are_the_tree():
    y = (E.prod(axis=1) > 0) * 1
    decoder = fit_decoder(50 * E + 9, y, features=["a", "b", "c"])
    points = 50 * np.random.default_rng(1).normal(size=(100, 3))
    rules = [re.fullmatch(r"if (.*): (\d)", line).groups() for line in str(decoder).splitlines()]
    for point, decoded in zip(points, decoder.predict(points), strict=True):
        values = dict(zip("abc", point, strict=True))
        assert [int(answer) for rule, answer in rules if eval(rule, {}, values)] == [decoded]


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_no_point_of_a_fine_grid_is_nearer_than_a_trees_counterfactual(seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(40, 2)) * [1, 100]
    decoder = fit_decoder(table, np.arange(40) % 3, DecisionTreeClassifier())
    grid = np.stack(np.meshgrid(*[np.linspace(-4, 4, 200)] * 2), -1).reshape(-1, 2) * [1, 100]
    found = decoder.counterfactual(table[:5])
    distances = np.linalg.norm((table[:5, None] - grid) / table.std(axis=0), axis=2)
    other = decoder.predict(table[:5])[:, None] != decoder.predict(grid)
    assert found.exact and (found.decisions != decoder.predict(table[:5])).all()
    assert (found.distance <= np.where(other, distances, np.inf).min(axis=1) + 1e-4).all()


@pytest.mark.parametrize("name", ["tree", "boosted_rules", MultinomialNB()], ids=str)
def test_concepts_stay_categories(name):
    colour = np.array(["red", "green", "blue"])[np.arange(600) % 3]
    frame = pd.DataFrame({"colour": colour, "large": E[:, 0] > 0})
    decoder = fit_decoder(frame, colour == "green", name)
    assert "colour is green" in decoder.rules()
    found = decoder.counterfactual(frame[:3])
    assert (found.explanation["colour"] == "green").tolist() == [True, False, True]
    assert found.explanation["large"].tolist() == frame["large"][:3].tolist()
    assert found.distance == pytest.approx([1] * 3) and found.decisions.tolist() == [1, 0, 1]


def test_naive_bayes_votes_as_scikit_learn_does():
    flags, y = (E > 0.3) * 1, np.argmax(E + E[::-1] + [0.5, 0, 0], axis=1)
    expected = MultinomialNB().fit(flags, y).predict(flags)
    np.testing.assert_array_equal(fit_decoder(flags, y, MultinomialNB()).predict(flags), expected)


def test_counts_stay_whole():
    counts = np.random.default_rng(2).integers(8, size=(300, 2))
    found = fit_decoder(counts, counts[:, 1] > 3).counterfactual([[5, 1]])
    assert found.changes == [{"feature[1]": (1, 4)}]


@pytest.mark.parametrize("channels_last", [True, False])
def test_images_are_pooled_over_regions(channels_last):
    images = np.random.default_rng(3).normal(size=(300, 16, 16, 2))
    y = images[:, :8].sum(axis=(1, 2, 3)) > 0
    images = images if channels_last else images.transpose(0, 3, 1, 2)
    regions = np.repeat(["top", "bottom"], 128).reshape(16, 16)
    decoder = fit_decoder(images, y, regions=regions)
    assert re.fullmatch(r"if top <= \S+: False\nif top > \S+: True", decoder.rules())
    found = decoder.counterfactual(images[:4])
    assert found.explanation.shape == images[:4].shape and (found.decisions != y[:4]).all()


def noisy(rng, rows):
    """The model is hard to decode in a band of e[0], and a little everywhere."""
    e = rng.uniform(-1, 1, size=(rows, 2))
    flipped = rng.random(rows) < np.where(abs(e[:, 0]) < 0.3, 0.25, 0.02)
    return e, (e[:, 0] > 0) ^ flipped


@pytest.mark.parametrize("risk", [0.03, 0.08])
def test_the_guarantee_fails_no_more_often_than_it_says(risk):
    rng = np.random.default_rng(4)
    decoder = fit_decoder(*noisy(rng, 600), DecisionTreeClassifier(max_leaf_nodes=6))
    population, decisions = noisy(rng, 200_000)
    wrong, truths = decoder.disagrees(population, decisions), {}
    failures = certified = 0
    for _ in range(1000):
        guarantee = decoder.certify(*noisy(rng, 1000), risk=risk, confidence=0.9)
        if guarantee.certified:
            subset = guarantee.accepts(population[:200]).tobytes()
            if subset not in truths:
                truths[subset] = wrong[guarantee.accepts(population)].mean()
            assert guarantee.bound <= risk and guarantee.coverage > 0.1
            certified, failures = certified + 1, failures + (truths[subset] > guarantee.bound)
    print(f"{certified} draws certified a subset, and {failures} bounds failed")
    assert wrong.mean() > risk and certified > 100 and failures <= 100


def test_with_no_errors_the_bound_is_clopper_and_pearsons():
    sides = np.arange(300) % 2
    guarantee = fit_decoder(sides, sides).certify(sides[:100], sides[:100])
    assert guarantee.bound == pytest.approx(1 - 0.05 ** (1 / 100)) and guarantee.coverage == 1
    assert json.loads(json.dumps(guarantee.to_dict()))["certified"] is True


@pytest.mark.parametrize("name", ["tree", LogisticRegression()], ids=str)
def test_it_says_when_nothing_can_be_certified(name):
    y = np.arange(600) % 2
    guarantee = fit_decoder(E[:300], y[:300], name).certify(E[300:], y[300:])
    assert not guarantee.certified and not guarantee.accepts(E).any()
    assert "Nothing can be certified" in str(guarantee)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.certify(E, LABELS[2]), "rows of their own"),
        (lambda d: d.certify(E[300:], LABELS[2][300:], risk=5), "risk must be"),
        (lambda d: d.predict(E[0]), r"fitted to shape \(3,\)"),
        (lambda d: d.predict({"a": E}), "a plain array"),
        (lambda d: d.disagrees(E, LABELS[3]), "like the decoder's"),
        (lambda d: d.counterfactual(E, to=1), r"classes \[3, 7\]"),
        (lambda d: fit_decoder(0 * E, LABELS[2]).counterfactual(E), "anything but 3"),
        (lambda d: fit_decoder(E, LABELS[2], LogisticRegression()).rules(), "cannot be printed"),
        (lambda d: fit_decoder(E, LABELS[2], LinearRegression()), "scikit-learn classifier"),
        (lambda d: fit_decoder(E, LABELS[2], features=["a"]), "3 different names"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(fit_decoder(E[:300], LABELS[2][:300]))
