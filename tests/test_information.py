import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import stats

from pij import information
from pij._stats import pca

tables = arrays(int, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 50)).filter(
    np.any
)


@given(tables)
def test_entropy_matches_scipy(table):
    assert information.entropy(table.ravel()) == pytest.approx(stats.entropy(table.ravel()))


@given(tables)
def test_mutual_information_is_the_divergence_from_independence(table):
    independent = np.outer(table.sum(1), table.sum(0))
    expected = stats.entropy(table.ravel(), independent.ravel())
    assert information.mutual_information(table) == pytest.approx(expected, abs=1e-12)


@given(arrays(float, (6, 6), elements=st.floats(-1e4, 1e4)))
def test_the_contrastive_lower_bound_never_passes_log_n(log_density):
    assert information.contrastive_bounds(log_density).lower <= np.log(6) + 1e-9


def test_a_code_that_ignores_its_input_has_bounds_of_zero():
    log_density = np.tile(np.arange(5.0)[:, None], 5)
    assert information.contrastive_bounds(log_density) == pytest.approx((0, 0), abs=1e-12)


@pytest.mark.parametrize("width", [8, 200])
def test_principal_components_match_the_singular_values(width):
    x = np.random.default_rng(0).normal(size=(400, width)) * 0.7 ** np.arange(width)
    expected = np.linalg.svd(x, compute_uv=False)[:5] ** 2 / len(x)
    basis, variances = pca.principal(x, 5)
    np.testing.assert_allclose(variances, expected, rtol=1e-3)
    np.testing.assert_allclose(np.mean((x @ basis) ** 2, axis=0), expected, rtol=1e-3)
