"""Results on disk."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pij
from pij._solvers.counting import predictor as counting
from pij._solvers.network import solve
from pij._steps.audit import TAGS as AUDIT
from pij._storage import schema, tags

LATER = """
import json, os, sys
os.environ["JAX_ENABLE_X64"] = "1"  # Which must change nothing.
import numpy as np, pij
os.chdir(sys.argv[1])
reading, data = pij.load("reading"), np.load("data.npz")
promoted = pij.promote(reading.known, reading, "bright", data["x"])
pij.save(promoted, "promoted")
print(json.dumps({
    "printed": str(reading),
    "page": reading._repr_html_(),
    "effects": {name: e.tolist() for name, e in reading.example(5, seed=3).effects.items()},
    "retested": pij.retest(reading, data["fresh"], data["y"]).to_dict(),
}))
"""


def test_in_another_process_a_reading_does_all_that_it_did(reading, promoted, world, rng, tmp_path):
    fresh, y = (world.x + 0.05 * rng.normal(size=world.x.shape))[:1000], world.bright[:1000]
    np.savez(tmp_path / "data.npz", x=world.x, fresh=fresh, y=y)
    pij.save(reading, tmp_path / "reading")
    run = subprocess.run([sys.executable, "-c", LATER, tmp_path], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == {
        "printed": str(reading),
        "page": reading._repr_html_(),
        "effects": {name: e.tolist() for name, e in reading.example(5, seed=3).effects.items()},
        "retested": pij.retest(reading, fresh, y).to_dict(),
    }
    jax.tree.map(np.testing.assert_array_equal, pij.load(tmp_path / "promoted"), promoted)


def test_a_ranking_comes_back_whole(rng, tmp_path):
    x = rng.normal(size=(200, 3))
    ranking = pij.infoexplain.compare({"<b>é": x, "copy": x}, x.sum(axis=1) > 0, x=x, seeds=2)
    assert ranking.warnings and ranking.ties["tree"]
    pij.save(ranking, tmp_path)
    loaded = pij.load(tmp_path)
    assert (loaded.ties, loaded.warnings) == (ranking.ties, ranking.warnings)
    for form in ("to_dict", "__repr__", "_repr_html_"):
        assert getattr(loaded, form)() == getattr(ranking, form)()


def test_one_kind_does_not_replace_another(known, reading, tmp_path):
    pij.save(known, tmp_path)
    with pytest.raises(FileExistsError, match="holds a saved Knowledge"):
        pij.save(reading, tmp_path)
    with pytest.raises(ValueError, match="a Reading or a Ranking, not dict"):
        pij.save(reading.to_dict(), tmp_path)
    assert pij.load(tmp_path).names == known.names


def test_results_of_format_1_give_what_they_gave_then(tmp_path):
    """A reading of each layout and channel, and a ranking. Never write this file again."""
    shutil.unpack_archive(Path(__file__).with_name("results-format-1.zip"), tmp_path)
    for name, then in json.loads((tmp_path / "expected.json").read_bytes()).items():
        result = pij.load(tmp_path / name)
        now = result.to_dict()
        assert {key: now[key] for key in then["to_dict"]} == then["to_dict"]
        assert result.figures()
        for partition, effects in then.get("effects", {}).items():
            np.testing.assert_allclose(result.example(1).effects[partition], effects, atol=1e-4)


def test_an_audit_of_format_1_gives_what_it_gave_then(tmp_path):
    """Never write this file again."""
    shutil.unpack_archive(Path(__file__).with_name("audit-format-1.zip"), tmp_path)
    then, audit = (
        json.loads((tmp_path / "expected.json").read_bytes()),
        pij.load(tmp_path / "audit"),
    )
    assert all(then.values()) and {key: audit.to_dict()[key] for key in then} == then
    assert isinstance(audit, pij.Audit) and [*audit.figures()] == ["leak", "overlap"]


TAGS = tags.READING | tags.CONTRAST | solve.TAGS | counting.TAGS | tags.ranking() | AUDIT


@pytest.mark.parametrize("stored", TAGS.values(), ids=TAGS)
def test_no_field_is_left_out_of_a_file(stored):
    kind = stored.kind
    fields = kind._fields if issubclass(kind, tuple) else kind.__dataclass_fields__
    own = {*fields} - ({"name", "parent"} if "parent" in fields else set())
    own -= {"_seen"} if kind is pij.Doubt else set()  # Only for wording a new warning.
    same = [other for other in TAGS.values() if other.kind is kind]
    assert {*stored.attributes.values()} <= own == {*same[-1].attributes.values()}


LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.binary(min_size=1),
    arrays.arrays(
        st.sampled_from(["f4", "f8", "i4", "u1", "?"]), arrays.array_shapes(min_dims=0, min_side=0)
    ),
)
KEYS = st.sampled_from(["array", "type", "list", "mapping", ""])


@given(
    st.recursive(
        LEAVES, lambda c: st.lists(c) | st.tuples(c, c) | st.dictionaries(KEYS, c), max_leaves=8
    )
)
def test_any_plain_value_survives_strict_json(value):
    tree, table, _ = schema.describe(value, {})
    assert all(array.size for array in table.values())
    assert repr(
        schema.rebuild(json.loads(json.dumps(tree, allow_nan=False)), table, {}, ())
    ) == repr(value)


def test_what_has_no_tag_is_neither_written_nor_built(reading, tmp_path):
    with pytest.raises(ValueError, match=r"cannot store a \w*Path"):
        pij.save(dataclasses.replace(reading, notes=[tmp_path]), tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(KeyError):
        schema.rebuild({"type": "Path", "fields": {}}, {}, tags.READING, ())
