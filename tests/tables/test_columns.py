import datetime

import numpy as np
import pandas as pd
import pytest

from pij._files import files
from pij._files.layout import Layout
from pij._inputs import arrays, table, target_leakage
from pij._inputs.hints import Hints
from pij._inputs.parse_columns import Columns
from pij._inputs.sheet import Sheet
from pij._inputs.table import of_arguments
from pij._readings import distinctions

N = 400
_rng = np.random.default_rng(1)
Y = _rng.integers(2, size=N)


def understand(frame, y=Y, **options):
    defaults = {"rest": None, "kinds": None, "groups": None, "test": None}
    return of_arguments(pd.DataFrame(frame), y, **defaults | options)


@pytest.mark.parametrize("stored_as_text", [False, True])
@pytest.mark.parametrize(
    ("name", "values", "account"),
    [
        ("age", _rng.integers(18, 80, N), "whole numbers, 18 to 79"),
        ("age", _rng.integers(6, size=N), "whole numbers"),
        ("visits", _rng.poisson(2, N), "whole numbers"),
        ("income", _rng.integers(20_000, 90_000, N), "whole numbers"),
        ("season", _rng.integers(1, 5, N), "4 categories"),
        ("flag", Y * 1.0, "2 categories"),
        ("row", _rng.permutation(N), "left out: a row number"),
        ("patientId", _rng.integers(10**6, size=N), "left out: an ID"),
        ("code", [f"P{i}" for i in range(N)], "left out: an ID"),
        ("remark", [f"seen by {i}" for i in range(N)], "left out: free text"),
        ("when", pd.date_range("2020-01-01", periods=N), "left out: dates"),
        ("when", pd.date_range("2020-01-01", periods=N).strftime("%d %b %Y"), "left out: dates"),
        ("same", [3] * N, "left out: constant"),
        ("grade", _rng.choice(["None", "Some", "NA"], N), "2 categories: 'None', 'Some'; 1"),
        ("genes", _rng.choice(["AA", "Aa", "aa"], N), "3 categories"),
    ],
)
def test_a_column_is_understood(rng, name, values, account, stored_as_text):
    cells = pd.Series(values).astype(str) if stored_as_text else values
    assert understand({name: cells, "other": rng.random(N)}).accounts[name].startswith(account)


