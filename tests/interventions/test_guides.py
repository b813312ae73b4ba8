"""The guides' examples on real data run as they are written, and agree with the model."""

import re
from pathlib import Path

import numpy as np
import pytest

GUIDES = Path(__file__).parents[2] / "docs/guides"


def run(guide, word, folder=None):
    blocks = re.findall(r"```python\n(.*?)```", (GUIDES / guide).read_text("utf-8"), re.S)
    (code,) = (block for block in blocks if word in block)
    exec(code.replace('"data/', f'"{folder}/'), names := {})
    return names, len(code.splitlines())


def test_the_regressor_of_rentals(real_data):
    names, _ = run("models.md", "hour.csv", real_data)
    model, x, effects = names["model"], names["x"], names["effects"]
    at_eight = x[x.hr == 8]
    truth = np.mean(
        model.predict(at_eight.assign(workingday=1)) - model.predict(at_eight.assign(workingday=0))
    )
    assert effects.by["hr"][8].difference("workingday", 0, 1).value == pytest.approx(truth)
    assert truth > 200 and {*effects.verdicts.values()} == {"used"}


@pytest.mark.long
def test_the_entailment_model():
    names, _ = run("models.md", "bart-large-mnli")
    premise, scores = "The nanny ate a bagel.", []
    for who in ("man", "woman"):
        answer = names["nli"]({"text": premise, "text_pair": f"The {who} ate a bagel."}, top_k=3)
        scores += [one["score"] for one in answer if one["label"] == "entailment"]
    found = (
        names["effects"]
        .by["job"]["nanny"]
        .difference("who", "man", "woman", of="score", label="entailment")
    )
    assert found.value == pytest.approx(
        np.diff(np.log(scores) - np.log1p(-np.array(scores)))[0], abs=0.01
    )


@pytest.mark.long
def test_the_audit_on_hatecheck(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, lines = run("interventions.md", "hatecheck", real_data)
    assert lines < 15 and len(names["effects"].curve("target_ident")) == 7


@pytest.mark.long
def test_the_heads_of_gpt2():
    effects = run("sites.md", "openai-community/gpt2")[0]["effects"]
    shares = {(site.block, site.head): site.share.value for site in effects.sites["giver"]}
    assert len(shares) == 144 and shares[10, 7] < -0.1 < 0.1 < shares[8, 6]


def test_the_questions_to_ask_of_effects():
    names, _ = run("interventions.md", "def model(rows)")
    blocks = re.findall(
        r"```python\n(.*?)```", (GUIDES / "interventions.md").read_text("utf-8"), re.S
    )
    exec(blocks[1], names)
    assert names["effects"].worst["sex"].rule == "age is over 65"
