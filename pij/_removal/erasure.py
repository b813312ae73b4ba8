"""The coordinates in which a layer is edited, and conditional erasure in them.

LEACE (Belrose et al. 2023) erases all that is correlated with a concept, and so the class too where
the concept is a shortcut. Here the layer is regressed on all the concepts together. Each concept's
own directions are then projected out, along the reader of least variance that is blind to the
directions of the others.
"""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from pij._interventions.concepts import Design
from pij._stats import pca

_COMPONENTS = 256
_MOST_ERASED = 16  # Directions.
_RIDGE = 1e-4


class Basis(NamedTuple):
    """(h - centre) @ into gives a layer's leading principal components, and `back` undoes `into`.

    They are whitened with shrinkage, so one learning rate suits any layer and noise stays small.
    """

    centre: np.ndarray
    into: np.ndarray
    back: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray, centred: bool) -> "Basis":
        centre = sample.mean(axis=0) * centred
        axes, variances = pca.principal(sample - centre, _COMPONENTS)
        scales = np.sqrt(variances + variances.mean() + 1e-20).astype(np.float32)
        return cls(centre, axes / scales, (axes * scales).T)


def conditional(
    points: np.ndarray, blocks: Sequence[np.ndarray], removed: Collection[int]
) -> tuple[np.ndarray, np.ndarray]:
    """A reader [width, k] and directions [k, width]. Subtract points @ reader @ directions.

    Args:
        points: [rows, width], in whitened coordinates.
        blocks: Each concept's encoding.
        removed: The places among them of those to erase.
    """
    design = Design.of(blocks)
    (coefficients,) = design.fit(design.matrix(blocks), points)
    ends = np.cumsum([1, *map(len, design.centres)])
    effects = [coefficients[start:end] for start, end in itertools.pairwise(ends)]
    effects = [one - one.mean(axis=0) for one in effects]
    own = _span([effects[place] for place in removed])[:_MOST_ERASED]
    others = [one for place, one in enumerate(effects) if place not in removed]
    kept = _span(others)[: points.shape[1] // 2] if others else own[:0]
    apart = own - own @ kept.T @ kept
    return np.linalg.solve(apart @ apart.T + _RIDGE * np.eye(len(own)), apart).T, own


def _span(effects: Sequence[np.ndarray]) -> np.ndarray:
    """Orthonormal rows, from the strongest direction."""
    _, sizes, axes = np.linalg.svd(np.vstack(effects), full_matrices=False)
    return axes[sizes > 1e-3 * sizes[0]]
