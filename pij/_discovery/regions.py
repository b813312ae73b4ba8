"""Images as the brightness and the colours of some regions."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

LEAST_SIDE = 8
_GRIDS = (1, 2, 4, 8)
_LARGEST_PICTURE = 224  # Pictures that come one by one are brought to one size, at most this.
# By how much a channel is above both others, or below both. Grey has none, and red only the first.
_HUES = ("redness", "greenness", "blueness", "cyan tint", "magenta tint", "yellowness")


class Box(NamedTuple):
    """Pixels, from the first of each up to but not including the second."""

    rows: tuple[int, int]
    columns: tuple[int, int]


def as_images(values: np.ndarray | None) -> np.ndarray | None:
    """[n, height, width], or with 3 channels last, if the array may be images."""
    if values is None:
        return None
    if values.ndim == 4:
        first = values.shape[1] in (1, 3, 4) and values.shape[-1] not in (1, 3, 4)
        values = np.moveaxis(values, 1, -1) if first else values
        if values.shape[-1] not in (1, 3, 4):
            return None
        values = values[..., :3] if values.shape[-1] > 1 else values[..., 0]
    return values if values.ndim in (3, 4) and min(values.shape[1:3]) >= LEAST_SIDE else None


def stacked(rows: Any) -> Any:
    """Pillow's images as one array, at the size of the first. Anything else is left as it is."""
    if not (isinstance(rows, Sequence) and len(rows) and hasattr(rows[0], "getpixel")):
        return rows
    size = tuple(min(side, _LARGEST_PICTURE) for side in rows[0].size)
    return np.stack([np.asarray(picture.convert("RGB").resize(size)) for picture in rows])


@functools.lru_cache(4)
def boxes(height: int, width: int) -> list[Box]:
    """The whole image, and the cells of ever finer grids."""
    spans = [[_spans(side, grid) for side in (height, width)] for grid in _GRIDS]
    return [Box(rows, columns) for down, across in spans for rows in down for columns in across]


def _spans(side: int, grid: int) -> list[tuple[int, int]]:
    return [(side * i // grid, side * (i + 1) // grid) for i in range(grid)]


def labels(shape: tuple[int, ...]) -> list[str]:
    """For the features of images of that shape."""
    qualities = ["brightness", *_HUES] if len(shape) == 3 else ["brightness"]
    return [f"the {one} of {_place(box, shape)}" for box in boxes(*shape[:2]) for one in qualities]


def _place(box: Box, shape: tuple[int, ...]) -> str:
    if box == boxes(*shape[:2])[0]:
        return "the whole image"
    down, across = (3 * sum(span) // (2 * side) for span, side in zip(box, shape, strict=False))
    words = ("top", "", "bottom")[down], ("left", "", "right")[across]
    (top, bottom), (left, right) = box
    pixels = f"rows {top} to {bottom - 1}, columns {left} to {right - 1}"
    return f"the {' '.join(filter(None, words)) or 'centre'} ({pixels})"


def features(images: np.ndarray) -> np.ndarray:
    """[n, labels], in the units of the pixels."""
    every = boxes(*images.shape[1:3])
    cells = (images[:, slice(*box.rows), slice(*box.columns)] for box in every)
    means = np.stack([cell.mean((1, 2), np.float32) for cell in cells], 1)
    if images.ndim == 4:
        beyond = means - np.median(means, axis=-1, keepdims=True)
        means = np.dstack([means.mean(axis=-1), beyond.clip(0), (-beyond).clip(0)])
    return means.reshape(len(images), -1)


def as_bytes(images: np.ndarray, low: float, high: float) -> np.ndarray:
    """[n, height, width, 3], from pixels that lie between those."""
    scaled = np.clip((images.astype(np.float32) - low) * (255 / (high - low or 1)), 0, 255)
    coloured = scaled if images.ndim == 4 else scaled[..., None].repeat(3, -1)
    return np.round(coloured).astype(np.uint8)
