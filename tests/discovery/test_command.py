import json

import numpy as np
import pandas as pd
import pytest

import pij
from pij.cli import main

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture
def file(plant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, has = plant.table(), plant.flag(0.3)
    table["site"] = table.site.replace("north", HOSTILE)
    table["note"] = [f"{HOSTILE} {text}" for text in plant.texts(zebra=has)]
    table["wrong"], table["striped"] = plant.noisy(has), has
    table.to_csv("rows.csv", index=False, sep=";", decimal=",")
    np.save("vectors.npy", plant.embedded(has))
    return table


def run(*arguments):
    return main(["discover", "rows.csv", "--out", "out", *arguments])


def test_the_command_writes_a_result_values_and_concepts_that_assign(file, tmp_path, capsys):
    parts = ["--target", "y,wrong", "--concepts", "age", "--ignore", "striped"]
    assert run(*parts, "--encoder", "none", "--figures", "svg") == 0
    result = json.loads((tmp_path / "out/result.json").read_bytes())
    said = " ".join(result["descriptions"].values())
    assert "note has “zebra”" in said and f"site is “{HOSTILE}”" in said
    assert result["held_out"] == 600 and result["columns"]["note"] == "rest; texts"
    assert result["finding"] in capsys.readouterr().out
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page
    values, found = pd.read_csv("out/concepts.csv"), pij.load("out/found")
    assert values.line.tolist() == [*range(2, len(file) + 2)]
    np.testing.assert_equal(
        found.assign(file), {n: values[n].to_numpy() for n in result["concepts"]}
    )
    assert run(*parts) == 2 and "--overwrite" in capsys.readouterr().err


def test_embeddings_are_described_by_other_columns(file, tmp_path):
    parts = ["--target", "wrong", "--describe", "note", "--candidates", "striped,site"]
    assert run(*parts, "--embeddings", "vectors.npy", "--ignore", "y,age,height") == 0
    (found,) = json.loads((tmp_path / "out/result.json").read_bytes())["details"].values()
    assert found["kind"] == "cluster" and "striped is “1”" in found["description"]["sentence"]
    (saved,) = pij.load("out/found").details.values()
    assert [one["row"] for one in found["examples"]] == [one.row for one in saved.examples]
    assert all(file.note[one.row][:100] in one.text for one in saved.examples)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "wrongg"], "Did you mean 'wrong'"),
        (["--target", "y", "--concepts", "age", "--rest", "age"], "both --concepts and --rest"),
        (["--target", "y", "--concepts", "note"], "free text"),
        (["--target", "y", "--rest", "age", "--encoder", "a/b"], "for texts or images"),
        (["--target", ","], "0 tasks"),
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, message, file, tmp_path, capsys):
    assert run(*arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()


def test_a_dry_run_shows_the_parts_and_loads_no_encoder(file, tmp_path, capsys):
    assert run("--target", "y", "--text", "site", "--encoder", "no/such", "--dry-run") == 0
    assert capsys.readouterr().out.count("rest; texts") == 2 and not (tmp_path / "out").exists()
