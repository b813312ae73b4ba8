import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pij._inputs import intake, scaling
from pij._inputs.view import View, join


def field(values, kind=None):
    return intake.take({"a": values}, kinds=kind and {"a": kind}).fields["a"]


@pytest.mark.parametrize(
    ("values", "kind", "doubted"),
    [
        ([3, 1, 3], "categorical", False),
        ([True, False], "categorical", False),
        (["red", "blue"], "categorical", False),
        (np.array([b"red", b"blue"]), "categorical", False),
        (pd.Series(["red", "blue"], dtype="category"), "categorical", False),
        (np.array([["red"], ["blue"]]), "categorical", False),
        (np.arange(300) % 30, "categorical", True),
        (np.arange(3000) % 300, "categorical", True),
        (np.arange(3000) % 300 + 50, "continuous", True),
        ([0.1, 0.2, 0.3], "continuous", False),
        (jnp.array([0.1, 0.2, 0.3], jnp.bfloat16), "continuous", False),
        (np.eye(3, dtype=int), "continuous", False),
        ([0.0, 1.0, 1.0], "categorical", False),
        ([1.0, 2.0, 3.0], "categorical", False),
        (np.array([[0], [1], [2]]), "categorical", False),
        (["red", float("nan")], "categorical", False),
        (pd.Series([0.5, 1, 7, None], dtype="Float64"), "continuous", True),
    ],
)
def test_kinds_are_guessed_and_a_doubtful_guess_is_marked(values, kind, doubted):
    assert (field(values).kind, field(values).doubt is not None) == (kind, doubted)


def test_a_stated_kind_wins_and_leaves_no_doubt():
    stated = [field([0.0, 1.0], "categorical"), field(np.arange(300), "continuous")]
    assert [(f.kind, f.doubt) for f in stated] == [("categorical", None), ("continuous", None)]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.array([[1.0, 2], [3, np.nan]]), "NaN.*row 1"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
        ([[1, 2], [3]], "differ in shape"),
        (np.array([1j, 2j]), "complex"),
        (np.array(["2020-01-01"], "datetime64[D]"), "left out: dates"),
        (np.zeros((3, 0)), "lists that are missing"),
        (np.arange(10_001), "left out: a row number"),
        (np.broadcast_to(0.0, (10**6, 10**4)), "the limit"),
        (5, "one row per example"),
    ],
)
def test_unusable_arrays_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        field(values)


def test_categories_keep_their_numbers_in_a_later_step():
    first = field(["a", "b", "c"])
    assert intake.take({"a": ["c", "b"]}, [first]).values["a"].tolist() == [2, 1]
    with pytest.raises(ValueError, match="'d', a category that earlier steps never saw"):
        intake.take({"a": ["d"]}, [first])


@given(st.integers(0, 99), st.floats(-1e9, 1e9), st.floats(1e-3, 1e6))
def test_a_view_standardises_and_restores(seed, shift, scale):
    rng = np.random.default_rng(seed)
    x = {"n": shift + scale * rng.normal(size=(30, 2)), "c": rng.choice(["p", "q"], 30)}
    read = intake.take(x)
    view = View.fit(list(read.fields.values()), read.values, np.arange(30))
    matrix = join(view.widths, view.standardise(read.values), slice(None))
    np.testing.assert_allclose(matrix[:, :2].std(axis=0), 1, rtol=1e-3)
    restored = view.restore(matrix)
    np.testing.assert_allclose(restored["n"], x["n"], atol=1e-3 * scale)
    assert restored["c"].tolist() == x["c"].tolist()


def test_flat_pixels_share_a_scale_and_table_columns_do_not():
    lit = np.random.default_rng(0).random((500, 20)) < np.linspace(0.01, 0.5, 20)
    assert np.ptp(scaling.fit(255 * lit).scale) == 0
    table = np.column_stack([lit, np.arange(500) * 100.0])
    np.testing.assert_allclose(scaling.fit(table).scale, table.std(axis=0))


@given(st.integers(0, 2**31 - 1))
def test_pixels_stay_bytes_until_a_batch_is_taken(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(6, 2, 3), dtype=np.uint8)
    read = intake.take({"a": pixels}, kinds={"a": "pixels"})
    view = View.fit(list(read.fields.values()), read.values, np.arange(6))
    (kept,) = view.standardise(read.values)
    assert np.shares_memory(kept, pixels)
    batch = join(view.widths, [kept], slice(None))
    np.testing.assert_allclose(batch, pixels.reshape(6, 6) / 255, rtol=1e-6)
    np.testing.assert_allclose(view.restore(batch)["a"], pixels, rtol=1e-6)
    with pytest.raises(ValueError, match="must be uint8, not float64"):
        intake.take({"a": pixels / 255}, list(read.fields.values()))
