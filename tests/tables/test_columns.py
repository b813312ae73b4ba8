import numpy as np
import pandas as pd
import pytest

from pij._discovery import distinctions
from pij._tables import arrays, files, frames, table, target_leakage
from pij._tables.csv_layout import Layout
from pij._tables.hints import Hints

N = 400
_rng = np.random.default_rng(1)
Y = _rng.integers(2, size=N)


def understand(frame, y=Y, **options):
    defaults = {"rest": None, "kinds": None, "groups": None, "test": None}
    return frames.understand(pd.DataFrame(frame), y, **defaults | options)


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
    assert found.groups[:3].tolist() == [0, 1, 1] and found.test.sum() == 100
    x = arrays.matrix(found.features.values())
    assert np.isfinite(x).all() and x[:, 1].tolist() == x[:, 4].tolist() == [1] * 5 + [0] * 390


def test_series_that_do_not_line_up_are_refused(rng):
    with pytest.raises(ValueError, match="different indexes"):
        understand({"a": rng.random(N)}, pd.Series(Y).sample(frac=1, random_state=0))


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
