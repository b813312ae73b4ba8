"""Pictures as users give them: paths of image files, Pillow's images, or arrays of bytes."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def is_path(cell: Any) -> bool:
    return isinstance(cell, str | os.PathLike) and os.fspath(cell).lower().endswith(_SUFFIXES)


def are_paths(cells: Sequence[Any] | np.ndarray) -> bool:
    """Whether every cell is named like an image file. None is opened."""
    return len(cells) > 0 and all(map(is_path, cells))


def is_picture(cell: Any) -> bool:
    return hasattr(cell, "getpixel")


def load(cell: Any) -> Any:
    """A Pillow image in RGB, turned as its EXIF data says. A path is always a local file."""
    from PIL import Image, ImageOps

    if is_picture(cell):
        return ImageOps.exif_transpose(cell).convert("RGB")
    if not isinstance(cell, str | os.PathLike):
        pixels = np.asarray(cell)
        if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3):
            raise ValueError(
                "A picture must be a path, a Pillow image, or bytes [height, width, channels]. "
                f"This is {pixels.dtype} of the shape {list(pixels.shape)}."
            )
        return Image.fromarray(pixels).convert("RGB")
    try:
        with Image.open(cell) as image:
            return load(image)
    except (OSError, Image.DecompressionBombError) as error:
        raise OSError(f"The picture '{os.fspath(cell)}' cannot be read: {error}") from error
