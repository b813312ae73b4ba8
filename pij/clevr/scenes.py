"""One entry of CLEVR's scenes JSON, checked and as arrays, and the camera that saw it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

HEIGHT, WIDTH = 320, 480
HOME = np.array([7.4811, -6.5076, 5.3437])
JITTER = 0.5  # Each scene moves the camera by up to this much on each axis, and does not record it.
_FOCAL = 525.0
_CENTRE = np.array([WIDTH, HEIGHT]) / 2
_WEIGHTS = np.array([1.0, 1.0, 1000.0])  # Scenes round x and y to pixels, and give depth exactly.
_MOST_MISS = 5.0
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


class Camera(NamedTuple):
    """CLEVR's pinhole camera, which looks at the origin with z up.

    It has a position [3], and the rows right, down and forward [3, 3].
    """

    position: np.ndarray
    axes: np.ndarray

    @classmethod
    def at(cls, position: np.ndarray) -> "Camera":
        x, y, z = -position / np.linalg.norm(position)
        level = np.hypot(x, y)
        right = y / level, -x / level, 0.0
        return cls(position, np.array([right, (x * z / level, y * z / level, -level), (x, y, z)]))

    def project(self, points: np.ndarray) -> np.ndarray:
        """Projects points [n, 3] to x and y in pixels, and depth along the optical axis."""
        seen = (points - self.position) @ self.axes.T
        seen[:, :2] = _CENTRE + _FOCAL * seen[:, :2] / seen[:, 2:]
        return seen

    def rays(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Unit directions [3, n] through places on the image. A pixel's centre is at a half."""
        seen = np.stack([x - _CENTRE[0], y - _CENTRE[1], np.full(len(x), _FOCAL)])
        return self.axes.T @ (seen / np.linalg.norm(seen, axis=0))


def fit_camera(points: np.ndarray, seen: np.ndarray) -> Camera:
    """The camera that projects `points` [n, 3] nearest to `seen` [n, 3], by Gauss-Newton.

    Raises:
        ValueError: If no such camera comes near.
    """

    def misses(position: np.ndarray) -> np.ndarray:
        # The last three hold the camera near its home where one object cannot place it.
        found = (Camera.at(position).project(points) - seen) * _WEIGHTS
        return np.concatenate([found.ravel(), position - HOME])

    position = HOME
    for _ in range(3):
        here = misses(position)
        slopes = np.stack([misses(position + step) - here for step in 1e-5 * np.eye(3)], 1) / 1e-5
        position = position - np.linalg.solve(slopes.T @ slopes, slopes.T @ here)
    if not np.abs(misses(position)).max() < _MOST_MISS:
        raise ValueError(
            "The scene's pixel_coords do not match its 3d_coords under CLEVR's camera, which has "
            f"{WIDTH} × {HEIGHT} pixels and looks at the origin."
        )
    return Camera.at(position)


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
    return solids, fit_camera(centre, seen)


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
