"""Runs the commands of the tutorial, and checks what it says about them."""

import json
import re
import shlex
from pathlib import Path

import pytest

import pij
from pij.cli import main

PAGE = (Path(__file__).parents[2] / "docs/getting-started.md").read_text(encoding="utf-8")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *more):
        joined = PAGE.replace("\\\n", "")
        (command,) = re.finditer(rf"^pij (.*--out out/{name})$", joined, re.M)
        exec(re.findall(r"```python\n(.*?)```", joined[: command.start()], re.S)[-1], {})
        assert main([*shlex.split(command[1]), *more]) == 0
        folder = tmp_path / "out" / name
        page = (folder / "report.html").read_text(encoding="utf-8")
        assert page.count("src=") == page.count('src="data:') > 0 and "href=" not in page
        return json.loads((folder / "result.json").read_text())

    return run


def test_the_columns_that_the_model_reads(run):
    verdicts = {name: one["verdict"] for name, one in run("columns")["reliance"].items()}
    assert {name for name in verdicts if verdicts[name] == "used"} == {"bmi", "bp"}


def test_the_column_that_was_not_named(run):
    assert "bmi" in run("else")["descriptions"]["found 1"]


def test_ranking_the_explainers_of_a_network(run):
    result = run("explainers", "--steps", "300", "--seeds", "1")
    assert len(result["consistency"]) == 6 and result["model_accuracy"] > 0.9
    assert result["recommended"] in result["finding"]
    assert result["faithfulness"][result["recommended"]]["low"] > 0.7


@pytest.mark.long
def test_the_heads_that_carry_one_word(run):
    result = run("reviews")
    assert result["verdicts"] == {"size": "used"} and len(result["sites"]["size"]) == 72


@pytest.mark.long
def test_removing_that_word(run):
    assert run("fix", "--steps", "24")["verdict"] in ("removed", "reduced")
    assert pij.load("out/fix/fix").layer is not None
