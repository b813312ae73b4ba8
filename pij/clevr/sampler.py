"""Random scenes, by the rules that CLEVR's follow."""

from collections.abc import Collection
from typing import Any

import numpy as np

from pij._base.seeds import as_seeds
from pij.clevr import camera, scenes
from pij.clevr.camera import Camera
from pij.clevr.silhouettes import masks

_FEWEST, _MOST = 3, 10
_EXTENT = 3.0
_GAP = 0.25
_MARGIN = 0.4  # Between any two along each of these, so that "left of" and "behind" are clear.
_DIRECTIONS = np.array([[0.6563, 0.7545], [0.7545, -0.6563]])
_TRIES = 50
_LEAST_PIXELS = 200


def sample_scene(seed: int) -> dict[str, Any]:
    """A scene of 3 to 10 objects, laid out like an entry of CLEVR's scenes JSON.

    Its "split" is "rendered" and its "image_index" is the seed. At least 200 pixels of each
    object show.

    Returns:
        The scene, for `render`, `masks` and `properties`.

    Example:
        >>> pij.clevr.sample_scene(7)["image_index"]
        7
    """
    rng = np.random.default_rng([*as_seeds([seed]), 1])
    count = int(rng.integers(_FEWEST, _MOST + 1))
    eye = Camera.at(camera.HOME + rng.uniform(-camera.JITTER, camera.JITTER, 3))
    while True:
        objects = _arrange(rng, count, eye)
        scene = {"split": "rendered", "image_index": int(seed), "objects": objects}
        if (
            objects
            and np.bincount(masks(scene).ravel(), minlength=count + 1).min() >= _LEAST_PIXELS
        ):
            return scene


def _arrange(rng: np.random.Generator, count: int, eye: Camera) -> list[dict[str, Any]]:
    """Places `count` objects at random, or returns none if one of them finds no room."""

    def one_of(words: Collection[str]) -> str:
        return list(words)[rng.integers(len(words))]

    centres, objects = np.zeros((0, 3)), []
    for _ in range(count):
        size = one_of(scenes.RADII)
        radius, places = scenes.RADII[size], rng.uniform(-_EXTENT, _EXTENT, (_TRIES, 2))
        apart = places[None] - centres[:, None, :2]
        margins = np.abs(apart @ _DIRECTIONS.T) >= _MARGIN
        clear = np.hypot(apart[..., 0], apart[..., 1]) >= radius + centres[:, 2:] + _GAP
        free = (clear & margins[..., 0] & margins[..., 1]).all(axis=0)
        if not free.any():
            return []
        centres = np.vstack([centres, [*places[free.argmax()], radius]])
        x, y, depth = eye.project(centres[-1:])[0].tolist()
        objects.append(
            {
                "color": one_of(scenes.COLOURS),
                "material": one_of(scenes.MATERIALS),
                "shape": one_of(scenes.ROUNDING),
                "size": size,
                "rotation": rng.uniform(0, 360),
                "3d_coords": centres[-1].tolist(),
                "pixel_coords": [round(x), round(y), depth],
            }
        )
    return objects
