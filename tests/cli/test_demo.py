import json

import numpy as np
import pytest

import pij
from pij.cli import main


def test_the_demo_tells_its_story(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["reading"]["reliance"]["else"]["verdict"] == "used"
    (description,) = result["discovery"]["descriptions"].values()
    assert "redness" in description or "greenness" in description
    assert result["effects"]["directions"]["colour"]["difference"]["low"] > 0.3
    worst = result["fix"]["worst_group"]
    assert result["fix"]["verdict"] == "removed" and worst["after"]["low"] > worst["before"]["high"]
    assert capsys.readouterr().out.count("warning [") <= 1
    assert pij.load(tmp_path / "checkpoint").names == ("digit", "else")


@pytest.mark.long
@pytest.mark.xdist_group("digits")
def test_a_short_demo_runs_the_whole_loop(tmp_path, capsys):
    assert main(["demo", "--paper", "--out", str(tmp_path), "--seeds", "1", "--steps", "200"]) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["rows"] == 5000
    assert sorted(result["files"]) == sorted(path.name for path in tmp_path.iterdir())
    assert result["parity"]["nats"]["digit"] == pytest.approx([np.log(2)], abs=0.05)
    assert result["parity"]["nats"]["else"][0] <= 0.05
    assert min(nats[0] for nats in result["ink"]["nats"].values()) > 0.3
    assert result["ink again"]["nats"]["ink"][0] > result["ink again"]["nats"]["else"][0]
    assert pij.load(tmp_path / "checkpoint").names == ("digit", "ink", "else")
    assert capsys.readouterr().out.count("nats drawn  ") == 3
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count('src="') == page.count('src="data:image/svg') == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "."], "--overwrite"),
        (["--out", "result.json"], "is a file"),
        (["--out", "new", "--seeds", "0"], "seeds"),
        (["--out", "new", "--steps", "-1"], "steps"),
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "result.json").write_text("mine")
    assert main(["demo", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("result.json", "mine")]
