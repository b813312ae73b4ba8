import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import pij
from pij.clevr import scenes
from pij.clevr.scenes import HOME, Camera, fit_camera

seeds = st.integers(0, 2**31 - 1)


def marched(scene, step):
    """The masks at every `step`th pixel, by marching rays through signed distances."""
    solids, eye = scenes.geometry(scene)
    y, x = np.mgrid[:320:step, :480:step] + 0.5
    rays, travel = eye.rays(x.ravel(), y.ravel()).T, np.full(x.size, 5.0)
    for _ in range(60):
        distances = []
        for centre, turn, rounding, square in zip(*solids, strict=True):
            point = eye.position + rays * travel[:, None] - centre
            flat = (point[:, 0] + 1j * point[:, 1]) * np.exp(-1j * turn)
            sides = [flat.real, flat.imag] if square else [np.abs(flat)]
            beyond = np.abs([*sides, point[:, 2]]) - (centre[2] - rounding)
            distances.append(np.linalg.norm(np.maximum(beyond, 0), axis=0) - rounding)
        travel += np.min(distances, axis=0)
    labels = np.where(np.min(distances, axis=0) < 1e-3, np.argmin(distances, axis=0) + 1, 0)
    return labels.reshape(x.shape)


@settings(max_examples=5)
@given(seeds)
def test_masks_agree_with_ray_marching(seed):
    scene = pij.clevr.sample_scene(seed)
    expected = marched(scene, step=6)
    assert np.sum(pij.clevr.masks(scene)[::6, ::6] != expected) <= 0.01 * np.sum(expected > 0)


@settings(max_examples=15)
@given(seeds)
def test_sampled_scenes_follow_clevrs_rules(seed):
    scene = pij.clevr.sample_scene(seed)
    assert scene == json.loads(json.dumps(pij.clevr.sample_scene(seed)))
    centres = np.array([one["3d_coords"] for one in scene["objects"]])
    assert 3 <= len(centres) <= 10 and np.abs(centres).max() <= 3
    i, j = np.triu_indices(len(centres), 1)
    assert (
        np.hypot(*(centres[i] - centres[j])[:, :2].T) - centres[i, 2] - centres[j, 2]
    ).min() >= 0.25
    assert np.bincount(pij.clevr.masks(scene).ravel(), minlength=len(centres) + 1).min() >= 200


@given(seeds)
def test_the_camera_is_recovered_from_rounded_pixels(seed):
    rng = np.random.default_rng(seed)
    true = Camera.at(HOME + rng.uniform(-0.5, 0.5, 3))
    points = np.column_stack([rng.uniform(-3, 3, (4, 2)), rng.choice([0.35, 0.7], 4)])
    seen = true.project(points)
    seen[:, :2] = seen[:, :2].round()
    np.testing.assert_allclose(fit_camera(points, seen).position, true.position, atol=0.05)


def test_masks_match_the_reference_on_real_scenes(real_data):
    ious = []
    for scene, _ in pij.clevr.load(real_data / "clevr", "val"):
        (path,) = (real_data / "clevr/masks").rglob(scene["image_filename"])
        found = pij.clevr.match(np.array(Image.open(path)), pij.clevr.masks(scene))
        assert found.label.tolist() == list(range(1, len(scene["objects"]) + 1))
        ious += found.iou.tolist()
    assert np.mean(ious) >= 0.98


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": "cone"}, "shape is 'cone'"),
        ({"rotation": float("nan")}, "rotation must be a finite number"),
        ({"3d_coords": [0, 0]}, "3d_coords must be 3 finite numbers"),
        ({"3d_coords": [0, 0, -1]}, "below the ground"),
        ({"pixel_coords": [10, 10, 10]}, "do not match"),
    ],
)
def test_a_wrong_object_is_named(change, message):
    scene = pij.clevr.sample_scene(0)
    scene["objects"][0] |= change
    with pytest.raises(ValueError, match=message):
        pij.clevr.masks(scene)


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        ({"split": "test"}, "test split has none"),
        ({"objects": [{}]}, "no '3d_coords'"),
        ({"objects": [{}] * 101}, "limit is 100"),
    ],
)
def test_a_wrong_scene_is_named(scene, message):
    with pytest.raises(ValueError, match=message):
        pij.clevr.masks(scene)
