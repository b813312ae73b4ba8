import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import pij

IMAGE = np.random.default_rng(0).integers(256, size=(320, 480, 4), dtype=np.uint8) // 128 * 255
SCENES = "CLEVR_v1.0/scenes/CLEVR_val_scenes.json"
FIRST = "CLEVR_v1.0/images/val/CLEVR_val_000000.png"


def write(root, split, count, images):
    names = [f"CLEVR_{split}_{index:06}.png" for index in range(count)]
    scenes = [
        pij.clevr.sample_scene(index) | {"split": split, "image_filename": name}
        for index, name in enumerate(names)
    ]
    for part in (f"images/{split}", "scenes", "questions"):
        (root / part).mkdir(parents=True, exist_ok=True)
    (root / f"scenes/CLEVR_{split}_scenes.json").write_text(json.dumps({"scenes": scenes}))
    (root / f"questions/CLEVR_{split}_questions.json").write_text('{"questions": []}')
    for index in images:
        Image.fromarray(IMAGE).save(root / "images" / split / names[index], compress_level=0)


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "CLEVR_v1.0", "val", 3, images=[0, 2])
    return tmp_path


@pytest.mark.parametrize("inner", ["", "CLEVR_v1.0"])
def test_scenes_without_an_image_are_skipped_and_counted(folder, inner):
    source = pij.clevr.load(folder / inner, "val")
    assert (source.name, len(source), source.skipped) == ("CLEVR val", 2, 1)
    assert [scene["image_index"] for scene, _ in source] == [0, 2]
    assert all(np.array_equal(image, IMAGE[..., :3]) for _, image in source)


def cut(path):
    path.write_bytes(path.read_bytes()[:200])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (SCENES, lambda path: path.unlink(), "is missing. Unpack"),
        (SCENES, cut, "cut off"),
        (SCENES, lambda path: path.write_text('{"questions": []}'), "lacks a list 'scenes'"),
        (FIRST, cut, "000000.png is damaged"),
        (FIRST, lambda path: Image.new("RGB", (320, 240)).save(path), "is 320 × 240"),
        (FIRST, lambda path: shutil.rmtree(path.parent), "No scene has its image"),
    ],
)
def test_a_file_at_fault_is_named(folder, name, damage, message):
    damage(folder / name)
    with pytest.raises(OSError, match=message):
        list(pij.clevr.load(folder, "val"))


def test_wrong_arguments_are_named(folder):
    with pytest.raises(ValueError, match="'test' has no objects"):
        pij.clevr.load(folder, "test")
    with pytest.raises(ValueError, match="count must be"):
        pij.clevr.rendered(0)


_THROUGH_TFDS = """
import sys
import numpy as np
import pij
import tensorflow_datasets as tfds

# This small archive cannot have the checksum of the published one.
tfds.download.DownloadManager._register_or_validate_checksums = lambda *_, **__: None
files, prepared = sys.argv[1:]
read = {s["image_index"]: (s, i) for s, i in pij.clevr.from_tfds("val", prepared, manual_dir=files)}
for scene, image in pij.clevr.load(files, "val"):
    other, its_image = read.pop(scene["image_index"])
    colours = [[one["color"] for one in s["objects"]] for s in (scene, other)]
    iou = pij.clevr.match(pij.clevr.masks(scene), pij.clevr.masks(other)).iou
    print(np.array_equal(image, its_image) and colours[0] == colours[1] and iou.min() > 0.99)
print(len(read))
"""


@pytest.mark.long
def test_the_real_tfds_builder_gives_the_same_scenes(tmp_path):
    for split in ("train", "val", "test"):
        write(tmp_path / "CLEVR_v1.0", split, 2, images=[0, 1])
    shutil.make_archive(str(tmp_path / "CLEVR_v1.0"), "zip", tmp_path, "CLEVR_v1.0")
    # In a process of its own, to keep TensorFlow out of the other tests.
    command = [sys.executable, "-c", _THROUGH_TFDS, tmp_path, tmp_path / "prepared"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.stdout.split()[-3:] == ["True", "True", "0"], run.stderr
