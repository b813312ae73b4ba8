import tracemalloc

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pij
from pij._engine import devices, feeding
from pij._inputs import containers, fields, holdout, large

pytestmark = pytest.mark.xdist_group("world")


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """Saves an array and maps it. Every file counts as large."""
    monkeypatch.setattr(large, "SMALL_FILE", 0)

    def save(array):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    return save


@pytest.fixture
def windows(monkeypatch):
    """The rows of each window that is read."""
    sizes, read = [], feeding.Streamed.__getitem__
    monkeypatch.setattr(
        feeding.Streamed, "__getitem__", lambda x, rows: sizes.append(len(rows)) or read(x, rows)
    )
    return sizes


@given(st.lists(st.integers(0, 49), min_size=1, max_size=70))
def test_a_window_holds_the_rows_that_it_was_asked_for(rows):
    array, rows = np.arange(100.0).reshape(50, 2), np.array(rows)
    window = feeding.fed(feeding.Streamed(array.shape, array.__getitem__, array), rows)
    assert len(window.values) < 2 * len(set(rows))
    np.testing.assert_array_equal(window.values[np.searchsorted(window.rows, rows)], array[rows])


@given(st.integers(0, 20), st.integers(0, 20))
def test_batches_come_in_order_and_few_are_read_ahead(count, wanted):
    made = []
    batches = feeding.ahead(lambda item: made.append(item) or item, range(count))
    taken = [item for _, item in zip(range(wanted), batches, strict=False)]
    batches.close()
    assert taken == list(range(min(count, wanted))) and len(made) <= wanted + 4


def test_a_file_learns_splits_and_encodes_as_memory_does(world, known, mapped, windows):
    x = mapped(world.x)
    streamed = pij.learn(pij.start([0, 3]), "shape", x, world.shape, steps=300)
    streamed = pij.split(streamed, x, steps=700)
    assert len(windows) > 2 * (300 + 700) and max(windows) <= 1024
    assert streamed._history == known._history
    chex.assert_trees_all_close(jax.tree.leaves(streamed), jax.tree.leaves(known), atol=1e-4)
    chex.assert_trees_all_close(pij.encode(known, x), pij.encode(known, world.x), atol=1e-5)


def assert_same_reading(found, expected):
    for figure in ("nats", "score", "ceiling", "raw_score", "missing", "log_loss"):
        chex.assert_trees_all_close(getattr(found, figure), getattr(expected, figure), atol=1e-3)


def test_a_file_is_read_as_memory_is(world, known, reading, briefly, mapped, windows):
    again = pij.interpret(known, mapped(world.x), (world.shape % 2) ^ world.bright, **briefly)
    assert len(windows) > 400  # The control on raw x trained from the file.
    assert_same_reading(again, reading)


@pytest.mark.long
@pytest.mark.parametrize("choose", [False, True])
def test_padded_sets_in_a_file_train_else_again_as_in_memory(choose, world, known, mapped, windows):
    x = 1.01 * world.x.reshape(1000, 3, 4, 5)
    mask = np.arange(3)[None] <= np.arange(1000)[:, None] % 3
    y = (mask & (world.bright.reshape(1000, 3) > 0)).any(axis=1)
    y = pij.MultipleChoice(y, questions=500, test_questions=200) if choose else y
    options = {"mask": mask, "steps": 20, "gamma": 0.1, "auxiliary": True}
    expected = pij.interpret(known, x, y, **options)
    assert not windows
    assert_same_reading(pij.interpret(known, mapped(x), y, **options), expected)
    assert len(windows) > 40


@pytest.mark.parametrize("order", "CF")
def test_a_file_is_never_copied_whole(order, mapped, rng):
    x = mapped(np.asarray(rng.standard_normal((8000, 50, 100), np.float32), order=order))
    tracemalloc.start()
    examples = pij._inputs.intake.take(x, ())
    holdout.identify(list(examples.values.values()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    np.testing.assert_array_equal(examples.values["x"][-1], x[-1].ravel())


def test_a_file_has_a_limit_of_its_own_and_its_bad_rows_are_named(mapped, monkeypatch, world):
    monkeypatch.setattr(fields, "MAX_VALUES", 1000)
    with pytest.raises(ValueError, match="mmap_mode"):
        fields.as_array("x", world.x)
    assert containers.is_mapped(fields.as_array("x", mapped(world.x)[::2]))
    assert not containers.is_mapped(mapped(world.x)[[0, 1]])
    spoiled = np.zeros((3000, 1000), np.float32)
    spoiled[2999, 5] = np.nan
    with pytest.raises(ValueError, match="NaN, first in row 2999"):
        pij.learn(pij.start(1), "shape", mapped(spoiled), world.shape)
    monkeypatch.setattr(fields, "MAX_MAPPED", 1000)
    with pytest.raises(ValueError, match="the limit for a file is 1,000"):
        fields.as_array("x", mapped(world.x))


def test_what_would_crowd_a_device_is_streamed_from_memory(world, known, monkeypatch, windows):
    expected = pij.encode(known, world.x)
    monkeypatch.setattr(devices, "memory", lambda: world.x.nbytes)
    chex.assert_trees_all_close(pij.encode(known, world.x), expected, atol=1e-5)
    assert windows


def test_a_step_sends_x_to_the_device_once(world, known, monkeypatch):
    shapes, put = [], jax.device_put

    def watched(tree, *rest):
        shapes.extend(a.shape for a in jax.tree.leaves(tree) if isinstance(a, np.ndarray))
        return put(tree, *rest)

    monkeypatch.setattr(jax, "device_put", watched)
    pij.audit(known, world.x, steps=1)  # It draws each code several times.
    assert shapes.count((3000, 20)) == 1
