import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pij
from pij._partitions.autoencoder import water_level
from pij._readings import merging
from pij._stats.uncertainty import estimate


def evidence(table, counts, categorical=True):
    """A perfect head for one partition whose symbol i has the target distribution table[i]."""
    table = np.asarray(table, np.float32)
    symbols = np.repeat(np.arange(len(table)), counts)
    predictions = np.broadcast_to(table, (len(symbols), *table.shape))
    return merging.Evidence(symbols, predictions, table[symbols], categorical)


@given(st.integers(0, 999), st.integers(1, 8), st.booleans())
def test_each_stage_has_the_loss_and_entropy_of_its_groups(seed, size, categorical):
    rng = np.random.default_rng(seed)
    table, counts = rng.dirichlet(np.ones(3), size), rng.integers(1, 9, size)
    stages = merging.path(evidence(table, counts, categorical))
    assert [len(set(stage.groups)) for stage in stages] == list(range(size, 0, -1))
    for groups, loss, nats in stages:
        together = (groups[:, None] == groups) * counts
        merged = together @ table / together.sum(axis=1, keepdims=True)
        each = (
            -np.sum(table * np.log(merged), 1)
            if categorical
            else np.mean((table - merged) ** 2, 1) / 2
        )
        assert loss == pytest.approx(np.average(each, weights=counts), abs=1e-4)
        assert nats == pytest.approx(stats.entropy(np.bincount(groups, counts)))


@given(st.lists(st.integers(0, 3), min_size=1, max_size=10))
def test_a_small_gamma_merges_exactly_the_equivalent_symbols(classes):
    classes = np.array(classes)
    seen = evidence((0.05 + 0.8 * np.eye(4))[classes], 1 + np.arange(len(classes)))
    groups = merging.best(merging.path(seen), 0.001).groups
    np.testing.assert_array_equal(groups[:, None] == groups, classes[:, None] == classes)


@pytest.mark.parametrize(
    ("odds", "counts", "left"),
    [
        ([0.001, 0.7, 0.999], [49, 2, 49], 2),  # Only a thin border is unsure.
        ([0.6, 0.9], [50, 50], 2),  # One decision throughout, but the odds are all there is.
        ([0.02, 0.5, 0.98], [30, 40, 30], 3),  # The unsure symbol is much of what the code says.
    ],
)
def test_sharpening_removes_a_border_and_keeps_real_odds(odds, counts, left):
    seen = evidence(np.column_stack([odds, 1 - np.array(odds)]), counts)
    stages = merging.path(seen)
    assert len(set(merging.sharpen(seen, stages[0], stages[-1].loss).groups)) == left


@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=20), st.floats(0.1, 20))
def test_the_water_level_spends_its_budget(variances, nats):
    level = water_level(np.array(variances), nats)
    assert np.maximum(np.log(np.array(variances) / level), 0).sum() / 2 == pytest.approx(nats)


@given(st.integers(0, 999), st.integers(1, 6))
def test_copies_within_a_group_do_not_shrink_the_standard_error(seed, copies):
    values = np.random.default_rng(seed).normal(size=20)
    found = estimate(np.repeat(values, copies), np.repeat(np.arange(20), copies))
    assert found.error == pytest.approx(stats.sem(values))


def test_what_three_partitions_share_is_drawn_from_one_and_not_lost_from_all():
    a, b = np.random.default_rng(0).integers(2, size=(2, 3000))
    concepts = {"a": a, "copy": a, "another": a, "b": b}
    reading = pij.measure(concepts, a & b, gamma=0.2, seeds=5, steps=400)
    np.testing.assert_allclose(sum(reading.nats.values()), 2 * np.log(2), atol=0.01)
    assert (reading.score == 1).all()
