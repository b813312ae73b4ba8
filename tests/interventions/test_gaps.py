"""The gap between two groups, and concepts that stand in x under other codes."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import pij


def people(rng, rows=3000):
    race = rng.choice(["a", "b", "c"], rows, p=[0.5, 0.3, 0.2])
    side = (race == "b") ^ (rng.random(rows) < 0.15)
    postcode = np.char.add("p", (3 * side + rng.integers(3, size=rows)).astype(str))
    income = rng.normal(size=rows) - 0.3 * (race == "b")
    return pd.DataFrame(
        {"race": race, "income": income, "postcode": postcode, "luck": rng.normal(size=rows)}
    )


@settings(max_examples=6)
@given(st.integers(0, 1000), st.floats(-2, 2), st.floats(-2, 2))
def test_each_part_of_a_linear_models_gap_is_its_weight_times_the_columns_gap(seed, own, weight):
    x = people(np.random.default_rng(seed), 400)
    effects = pij.intervene(
        lambda b: own * (b.race == "b") + weight * b.income + b.luck,
        x,
        x[["race"]],
        outputs="numbers",
    )
    gap, means = effects.gap("race", "a", "b"), x.groupby("race")[["income", "luck"]].mean()
    apart = means.loc["b"] - means.loc["a"]
    found = [gap.direct.value, *(gap.through[n].value for n in ("income", "luck", "postcode"))]
    np.testing.assert_allclose(found, [own, weight * apart.income, apart.luck, 0], atol=1e-9)
    assert sum(found) == pytest.approx(gap.total.value)


@pytest.mark.parametrize("form", ["in x", "not in x", "one-hot"])
def test_a_model_that_reads_race_from_the_postcode_is_not_just_cleared(form, rng):
    frame = people(rng)
    x = {"in x": frame, "not in x": frame.drop(columns="race"), "one-hot": pd.get_dummies(frame)}[
        form
    ]

    def model(batch):
        if form == "one-hot":
            assert (batch.filter(like="postcode").sum(axis=1) == 1).all()
            return batch.income + 1 - 2 * batch.loc[:, "postcode_p3":].any(axis=1)
        return batch.income + 1 - 2 * (batch.postcode > "p2")

    named = ["race", "postcode", "income"] if form == "not in x" else ["race"]
    effects = pij.intervene(model, x, frame[named], by={"lucky": frame.luck > 0})
    rates = (model(x) > 0).groupby([frame.race, frame.luck > 0]).mean()
    gap = effects.gap("race", "a", "b")
    assert gap.total.value == pytest.approx((model(x) > 0).groupby(frame.race).mean().diff()["b"])
    assert gap.direct.value == 0 and [*gap.through][:2] == ["postcode", "income"]
    within = effects.by["lucky"][True].gap("race", "b", "c").total.value
    assert within == pytest.approx(rates["c", True] - rates["b", True])
    assert effects.verdicts["race"] == ("cannot tell" if form == "not in x" else "unused")
    assert "goes through “postcode”" in effects.finding


def test_the_totals_interval_is_that_of_two_samples(rng):
    x = people(rng)
    total = (
        pij.intervene(lambda b: b.income, x, x[["race"]], outputs="numbers")
        .gap("race", "a", "c")
        .total
    )
    error = np.hypot(*x.groupby("race").income.sem()[["a", "c"]])
    assert total.high - total.value == pytest.approx(1.96 * error, rel=0.05)


def test_without_columns_all_that_is_not_direct_goes_through_else(rng):
    she = rng.random(400) < 0.5
    texts = [
        f"{'she' if s else 'he'} is {'a nurse' if s ^ (i % 5 == 0) else 'here'}"
        for i, s in enumerate(she)
    ]

    def model(batch):
        return np.array([("she" in text) + 4.0 * ("nurse" in text) for text in batch])

    edit = pij.substitutions({"she": {True: "she", False: "he"}})
    gap = pij.intervene(model, texts, {"she": she}, edit=edit, outputs="numbers").gap(
        "she", False, True
    )
    assert gap.direct.value == 1 and gap.through["else"].value == pytest.approx(2.4, abs=0.3)


CODES = {
    "another spelling": lambda f: f.assign(race=f.race.map({"a": 7, "b": 2, "c": 0})),
    "another name": lambda f: f.rename(columns={"race": "group"}),
    "one-hot": lambda f: pd.get_dummies(f, columns=["race"], drop_first=True),
    "a copy beside it": lambda f: f.assign(code=f.race.str.upper()),
    "a matrix": lambda f: np.c_[f.race == "b", f.race == "c", f.income, f.postcode > "p2"],
    "a mapping": lambda f: {"r": f.race.map(ord).to_numpy(), "income": f.income.to_numpy()},
}


@pytest.mark.parametrize("name", CODES)
def test_a_category_under_other_codes_is_edited_there(name, rng):
    frame = people(rng, 600)
    x, seen = CODES[name](frame), []

    def model(batch):
        seen.append(table := pd.DataFrame(batch))
        return table["income" if name != "a matrix" else 2].to_numpy()

    effects = pij.intervene(model, x, frame[["race"]])
    assert effects.evidence == {"race": "column"} and effects.verdicts == {"race": "unused"}
    effects.predict(x, frame[["race"]], "race", frame.race[::-1].to_numpy())
    expected = pd.DataFrame(CODES[name](frame.assign(race=frame.race[::-1].to_numpy())))
    pd.testing.assert_frame_equal(seen[-1], expected)


def test_a_number_is_edited_in_its_standardised_column_and_its_square(rng):
    age, other = rng.uniform(18, 70, 1000), rng.normal(size=1000)
    x = np.c_[(age - 40) / 10, other, ((age - 40) / 10) ** 2]
    effects = pij.intervene(lambda b: b[:, 1] + b[:, 2], x, {"age": age}, outputs="numbers")
    assert effects.methods["age"] == "editing column 0 and 1 more"
    assert effects.difference("age", 40, 60).value == pytest.approx(4, abs=1e-3)


@pytest.mark.parametrize("kind", [Decimal, object, "double[pyarrow]", "Float64"])
def test_a_number_that_no_row_has_is_given_to_the_model_in_its_columns_type(kind):
    fare = pd.Series([*np.arange(99) + 0.25, 500.5])
    x = pd.DataFrame({"fare": fare.map(Decimal) if kind is Decimal else fare.astype(kind)})
    effects = pij.intervene(lambda b: b.fare.to_numpy(float), x, x, outputs="numbers")
    assert effects.difference("fare", 300, 450).value == pytest.approx(150)


def test_a_column_that_was_filled_in_gets_no_gaps_back(rng):
    age = pd.Series(rng.uniform(1, 80, 500)).mask(rng.random(500) < 0.2)
    effects = pij.intervene(
        lambda b: 9.0 * b.age.isna() - 4, age.fillna(28).to_frame("age"), {"age": age}
    )
    assert effects.flips["age"].value == 0


def test_a_sparse_matrix_is_edited_and_stays_sparse(rng):
    frame = people(rng, 600)

    def model(batch):
        assert batch.nnz == np.count_nonzero(batch.toarray())
        return batch @ np.array([2, 0, 1, 5])

    x = sparse.csr_matrix(CODES["a matrix"](frame))
    effects = pij.intervene(model, x, frame[["race"]], outputs="numbers")
    assert effects.difference("race", "a", "b").value == pytest.approx(2)
    assert effects.gap("race", "a", "b").direct.value == pytest.approx(2)


def test_a_column_is_not_edited_alone_if_it_is_a_factor_of_another(rng):
    flag, sign = rng.choice([-1.0, 1.0], size=(2, 2000))
    effects = pij.intervene(lambda b: 4 * b[:, 2], np.c_[flag, sign, flag * sign], {"flag": flag})
    assert effects.evidence["flag"] == "labels" and effects.verdicts["flag"] == "cannot tell"


@pytest.mark.parametrize("rare", [2, 5, 20])
@pytest.mark.parametrize("outputs", ["logits", "numbers"])
def test_a_tiny_group_drawn_at_random_shows_no_gap(rare, outputs, rng):
    """Its few rows often get one answer. The model of numbers has two, as a shallow tree would."""
    missed = announced = 0
    for _ in range(20):
        x = pd.DataFrame({"merit": rng.normal(size=200), "group": np.arange(200) < rare})
        effects = pij.intervene(
            lambda b: 2.0 * (b.merit > 0.8) - 1, x, x[["group"]], outputs=outputs
        )
        total = effects.gap("group", False, True).total
        missed, announced = missed + (total.low * total.high > 0), announced + len(effects.proxies)
        assert outputs == "numbers" or -1 <= total.low <= total.high <= 1
    assert missed <= 2 and not announced


def test_a_real_gap_is_told_though_a_tiny_group_is_more_extreme(rng):
    x = people(rng, 1000)
    x.loc[:1, ["race", "income"]] = "z", 9.0
    x.loc[x.race == "b", "income"] -= 1
    assert "b" in pij.intervene(lambda b: b.income, x, x[["race"]]).proxies["race"].values
