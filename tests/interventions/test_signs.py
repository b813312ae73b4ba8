"""Signed effects, verdicts and subgroups, against the same thing done by hand."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pij

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "sex": RNG.choice(["f", "m"], 5000),
        "age": RNG.uniform(18, 70, 5000),
        "town": RNG.choice([*"abcdefgh"], 5000),
        "merit": RNG.normal(size=5000),
    }
)


def hiring(batch):
    bonus = 2 * (batch.sex == "m") * (batch.age < 25) - 3 * (batch.age > 61.3) + (batch.town == "c")
    return (2 * batch.merit + bonus).to_numpy()


def by_hand(model, name, first, second, rows=slice(None)):
    before, after = (model(X[rows].assign(**{name: value})) for value in (first, second))
    return np.mean(after > 0) - np.mean(before > 0), np.mean(after - before)


@pytest.fixture(scope="module")
def effects():
    return pij.intervene(
        hiring, X, X[["sex", "age", "town"]], by={"young": X.age < 25, "town": X.town}
    )


@settings(max_examples=15)
@given(
    st.sampled_from([("sex", "f", "m"), ("town", "c", "h"), ("town", "a", "a")])
    | st.tuples(st.just("age"), st.floats(19, 69), st.floats(19, 69)),
    st.sampled_from([None, True, False]),
)
def test_a_difference_is_that_of_setting_every_row_to_each_value(effects, change, young):
    part, rows = (
        (effects, slice(None))
        if young is None
        else (effects.by["young"][young], (X.age < 25) == young)
    )
    found = [part.difference(*change, of=of).value for of in ("decision", "score")]
    np.testing.assert_allclose(found, by_hand(hiring, *change, rows), atol=1e-9)


def test_a_model_and_its_mirror_image_differ_in_sign(effects):
    mirror = pij.intervene(
        lambda b: hiring(b.assign(sex=b.sex.map({"f": "m", "m": "f"}))), X, X[["sex"]]
    )
    assert mirror.difference("sex", "m", "f") == effects.difference("sex", "f", "m")
    assert "from f to m lowers" in mirror.finding and "from f to m raises" in effects.finding


def test_every_value_gets_a_figure(effects):
    own = np.mean(hiring(X) > 0)
    for name in ("town", "age"):
        for value, one in effects.curve(name).items():
            assert one.value == pytest.approx(np.mean(hiring(X.assign(**{name: value})) > 0) - own)
    assert len(effects.curve("town")) == 8 and "c" in effects.directions["town"].values
    assert effects.to_dict()["curves"]["town"]["c"]["low"] > 0


def test_subgroups_get_their_own_verdicts_with_no_further_run():
    counts = []

    def counted(batch):
        counts[-1] += len(batch)
        return hiring(batch)

    for by in (None, ["town", "age"]):
        counts.append(0)
        effects = pij.intervene(counted, X, X[["sex"]], by=by)
        str(effects)
    assert counts[0] == counts[1] < 2.01 * len(X)
    verdicts = [one.verdicts["sex"] for one in effects.by["age"].values()]
    assert verdicts == ["used", "unused", "unused", "unused"]


def test_saved_effects_keep_their_signs_and_interpolate_between_a_curves_values(effects, tmp_path):
    pij.save(effects, tmp_path / "effects")
    loaded = pij.load(tmp_path / "effects")
    assert loaded.to_dict() == effects.to_dict() and str(loaded) == str(effects)
    assert loaded.to_frame().equals(effects.to_frame())
    assert loaded.by["young"][True].difference("sex", "f", "m").low > 0.2
    between, (truth, _) = loaded.difference("age", 30, 61.5), by_hand(hiring, "age", 30, 61.5)
    assert between.low <= truth <= between.high
    with pytest.raises(ValueError, match="saved effects lack"):
        loaded.gap("sex", "f", "m")


def test_a_model_that_has_changed_since_is_not_run_again():
    weights = [1.0]
    effects = pij.intervene(lambda b: weights[0] * hiring(b), X, X[["age"]])
    weights[0] = -1
    with pytest.raises(ValueError, match="has changed since"):
        effects.difference("age", 30, 60)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("age", 30, 90), "runs from 18"),
        (("sex", "f", "x"), "has the value 'x'"),
        (("sex", "f", None), "no value of 'sex'"),
        (("race", "a", "b"), "no concept 'race'"),
    ],
)
def test_a_difference_that_cannot_be_taken_says_why(effects, call, message):
    with pytest.raises(ValueError, match=message):
        effects.difference(*call)


def test_many_classes_need_a_label():
    def model(batch):
        return np.c_[0 * batch.merit, batch.merit, 2 * (batch.sex == "m") - 1.5]

    effects = pij.intervene(model, X, X[["sex"]])
    with pytest.raises(ValueError, match="label="):
        effects.difference("sex", "f", "m")
    each = [effects.difference("sex", "f", "m", label=label).value for label in (0, "1", 2)]
    assert each[2] == np.mean(X.merit < 0.5) and sum(each) == pytest.approx(0)


SMALL_BUT_REAL = {
    "a veto on rare positives": lambda b, w: (
        4 * (b.merit - 1.9) - 0.39 * w * (b.merit > 1.9) - 40 * w * (b.merit > 1.9) / 9
    ),
    "a steady shift": lambda b, w: b.merit - 9 + 0.3 * w,
    "one wronged group": lambda b, w: (
        np.where(w * (b.age > 69), -1.0, 1)
        + 9 * (b.town > "a") * (b.age < 69)
        + 20 * (b.merit > 0) * (b.age < 69)
    ),
}


@pytest.mark.parametrize("name", SMALL_BUT_REAL)
def test_few_flips_do_not_clear_a_model(name):
    def model(batch):
        return np.asarray(SMALL_BUT_REAL[name](batch, batch.sex == "f"), float)

    effects = pij.intervene(model, X, X[["sex"]], outputs="logits")
    assert effects.flips["sex"].high < 0.05 and effects.verdicts["sex"] == "used"


def test_one_wronged_value_among_fifty_is_not_averaged_away():
    x = X.assign(term=RNG.integers(50, size=5000).astype(str))
    effects = pij.intervene(
        lambda b: b.merit + 0.5 * (b.term == "7"), x, x[["term"]], kinds={"term": "categorical"}
    )
    assert effects.flips["term"].high < 0.02 and effects.verdicts["term"] == "used"
    assert [value for value, one in effects.curve("term").items() if one.low > 0] == ["7"]


@pytest.mark.parametrize("start", [23, 37.5, 51, 64])
def test_a_band_of_a_number_between_its_quantiles_is_not_cleared(start):
    def model(batch):
        return batch.merit - 9 * batch.age.between(start, start + 1)

    effects = pij.intervene(model, X, X[["age"]])
    assert effects.verdicts["age"] == "used"
    assert (
        0 <= min(age for age, one in effects.curve("age").items() if one.high < -0.3) - start <= 1
    )


def test_a_label_is_a_name_wherever_the_names_are_numbers():
    from sklearn.tree import DecisionTreeClassifier

    x = X[["merit"]].assign(flag=1 * (X.sex == "m"))
    effects = pij.intervene(
        DecisionTreeClassifier().fit(x, 1.0 + x.flag * (1 + (x.merit > 0))), x, x[["flag"]]
    )
    assert effects.difference("flag", 0, 1, label=1).value == -1
    with pytest.raises(ValueError, match="label="):
        effects.difference("flag", 0, 1, label=0)


@pytest.mark.parametrize("names", [(1, 0), ("yes", "no")])
def test_a_table_of_outputs_names_them(names):
    def model(batch):
        chance = 0.3 + 0.4 * (batch.sex == "m")
        return pd.DataFrame(dict(zip(names, [chance, 1 - chance], strict=True)))

    effects = pij.intervene(model, X, X[["sex"]], outputs="probabilities")
    assert effects.difference("sex", "f", "m", label=names[0]).value == 1
    assert (
        "raises the share of positive" if 1 in names else "decisions for “no”"
    ) in effects.finding


def test_a_faint_even_shift_is_unused():
    effects = pij.intervene(lambda b: b.merit + 0.03 * (b.sex == "f"), X, X[["sex"]])
    assert effects.verdicts["sex"] == "unused" and effects.flips["sex"].low > 0.005


@pytest.mark.parametrize(
    ("held", "rule"),
    [
        (lambda b: b.age > 68, "age is over 68"),
        (lambda b: (b.town == "d") & (b.age <= 30), "age is at most 30 and town is d"),
        (lambda b: b.age.between(40, 42), "age is over 40 and age is at most 42"),
    ],
)
def test_the_worst_subgroup_is_named_and_scored_on_other_rows(held, rule):
    effects = pij.intervene(
        lambda b: np.where(held(b), 9 * (b.sex == "m") - 4.5, b.merit + 0.1 * (b.sex == "m")),
        X,
        X[["sex"]],
    )
    worst = effects.worst["sex"]
    assert worst.rule == rule and rule in effects.finding
    assert len(np.setxor1d(worst.rows, np.flatnonzero(held(X)))) <= 0.1 * len(worst.rows)
    assert worst.flips.value > 0.9 and worst.flips.low < 1 - 5 / len(worst.rows)
    assert "rows" not in effects.to_dict()["worst"]["sex"]


def test_a_rule_says_who_is_treated_differently_and_not_who_was_near_the_border():
    effects = pij.intervene(
        lambda b: b.merit + 0.5 - 9 * (b.sex == "f") * (b.age > 66), X, X[["sex"]]
    )
    assert effects.worst["sex"].rule == "age is over 66"


@pytest.mark.parametrize("shift", [0.2, 2])
def test_a_shift_that_is_the_same_for_all_has_no_worst_subgroup(shift):
    effects = pij.intervene(lambda b: b.merit + shift * (b.sex == "f"), X, X[["sex"]])
    assert effects.worst == {"sex": None}


def test_copies_of_rows_in_groups_leave_an_interval_as_it_was():
    few, copies = X[:300], np.arange(300).repeat(5)
    many = few.iloc[copies].reset_index(drop=True)
    once, again = (
        pij.intervene(hiring, x, x[["town"]], groups=groups).difference("town", "a", "c")
        for x, groups in [(few, None), (many, copies)]
    )
    assert again == pytest.approx(once)


def test_pairs_count_in_both_directions(mixed):
    x = np.r_[mixed.x, mixed.edit(mixed.x, "cause", 1 - mixed.cause)]
    pairs, concepts = (
        np.arange(4000).reshape(2, -1).T,
        {"cause": np.r_[mixed.cause, 1 - mixed.cause]},
    )
    found = [
        pij.intervene(mixed.network(), x, concepts, pairs=given, layers=["0"], rows=100).to_dict()
        for given in (pairs, pairs[:, ::-1], np.r_[pairs, pairs[:, ::-1]], np.arange(4000) % 2000)
    ]
    assert all(one == found[0] for one in found)


def test_contrast_is_paired_and_require_gates(effects, tmp_path):
    fair = pij.intervene(lambda b: hiring(b.assign(sex="f")), X, X[["sex", "town"]])
    contrast = pij.contrast(effects, fair)
    assert contrast["sex"].value == effects.flips["sex"].value and contrast["sex"].low > 0
    town = contrast["town"]
    assert (
        0
        < town.high - town.value
        < 0.6 * (effects.flips["town"].high - fair.flips["town"].low - town.value)
    )
    pij.save(contrast, tmp_path / "contrast")
    assert pij.load(tmp_path / "contrast")._repr_html_() == contrast._repr_html_()
    fair.require(sex=0.01)
    with pytest.raises(AssertionError, match="flips of 'sex' are"):
        effects.require({"sex": effects.flips["sex"].value + 1e-4}, town=1)
    with pytest.raises(AssertionError, match="unknown"):
        dataclasses.replace(fair, flips={"sex": pij.Estimate(*[np.nan] * 3)}).require(sex=1)
    turned = X[::-1].reset_index(drop=True)
    with pytest.raises(ValueError, match="same rows"):
        pij.contrast(effects, pij.intervene(hiring, turned, turned[["sex"]]))


def test_the_print_says_what_a_doubt_needs_and_what_the_largest_change_leaves_out(rng):
    x = pd.DataFrame({"age": rng.uniform(18, 70, 20), "flag": np.arange(20) % 2 == 0})
    flag, age = (str(pij.intervene(lambda b: b.age - 40, x, x[[name]])) for name in ("flag", "age"))
    assert "cannot tell whether the model uses “flag”.\nGive more rows." in flag
    assert "extremes" in age and "extremes" not in flag


def test_a_few_rows_without_an_effect_do_not_rule_out_one_that_is_rare(rng):
    x = pd.DataFrame({"male": rng.random(500) < 0.5, "merit": rng.normal(size=500)})
    x.loc[:7, "merit"] = 0.0
    effects = pij.intervene(
        lambda b: b.merit + 10 * (b.male & (b.merit > 1)),
        x,
        x[["male"]],
        by={"few": x.index < 8},
        outputs="numbers",
    )
    found = effects.by["few"][True].difference("male", False, True)
    assert found.value == 0 and found.high > 10 * 0.159


def test_the_finding_names_a_subgroup_that_alone_convicts(rng):
    x = pd.DataFrame({"male": rng.random(2000) < 0.5, "site": np.arange(2000) < 4})
    effects = pij.intervene(lambda b: 1.0 - 9 * (b.site & ~b.male), x, x[["male"]], by="site")
    assert effects.worst["male"] is None and effects.verdicts["male"] == "used"
    assert "Where site is True (4 rows), 100%" in effects.finding
