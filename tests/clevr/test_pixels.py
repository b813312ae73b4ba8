"""The renderer and the segmenter, which share their compiled programs here."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pij
from experiments import clevr_segmenter
from pij.clevr import scenes, segmenter
from pij.clevr.segmenter import Votes


def edited(scene, **change):
    return scene | {"objects": [one | change for one in scene["objects"]]}


def test_objects_have_their_colour_where_their_masks_are():
    scene = pij.clevr.sample_scene(1)
    covered = pij.clevr.masks(scene) > 0
    for colour, channel in [("red", 0), ("green", 1), ("blue", 2)]:
        image = pij.clevr.render(edited(scene, color=colour, material="rubber"))
        tinted = image[..., channel] > 1.2 * np.delete(image, channel, axis=2).max(axis=2)
        assert np.sum(tinted & covered) / np.sum(tinted | covered) > 0.95


def test_metal_has_more_contrast_than_rubber_and_objects_cast_shadows():
    scene = edited(pij.clevr.sample_scene(2), color="gray", shape="sphere")
    covered = pij.clevr.masks(scene) > 0
    metal, rubber = (pij.clevr.render(edited(scene, material=m)) for m in ("metal", "rubber"))
    assert metal[covered].std() > 1.5 * rubber[covered].std()
    emptier = scene | {"objects": scene["objects"][:2]}
    darkening = pij.clevr.render(edited(emptier, material="rubber")).astype(int) - rubber
    assert np.sum(darkening[~covered].min(axis=1) > 8) > 500


def test_a_source_repeats_and_the_seed_moves_the_lamps():
    ((scene, image),) = pij.clevr.rendered(1, first=7)
    assert (image.dtype, image.shape) == (np.uint8, (320, 480, 3))
    assert np.array_equal(image, pij.clevr.render(pij.clevr.sample_scene(7), seed=7))
    assert not np.array_equal(image, pij.clevr.render(scene, seed=8))


def test_renders_are_near_real_images_that_did_not_set_the_lighting(real_data):
    errors = []
    for scene, image in pij.clevr.load(real_data / "clevr", "val"):
        covered = pij.clevr.masks(scene) > 0
        errors.append(np.abs(pij.clevr.render(scene).astype(int) - image)[covered].mean())
    assert np.mean(errors) < 12


@settings(max_examples=5)
@given(st.integers(0, 2**31 - 1))
def test_noisy_votes_for_the_true_centres_give_the_true_masks(seed):
    scene = pij.clevr.sample_scene(seed)
    true = pij.clevr.masks(scene)
    centres = scenes.numbers(scene, "pixel_coords", (3,))[
        true.reshape(160, 2, 240, 2).max((1, 3)) - 1
    ]
    places = 2 * np.indices((160, 240))[::-1].transpose(1, 2, 0) + 1
    offsets = centres[..., :2] - places + np.random.default_rng(seed).normal(size=places.shape)
    labels = segmenter.instances(Votes(true - 0.5, offsets, np.zeros((160, 240))))
    found = pij.clevr.match(true, labels)
    assert found.predicted == len(scene["objects"]) and found.iou.min() > 0.85


def test_matching_ignores_numbering_and_counts_misses():
    true, predicted = np.zeros((2, 320, 480), int)
    true[:10, :10], true[20:30, :10] = 1, 2
    predicted[:8, :10], predicted[20:25, :10], predicted[100:, :] = 70, 5, 9
    found = pij.clevr.match(true, predicted)
    assert (found.label.tolist(), found.iou.tolist(), found.predicted) == ([70, 0], [0.8, 0.5], 3)
    with pytest.raises(ValueError, match="predicted labels must be whole numbers"):
        pij.clevr.match(true, predicted / 2)


def check_targets(found):
    assert min(found["recall"], found["precision"]) >= 0.95 and found["mean_iou"] >= 0.85


def test_the_shipped_weights_segment_new_renders():
    assert segmenter.SHIPPED.stat().st_size <= 2_000_000
    check_targets(clevr_segmenter.score(pij.clevr.rendered(6, first=2_000_000), None))


def test_the_shipped_weights_segment_held_out_real_images(real_data):
    check_targets(clevr_segmenter.score(pij.clevr.load(real_data / "clevr", "val"), None))


def test_alpha_is_ignored_and_bare_ground_has_no_objects():
    ((_, image),) = pij.clevr.rendered(1)
    assert np.array_equal(
        pij.clevr.segment(np.dstack([image, image[..., 0]])), pij.clevr.segment(image)
    )
    assert not pij.clevr.segment(np.full_like(image, 120)).any()


def test_a_wrong_image_or_file_is_named(tmp_path):
    image = np.zeros((320, 480, 3), np.uint8)
    for wrong in (image / 255, image[:240], image[..., 0]):
        with pytest.raises(ValueError, match="must be uint8"):
            pij.clevr.segment(wrong)
    (tmp_path / "cut.npz").write_bytes(segmenter.SHIPPED.read_bytes()[:1000])
    with pytest.raises(OSError, match="not a whole file"):
        pij.clevr.segment(image, tmp_path / "cut.npz")


@pytest.mark.long
def test_a_short_training_finds_most_objects(tmp_path, monkeypatch):
    monkeypatch.setitem(clevr_segmenter._SCENES_AND_STEPS, "quick", (40, 1200))
    monkeypatch.setattr(clevr_segmenter, "_TEST_SCENES", 6)
    assert clevr_segmenter.main(["--out", str(tmp_path)]) == 0
    found = clevr_segmenter.score(pij.clevr.rendered(6, first=100), tmp_path / "segmenter-0.npz")
    assert found["recall"] > 0.5
