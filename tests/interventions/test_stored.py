"""Effects that an earlier release stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pij
from pij._interventions.stored import TAGS


def cases():
    """Between them they store every kind of swap. Their numbers come from a frozen stream."""
    rng = np.random.RandomState(0)
    word, other = rng.randint(2, size=(2, 300))
    concepts = {"word": np.where(np.arange(300) % 9, word, np.nan), "other": other}
    ids = rng.randint(6, 9, size=(300, 5))
    ids[:, 1], ids[:, 3] = 2 * word + rng.randint(2, size=300), 4 + other
    words = torch.nn.Sequential(
        torch.nn.Embedding(9, 6), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(30, 2)
    )
    pixels = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(98, 4), torch.nn.Linear(4, 3))
    for weight in [*words.parameters(), *pixels.parameters()]:
        weight.data[:] = torch.tensor(rng.normal(size=weight.shape))
    words[3].weight.data[:, :6] = words[3].weight.data[:, 12:] = 0
    images = (0.1 * rng.rand(300, 1, 7, 7) + other[:, None, None, None] * np.eye(7)) * np.eye(2)[
        word, :, None, None
    ]
    return {"words": (words.eval(), ids, concepts), "pixels": (pixels.eval(), images, concepts)}


def predictions(effects, x, concepts):
    some = {name: values[:12] for name, values in concepts.items()}
    some["word"] = np.nan_to_num(some["word"])
    asked = [("word", some, layer) for layer in (None, *effects.layers)]
    asked.append(("other", {name: values[:12] for name, values in concepts.items()}, None))
    each = [effects.predict(x[:12], given, name, 1, layer=layer) for name, given, layer in asked]
    return np.nan_to_num(each, nan=-1)


def within(then, now):
    """Whether all that was there is still there. A field may have been added."""
    if isinstance(then, dict):
        return all(within(value, now[key]) for key, value in then.items())
    return then == now


def test_effects_of_format_1_give_what_they_gave_then(tmp_path):
    """Never write this file again."""
    shutil.unpack_archive(Path(__file__).parents[1] / "effects-format-1.zip", tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_bytes())
    stored = "".join(path.read_text() for path in tmp_path.glob("*/pij.json"))
    assert all(f'"type": "{tag}"' in stored for tag in ("Shift", "Tint", "Focus", "Match", "Patch"))
    for name, then in expected.items():
        effects = pij.load(tmp_path / name)
        assert within(then["to_dict"], effects.to_dict()) and effects._repr_html_() and str(effects)
        with pytest.raises(ValueError, match="saved without signs"):
            effects.curve(next(iter(effects.flips)))
        if "predictions" in then:
            model, x, concepts = cases()[name]
            found = predictions(effects.with_model(model), x, concepts)
            np.testing.assert_allclose(found, then["predictions"], atol=1e-4)


@pytest.mark.parametrize("tag", TAGS)
def test_no_field_but_code_is_left_out_of_a_file(tag):
    left_out = {*TAGS[tag].kind.__dataclass_fields__} - {*TAGS[tag].attributes.values()}
    assert left_out <= {"Predictor": {"model", "edit", "live"}, "Options": {"transform"}}.get(
        tag, {"name"}
    )
