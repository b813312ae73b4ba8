import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pij._inputs import examples, intake
from pij._inputs.holdout import TEST, TRAIN

X = np.random.default_rng(0).normal(size=(400, 3))
GROUPS = np.arange(400) // 10


def step(x, history=(), groups=None, test=None, mask=None):
    read = intake.take(x, mask=mask, groups=groups, test=test)
    rows = examples.divide(read, history)
    return rows, examples.remember(history, read, rows)


@given(st.integers(10, 400))
def test_every_role_gets_its_share(n):
    np.testing.assert_allclose(
        np.bincount(step(X[:n])[0].roles), n * np.array([0.7, 0.15, 0.15]), atol=1.01
    )


@given(st.integers(0, 999), st.integers(5, 100))
def test_a_group_has_one_role(seed, count):
    groups = np.random.default_rng(seed).integers(count, size=400).astype(str)
    roles = step(X, groups=groups)[0].roles
    assert len(set(zip(groups, roles, strict=True))) == len(set(groups))
    assert set(roles) == {0, 1, 2}


@given(st.integers(0, 999), st.integers(100, 400))
def test_rows_keep_their_roles_when_shuffled_cut_or_joined_by_new_ones(seed, kept):
    first, history = step(X, groups=GROUPS)
    rng = np.random.default_rng(seed)
    order = rng.permutation(400)[:kept]
    later = np.vstack([X[order], rng.normal(size=(seed % 50, 3))]).astype(np.float32)
    np.testing.assert_array_equal(step(later, history)[0].roles[:kept], first.roles[order])


def test_later_steps_inherit_groups_and_test_rows():
    test = GROUPS >= 30
    _, history = step(X, groups=GROUPS, test=test)
    for rows, _ in [step(X, history), step(X, history, GROUPS, test)]:
        np.testing.assert_array_equal(rows.roles == TEST, test)
        assert len(set(rows.groups)) == 40


def test_a_set_takes_the_role_of_its_objects():
    first, history = step(X, groups=GROUPS)
    rows, _ = step(X.reshape(40, 10, 3), history, mask=np.ones((40, 10), bool))
    np.testing.assert_array_equal(rows.roles, first.roles[::10])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": GROUPS}, "same groups= from the first step"),
        ({"test": GROUPS >= 30}, "trained on .* of the rows in test="),
    ],
)
def test_a_division_that_would_score_trained_rows_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        step(X, step(X)[1], **options)


def test_rows_that_were_all_trained_on_are_refused():
    first, history = step(X)
    with pytest.raises(ValueError, match="earlier steps used them"):
        step(X[first.roles == TRAIN], history)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": GROUPS, "test": np.arange(400) < 55}, "divide a group"),
        ({"groups": GROUPS % 2}, "more rows or groups"),
        ({"groups": GROUPS[1:]}, "'groups' has 399 rows"),
        ({"test": GROUPS % 3}, "boolean mask"),
        ({"test": GROUPS >= 0}, "not all"),
    ],
)
def test_unusable_groups_and_test_rows_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        step(X, **options)
