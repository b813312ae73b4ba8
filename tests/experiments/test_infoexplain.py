import json

import numpy as np
import pytest

from experiments.olivetti import __main__ as olivetti
from experiments.olivetti import concepts, faces, results, run
from experiments.titanic import __main__ as titanic
from experiments.titanic import passengers, table
from pij import infoexplain


@pytest.mark.long
def test_titanic_with_the_tree_is_as_in_the_paper(real_data, tmp_path, monkeypatch):
    for module in (infoexplain, table):
        monkeypatch.setattr(module, "DECODERS", ("tree",))
    monkeypatch.setattr(table, "PAPER", {name: row[-1:] for name, row in table.PAPER.items()})
    assert titanic.main(["--data", str(real_data), "--out", str(tmp_path), "--seeds", "1"]) == 0
    ranking = json.loads((tmp_path / "result.json").read_text())["seeds"][0]["fixed_class"]
    score = {name: row["tree"] for name, row in ranking["consistency"].items()}
    assert ranking["ability"]["tree"] > 0.94
    assert min(score["integrated_gradients"], score["deeplift"]) > max(
        score["saliency"], score["guided_backprop"]
    )
    assert ranking["recommended"] in ("integrated_gradients", "deeplift")
    assert "random attributions" in (tmp_path / "table.md").read_text(encoding="utf-8")


def test_a_titanic_file_without_its_columns_is_refused(tmp_path):
    (tmp_path / "titanic").mkdir()
    (tmp_path / "titanic/titanic3.csv").write_text("pclass;survived\n1;1\n")
    with pytest.raises(OSError, match="no column 'age'"):
        passengers.load(tmp_path)


@pytest.mark.long
def test_olivetti_with_a_users_embeddings(real_data, tmp_path, monkeypatch):
    images, subject = (array[:100] for array in faces.load(real_data))
    monkeypatch.setattr(faces, "load", lambda _: (images, subject))
    for module in (run, results):
        monkeypatch.setattr(module, "CLUSTERS", (2, 16))
    np.save(tmp_path / "mine.npy", np.eye(10)[subject])
    arguments = ["--embeddings", str(tmp_path / "mine.npy"), "--out", str(tmp_path / "out")]
    assert olivetti.main([*arguments, "--seeds", "1"]) == 0
    ranking = json.loads((tmp_path / "out/result.json").read_text())["seeds"][0]["ranking"]
    assert ranking["consistency"]["edges 16"]["votes"] > 0.8 and ranking["chance"] == 0.1
    assert len(list((tmp_path / "out").glob("*.png"))) == 2


def test_the_test_faces_do_not_move_the_concepts():
    images = np.random.default_rng(0).integers(256, size=(30, 64, 64))
    training = np.arange(30) < 20
    found = [
        concepts.cluster(concepts.describe(concepts.SCHEMES["edges"], x, training), training, 3, 0)
        for x in (images, np.where(training[:, None, None], images, images[::-1]))
    ]
    np.testing.assert_array_equal(found[0]["nose"][:20], found[1]["nose"][:20])
