"""Concepts such as "nose 3": the cluster to which a fixed region of an aligned face belongs.

The clusters are fitted to the training faces, with no labels and no help from the black box.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

_DIRECTIONS = 8
_COMPONENTS = 40
_WHITENING = 0.35


class Scheme(NamedTuple):
    """Regions as (top, bottom, left, right), and whether to compare edges or else pixels."""

    regions: dict[str, tuple[int, int, int, int]]
    edges: bool


_MIDDLE = {"nose": (18, 42, 21, 43), "mouth": (40, 54, 15, 49), "jaw": (52, 64, 6, 58)}
SCHEMES = {
    "pixels": Scheme({"brow": (0, 13, 0, 64), "eyes": (10, 25, 3, 61), **_MIDDLE}, edges=False),
    "edges": Scheme(
        {
            "left brow": (0, 13, 0, 32),
            "right brow": (0, 13, 32, 64),
            "left eye": (10, 25, 3, 30),
            "right eye": (10, 25, 34, 61),
            "left cheek": (24, 54, 0, 21),
            "right cheek": (24, 54, 43, 64),
            **_MIDDLE,
        },
        edges=True,
    ),
}


def describe(scheme: Scheme, images: np.ndarray, training: np.ndarray) -> dict[str, np.ndarray]:
    """For each region, the vector by which each face is clustered."""
    maps = _edges(images / 255) if scheme.edges else images / 255
    described = {}
    for name, (top, bottom, left, right) in scheme.regions.items():
        values = maps[:, top:bottom, left:right]
        if scheme.edges:
            values = normalize(values[:, ::2, ::2].reshape(len(images), -1))
            pca = PCA(min(_COMPONENTS, training.sum() - 1), random_state=0).fit(values[training])
            values = normalize(pca.transform(values) / pca.explained_variance_**_WHITENING)
        described[name] = values.reshape(len(images), -1)
    return described


def cluster(
    described: dict[str, np.ndarray], training: np.ndarray, clusters: int, seed: int
) -> dict[str, np.ndarray]:
    """For each region, each face's cluster."""
    means = KMeans(min(clusters, training.sum()), n_init=3, random_state=seed)
    return {name: means.fit(v[training]).predict(v) for name, v in described.items()}


def _edges(images: np.ndarray) -> np.ndarray:
    """The blurred strength of edges in each direction, which lighting and pose change little."""
    down, across = (
        ndimage.gaussian_filter(images, (0, 0.7, 0.7), order)[..., None]
        for order in ((0, 1, 0), (0, 0, 1))
    )
    angles = 2 * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
    along = np.maximum(down * np.sin(angles) + across * np.cos(angles), 0)
    strength = along**2 / (np.hypot(down, across) + 1e-6)
    return np.sqrt(ndimage.gaussian_filter(strength, (0, 3.5, 3.5, 0)))