def test_a_stated_kind_wins():
    days = pd.date_range("2020-01-01", periods=N).strftime("%d/%m/%Y")
    kinds = {"row": "continuous", "when": "continuous", "target": "continuous"}
    found = understand({"row": np.arange(N), "when": days}, kinds=kinds)
    np.testing.assert_array_equal([c.values for c in found.features.values()], [np.arange(N)] * 2)
    assert found.target.kind == "continuous"
    with pytest.raises(ValueError, match="read in two ways"):
        understand({"when": ["01/02/2020", "03/04/2020"] * (N // 2)}, kinds={"when": "continuous"})


def test_rows_without_a_target_go_and_rows_without_a_feature_stay(rng):
    frame = pd.DataFrame({"a": rng.random(N), "b": rng.choice(["x", "y"], N), "y": Y * 1.0})
    frame.loc[:4, "y"], frame.loc[5:9, ["a", "b"]] = np.nan, np.nan
    found = understand(frame, "Y", groups=np.arange(N) // 2, test=np.arange(N) >= 300)
    assert found.sheet.places.tolist() == list(range(5, N)) and "5 row(s)" in found.notes[0]
    assert found.held.groups[:3].tolist() == [0, 1, 1] and found.held.test.sum() == 100
    x = arrays.matrix(found.features.values())
    assert np.isfinite(x).all() and x[:, 1].tolist() == x[:, 4].tolist() == [1] * 5 + [0] * 390


@pytest.mark.parametrize(
    ("name", "values", "account", "doubt"),
    [
        ("rank", _rng.permutation(N) + 1, "whole numbers", None),
        ("Finishing place", np.arange(N) + 1, "whole numbers", None),
        ("order", _rng.permutation(N) + 1, "whole numbers", "read as a ranking"),
        ("instant", np.arange(N) + 1, "left out: a row number", "left out as a row number"),
        ("Unnamed: 0", _rng.permutation(2 * N)[:N], "left out: a row number", "left out as"),
        ("", _rng.permutation(2 * N)[:N], "left out: a row number", "left out as"),
        ("patientId", _rng.integers(10**6, size=N), "left out: an ID", "'categorical'"),
        ("remark", [f"seen by {i}" for i in range(N)], "left out: free text", "left out as"),
        ("when", pd.date_range("2020-01-01", periods=N), "left out: dates", "'continuous'"),
        ("same", [3] * N, "left out: constant", None),
        ("breed", np.arange(N) % 37, "37 categories", "If they are amounts"),
        ("breed", 100 + np.arange(N) % 37, "whole numbers", "If they are codes"),
        ("tags", pd.Series([["a"] * (i % 3) for i in range(N)]), "left out: lists", "left out, as"),
        ("tags", [["a", "b"]] * N, "left out: lists", "left out, as"),
        ("town", [f"town {i % 20 if i < 300 else i}" for i in range(N)], "120 cat", "25% of its"),
    ],
)
def test_a_guess_that_loses_something_has_a_warning(rng, name, values, account, doubt):
    found = understand({name: values, "other": rng.random(N)})
    assert found.accounts[name or "column 1"].startswith(account)
    assert [doubt in each.message for each in found.doubts] == [True] * bool(doubt)


_SECONDS = _rng.integers(200_000, size=N)


@pytest.mark.parametrize(
    "spelt",
    [
        lambda s: pd.Timedelta(seconds=s),
        lambda s: str(pd.Timedelta(seconds=s)),
        lambda s: str(datetime.timedelta(seconds=s)),
        lambda s: pd.Timedelta(seconds=s).isoformat(),
        lambda s: f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}",
        lambda s: f"{s // 60}:{s % 60:02}",
        lambda s: f"{s // 3600}h {s // 60 % 60}m {s % 60}s",
    ],
)
def test_a_duration_is_a_number(spelt):
    found = understand({"wait": [None, *map(spelt, _SECONDS[1:].tolist())]})
    np.testing.assert_array_equal(found.features["wait"].values, [np.nan, *_SECONDS[1:]])


def test_a_few_spans_are_categories_and_a_few_times_are_classes(rng):
    found = understand({"age": rng.choice(["20s", "30s"], N)}, rng.choice(["08:00", "12:30"], N))
    assert (found.features["age"].labels, found.target.labels[0]) == (("20s", "30s"), "08:00")


@pytest.mark.parametrize(
    ("values", "pile", "found"),
    [
        (_rng.normal(20, 8, N).round(1), [-200] * 30, [-200]),
        (_rng.uniform(650, 2000, N).round(), [-200] * 9, [-200]),
        (_rng.lognormal(11, 0.7, N).round(), [999_999] * 9, [999_999]),
        (_rng.integers(28, size=N), [999] * (N - 40), [999]),
        (_rng.integers(90, size=N), [-1] * 20, [-1]),
        (_rng.integers(1, 6, N), [98, 99] * 10, [98, 99]),
        (_rng.normal(size=N), [-9999], [-9999]),
        (_rng.normal(32, 5, N).round(1), [0] * 12, [0]),
        (_rng.exponential(50, N).round(2), [0] * 200, []),
        (_rng.uniform(10, 1000, N).round(2), [0] * 200, []),
        (np.minimum(_rng.normal(80, 15, N), 100).round(), [], []),
        (_rng.integers(-1, 2, N), [], []),
        (_rng.poisson(1, N), [], []),
        (_rng.normal(size=N), [80.0], []),
    ],
)
def test_a_pile_of_one_extreme_value_is_noticed(values, pile, found):
    table = understand({"total": np.r_[pile, values[len(pile) :]]})
    assert list(table.features["total"].sentinels) == found
    assert [doubt.code for doubt in table.doubts] == ["stand_in"] * len(found)


@pytest.mark.parametrize("said", ["-200", "-200.0", "-2e2", "−200", "-200,00"])
@pytest.mark.parametrize("mark", ".,")
def test_a_stand_in_matches_by_value_and_adds_to_the_usual_spellings(said, mark):
    piled = ["-200", f"-200{mark}0", "−200", "-2E+02", "NA"]
    cells = {
        "number": [f"1{mark}5", f"2{mark}25", "3"] * 5,
        "with a unit": ["1 kg", "2 kg", "3 kg"] * 5,
        "text": ["a", "b", "c"] * 5,
    }
    columns = Columns(Sheet.of((n, piled + c) for n, c in cells.items()), Hints(missing=[said]))
    for name in cells:
        assert columns.read(name).missing.tolist() == [True] * 5 + [False] * 15, name


def test_a_stand_in_matches_in_single_precision_and_text_replaces_the_usual_spellings():
    sheet = Sheet.of([("a", np.float32([-99.9, 1, 2, 3])), ("b", ["NA", "x", "none", "y"])])
    columns = Columns(sheet, Hints(missing=["-99.9", "none"]))
    assert [columns.read(name).missing.argmax() for name in "ab"] == [0, 2]
    assert columns.read("a").missing.sum() == 1


def test_columns_that_give_the_target_away_are_named(rng):
    a, b, c = rng.normal(size=(3, N))
    frame = {"a": a, "b": b, "c": c}
    assert target_leakage.doubts(understand(frame, a * b > 0)) == []
    (doubt,) = target_leakage.doubts(understand(frame, a + b))
    assert "a weighted sum of 'a', 'b'." in doubt.message
    (doubt,) = target_leakage.doubts(understand(frame | {"boat": np.where(Y, c, np.nan)}))
    assert doubt.code == "gives_away" and "'boat' alone" in doubt.message


def test_a_code_is_put_into_words(rng):
    colour, age = rng.choice(["red", "green", "blue"], N), rng.integers(10, 40, N)
    found = understand({"colour": colour, "age": age}).features
    assert (
        distinctions.describe(found["colour"], 1 * (colour == "green"))
        == "{green} against the rest"
    )
    assert (
        distinctions.describe(found["age"], 1 * (abs(age - 22) < 5))
        == "{10 to 17, 27 to 39} against {18 to 26}"
    )
    assert distinctions.describe(found["age"], 0 * age) == "nothing"


@pytest.mark.parametrize(
    ("file", "target", "layout", "rows", "features", "classes"),
    [
        ("hour.csv", "cnt", {}, 17_379, 14, 0),
        ("penguins.csv", "species", {}, 344, 7, 3),
        ("penguins_raw.csv", "Species", {}, 344, 10, 3),
        ("winequality-white.csv", "quality", {}, 4898, 11, 7),
        ("Algerian_forest_fires.csv", "Classes", {"skip_bad_rows": True}, 243, 12, 2),
        ("breast-cancer-wisconsin.data", "11", {"header": 0}, 699, 9, 2),
        ("worldbank_countries.csv", "IncomeGroup", {}, 217, 1, 4),
        ("ecoli.csv", "8", {"header": 0}, 336, 7, 8),
    ],
)
def test_published_tables(file, target, layout, rows, features, classes, real_data):
    sheet = files.read(real_data / "tables" / file, Layout(**layout), target)
    found = table.understand(sheet, table.Parts(sheet.find(target)), Hints())
    counts = found.rows, len(found.features), len(found.target.labels or ())
    assert counts == (rows, features, classes)


def test_a_mixture_that_is_left_out_is_warned_of_as_both():
    tickets = [f"{'PC' * (i % 2)}{7 * i}" for i in range(60)]
    frame = pd.DataFrame({"ticket": tickets, "a": [0, 1, 2] * 20, "y": [0, 1] * 30})
    (doubt,) = of_arguments(frame, "y").doubts
    assert "'ticket' was left out" in doubt.message and "mixes numbers" in doubt.message


def test_real_measurements_in_few_rows_are_amounts_whatever_their_name(real_data):
    lengths = pd.read_csv(real_data / "tables/penguins.csv")["flipper_length_mm"].dropna().values
    found = of_arguments({"a": lengths}, lengths)
    assert (found.target.kind, found.features["a"].kind) == ("continuous", "continuous")
    assert found.features["a"].doubt is None
