"""Intervals, against SciPy's and against their coverage in simulations."""

import numpy as np
import pytest
from scipy import stats

from pij._stats.uncertainty import Mean, bootstrap_counts, bootstrap_interval, estimate
from pij._storage import schema, tags

TEN = np.repeat(np.arange(10), 30)


def coverage(ends, truth):
    return np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]))


@pytest.mark.parametrize("size", [1, 30])
def test_a_means_interval_is_the_t_tests_on_the_means_of_equal_groups(size, rng):
    values = rng.normal(size=(7, size))
    expected = stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval()
    found = estimate(values.ravel(), np.repeat(2 * np.arange(7), size)).interval()
    np.testing.assert_allclose(found, expected)


def test_a_mean_of_ten_groups_is_covered_19_times_in_20(rng):
    values = rng.normal(size=(8000, 10))[:, TEN] + rng.normal(size=(8000, 300))
    assert coverage(estimate(values, TEN).interval(), 0) == pytest.approx(0.95, abs=0.01)


def test_the_error_of_unequal_groups_is_that_of_leaving_each_out(rng):
    groups = np.repeat(np.arange(5), [1, 2, 3, 10, 40])
    values = rng.normal(size=len(groups))
    moves = [values[groups != group].mean() - values.mean() for group in range(5)]
    assert estimate(values, groups).error == pytest.approx(np.linalg.norm(moves) * 0.8**0.5)


def test_a_mean_is_covered_where_a_few_groups_hold_most_rows(rng):
    groups = np.repeat(np.arange(30), 200 // np.arange(1, 31) ** 2 + 1)
    ends = estimate(rng.normal(size=(4000, 30))[:, groups], groups).interval()
    assert coverage(ends, 0) > 0.94


@pytest.mark.parametrize(("hits", "rows"), [(0, 12), (3, 12), (12, 12), (1, 2000), (700, 2000)])
def test_a_proportions_interval_is_wilsons_at_students_critical_value(hits, rows):
    level = 2 * stats.norm.cdf(stats.t.ppf(0.975, rows - 1)) - 1
    expected = stats.binomtest(hits, rows).proportion_ci(level, "wilson")
    share = np.array(hits / rows)
    found = Mean(share, np.sqrt(share * (1 - share) / rows), rows).proportion_interval()
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(("a", "b"), [(5, 5), (1, 9), (0.05, 0.95), (0.01, 0.04)])
def test_a_proportion_of_ten_groups_is_covered_even_if_a_few_groups_hold_it_all(a, b, rng):
    hits = rng.random((4000, 300)) < 0.02 + 0.98 * rng.beta(a, b, (4000, 10))[:, TEN]
    ends = estimate(1.0 * hits, TEN).proportion_interval()
    assert coverage(ends, 0.02 + 0.98 * a / (a + b)) >= 0.95
    assert np.median(ends[:, 1] - ends[:, 0]) < 0.6


@pytest.mark.parametrize("share", [0.03, 0.5, 0.95])
def test_neither_end_of_a_proportion_errs_often_when_groups_are_alike(share, rng):
    found = estimate(1.0 * (rng.random((4000, 1000)) < share), np.arange(1000) // 20)
    low, high = found.proportion_interval().T
    assert max(np.mean(low > share), np.mean(high < share)) < 0.04


@pytest.mark.parametrize("values", [[0.0, 0.0], [0.0, 1.0]])
def test_one_group_tells_nothing(values):
    found = estimate(np.array(values), np.zeros(2, int))
    assert found.interval(0, 1).tolist() == [0, 1]
    np.testing.assert_allclose(found.proportion_interval(), [0, 1], atol=1e-9)


def test_the_bootstrap_is_scipys_on_the_groups(rng):
    means = rng.exponential(size=60)
    counts = bootstrap_counts(np.repeat(3 * np.arange(60), 4), 10_000, rng)
    found = bootstrap_interval(counts @ np.repeat(means, 4) / counts.sum(axis=1))
    expected = stats.bootstrap([means], np.mean, method="percentile", rng=rng).confidence_interval
    assert found.value == pytest.approx(means.mean())
    np.testing.assert_allclose(found[1:], expected, atol=0.02)


def test_a_mean_that_was_stored_without_its_groups_keeps_its_normal_interval():
    stored = {"type": "Estimate", "fields": {"mean": {"array": "m"}, "error": {"array": "e"}}}
    found = schema.rebuild(stored, {"m": np.zeros(1), "e": np.ones(1)}, tags.READING, [])
    np.testing.assert_allclose(found.interval()[0], stats.norm.interval(0.95))
