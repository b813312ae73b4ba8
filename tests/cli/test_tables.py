import base64
import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import pij
from pij._steps import measure
from pij.cli import main

_rng = np.random.default_rng(1)


def test_a_withheld_concept_is_found_in_embeddings_and_its_name_stays_text(rng, tmp_path):
    colour, metal = rng.integers(8, size=6000), rng.integers(2, size=6000)
    vectors = rng.normal(size=(8, 12))[colour] + rng.normal(size=(2, 12))[metal]
    vectors += 0.1 * rng.normal(size=vectors.shape)
    name = "<script>$\\bad$"
    arrays = {name: colour, "vectors": vectors, "y": (colour == 3) & (metal == 1)}
    np.savez(tmp_path / "t.npz", **arrays)
    command = ["interpret", str(tmp_path / "t.npz"), "--target", "y", "--concepts", name]
    assert main([*command, "--out", str(tmp_path), "--seeds", "1", "--steps", "500"]) == 0

    result = json.loads((tmp_path / "result.json").read_text())
    assert result["nats"][name] == pytest.approx([0.377], abs=0.03)
    assert result["nats"]["else"] == pytest.approx([0.693], abs=0.03)
    assert result["missing"] == pytest.approx([0.087], abs=0.02)
    assert result["warnings"] == [] and "not enough" in result["finding"]
    assert result["distinctions"][name] == ["{3} against the rest"]
    high = [int(row[0].replace(",", "")) for row in result["ends"]["rows"]["high"]]
    assert metal[high].all()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page
    picture = base64.b64decode(page.partition("base64,")[2].partition('"')[0])
    assert name in ElementTree.fromstring(picture).itertext()


@pytest.mark.long
def test_the_circuit_admits_its_inputs_in_order(rng):
    x = rng.integers(2, size=(10, 20_000))
    y = (((x[8] ^ x[7]) | x[5]) ^ x[9]) & x[2] & ((x[6] ^ (x[4] & x[3])) | x[0] | x[1])
    reading = pij.measure(pd.DataFrame(x.T).add_prefix("x").assign(y=y), "y", seeds=1, steps=600)
    entered = {name: np.sum(nats > 0.01) for name, nats in reading.curve.nats.items()}
    late = max(entered[f"x{i}"] for i in (0, 1, 3, 4, 6))
    assert entered["x2"] > max(entered["x5"], entered["x9"])
    assert min(entered["x5"], entered["x9"]) > late and reading.curve.order()[0] == "x2"
    assert reading.curve.loss[0, 0] / np.log(2) < 0.02


@pytest.fixture
def folder(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {"size": rng.random(50), "kind": rng.choice(["a", "b"], 50), "part": "x"}
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    (tmp_path / "result.json").write_text("mine")
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("interpret t.csv --target kind --out .", "--overwrite"),
        ("interpret t.csv --target kind --out t.csv/new", "is a file"),
        ("interpret t.csv --target kind --out gs://bucket/run", "is an address"),
        ("interpret no.csv --target kind --out new", "does not exist"),
        ("interpret t.csv --target kin --out new", "Did you mean 'kind'"),
        ("interpret t.csv --target kind --concepts sise --out new", "Did you mean 'size'"),
        ("interpret t.csv --target kind --concepts kind --out new", "two parts"),
        ("interpret t.csv --target kind --ignore size --out new", "No column is left"),
        ("interpret t.csv --target kind --test part --out new", "line 2 holds 'x'"),
        ("interpret t.csv --target kind --encoding rot13 --out new", "is unknown"),
        ("interpret t.csv --target kind --auxiliary --out new", "needs --concepts"),
        ("explain t.csv --target size --out new", "'size' is continuous"),
        ("explain no.csv --target kind --decoders tre --out new", "A decoder must be one of"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(arguments, message, folder, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert {path.name for path in folder.iterdir()} == {"t.csv", "result.json"}
    assert (folder / "result.json").read_text() == "mine"


def test_an_interruption_keeps_the_earlier_result(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(measure, "_of_table", interrupt)
    assert main(["interpret", "t.csv", "--target", "kind", "--out", ".", "--overwrite"]) == 130
    assert (folder / "result.json").read_text() == "mine"
