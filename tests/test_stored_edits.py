"""Stored fixes, signed effects and slices. Never write `edits-format-1.zip` again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import pij

STREAM = np.random.RandomState(0)  # It never changes.
LABEL, NOISE = STREAM.randint(2, size=600), STREAM.randint(-9, 10, size=(600, 2)) / 64
CUE = LABEL ^ (STREAM.rand(600) < 0.2)
X = (np.c_[LABEL, CUE] - 0.5 + NOISE).astype(np.float32)
TABLE = pd.DataFrame({"sex": STREAM.choice(["f", "m"], 600), "age": STREAM.randint(18, 70, 600)})
TABLE["score"] = CUE - 0.5 + NOISE[:, 0]


def network():
    """Its weights are exact in binary, so their digest is the same everywhere."""
    first, last = torch.nn.Linear(2, 3), torch.nn.Linear(3, 2, bias=False)
    first.weight.data, first.bias.data = torch.tensor([[1, 0], [0, 1], [0.5, 0.5]]), torch.zeros(3)
    last.weight.data = torch.tensor([[-2.0, -3, 0], [2, 3, 0]])
    return torch.nn.Sequential(first, last).eval()


def veto(rows):
    return rows.score - 9 * ((rows.sex == "f") & (rows.age > 50))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    shutil.unpack_archive(
        Path(__file__).with_name("edits-format-1.zip"), where := tmp_path_factory.mktemp("stored")
    )
    return where


@pytest.mark.parametrize("name", ["fix", "sites", "table", "slices"])
def test_each_gives_what_it_gave_then(name, folder):
    then, result = json.loads((folder / f"{name}.json").read_bytes()), pij.load(folder / name)
    assert {key: result.to_dict()[key] for key in then} == then
    assert result._repr_html_() and str(result) and len(result.to_frame())


def test_a_stored_fix_still_takes_the_cue_out(folder):
    fixed = pij.load(folder / "fix").apply(network())
    before, after = (model(torch.tensor(X)).argmax(1).numpy() for model in (network(), fixed))
    assert np.mean(before == CUE) > 0.95 and np.mean(after == LABEL) > 0.99


def test_stored_effects_still_answer_new_questions(folder):
    effects = pij.load(folder / "table")
    men, women = (np.mean(veto(TABLE.assign(sex=sex)) > 0) for sex in "mf")
    assert effects.difference("sex", "f", "m").value == pytest.approx(men - women)
    assert effects.by["young"][True].flips["sex"].value == 0 and "age" in effects.worst["sex"].rule


def test_a_stored_slice_has_its_rows(folder):
    (only,) = pij.load(folder / "slices").slices
    np.testing.assert_array_equal(only.rows, np.flatnonzero(TABLE.sex == "f"))
