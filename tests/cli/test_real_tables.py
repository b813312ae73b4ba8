"""The commands on real tables, shortened."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from pij.cli import main

TITANIC = "interpret data/titanic/titanic3.csv --target survived"
COMMANDS = {
    "columns": f"{TITANIC} --ignore sibsp,parch,fare,embarked,boat,body",
    "concepts": f"{TITANIC} --concepts pclass,age --ignore boat,body",
    "mine": "explain mine.npz --target decisions --attributions weights,weight_x_input",
}


@pytest.fixture
def run(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(real_data)

    def run(name, *more):
        assert main([*COMMANDS[name].split(), "--out", f"out/{name}", "--seeds", "1", *more]) == 0
        folder = tmp_path / "out" / name
        page = (folder / "report.html").read_text(encoding="utf-8")
        assert page.count("src=") == page.count('src="data:') > 0 and "href=" not in page
        return json.loads((folder / "result.json").read_text())

    return run


def test_what_survival_draws_on(run, capsys):
    result = run("columns", "--steps", "200", "--gamma", "0.02", "--figures", "svg")
    assert result["rows"] == 1309 and result["curve"]["nats"].keys() == {"pclass", "sex", "age"}
    assert result["distinctions"]["sex"] == ["{female} against {male}"]
    assert result["score"][0] > result["chance"] + 0.1 and result["kinds"]["age"] == "continuous"
    assert "263 missing" in capsys.readouterr().out
    assert {file.name for file in Path("out/columns/figures").iterdir()} == {
        "reliance.svg",
        "bars.svg",
        "curve.svg",
    }


@pytest.mark.long
def test_what_class_and_age_miss(run):
    result = run("concepts", "--steps", "300", "--gamma", "0.03")
    assert "not enough" in result["finding"] and result["missing"][0] > 0.05
    assert result["ends"]["columns"][0]["column"] == "sex"


def test_ranking_attributions_from_a_file(run):
    x, y = load_breast_cancer(return_X_y=True)
    model = LogisticRegression().fit(x := scale(x), y)
    weights = np.broadcast_to(model.coef_, x.shape)
    np.savez(
        "mine.npz", x=x, decisions=model.predict(x), weights=weights, weight_x_input=weights * x
    )
    result = run("mine")
    assert "leak" in [doubt["code"] for doubt in result["warnings"]]
    assert result["order"]["tree"] == ["weight_x_input", "weights"]
    np.testing.assert_allclose(result["consistency"]["weights"]["tree"], result["chance"])
