import json

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import accelerator, measuring, round_trips, scale, streaming
from benchmarks.questions import baseline, scenes, step
from benchmarks.questions.__main__ import main
from pij._engine import runs


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10))))
def test_time_that_several_threads_spend_compiling_counts_once(spans):
    ticks = {tick for start, length in spans for tick in range(start, start + length)}
    assert measuring.covered((start, start + length) for start, length in spans) == len(ticks)


@pytest.fixture
def problem():
    """The answer is the picture with the most objects."""
    x, mask, _ = scenes.draw(400)
    members = np.random.default_rng(0).integers(400, size=(2000, 4))
    answers = mask.sum(axis=1)[members].argmax(axis=1)
    return baseline.Problem(
        dict(zip(step.SIZES[0], x.values(), strict=True)), mask, members, answers, *step.SIZES
    )


@pytest.mark.parametrize("runs", [1, 2])
def test_the_baseline_has_table_4s_weights_and_learns(problem, runs):
    trainer = baseline.Trainer(problem, runs=runs)
    matrices = [tuple(w.shape) for w in trainer.model.parameters() if w.ndim == 2]
    assert matrices[-9:-4] == [(32, 64), (32, 32), (16, 32), (32, 40), (16, 32)]
    losses = list(trainer.steps(np.arange(1500), baseline.Recipe(150, 32, warm_up=1.0)))
    assert np.mean(losses[-20:]) < 0.7 * runs * np.log(4)
    if runs == 1:
        assert trainer.accuracy(np.arange(1500, 2000), trainer.average) > 0.6


def test_the_fair_baseline_computes_what_the_plain_one_does(problem, monkeypatch):
    monkeypatch.setattr(torch, "rand_like", lambda like: torch.full_like(like, 0.5))
    rows = torch.arange(16, device=baseline.DEVICE)[None]
    fair, plain = (baseline.Trainer(problem, fair)._answer(rows, 1.0) for fair in (True, False))
    torch.testing.assert_close(fair, plain)


@pytest.mark.long
def test_a_reading_by_networks_makes_few_round_trips():
    reading, trips = round_trips.of_green_and_metal()
    np.testing.assert_allclose(reading.nats["metal"], np.log(2), atol=0.001)
    assert trips <= 40


def test_every_wait_for_a_result_is_counted():
    with round_trips.counted() as count:
        program = runs.compiled(jax.numpy.negative)
        assert np.asarray(program(program(np.ones(2)))).sum() == 2 and count.trips == 1
        assert [np.asarray(program(value)) for value in range(3)] == [0, -1, -2]
        assert jax.device_get([program(1), program(2)]) == [-1, -2] and count.trips == 5


@pytest.mark.long
def test_the_accelerators_answers_are_right_and_a_file_is_learned_from(tmp_path):
    brief = ["--runs", "1", "--timed-steps", "2", "--repeats", "1"]
    assert accelerator.main(["--out", str(tmp_path), *brief]) == 0
    assert len(json.loads((tmp_path / "result.json").read_bytes())["errors"]) == 8
    streaming.main(["--out", str(tmp_path), "--rows", "20000", "--steps", "50"])
    assert json.loads((tmp_path / "result.json").read_bytes())["accuracy"] > 0.9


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
    assert result["fair_step_ratio"] * result["step_seconds"] == pytest.approx(
        result["steps_by_runs"]["30"]["fair"][0]
    )
    scale.main(["--out", str(tmp_path), "--jobs", "measure", "--runs", "3", "--steps", "200"])
    few, many = json.loads((tmp_path / "result.json").read_bytes())["cases"]
    assert many["rows"] == 10 * few["rows"] and many["scores"] == [1.0] * 3
