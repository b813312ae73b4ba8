"""Each object of an image as a small picture: the `x` from which partitions are learned."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy import ndimage

from pij._base.checks import check_whole
from pij.clevr import segmenter
from pij.clevr.segmenter import numbered

CHANNELS = 6
OWN, OTHERS, WIDE = 3, 4, 5  # The channels after red, green and blue.
SIDE_IN_RADII = 4.2
LEAST_SIDE, MOST_SIDE = 24, 254
WIDE_SIDE = 160
_GAP = 3


class Crops(NamedTuple):
    """The objects of one image, in the order of their labels.

    Attributes:
        x: "crop" is uint8 [n, cells, cells, 6]: the object's red, green and blue on black; its
            mask; where other objects or the image's edge may hide it; and its mask again at one
            scale for all objects, which keeps its size. "frame" is uint8 [n, 3]: half the x and
            half the y of the window's centre, and its side, in pixels.
        label: Each object's label in the map.
        clear: Whether it touches no other object and no edge, so that all of it shows.
    """

    x: dict[str, np.ndarray]
    label: np.ndarray
    clear: np.ndarray


def crops(
    image: ArrayLike, labels: ArrayLike | None = None, *, cells: int = 32, side: int | None = None
) -> Crops:
    """Cuts out each object. Give both fields of `x` the kind "pixels", which keeps them small.

    Args:
        image: uint8 [320, 480, 3 or 4].
        labels: Integers [320, 480] from any segmenter, with 0 for the background and any other
            number for each object. The default is `segment(image)`.
        cells: The height and width of a crop.
        side: The side of each object's window, in pixels. The default fits the object.

    Returns:
        `Crops`, with one row for each object.

    Example:
        >>> scene = pij.clevr.sample_scene(0)
        >>> cut = pij.clevr.crops(pij.clevr.render(scene), pij.clevr.masks(scene))
        >>> cut.x["crop"].shape == (len(scene["objects"]), 32, 32, 6)
        True
    """
    check_whole("cells", cells, 4, MOST_SIDE)
    if side is not None:
        check_whole("side", side, LEAST_SIDE, MOST_SIDE)
    image = segmenter.checked(image)
    labels = segmenter.segment(image) if labels is None else labels
    names, places = numbered("given", labels)
    border = MOST_SIDE // 2 + 2
    places = places.reshape(image.shape[:2]).astype(np.int16)
    places = np.pad(places, border, constant_values=len(names))
    image = np.pad(image, ((border, border), (border, border), (0, 0)))

    count = len(names) - 1
    crop = np.zeros((count, cells, cells, CHANNELS), np.uint8)
    frame, clear = np.zeros((count, 3), np.uint8), np.zeros(count, bool)
    for index, box in enumerate(ndimage.find_objects(places, count) if count else ()):
        box = tuple(slice(span.start - _GAP, span.stop + _GAP) for span in box)
        own = places[box] == index + 1
        clear[index] = not np.any(places[box][ndimage.maximum_filter(own, 2 * _GAP + 1) & ~own])
        points = np.argwhere(own) + [span.start for span in box] + 0.5
        fitted = SIDE_IN_RADII * np.sqrt(points.var(axis=0).sum())
        centre, size = points.mean(axis=0), side or np.clip(fitted, LEAST_SIDE, MOST_SIDE)
        crop[index] = _cut(image, places, index + 1, centre, size, cells)
        frame[index] = np.round([*(centre[::-1] - border) / 2, size])
    return Crops({"crop": crop, "frame": frame}, names[1:], clear)


def _cut(
    image: np.ndarray, places: np.ndarray, place: int, centre: np.ndarray, side: float, cells: int
) -> np.ndarray:
    """Crops one object. The window has sub-pixel placement, or its jitter would hide the shape."""

    def window(size: float) -> tuple[slice, ...]:
        return tuple(slice(int(first), int(first + size) + 1) for first in centre - size / 2)

    def shrunk(picture: np.ndarray, size: float) -> np.ndarray:
        top, left = (centre - size / 2) % 1
        box = left, top, left + size, top + size
        picture = picture * np.uint8(255) if picture.dtype == bool else picture
        small = Image.fromarray(picture).resize((cells, cells), Image.Resampling.BILINEAR, box)
        return np.asarray(small)

    near = places[window(side)]
    own = near == place
    layers = image[window(side)] * own[..., None], own, (near > 0) & ~own
    wide = shrunk(places[window(WIDE_SIDE)] == place, WIDE_SIDE)
    return np.dstack([*(shrunk(layer, side) for layer in layers), wide])
