import dataclasses
import json

import numpy as np
import pytest

import pij
from experiments.mnist import ink, presets, tasks
from experiments.mnist.__main__ import main
from experiments.store import Store
from pij.data import Mnist, digits


@pytest.fixture(scope="module")
def data():
    images, labels = digits()
    order = np.random.default_rng(0).permutation(5000)
    return Mnist(images[order], labels[order], np.arange(5000) >= 4000)


def test_ink_groups_are_even_within_each_digit_and_ignore_the_test_rows(data):
    untied = data.images * np.random.default_rng(1).uniform(0.99, 1, (5000, 1, 1))
    data = data._replace(images=untied)
    group = tasks.ink_group(data, 4)
    for digit in range(10):
        mine = (data.digits == digit) & ~data.test
        assert np.ptp(np.bincount(group[mine])) <= 1
        assert (np.diff(group[mine][np.argsort(ink.of(data)[mine])]) >= 0).all()
    blank = data._replace(images=data.images * ~data.test[:, None, None])
    np.testing.assert_array_equal(tasks.ink_group(blank, 4)[:4000], group[:4000])
    assert [np.ptp(np.bincount(tasks.digit_group(np.arange(10), d))) for d in (2, 5, 10)] == [0] * 3


def test_a_coarse_code_has_a_lower_rank_correlation():
    means = np.arange(10.0)
    found = [ink.rank_correlation(list(means // size), means) for size in (1, 5, 10)]
    np.testing.assert_allclose(found, [1, np.sqrt(62.5 / 82.5), 0])


@pytest.mark.xdist_group("digits")  # As many rows as the demo has, so that they share programs.
@pytest.mark.long
def test_a_short_run_resumes_to_the_same_result(data, write_idx, tmp_path, monkeypatch, capsys):
    write_idx(tmp_path / "mnist", np.round(255 * data.images), data.digits)
    small = dataclasses.replace(
        presets.PRESETS["quick"],
        scanned_gammas=(1e-3,),
        digit_groups=(1,),
        ink_groups=(1, 2),
        ink={"gamma": 0.02},
        tasks={"gamma": 0.05},
    )
    monkeypatch.setitem(presets.PRESETS, "quick", small)
    out = tmp_path / "out"
    arguments = ["--data", str(tmp_path), "--out", str(out), "--seeds", "1", "--steps", "100"]
    assert main(arguments) == 0
    result = json.loads((out / "result.json").read_text())
    assert result["parity"]["test_size"] == 750 and result["digit_accuracy"][0] > 0.85
    assert result["parity"]["nats"]["digit"] == pytest.approx([np.log(2)], abs=0.05)
    assert result["after"]["probe_r2"] < result["before"]["probe_r2"]
    assert result["tasks"]["d1 s1"]["plain"] is None
    assert result["tasks"]["d1 s2"]["auxiliary"]["score"][0] > 0.8
    assert pij.load(out / "checkpoints/promote").names == ("digit", "ink", "else")
    assert len(list(out.glob("*.png"))) == 7

    capsys.readouterr()
    (out / "steps/parity.json").unlink()
    assert main(arguments) == 0
    taken = [line for line in capsys.readouterr().err.splitlines() if line.endswith("...")]
    assert taken == ["parity..."]
    assert json.loads((out / "result.json").read_text()) == result


def test_a_folder_is_kept_for_its_own_run(tmp_path):
    Store(tmp_path / "run", {"seeds": 5})
    with pytest.raises(OSError, match="a run with another seeds"):
        Store(tmp_path / "run", {"seeds": 3})
    with pytest.raises(OSError, match="holds other files"):
        Store(tmp_path, {"seeds": 5})


def test_missing_data_is_one_line_and_status_2(tmp_path, capsys):
    assert main(["--data", str(tmp_path), "--out", str(tmp_path / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"put it in {tmp_path / 'mnist'}" in line and not (tmp_path / "out").exists()
