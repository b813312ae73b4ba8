"""One entry of CLEVR's scenes JSON, checked and as arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pij.clevr import camera
from pij.clevr.camera import Camera

Scene = Mapping[str, Any]

MAX_OBJECTS = 100
COLOURS = {
    "gray": (87, 87, 87),
    "red": (173, 35, 35),
    "blue": (42, 75, 215),
    "green": (29, 105, 20),
    "brown": (129, 74, 25),
    "purple": (129, 38, 192),
    "cyan": (41, 208, 208),
    "yellow": (255, 238, 51),
}
MATERIALS = ("rubber", "metal")
RADII = {"small": 0.35, "large": 0.7}
# The radius of each shape's edges, as a share of its own.
ROUNDING = {"cube": 0.185, "sphere": 1.0, "cylinder": 0.05}


class Solids(NamedTuple):
    """A scene's objects. Each stands on the ground, so its radius is the height of its centre.

    Attributes:
        centre: Shape [n, 3].
        turn: Counter-clockwise about z. CLEVR draws it from 0 to 360, and applies it as radians.
        rounding: The radius of the edges.
        square: Whether it is a cube. A sphere is a cylinder that is all edge.
    """

    centre: np.ndarray
    turn: np.ndarray
    rounding: np.ndarray
    square: np.ndarray


def geometry(scene: Scene) -> tuple[Solids, Camera]:
    """The objects of a scene, and the camera that saw them."""
    centre, seen = numbers(scene, "3d_coords", (3,)), numbers(scene, "pixel_coords", (3,))
    if centre[:, 2].min() <= 0 or seen[:, 2].min() <= 2 * centre[:, 2].max():
        raise ValueError("The scene has an object below the ground, or not before the camera.")
    shape = np.array(list(ROUNDING))[labels(scene, "shape", tuple(ROUNDING))]
    rounding = centre[:, 2] * [ROUNDING[name] for name in shape]
    solids = Solids(centre, numbers(scene, "rotation", ()), rounding, shape == "cube")
    return solids, camera.fit(centre, seen)


def labels(scene: Scene, key: str, names: tuple[str, ...]) -> np.ndarray:
    """The index of each object's property in `names`."""
    values = _each(scene, key)
    for value in values:
        if not isinstance(value, str) or value not in names:
            raise ValueError(f"An object's {key} is {value!r}, which is not one of {list(names)}.")
    return np.array([names.index(value) for value in values])


def numbers(scene: Scene, key: str, shape: tuple[int, ...]) -> np.ndarray:
    """Each object's property, [n, *shape]."""
    values = _each(scene, key)
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape != (len(values), *shape) or not np.isfinite(array).all():
        wanted = f"{shape[0]} finite numbers" if shape else "a finite number"
        raise ValueError(f"Each object's {key} must be {wanted}.")
    return array


def _each(scene: Scene, key: str) -> list[Any]:
    objects = scene.get("objects") if isinstance(scene, Mapping) else None
    if not isinstance(objects, list | tuple) or not objects:
        raise ValueError(
            "A scene must be one entry of the list 'scenes' in CLEVR's JSON, with its 'objects'. "
            "The test split has none."
        )
    if len(objects) > MAX_OBJECTS:
        raise ValueError(f"The scene has {len(objects):,} objects; the limit is {MAX_OBJECTS}.")
    for index, one in enumerate(objects):
        if not isinstance(one, Mapping) or key not in one:
            raise ValueError(f"Object {index} of the scene has no '{key}'.")
    return [one[key] for one in objects]
