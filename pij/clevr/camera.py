"""CLEVR's pinhole camera, which looks at the origin with z up."""

from typing import NamedTuple

import numpy as np

HEIGHT, WIDTH = 320, 480
HOME = np.array([7.4811, -6.5076, 5.3437])
JITTER = 0.5  # Each scene moves the camera by up to this much on each axis, and does not record it.
_FOCAL = 525.0
_CENTRE = np.array([WIDTH, HEIGHT]) / 2
_WEIGHTS = np.array([1.0, 1.0, 1000.0])  # Scenes round x and y to pixels, and give depth exactly.
_MOST_MISS = 5.0


class Camera(NamedTuple):
    """A position [3], and the rows right, down and forward [3, 3]."""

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


def fit(points: np.ndarray, seen: np.ndarray) -> Camera:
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
