"""With errors or losses as the target, the groups in which a model fails come out, worst first."""

import numpy as np
import pandas as pd
import pytest

import pij


def test_slices_are_where_a_cue_and_the_label_disagree(plant, tmp_path):
    cue, label = plant.flag(), plant.flag()
    wrong = plant.rng.random(plant.rows) < np.array([[0.03, 0.5], [0.9, 0.03]])[cue, label]
    found = pij.discover({"label": label}, wrong, rest=plant.texts(zebra=cue), encoder="none")
    worst, other = found.slices
    np.testing.assert_equal(worst.rows, np.flatnonzero(cue > label))
    np.testing.assert_equal(other.rows, np.flatnonzero(cue < label))
    inside = (cue > label)[found.held_out]
    assert worst.inside.value == pytest.approx(wrong[found.held_out][inside].mean())
    assert worst.outside.value == pytest.approx(wrong[found.held_out][~inside].mean())
    assert worst.inside.low < 0.9 < worst.inside.high and other.inside.low < 0.5 < other.inside.high
    assert all(words in worst.sentence for words in ("“zebra”", "label is “0”"))
    assert worst.sentence in repr(found) and other.sentence in found._repr_html_()
    assert other.sentence.startswith("Where the text lacks “zebra” and label is “1”, ")
    assert found.to_frame().query("quantity == 'inside'").value.tolist()[0] == worst.inside.value
    pij.save(found, tmp_path)
    assert pij.load(tmp_path).to_dict()["slices"] == found.to_dict()["slices"]
    np.testing.assert_equal(pij.load(tmp_path).slices[0].rows, worst.rows)


def test_losses_give_slices_with_nothing_named(plant):
    hard = plant.flag(0.1)
    loss = plant.rng.exponential(0.2 + 2 * hard)
    first = pij.discover({}, loss, rest=plant.embedded(hard, plant.flag())).slices[0]
    assert hard[first.rows].mean() > 0.95 and first.inside.low < 2.2 < first.inside.high


def test_rows_are_numbered_as_given_when_some_lack_a_target(plant):
    hard, lacking = plant.flag(0.2), plant.flag(0.3) == 1
    wrong = np.where(lacking, np.nan, plant.noisy(hard, 0.2))
    (only,) = pij.discover({}, wrong, rest=pd.DataFrame({"hard": hard})).slices
    np.testing.assert_equal(only.rows, np.flatnonzero(hard & ~lacking))


def test_a_slice_of_the_searched_rows_alone_is_dropped(plant):
    c, test = plant.flag(0.3), plant.flag(0.4) == 1
    wrong = np.where(test, plant.flag(0.3), c)
    assert not pij.discover({"c": c}, wrong, rest=plant.embedded(c), test=test).slices


def test_errors_at_random_give_no_slice(plant):
    named = {
        "age": plant.rng.normal(size=plant.rows),
        "site": plant.rng.integers(9, size=plant.rows),
    }
    rest = plant.embedded(plant.flag())
    assert not any(pij.discover(named, plant.flag(0.2), rest=rest).slices for _ in range(5))


def test_a_slice_of_a_table_is_said_in_its_columns(plant):
    table = pd.DataFrame({"hour": plant.rng.integers(48, size=plant.rows) / 2})
    table["day"] = plant.rng.choice(["work", "rest", "feast"], plant.rows)
    table["wind"] = plant.rng.normal(size=plant.rows)
    rush = table.hour.between(15, 20) & (table.day == "work")
    wrong = plant.rng.random(plant.rows) < np.where(rush, 0.7, 0.1)
    first = pij.discover({}, wrong, rest=table).slices[0]
    assert first.sentence.count("hour is") == 2 and "day is “work”" in first.sentence
    assert rush[first.rows].mean() > 0.85 and len(first.rows) > 0.8 * rush.sum()


def test_a_table_describes_the_slices_of_an_embedding(plant):
    age, hard = plant.rng.uniform(20, 80, plant.rows), plant.flag()
    wrong = plant.rng.random(plant.rows) < np.where(age > 65, 0.7, 0.1)
    found = pij.discover({}, wrong, rest=plant.embedded(hard), describe=pd.DataFrame({"age": age}))
    assert found.slices[0].sentence.startswith("Where age is over 6")


def test_a_slice_of_dates_is_said_in_dates(plant):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        plant.rng.integers(90, size=plant.rows), "D"
    )
    wrong = plant.rng.random(plant.rows) < np.where(days.month == 3, 0.9, 0.02)
    found = pij.discover({}, wrong, rest=pd.DataFrame({"day": days}), kinds={"day": "continuous"})
    said = found.slices[0].sentence.removeprefix("Where day is after ").partition(",")[0]
    np.testing.assert_equal(found.slices[0].rows, np.flatnonzero(days > pd.Timestamp(said)))
    assert said.startswith("2024-02-29")
