"""Warnings that training has to bring about. Problems share shapes, to share compilations."""

import numpy as np
import pytest

import pij
from pij._engine import hosts

N = 3000
_rng = np.random.default_rng(2)
A, B = _rng.integers(2, size=(2, N))
NUMBERS = _rng.normal(size=(N, 4))


def measure(concepts, y, **options):
    return pij.measure(concepts, y, **{"seeds": 1, "steps": 300} | options)


def codes(reading):
    return {doubt.code for doubt in reading.warnings}


def test_a_sound_reading_has_none():
    assert measure({"a": A, "b": B}, A & B, seeds=2).warnings == []


def test_unpredictable():
    reading = measure({"a": A, "b": B}, NUMBERS[:, 0] > 0, seeds=2)
    assert codes(reading) == {"unpredictable"}
    assert not np.any(list(reading.nats.values()))
    assert np.isinf(reading.gamma).all()


def test_below_ceiling():
    reading = measure({"a": A, "b": B}, A & B, seeds=2, gamma=2.0)
    assert codes(reading) == {"below_ceiling", "lost_distinction"}
    assert (reading.score < 0.8).all() and (reading.ceiling == 1).all()


def test_overlap_of_copies():
    assert "overlap" in codes(measure({"a": A, "b": A}, A))


@pytest.mark.long
def test_overlap_that_no_pair_shows():
    reading = measure({"a": A, "b": B, "c": A ^ B}, A)
    assert "overlap" in codes(reading)
    assert reading.overlap["c"] == pytest.approx(np.log(2), abs=0.03)


@pytest.mark.long
def test_overlap_in_one_column_of_continuous_partitions():
    other = np.column_stack([NUMBERS[:, 0] + NUMBERS[::-1, 1], NUMBERS[::-1, 2:]])
    reading = measure({"a": NUMBERS, "b": other}, NUMBERS[:, 1] > 0, gamma=0.02, steps=None)
    assert codes(reading) == {"overlap"}
    assert reading.overlap["a"] == pytest.approx(np.log(2) / 2, abs=0.1)


def test_leak():
    spread = NUMBERS * np.where(A, 1, 0.05)[:, None]
    x = {"a": A, "x": spread}
    leaky = pij.split(pij.give(pij.start(1), "a", x), x, gamma=0.0, steps=300)
    assert "leak" in codes(pij.interpret(leaky, x, A, steps=300, gamma=0.02))


def test_split_lost():
    x = {"a": A, "x": NUMBERS}
    empty = pij.split(pij.give(pij.start(1), "a", x), x, gamma=10.0, steps=300)
    reading = pij.interpret(empty, x, A & (NUMBERS[:, 0] > -0.1), gamma=0.02, auxiliary=False)
    assert codes(reading) == {"split_lost", "lost_distinction", "at_chance"}
    assert reading.reliance["else"].verdict == "used" and reading.missing > 0.3
    assert reading.nats["else"] == 0
    assert reading.raw_score > reading.ceiling + 0.15
    assert reading.leak["a"] < 0.02 and reading.retention < 0.05


def test_seeds_disagree():
    # With two copies of a bit, and a γ that makes a second one dear, each seed keeps its own.
    copies = {"a": A, "b": A}
    channel = pij.channels.Bernoulli(1)
    reading = measure(copies, A, seeds=8, gamma=0.4, steps=600, restarts=1, channel=channel)
    assert np.ptp(reading.nats["a"]) > 0.5
    assert "seeds_disagree" in codes(reading)


def test_unsettled():
    assert "unsettled" in codes(measure({"a": A, "b": B}, A ^ B, steps=30))


def test_loose_bounds():
    reading = measure({"a": NUMBERS}, NUMBERS, gamma=0.0, channel=pij.channels.Gaussian(8))
    assert "loose_bounds" in codes(reading)
    # To explain a share R² of four unit Gaussians takes -2 ln(1 - R²) nats, by Shannon's bound. The
    # lower bound cannot pass the log of the rows that it compares.
    lower, upper = reading.bounds["a"][0]
    assert 1 < lower <= np.log(N / 2) < -2 * np.log(1 - reading.score[0]) < upper


class TestRepeatedRows:
    patient = np.arange(N) // 10
    concepts = {"scan": NUMBERS[patient]}  # noqa: RUF012
    y = A[patient]

    def test_without_groups_memory_scores_and_is_doubted(self):
        reading = measure(self.concepts, self.y, steps=600, gamma=0.01)
        assert reading.nats["scan"] > 0.3
        assert "repeated_rows" in codes(reading)

    def test_with_groups_they_read_zero(self):
        reading = measure(
            self.concepts, self.y, seeds=2, steps=600, gamma=0.01, groups=self.patient
        )
        assert reading.nats["scan"].tolist() == [0] * 2
        assert codes(reading) == {"unpredictable", "few_rows"}


def test_the_users_steps_batch_and_rate_reach_every_stage(monkeypatch):
    schedules, check = {}, hosts.check_same
    monkeypatch.setattr(
        hosts,
        "check_same",
        lambda what, tree: (
            schedules.update([tree[1].split(" Schedule")])
            if "options" in what
            else check(what, tree)
        ),
    )
    reading = measure({"a": A, "b": A}, A, steps=100, batch=256, learning_rate=0.004)
    assert schedules.keys() == {"probe", "ceiling", "warm up", "sweep γ"}
    for schedule in schedules.values():
        assert "steps=100, batch=256, learning_rate=0.004" in schedule
    assert "unsettled" in codes(reading)


def test_networks_keep_a_column_with_wild_values():
    x = NUMBERS.copy()
    x[:3, 1] = 999_999
    reading = measure({"a": x}, NUMBERS[:, 1] > 0, gamma=0.02, steps=600)
    assert reading.nats["a"] == pytest.approx(np.log(2), abs=0.03)
    assert reading.reliance["a"].verdict == "used" and reading.reliance["a"].lower_bound
