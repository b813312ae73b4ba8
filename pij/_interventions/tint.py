"""A swap for a concept that is in an image's colours: one map of the channels, at every pixel.

A colour, a stain or a camera multiplies what is in the picture, so adding a difference of means
leaves the old one behind. This carries the pixels of one value to the median and covariance of
those of the other.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from pij._interventions.changes import Change
from pij._interventions.study import Study
from pij._models.forms import Form
from pij._models.model import INPUT

_MOST_CHANNELS = 4
_LEAST_SIDE = 7
_FLAT = 1e-5  # A variance under this share of the largest is taken for none.
_ROWS_IN_MEDIAN = 200


@dataclasses.dataclass(frozen=True, eq=False)
class Tint:
    """An affine map of the channels for each pair of values.

    Attributes:
        first: Whether the channels come before the pixels.
        centres: [values, channels].
        maps: [values before, values after, channels after, channels before].
    """

    name: ClassVar[str] = "tint"
    first: bool
    centres: np.ndarray
    maps: np.ndarray

    def __call__(self, values: np.ndarray, mask: np.ndarray | None, change: Change) -> np.ndarray:
        source, target = change.source.astype(int), change.target.astype(int)
        pixels = _pixels(values, self.centres.shape[1], self.first)
        moved = self.maps[source, target] @ (pixels - self.centres[source, :, None])
        moved += self.centres[target, :, None]
        return (moved if self.first else moved.swapaxes(1, 2)).reshape(values.shape)


def _pixels(values: np.ndarray, channels: int, first: bool) -> np.ndarray:
    """[rows, channels, pixels]."""
    if first:
        return values.reshape(len(values), channels, -1)
    return values.reshape(len(values), -1, channels).swapaxes(1, 2)


def layouts(shape: tuple[int, ...]) -> list[tuple[int, bool]]:
    """Each count of channels that a row may have, and whether they are first."""
    if len(shape) == 2:
        return [(1, True)] * (min(shape) >= _LEAST_SIDE)
    if len(shape) == 3:
        channels = min(shape[0], shape[-1])
        return [(channels, channels == shape[0])] * (channels <= _MOST_CHANNELS)
    sides = {c: math.isqrt(shape[0] // c) for c in range(2, _MOST_CHANNELS + 1)}
    squares = [c for c, side in sides.items() if side >= _LEAST_SIDE and (c * side**2,) == shape]
    return [(channels, first) for channels in squares for first in (True, False)]


def candidates(
    study: Study, place: int, form: Form, weights: Sequence[np.ndarray]
) -> Iterator[list[Any]]:
    concept, known = study.concepts[place], ~np.isnan(study.values[study.fitting, place])
    rows = np.flatnonzero(study.fitting)[known]
    codes = study.values[rows, place].astype(int)
    if concept.labels is None or len(np.unique(codes)) < concept.width:
        return
    others = [block[rows] for i, block in enumerate(study.blocks) if i != place]
    for channels, first in layouts(form.shape):
        pixels = _pixels(study.summaries[INPUT][rows], channels, first)
        each = [pixels[codes == code][:_ROWS_IN_MEDIAN] for code in range(concept.width)]
        centres = np.stack([np.median(some, axis=(0, 2)) for some in each])
        pixels = pixels - centres[codes, :, None]
        moments, sums = pixels @ pixels.swapaxes(1, 2), pixels.reshape(len(rows), -1)
        yield [
            Tint(first, centres, _maps(moments, sums, codes, others, weight[known]))
            for weight in [np.ones(len(known)), *weights]
        ]


def _maps(
    moments: np.ndarray,
    pixels: np.ndarray,
    codes: np.ndarray,
    others: list[np.ndarray],
    weights: np.ndarray,
) -> np.ndarray:
    """From each row's moments [rows, channels, channels] and its pixels, flattened."""
    own = np.eye(codes.max() + 1)[codes]
    shares = (own * weights[:, None]).T.astype(np.float32)
    covariances = np.tensordot(shares, moments, 1).astype(float)
    sizes = np.trace(moments, axis1=1, axis2=2)
    # The other concepts change how much is in a picture, and that is not this one's doing.
    design = np.hstack([own, *(block - block.mean(axis=0) for block in others)])
    gram = (design.T * weights) @ design + 1e-6 * np.eye(design.shape[1])
    logs = np.log(sizes + 1e-3 * sizes.mean() + 1e-30)
    levels = np.linalg.solve(gram, design.T @ (weights * (logs - logs.mean())))[: own.shape[1]]
    traces = np.trace(covariances, axis1=1, axis2=2) + 1e-30
    variances, axes = np.linalg.eigh(covariances * (np.exp(levels) / traces)[:, None, None])
    real = variances > _FLAT * variances[:, -1:]
    deviations = np.sqrt(np.where(real, variances, 1))
    root = (axes * (real * deviations)[:, None]) @ axes.swapaxes(1, 2)
    whiten = (axes * (real / deviations)[:, None]) @ axes.swapaxes(1, 2)
    # Covariances leave a rotation open, as from red to green. The mean pictures settle it.
    pictures = whiten @ (shares @ pixels).reshape(len(shares), moments.shape[1], -1)
    pull = _unit(np.einsum("tcp,sdp->stcd", pictures, pictures))
    left, _, right = np.linalg.svd(pull + 0.1 * _unit(root[None] @ root[:, None]))
    return (root[None] @ left @ right @ whiten[:, None]).astype(np.float32)


def _unit(matrices: np.ndarray) -> np.ndarray:
    return matrices / (np.linalg.norm(matrices, axis=(-2, -1), keepdims=True) + 1e-9)
