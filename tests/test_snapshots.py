import jax
import numpy as np
import pytest

import pij
from pij._engine import train_loop
from pij.networks import MLP

_rng = np.random.default_rng(3)
X = _rng.normal(size=(400, 3))
Y = X[:, 0] * X[:, 1] > 0


def learn(x=X, **options):
    known = pij.learn(pij.start(1), "sign", x, Y, **{"steps": 550} | options)
    return [leaf.tobytes() for leaf in jax.tree.leaves(known)]


class Spans(list):
    """The first step of each span that is trained. The one at `cut` fails."""

    cut = None


@pytest.fixture
def spans(monkeypatch):
    draw, taken = train_loop._draw, Spans()

    def watched(seed, first, *rest):
        if first == taken.cut:
            raise ConnectionError
        taken.append(first)
        return draw(seed, first, *rest)

    monkeypatch.setattr(train_loop, "_draw", watched)
    return taken


@pytest.fixture
def folder(tmp_path, spans):
    """Holds the snapshot of a run that broke off at step 300."""
    spans.cut = 300
    with pytest.raises(ConnectionError), pij.resumable(tmp_path, every=0):
        learn()
    spans.cut = None
    spans.clear()
    return tmp_path


def test_a_broken_step_goes_on_to_the_same_bytes_and_tidies_up(folder, spans):
    (folder / "notes.npz").write_text("mine")
    with pij.resumable(folder):
        resumed = learn()
        assert learn() == resumed
    assert spans == [300, 400, 500]
    assert resumed == learn()
    assert [file.name for file in folder.iterdir()] == ["notes.npz"]


@pytest.mark.parametrize(
    "change", [{"x": X[:, ::-1]}, {"steps": 560}, {"learning_rate": 0.01}, {"network": MLP((9,))}]
)
def test_another_call_starts_afresh(change, folder, spans):
    with pij.resumable(folder):
        learn(**change)
    assert spans[0] == 0


@pytest.mark.parametrize("kept", [0, 3, 2000])
def test_a_damaged_snapshot_is_trained_again(kept, folder, spans):
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes()[:kept])
    with pij.resumable(folder):
        learn()
    assert spans[0] == 0


def test_bad_options_are_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="is a file"), pij.resumable(tmp_path / "file"):
        pass
    with pytest.raises(ValueError, match="every must be"), pij.resumable(tmp_path, every=-1):
        pass
