"""The result on disk and on a page, and the command."""

import json

import numpy as np
import pandas as pd
import pytest
import transformers

import pij
from pij._interventions import refuting
from pij.cli import main


def test_saved_effects_predict_as_before_once_they_have_their_model(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(
        refuting, "refutes", lambda share: False
    )  # So that there are swaps to save.
    folder, concepts, texts = tiny
    model = transformers.pipeline("text-classification", str(folder / "bert"))
    concepts = concepts | {"pet": np.where(np.arange(120) % 9, concepts["pet"], None)}
    effects = pij.intervene(model, texts(), concepts, layers="all")
    pij.save(effects, tmp_path / "effects")
    loaded = pij.load(tmp_path / "effects")
    assert loaded.to_dict() == effects.to_dict() and repr(loaded) == repr(effects)
    assert loaded._repr_html_() == effects._repr_html_()
    with pytest.raises(ValueError, match="with_model"):
        loaded.predict(texts(), concepts, "mood", "bad")
    for layer in (None, *effects.layers):
        found, expected = (
            each.predict(texts(), concepts, "mood", "BAD", layer=layer)
            for each in (loaded.with_model(model), effects)
        )
        np.testing.assert_array_equal(found, expected)
        answered = layer is None or effects.layers[layer].flips["mood"].value >= 0
        assert (np.isfinite(found) == answered).all()
    assert any(layer.flips["mood"].value >= 0 for layer in effects.layers.values())


def test_saved_effects_of_images_keep_their_edit_apart(mixed, tmp_path):
    x = np.tile(mixed.x, 12).reshape(-1, 1, 12, 12)

    def model(batch):
        return mixed.function(batch[:, 0, 0])

    def edit(x, name, values):
        return np.tile(mixed.edit(x[:, 0, 0], name, values), 12).reshape(x.shape)

    effects = pij.intervene(model, x, mixed.concepts, edit=edit)
    pij.save(effects, tmp_path / "effects")
    loaded = pij.load(tmp_path / "effects")
    assert loaded._repr_html_().count("<img") >= 2
    with pytest.raises(ValueError, match="edit=edit"):
        loaded.with_model(model).predict(x, mixed.concepts, "cause", 1)
    assert (
        loaded.with_model(model, edit=edit).predict(x, mixed.concepts, "cause", 1)[:, 1].min() > 0.5
    )


@pytest.fixture
def table(tiny):
    _, concepts, texts = tiny
    other = np.where(concepts["mood"] == "good", "bad", "good")
    halves = [
        pd.DataFrame({"Text": texts(mood=mood), "<i>mood": mood, "pet": concepts["pet"]})
        for mood in (concepts["mood"], other)
    ]
    return pd.concat(halves).rename_axis("item").reset_index()


def run(model, path, out, *more):
    arguments = [model, path, "--input", "text", "--concepts", "<i>mood,PET", "--out", out, *more]
    return main(["intervene", *map(str, arguments)])


def test_the_command_gives_the_librarys_result_and_keeps_text_as_text(
    tiny, table, tmp_path, capsys
):
    table.to_csv(tmp_path / "t.csv", sep=";", index=False)
    options = "--pairs", "item", "--layers", "all", "--figures", "png", "--rows", "32"
    assert run(tiny[0] / "bert", tmp_path / "t.csv", tmp_path / "out", *options) == 0
    assert "120 pairs" in capsys.readouterr().out
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert result["evidence"] == {"<i>mood": "pairs", "pet": "labels"}
    assert result["settings"]["model"] == "bert" and (tmp_path / "out/figures/layers.png").exists()
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;i&gt;mood" in page and "<i>" not in page and "<b>" not in page

    assert (
        run(
            tiny[0] / "gpt",
            tmp_path / "t.csv",
            tmp_path / "gpt",
            *["--next-token", "is", "--next-token", "are"],
        )
        == 0
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny[0] / "gpt").eval()
    expected = pij.intervene(
        model, table.Text, table[["<i>mood", "pet"]], next_tokens=["is", "are"]
    )
    found = json.loads((tmp_path / "gpt/result.json").read_text())["nats"]["pet"]["value"]
    assert found == pytest.approx(expected.nats["pet"].value, abs=1e-4)


@pytest.mark.parametrize(
    ("model", "change", "more", "message"),
    [
        ("gpt", {}, [], "no trained weights for score.weight"),
        (".", {}, [], "No model could be loaded from the folder"),
        ("bert", {}, ["--layers", "layer.1"], "Did you mean 'bert.encoder.layer.1'"),
        ("bert", {"Text": ""}, [], "has no text in line 2"),
        ("bert", {"pet": "cat"}, [], "'pet' has only one value"),
        ("bert", {}, ["--pairs", "Text"], "No two rows"),
    ],
)
def test_the_command_refuses_in_a_sentence(
    model, change, more, message, tiny, table, tmp_path, capsys
):
    table.assign(**change).to_csv(tmp_path / "t.csv", index=False)
    assert run(tiny[0] / model, tmp_path / "t.csv", tmp_path / "out", *more) == 2
    assert message in capsys.readouterr().err.splitlines()[-1] and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("limit", "status"), [("<I>MOOD=1.0", 0), ("<i>mood=0.001", 1), ("pet=2", 2)]
)
def test_the_command_fails_above_a_limit_and_still_writes_its_result(
    limit, status, tiny, table, tmp_path
):
    table.assign(other=table.Text).to_csv(tmp_path / "t.csv", index=False)
    options = "--pairs", "item", "--by", "pet", "--input", "other", "--fail-above", limit
    assert run(tiny[0] / "bert", tmp_path / "t.csv", tmp_path / "out", *options) == status
    assert (tmp_path / "out").exists() == (status < 2)
    if status < 2:
        assert [*json.loads((tmp_path / "out/result.json").read_text())["by"]["pet"]] == [
            "cat",
            "dog",
        ]
