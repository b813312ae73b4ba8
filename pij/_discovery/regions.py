"""Images as the brightness and the colours of some regions, and the texture of the whole."""

from typing import Any

import numpy as np

from pij._models import pictures

LEAST_SIDE = 8
_GRIDS = (1, 2, 4, 8)
_LARGEST = 224  # Pictures that come one by one are brought to one size, at most this.
# By how much a channel is above both others, or below both. Grey has none, and red only the first.
_HUES = ("redness", "greenness", "blueness", "cyan tint", "magenta tint", "yellowness")
TEXTURES = ("the sharpness (low in a blurred image)", "the blockiness (high after JPEG damage)")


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


def stacked(cells: Any, size: tuple[int, ...] = ()) -> np.ndarray:
    """Paths or Pillow's images as one array, at that height and width or else at the first's."""
    size = size[1::-1] or tuple(min(side, _LARGEST) for side in pictures.load(cells[0]).size)
    return np.stack([np.asarray(pictures.load(cell).resize(size)) for cell in cells])


def _boxes(height: int, width: int) -> list[tuple[int, ...]]:
    """Top, bottom, left and right of the whole image, and of the cells of ever finer grids."""
    cells = [(n, i, j) for n in _GRIDS for i in range(n) for j in range(n)]
    return [
        (height * i // n, height * (i + 1) // n, width * j // n, width * (j + 1) // n)
        for n, i, j in cells
    ]


def _span(unit: str, first: int, end: int) -> str:
    return f"{unit}s {first} to {end - 1}" if end > first + 1 else f"{unit} {first}"


def labels(shape: tuple[int, ...]) -> dict[str, int]:
    """For the `colours` of images of that shape, each with its region's count of pixels."""
    places = {"the whole image": shape[0] * shape[1]}
    for top, bottom, left, right in _boxes(*shape[:2])[1:]:
        down = ("top", "", "bottom")[3 * (top + bottom) // (2 * shape[0])]
        across = ("left", "", "right")[3 * (left + right) // (2 * shape[1])]
        name, spans = (
            f"{down} {across}".strip(),
            (_span("row", top, bottom), _span("column", left, right)),
        )
        places[f"the {name or 'centre'} ({', '.join(spans)})"] = (bottom - top) * (right - left)
    qualities = ["brightness", *_HUES] if len(shape) == 3 else ["brightness"]
    return {f"the {one} of {place}": size for place, size in places.items() for one in qualities}


def colours(images: np.ndarray) -> np.ndarray:
    """[n, labels], in the units of the pixels."""
    cells = (images[:, a:b, c:d] for a, b, c, d in _boxes(*images.shape[1:3]))
    means = np.stack([cell.mean((1, 2), np.float32) for cell in cells], 1)
    if images.ndim == 4:
        beyond = means - np.median(means, axis=-1, keepdims=True)
        means = np.dstack([means.mean(axis=-1), beyond.clip(0), (-beyond).clip(0)])
    return means.reshape(len(images), -1)


def texture(image: np.ndarray) -> list[float]:
    """The `TEXTURES` of one image. They are ratios, so what it shows counts for little."""
    grey = image.mean(-1, np.float32) if image.ndim == 3 else image.astype(np.float32)
    steps, bends = ([abs(np.diff(x, order)) for x in (grey, grey.T)] for order in (1, 2))
    seams = [np.diff(x, append=x[:, -1:])[:, 7::8] for x in (grey, grey.T)]  # JPEG's blocks meet.
    step = sum(x.mean() for x in steps) + 1e-12
    return [sum(abs(x).mean() for x in part) / step for part in (bends, seams)]


def as_bytes(images: np.ndarray, low: float, high: float) -> np.ndarray:
    """[n, height, width, 3], from pixels that lie between those."""
    scaled = np.clip((images.astype(np.float32) - low) * (255 / (high - low or 1)), 0, 255)
    coloured = scaled if images.ndim == 4 else scaled[..., None].repeat(3, -1)
    return np.round(coloured).astype(np.uint8)
