"""Matches predicted masks to true objects by intersection over union."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pij.clevr.camera import HEIGHT, WIDTH

_MAX_SEGMENTS = 1000


class Matches(NamedTuple):
    """The best match of each object that shows in the true masks, in the order of its label.

    Attributes:
        label: The predicted label that overlaps it best, or 0 if that overlap is not over a half.
        iou: The intersection over union of that best overlap.
        predicted: How many objects the prediction has.
    """

    label: np.ndarray
    iou: np.ndarray
    predicted: int


def match(true: ArrayLike, predicted: ArrayLike) -> Matches:
    """Compares two label maps [320, 480] whose background is 0. No mask can match two objects.

    Returns:
        `Matches`. An overlap is the intersection of two masks over their union.

    Example:
        >>> labels = pij.clevr.masks(pij.clevr.sample_scene(0))
        >>> print(pij.clevr.match(labels, labels).iou.min())
        1.0
    """
    (objects, rows), (labels, columns) = numbered("true", true), numbered("predicted", predicted)
    shape = len(objects), len(labels)
    shared = np.bincount(rows * shape[1] + columns, minlength=np.prod(shape)).reshape(shape)
    iou = shared / np.maximum(shared.sum(axis=1)[:, None] + shared.sum(axis=0) - shared, 1)
    iou[:, 0] = 0
    best = iou[1:].max(axis=1)
    return Matches(np.where(best > 0.5, labels[iou[1:].argmax(axis=1)], 0), best, len(labels) - 1)


def numbered(name: str, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """The labels in a map, with 0 first, and each pixel's place among them."""
    labels = np.asarray(labels)
    if labels.shape != (HEIGHT, WIDTH) or labels.dtype.kind not in "iu" or labels.min() < 0:
        raise ValueError(
            f"The {name} labels must be whole numbers from 0, of shape ({HEIGHT}, {WIDTH}), not "
            f"{labels.dtype} of shape {labels.shape}."
        )
    flat = labels.ravel()
    # A map has long runs of one label.
    starts = np.r_[0, np.flatnonzero(flat[1:] != flat[:-1]) + 1]
    distinct = np.union1d(flat[starts], np.zeros(1, labels.dtype))
    if len(distinct) > _MAX_SEGMENTS + 1:
        raise ValueError(
            f"There are {len(distinct):,} {name} labels; the limit is {_MAX_SEGMENTS:,}."
        )
    return distinct, np.repeat(
        np.searchsorted(distinct, flat[starts]), np.diff(np.r_[starts, len(flat)])
    )
