import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import measuring, scale
from benchmarks.questions import baseline, scenes
from benchmarks.questions.__main__ import main


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10))))
def test_time_that_several_threads_spend_compiling_counts_once(spans):
    ticks = {tick for start, length in spans for tick in range(start, start + length)}
    assert measuring.covered((start, start + length) for start, length in spans) == len(ticks)


def test_the_baseline_has_table_4s_weights_and_learns():
    x, mask, _ = scenes.draw(400)
    codes = {"position": x["position"], "colour": np.eye(8)[x["colour"]]}
    codes |= {"material": np.eye(2)[x["material"]], "else": x["rest"]}
    members = np.random.default_rng(0).integers(400, size=(2000, 4))
    trainer = baseline.Trainer(codes, mask, members, mask.sum(axis=1)[members].argmax(axis=1))
    matrices = [tuple(w.shape) for w in trainer.model.parameters() if w.ndim == 2]
    assert matrices[-9:-4] == [(32, 64), (32, 32), (16, 32), (32, 40), (16, 32)]
    losses = trainer.steps(np.arange(1500), 32, warm_up=200)
    for _ in range(150):
        next(losses)
    assert trainer.accuracy(np.arange(1500, 2000)) > 0.6


@pytest.mark.long
def test_the_benchmarks_write_their_figures(tmp_path):
    brief = ["--runs", "1", "--timed-steps", "2", "--repeats", "1"]
    assert main(["--out", str(tmp_path), "--parts", "step", *brief]) == 0
    result = json.loads((tmp_path / "result.json").read_bytes())
    assert result["step_seconds"] == result["steps_by_runs"]["30"]["ours"][0]
    # By hand from Table 4: the head has 40×32 + 32×16 + 16×8 + 8 weights, and a step takes each of
    # 128 questions × 4 pictures × 6.5 objects through it thrice. The encoders add up to 3 times
    # that.
    in_the_head = 2 * 3 * 1928 * 128 * 4 * 6.5
    assert in_the_head < result["flops"] * result["step_seconds"] < 4 * in_the_head
    assert result["step_ratio"] * result["step_seconds"] == pytest.approx(
        result["steps_by_runs"]["30"]["baseline"][0]
    )
    scale.main(["--out", str(tmp_path), "--jobs", "measure", "--runs", "3", "--steps", "200"])
    few, many = json.loads((tmp_path / "result.json").read_bytes())["cases"]
    assert many["rows"] == 10 * few["rows"] and many["scores"] == [1.0] * 3
