"""Ridge, discriminant and whitening, against scikit-learn and against their definitions."""

import numpy as np
import pytest
from scipy import special
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

from pij._stats import pca
from pij._stats.linear import RidgePath, discriminant, ridge

GRID = np.geomspace(1e-2, 1e4, 25)


def problem(rng, rows, noise):
    x = rng.normal(size=(rows, 30)) * rng.uniform(0.3, 3, 30)
    return x, x @ rng.normal(size=(30, 2)) + noise * rng.normal(size=(rows, 2))


@pytest.mark.parametrize("rows", [20, 200])
def test_ridge_is_scikit_learns_on_rescaled_features(rows, rng):
    (x, y), variances = problem(rng, rows, 1), rng.uniform(0.1, 10, 30)
    scale = np.sqrt(variances)
    expected = (Ridge(3, fit_intercept=False).fit(x * scale, y).coef_ * scale).T
    np.testing.assert_allclose(ridge(x.T @ x, x.T @ y, 3 / variances), expected)
    np.testing.assert_allclose(RidgePath(x.T @ x, variances).weights(x.T @ y, 3), expected)


@pytest.mark.parametrize("noise", [1, 5, 20])
def test_the_penalty_minimises_gcv_as_the_hat_matrix_gives_it(noise, rng):
    x, y = problem(rng, 80, noise)
    hats = [Ridge(one, fit_intercept=False).fit(x, np.eye(80)).predict(x) for one in GRID]
    errors = [np.sum((y - hat @ y) ** 2) / (80 - hat.trace()) ** 2 for hat in hats]
    assert RidgePath(x.T @ x).best(x.T @ y, np.sum(y**2), 80, GRID) == GRID[np.argmin(errors)]


def test_no_penalty_is_chosen_that_spends_every_row(rng):
    x, y = problem(rng, 10, 0)
    path, squares = RidgePath(x.T @ x), np.linalg.svd(x, compute_uv=False) ** 2
    assert np.sum(squares / (squares + path.best(x.T @ y, np.sum(y**2), 10, GRID))) < 9.5
    assert path.best(x.T @ y, np.sum(y**2), 10, GRID[:3]) == GRID[2]


def test_the_discriminant_is_scikit_learns_and_takes_an_empty_class(rng):
    codes = rng.choice(3, 300, p=[0.6, 0.3, 0.1])
    x = 5 + rng.normal(size=(3, 4))[codes] + rng.normal(size=(300, 4)) @ rng.normal(size=(4, 4))
    counts = np.append(np.bincount(codes), 1e-99)
    slopes, offsets = discriminant(x, codes, counts, 0)
    found = special.softmax(x @ slopes + offsets + np.log(counts), axis=1)
    expected = LinearDiscriminantAnalysis("lsqr").fit(x, codes).predict_proba(x)
    np.testing.assert_allclose(found[:, :3], expected, atol=1e-9)


def test_whitening_is_scikit_learns_and_drops_what_is_only_rounding(rng):
    x = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 5))
    x -= x.mean(axis=0)
    expected = np.abs(PCA(3, whiten=True).fit_transform(x)) * np.sqrt(500 / 499)
    padded = np.pad(expected, [(0, 0), (0, 2)])
    np.testing.assert_allclose(np.abs(x @ pca.whitener(x, 5)), padded, atol=1e-4)
    np.testing.assert_allclose(np.abs(x @ pca.whitening(x.T @ x / 500, 1e-9))[:, ::-1], expected)
