"""Runs the commands of the tutorial, shortened, and checks what it says about them."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from pij.cli import main

PAGE = (Path(__file__).parents[2] / "docs/getting-started.md").read_text(encoding="utf-8")


@pytest.fixture
def run(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(real_data)

    def run(name, *more):
        (command,) = re.findall(rf"^pij (.*--out out/{name})$", PAGE.replace("\\\n", ""), re.M)
        assert main([*shlex.split(command), "--seeds", "1", *more]) == 0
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


def test_what_class_and_age_miss(run):
    result = run("concepts", "--steps", "300", "--gamma", "0.03")
    assert "not enough" in result["finding"] and result["missing"][0] > 0.05
    assert result["ends"]["columns"][0]["column"] == "sex"


def test_ranking_the_explainers_of_a_network(run):
    result = run("explainers", "--steps", "300")
    assert len(result["consistency"]) == 6 and result["model_accuracy"] > 0.9
    assert result["recommended"] in result["finding"]
    assert result["faithfulness"][result["recommended"]]["low"] > 0.7
    assert result["ability"]["tree"] > 0.9 > result["controls"]["random attributions"]["tree"]


def test_ranking_attributions_from_a_file(run):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], {})
    result = run("mine")
    assert "leak" in [doubt["code"] for doubt in result["warnings"]]
    assert result["order"]["tree"] == ["weight_x_input", "weights"]
    np.testing.assert_allclose(result["consistency"]["weights"]["tree"], result["chance"])
