import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pij

IMAGE = np.full((320, 480, 3), (200, 100, 50), np.uint8)


@settings(max_examples=10)
@given(st.integers(0, 2**31 - 1))
def test_a_crop_keeps_its_objects_place_area_and_colour(seed):
    labels = pij.clevr.masks(pij.clevr.sample_scene(seed))
    x, names, _ = pij.clevr.crops(IMAGE, 7 * labels)
    assert names.tolist() == list(range(7, 7 * labels.max() + 1, 7))
    for name, crop, frame in zip(names, x["crop"] / 255, x["frame"].astype(int), strict=True):
        points = np.argwhere(7 * labels == name)[:, ::-1] + 0.5
        np.testing.assert_allclose(2 * frame[:2], points.mean(axis=0), atol=1)
        areas = crop[..., 3].sum() * (frame[2] / 32) ** 2, crop[..., 5].sum() * 5**2
        np.testing.assert_allclose(areas, len(points), rtol=0.05)
        np.testing.assert_allclose(
            crop[..., :3].sum((0, 1)) / crop[..., 3].sum(), IMAGE[0, 0] / 255, atol=0.01
        )


def test_a_neighbour_or_the_edge_makes_an_object_unclear():
    labels = np.zeros((320, 480), np.uint8)
    labels[100:140, 100:140], labels[100:140, 140:180] = 1, 2
    labels[:40, 300:340], labels[200:240, 300:340] = 3, 4
    x, _, clear = pij.clevr.crops(IMAGE, labels, cells=8, side=80)
    assert clear.tolist() == [False, False, False, True]
    others = x["crop"][..., 4]
    assert [others[0, 4, 7], others[0, 4, 0], others[2, 0, 4], others[3].max()] == [255, 0, 255, 0]


def test_an_empty_map_has_no_crops():
    x, names, _ = pij.clevr.crops(IMAGE, np.zeros((320, 480), int))
    assert (x["crop"].shape, x["frame"].shape, len(names)) == ((0, 32, 32, 6), (0, 3), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": IMAGE}, r"of shape \(320, 480\)"),
        ({"labels": np.arange(320 * 480).reshape(320, 480)}, "the limit is 1,000"),
        ({"cells": 2.5}, "cells must be a whole number"),
        ({"side": 300}, "side must be a whole number from 24 to 254"),
    ],
)
def test_wrong_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        pij.clevr.crops(IMAGE, **options)
