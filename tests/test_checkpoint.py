import json
import pathlib
import shutil
import sys

import jax
import numpy as np
import pytest

import pij
from pij._storage import arrays


@pytest.fixture
def saved(learned, tmp_path):
    pij.save(learned, tmp_path / "known")
    return tmp_path / "known"


def edit_manifest(folder, change):
    manifest = json.loads((folder / "pij.json").read_text())
    change(manifest)
    (folder / "pij.json").write_text(json.dumps(manifest))


def test_everything_comes_back_from_the_path_alone(promoted, world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pij.save(promoted, "a/relative path")
    shutil.move("a/relative path", "moved")
    loaded = pij.load("moved")
    assert jax.tree.structure(loaded) == jax.tree.structure(promoted)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), loaded, promoted)
    rebuilt = [pij.decode(known, pij.encode(known, world.x)) for known in (loaded, promoted)]
    np.testing.assert_array_equal(*rebuilt)


def test_a_checkpoint_of_the_first_release_gives_the_codes_that_it_gave_then(tmp_path):
    """It has each kind of partition and of channel. Users hold such files: never write it again."""
    shutil.unpack_archive(pathlib.Path(__file__).with_name("checkpoint-format-1.zip"), tmp_path)
    known = pij.load(tmp_path / "known")
    assert known.names == ("colour", "shape", "size", "bright", "else")
    with np.load(tmp_path / "expected.npz") as then:
        codes = pij.encode(known, {name: then[f"x {name}"] for name in ("colour", "image")})
        for name, code in codes.items():
            np.testing.assert_allclose(code, then[f"code {name}"], atol=1e-4)
        np.testing.assert_allclose(pij.decode(known, codes)["image"], then["rebuilt"], atol=1e-4)


def test_partitions_with_no_weights_come_back(tmp_path):
    given = pij.give(pij.start([4, 2]), "é/../<b>", {"é/../<b>": ["x", "y"]})
    for known in (pij.start(1), given):
        pij.save(known, tmp_path)
        assert pij.load(tmp_path) == known


def test_saving_again_replaces_the_checkpoint_and_nothing_else(saved, known):
    (saved / "notes.txt").write_text("mine")
    pij.save(known, saved)
    assert pij.load(saved).names == known.names
    assert (saved / "notes.txt").read_text() == "mine"
    assert len(list(saved.glob("arrays-*"))) == 1


AWKWARD = ["run[1]", "a*b?", "#1 100%41", "a|zarr:b", "{x}", "gs:", "é 日本\n", "-\\~", "\udcff"]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems forbid some of these names")
@pytest.mark.parametrize("name", AWKWARD)
def test_any_legal_name_of_a_folder_works(name, tmp_path):
    for seeds in (1, 2):
        known = pij.give(pij.start(seeds), "c", {"c": [0, 1]})
        pij.save(known, tmp_path / name / name)
        assert pij.load(tmp_path / name / name) == known
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("address", ["gs://b/k", "s3://b", "memory://b/k", "zip::file:///k"])
@pytest.mark.parametrize("form", [str, pathlib.Path])
def test_an_address_is_refused_and_makes_no_folder(address, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for act in (
        lambda p: pij.save(pij.start(1), p),
        pij.load,
        lambda p: pij.resumable(p).__enter__(),
    ):
        with pytest.raises(ValueError, match="is an address"):
            act(form(address))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fault", ["nothing", "other values", "a lost file"])
def test_a_write_that_goes_wrong_in_silence_replaces_nothing(fault, saved, known, monkeypatch):
    real_write, before = arrays.write, sorted(saved.rglob("*"))

    def write(folder, table):
        if fault != "nothing":
            real_write(folder, {k: v + 1 for k, v in table.items()} if "other" in fault else table)
        if fault == "a lost file":
            largest_file(folder).unlink()

    monkeypatch.setattr(arrays, "write", write)
    with pytest.raises(OSError, match="nothing there was replaced"):
        pij.save(known, saved)
    assert sorted(saved.rglob("*")) == before
    assert pij.load(saved).names == ("shape",)


def test_the_description_of_knowledge_is_still_that_of_the_first_release(tmp_path):
    shutil.unpack_archive(pathlib.Path(__file__).with_name("checkpoint-format-1.zip"), tmp_path)
    pij.save(pij.load(tmp_path / "known"), tmp_path / "again")
    then, now = (json.loads((tmp_path / n / "pij.json").read_text()) for n in ("known", "again"))
    assert list(now) == list(then) and json.dumps(now["knowledge"]) == json.dumps(then["knowledge"])


@pytest.mark.parametrize("moment", ["arrays", "manifest"])
@pytest.mark.parametrize("first", [False, True])
def test_an_interrupted_save_leaves_what_was_there(moment, first, saved, known, monkeypatch):
    real_save = arrays.write

    def half_save(path, table):
        real_save(path, table)
        largest_file(path).unlink()
        raise KeyboardInterrupt

    def interrupt(*_):
        raise KeyboardInterrupt

    folder = saved.with_name("new") if first else saved
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if moment == "arrays":
            patch.setattr(arrays, "write", half_save)
        else:
            patch.setattr(pathlib.Path, "replace", interrupt)
        pij.save(known, folder)
    assert pij.load(saved).names == ("shape",)
    pij.save(known, folder)
    assert pij.load(folder).names == known.names
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize("name", ["thesis.tex", "pij.json", "arrays-old"])
def test_saving_never_touches_what_is_not_a_checkpoint(name, learned, tmp_path):
    (tmp_path / name).write_text("{}")
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(OSError, match=r"another path|new or empty folder"):
            pij.save(learned, path)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [(name, "{}")]


def test_a_missing_checkpoint(tmp_path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        pij.load(tmp_path / "nothing")
    with pytest.raises(FileNotFoundError, match="not a pij checkpoint"):
        pij.load(tmp_path)


def test_a_newer_checkpoint_is_neither_read_nor_replaced(saved, known):
    edit_manifest(saved, lambda manifest: manifest.update(format=2))
    for act in (pij.load, lambda path: pij.save(known, path)):
        with pytest.raises(OSError, match=r"format 2, newer.*Upgrade"):
            act(saved)


def largest_file(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "pij.json").write_text('{"format": 1, "arr'),
        lambda folder: edit_manifest(folder, lambda m: m.pop("knowledge")),
        lambda folder: edit_manifest(folder, lambda m: m.update(arrays="../elsewhere")),
        lambda folder: edit_manifest(folder, lambda m: m["knowledge"]["fields"].update(seeds=[9])),
        lambda folder: shutil.rmtree(next(folder.glob("arrays-*"))),
        lambda folder: largest_file(folder).write_bytes(b"cut"),
        lambda folder: flip_a_bit(largest_file(folder)),
    ],
)
def test_a_damaged_checkpoint(damage, saved):
    damage(saved)
    with pytest.raises(OSError, match="is damaged"):
        pij.load(saved)
