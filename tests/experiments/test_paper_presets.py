"""Each `paper` preset from its start to its end, with few steps and little data."""

import dataclasses
import json
import shutil
import types

import numpy as np
import psutil
import pytest

import pij
from experiments.clevr_partitions import cache, paper_networks
from experiments.clevr_partitions import presets as partition_presets
from experiments.clevr_questions import __main__ as questions
from experiments.clevr_questions import paper
from experiments.mnist import __main__ as mnist
from experiments.mnist import presets as mnist_presets
from pij._inputs import large
from pij._partitions import code_samples

PAPER = ["--preset", "paper", "--seeds", "1", "--steps", "2"]


@pytest.mark.long
def test_mnist(write_idx, tmp_path, monkeypatch):
    images, digits = (array[::5] for array in pij.data.digits())
    order = np.random.default_rng(0).permutation(len(digits))
    write_idx(tmp_path / "mnist", np.round(255 * images[order]), digits[order])
    fewer = {"scanned_gammas": (2e-3,), "digit_groups": (2,), "ink_groups": (1, 2)}
    preset = dataclasses.replace(mnist_presets.PRESETS["paper"], **fewer)
    monkeypatch.setitem(mnist_presets.PRESETS, "paper", preset)
    assert mnist.main(["--data", str(tmp_path), "--out", str(tmp_path / "out"), *PAPER]) == 0
    result = json.loads((tmp_path / "out/result.json").read_bytes())
    assert list(result["tasks"]) == ["d2 s1", "d2 s2"]
    promoted = pij.load(tmp_path / "out/checkpoints/promote")
    assert promoted.partitions["else"].channel == pij.channels.Gaussian(64)


@pytest.mark.long
@pytest.mark.xdist_group("clevr paper")
def test_clevr_with_its_crops_in_a_file(tmp_path, monkeypatch):
    preset = dataclasses.replace(partition_presets.PRESETS["paper"], scanned_gammas=(0.1,))
    monkeypatch.setitem(partition_presets.PRESETS, "paper", preset)
    for side in ("HEIGHT", "WIDTH"):  # The least picture that Table 2's layers take.
        monkeypatch.setattr(paper_networks, side, 150)
    monkeypatch.setattr(paper, "SCANNED_GAMMAS", (0.04, 1.0))
    monkeypatch.setattr(code_samples, "_MAX_DRAWS", 1)
    monkeypatch.setattr(cache, "IN_MEMORY", 10_000)
    monkeypatch.setattr(large, "SMALL_FILE", 10_000)
    assert questions.main(["--out", str(tmp_path), "--scenes", "100", *PAPER]) == 0
    result = json.loads((tmp_path / "result.json").read_bytes())
    assert list(result["table1"]) == list(result["table6"]) == list(paper.AND)
    assert result["partitions"]["scores"]["rendered"]["scenes"] == 100
    assert "size" in result["promoted"]["large sphere"]["nats"]


@pytest.mark.parametrize("short", ["memory", "space"])
def test_a_machine_that_is_too_small_is_told_before_any_work(short, tmp_path, monkeypatch, capsys):
    memory, space = (1e9, 1e15) if short == "memory" else (1e15, 1e9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=memory))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=space))
    assert questions.main(["--out", str(tmp_path / "out"), *PAPER]) == 2
    assert f"GB of {short}" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
