import json

import jax
import numpy as np
import pytest
from PIL import Image

import pij
from experiments.clevr_partitions import cache, objects, occlusion, presets
from experiments.clevr_partitions.__main__ import main
from experiments.clevr_scenes import FIRST_TEST_SEED

GREY = np.full((320, 480, 3), 128, np.uint8)


def without_the_first(scene, image):
    """True masks, numbered backwards, that miss one object."""
    true = pij.clevr.masks(scene)
    labels = np.where(true > 1, 20 - true, 0)
    return labels, pij.clevr.crops(image, labels)


def test_the_cache_pairs_crops_with_their_truth_counts_misses_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SCENES_A_FILE", 2)
    pairs = [(pij.clevr.sample_scene(FIRST_TEST_SEED + seed), GREY) for seed in range(-3, 3)]
    files = cache.fill(tmp_path, pairs, 5, without_the_first)
    first = objects.load(files)
    held_out = sum(len(scene["objects"]) for scene, _ in pairs[3:5])
    assert first.counts == {"rendered": {"scenes": 2, "objects": held_out}}
    assert first.tested("rendered").sum() == held_out - 2
    misses = np.hypot(*(2.0 * first.x["frame"][:, :2] - first.rows["position"]).T)
    assert first.rows["clear"][first.clear].all() and misses[first.clear].max() < 5

    files[1].unlink()
    again = objects.load(cache.fill(tmp_path, pairs, 5, without_the_first))
    np.testing.assert_equal((again.x, again.rows), (first.x, first.rows))


def occluded_squares():
    """The crops of 64 squares of 3,600 pixels, and the pixels that are left of each."""
    labels = np.zeros((320, 480), int)
    labels[100:160, 100:160] = 1
    x = pij.clevr.crops(GREY, labels).x
    crop, side = np.repeat(x["crop"] / 255, 64, axis=0), np.full(64, float(x["frame"][0, 2]))
    planes = np.moveaxis(crop, -1, 1)
    occlude = jax.jit(lambda *some: occlusion.occlude(*some))  # Anew, to see a patched chance.
    crop, side = map(np.asarray, occlude(jax.random.key(0), planes, side))
    crop = np.moveaxis(crop, 1, -1)
    return crop, crop[..., 3].sum((1, 2)) * (side / 32) ** 2


def test_occlusion_with_faultless_masks_only_removes_and_frames_what_is_left(monkeypatch):
    for fault in ("_SLIP_CHANCE", "_MERGE_CHANCE", "_SPECK_CHANCE"):
        monkeypatch.setattr(occlusion, fault, 0.0)
    crop, areas = occluded_squares()
    assert 190 < areas.min() < 2000 and 3500 < areas.max() < 3700
    rows = crop[..., 3].sum(axis=2)
    np.testing.assert_allclose(rows @ (np.arange(32) + 0.5) / rows.sum(axis=1), 16, atol=0.5)


def test_a_faulty_mask_takes_in_a_little_of_its_neighbours():
    crop, areas = occluded_squares()
    assert 3700 < areas.max() < 1.4 * 3600
    assert crop.min() >= 0 and crop.max() < 1.001


def test_the_papers_networks_have_the_sizes_of_its_tables():
    def kernels(network, width):
        params = jax.eval_shape(network.init, jax.random.key(0), np.zeros((3, width), np.float32))
        return [leaf.shape for leaf in jax.tree.leaves(params) if leaf.ndim == 2]

    paper, width = presets.PRESETS["paper"], 50 * 50 * 6 + 3
    assert kernels(paper.learn["colour"]["network"], width) == [(2112, 128), (128, 64)]
    assert kernels(paper.split["network"], width) == [(2112, 512), (512, 256)]
    assert kernels(paper.split["decoder"], 256) == [(256, 512), (512, 1152)]


@pytest.mark.long
def test_a_short_run_takes_label_maps_and_resumes(real_data, tmp_path, capsys):
    (tmp_path / "maps").mkdir()
    for split in ("train", "val"):
        for scene, _ in pij.clevr.load(real_data / "clevr", split):
            labels = pij.clevr.masks(scene).astype(np.uint8)
            Image.fromarray(labels).save(tmp_path / "maps" / scene["image_filename"])
    out = tmp_path / "out"
    arguments = ["--data", real_data, "--labels", tmp_path / "maps", "--out", out]
    arguments = [*map(str, arguments), "--scenes", "60", "--steps", "150"]
    assert main(arguments) == 0
    written = (out / "result.json").read_bytes()
    real = json.loads(written)["scores"]["real"]
    assert real["objects found"] == real["objects"] and real["found"]["colour"][0] > 0.8
    known = pij.load(out / "checkpoints/partitions", presets.PRESETS["quick"].networks)
    assert known.names == ("position", "colour", "material", "else")

    capsys.readouterr()
    assert main(arguments) == 0
    assert "partitions..." not in capsys.readouterr().err
    assert (out / "result.json").read_bytes() == written
