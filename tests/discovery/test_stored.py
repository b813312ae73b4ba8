import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pij
from pij._discovery.gather import TAGS


def inputs():
    """A column of every kind. RandomState's stream never changes."""
    rng = np.random.RandomState(0)
    word, patch, hidden = rng.rand(3, 400) < 0.4
    images = rng.rand(400, 8, 8) / 4
    images[patch, :4, :4] += 0.7
    rest = {
        "site": rng.choice(["north", "south", "east"], 400),
        "age": np.where(rng.rand(400) < 0.1, np.nan, rng.rand(400) * 80),
        "note": [
            f"a note {row} with a {'zebra' if has else 'cat'}" for row, has in enumerate(word)
        ],
        "image": images,
        "vector": hidden[:, None] * np.ones(6) + 0.2 * rng.randn(400, 6),
    }
    tasks = {"a": word & (rest["site"] == "north"), "b": patch, "c": hidden, "d": rest["age"] > 30}
    return rest, tasks


def encoder(batch):
    return np.array([[len(row), np.size(row)] for row in batch])


def test_a_discovery_of_format_1_gives_what_it_gave_then(tmp_path):
    """Never write this file again."""
    shutil.unpack_archive(Path(__file__).parents[1] / "discovery-format-1.zip", tmp_path)
    stored = (tmp_path / "found/pij.json").read_text()
    assert all(f'"type": "{tag}"' in stored for tag in {*TAGS} - {"Slice"})
    then, found = (
        json.loads((tmp_path / "expected.json").read_bytes()),
        pij.load(tmp_path / "found"),
    )
    assert {key: found.to_dict()[key] for key in then} == then and len(found.concepts) == 5
    assert "zebra" in found._repr_html_()
    np.testing.assert_equal(found.assign(inputs()[0], encoder=encoder), found.concepts)


@pytest.mark.parametrize("tag", TAGS)
def test_no_field_but_code_is_left_out_of_a_file(tag):
    kind, stored = TAGS[tag].kind, TAGS[tag].attributes.values()
    assert {*kind.__annotations__} - {*stored} <= {"tools"}


def test_words_that_were_stored_cut_at_their_marks_are_still_read_so():
    """A release cut "वापसी" at its vowel signs, and stored the pieces."""
    fields = {"name": "rest", "phrases": ("पस", "वापसी"), "dense": 0}
    texts = np.array(["आज वापसी"], object)
    assert TAGS["Words"].kind(**fields).values(texts).tolist() == [[1, 0]]
    assert TAGS["Words"].kind(**fields, marks=True).values(texts).tolist() == [[0, 1]]
