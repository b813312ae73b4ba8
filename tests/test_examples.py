"""Every public function has an example in its docstring, and here each is run."""

import contextlib
import doctest
import inspect
import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import pij
from pij.data import tfds


def functions(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from functions(value)
        elif inspect.isfunction(value):
            group = {"pij": "world", "pij.clevr": "test_pixels"}.get(module.__name__, "examples")
            yield pytest.param(
                value, id=f"{module.__name__}.{name}", marks=pytest.mark.xdist_group(group)
            )


def run(text, names):
    example = doctest.DocTestParser().get_doctest(text, names, "example", None, None)
    failed, tried = doctest.DocTestRunner().run(example, clear_globs=False)
    assert tried and not failed
    return example.globs


@pytest.fixture(scope="session")
def trained():
    return run(pij.__doc__, {})


@pytest.fixture(scope="session")
def untrained():
    return run(pij.__doc__.partition(">>> named")[0], {})


@pytest.fixture
def data(tmp_path, write_idx, monkeypatch):
    """Small folders, and a stand-in for TFDS. `make test-all` runs its builders."""
    images, digits = np.zeros((20, 28, 28, 1), np.uint8), np.arange(20) % 10
    write_idx(tmp_path / "data/mnist", images[..., 0], digits)
    scene, image = pij.clevr.sample_scene(0), np.zeros((320, 480, 3), np.uint8)
    root = tmp_path / "data/clevr/CLEVR_v1.0"
    for part in ("images/val", "scenes"):
        (root / part).mkdir(parents=True)
    Image.fromarray(image).save(root / "images/val/a.png")
    listed = {"scenes": [scene | {"image_filename": "a.png"}]}
    (root / "scenes/CLEVR_val_scenes.json").write_text(json.dumps(listed))

    columns = {key: np.array([one[key] for one in scene["objects"]]) for key in scene["objects"][0]}
    record = {"objects": columns, "file_name": b"CLEVR_val_000000.png", "image": image}

    class Records(list):
        as_numpy_iterator = list.__iter__

    tensors = {
        "image": SimpleNamespace(numpy=images.copy),
        "label": SimpleNamespace(numpy=digits.copy),
    }

    def prepared(name, *_):
        rows = tensors if name == "mnist" else Records([record])
        info = SimpleNamespace(features={"objects": {}})
        return contextlib.nullcontext(SimpleNamespace(as_dataset=lambda **_: rows, info=info))

    monkeypatch.setattr(tfds, "prepared", prepared)
    monkeypatch.setattr(tfds, "reading", lambda *_: contextlib.nullcontext())


@pytest.mark.parametrize("function", [*functions(pij)])
def test_the_example_gives_what_it_shows(function, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if function.__module__.startswith(("pij.data", "pij.clevr.sources")):
        request.getfixturevalue("data")
    names = request.getfixturevalue("trained" if function in vars(pij).values() else "untrained")
    run(function.__doc__, dict(names))
    if inspect.signature(function).return_annotation is not None:
        assert "Returns:" in function.__doc__ or "Yields:" in function.__doc__
