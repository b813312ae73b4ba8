"""Scenes with their images: random ones by CLEVR's rules, or CLEVR's own from a folder or TFDS."""

import dataclasses
import json
import numbers
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pij._base.seeds import as_seeds
from pij.clevr import scenes
from pij.clevr.renderer import masks, render
from pij.clevr.scenes import HEIGHT, HOME, JITTER, WIDTH, Camera, Scene
from pij.data import tfds

_FEWEST, _MOST = 3, 10
_EXTENT = 3.0
_GAP = 0.25
_MARGIN = 0.4  # Between any two along each of these, so that "left of" and "behind" are clear.
_DIRECTIONS = np.array([[0.6563, 0.7545], [0.7545, -0.6563]])
_TRIES = 50
_LEAST_PIXELS = 200
_ARCHIVE = "https://dl.fbaipublicfiles.com/clevr/CLEVR_v1.0.zip"
_ADVICE = f"Unpack {_ARCHIVE} and give its folder CLEVR_v1.0."
_MAX_JSON_BYTES = 1_000_000_000
_SPLITS = {"train": "train", "val": "validation"}  # And their names in TFDS.


def sample_scene(seed: int) -> dict[str, Any]:
    """A scene of 3 to 10 objects, laid out like an entry of CLEVR's scenes JSON.

    Its "split" is "rendered" and its "image_index" is the seed. At least 200 pixels of each
    object show.

    Returns:
        The scene, for `render`, `masks` and `properties`.

    Example:
        >>> pij.clevr.sample_scene(7)["image_index"]
        7
    """
    rng = np.random.default_rng([*as_seeds([seed]), 1])
    count = int(rng.integers(_FEWEST, _MOST + 1))
    eye = Camera.at(HOME + rng.uniform(-JITTER, JITTER, 3))
    while True:
        objects = _arrange(rng, count, eye)
        scene = {"split": "rendered", "image_index": int(seed), "objects": objects}
        if (
            objects
            and np.bincount(masks(scene).ravel(), minlength=count + 1).min() >= _LEAST_PIXELS
        ):
            return scene


def _arrange(rng: np.random.Generator, count: int, eye: Camera) -> list[dict[str, Any]]:
    """Places `count` objects at random, or returns none if one of them finds no room."""

    def one_of(words: Collection[str]) -> str:
        return list(words)[rng.integers(len(words))]

    centres, objects = np.zeros((0, 3)), []
    for _ in range(count):
        size = one_of(scenes.RADII)
        radius, places = scenes.RADII[size], rng.uniform(-_EXTENT, _EXTENT, (_TRIES, 2))
        apart = places[None] - centres[:, None, :2]
        margins = np.abs(apart @ _DIRECTIONS.T) >= _MARGIN
        clear = np.hypot(apart[..., 0], apart[..., 1]) >= radius + centres[:, 2:] + _GAP
        free = (clear & margins[..., 0] & margins[..., 1]).all(axis=0)
        if not free.any():
            return []
        centres = np.vstack([centres, [*places[free.argmax()], radius]])
        x, y, depth = eye.project(centres[-1:])[0].tolist()
        objects.append(
            {
                "color": one_of(scenes.COLOURS),
                "material": one_of(scenes.MATERIALS),
                "shape": one_of(scenes.ROUNDING),
                "size": size,
                "rotation": rng.uniform(0, 360),
                "3d_coords": centres[-1].tolist(),
                "pixel_coords": [round(x), round(y), depth],
            }
        )
    return objects


@dataclasses.dataclass(frozen=True)
class Source:
    """Iterates, any number of times, over pairs of a scene and its image, uint8 [320, 480, 3].

    Attributes:
        name: Where they come from, for results to state.
        skipped: How many scenes were left out because they have no image.
    """

    name: str
    skipped: int
    _size: int = dataclasses.field(repr=False)
    _read: Callable[[], Iterator[tuple[Scene, np.ndarray]]] = dataclasses.field(repr=False)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[tuple[Scene, np.ndarray]]:
        return self._read()


def rendered(count: int, first: int = 0) -> Source:
    """`count` scenes from pij's own sampler and renderer, with seeds that start at `first`.

    Returns:
        A `Source` of pairs of a scene and its image.

    Example:
        >>> [scene["image_index"] for scene, image in pij.clevr.rendered(2, first=5)]
        [5, 6]
    """
    whole = all(isinstance(value, numbers.Integral) for value in (count, first))
    if not (whole and count > 0 and 0 <= first <= 2**31 - count):
        raise ValueError(
            f"count must be a whole number above 0, and the seeds must lie from 0 to 2**31 - 1. "
            f"Got {count!r} from {first!r}."
        )

    def read() -> Iterator[tuple[Scene, np.ndarray]]:
        for seed in range(first, first + count):
            scene = sample_scene(seed)
            yield scene, render(scene, seed)

    return Source("rendered", 0, count, read)


def load(folder: str | os.PathLike[str], split: str = "train") -> Source:
    """Reads CLEVR (Johnson et al. 2017) as it is published, or a part of it in the same layout.

    Args:
        folder: CLEVR_v1.0, or the folder that holds it.
        split: "train" or "val".

    Returns:
        A `Source` of pairs of a scene and its image.

    Raises:
        OSError: If the scenes are missing or damaged, or none has an image. A damaged image
            raises it when its turn comes.

    Example:
        >>> scene, image = next(iter(pij.clevr.load("data/clevr", "val")))
        >>> image.shape
        (320, 480, 3)
    """
    _check_split(split)
    root = Path(folder).expanduser()
    root = root / "CLEVR_v1.0" if (root / "CLEVR_v1.0").is_dir() else root
    scenes = _read_scenes(root / "scenes" / f"CLEVR_{split}_scenes.json")
    images = root / "images" / split
    present = {path.name for path in images.glob("*")}
    kept = [scene for scene in scenes if scene["image_filename"] in present]
    if not kept:
        raise FileNotFoundError(f"No scene has its image in {images}. {_ADVICE}")

    def read() -> Iterator[tuple[Scene, np.ndarray]]:
        return ((scene, _read_image(images / scene["image_filename"])) for scene in kept)

    return Source(f"CLEVR {split}", len(scenes) - len(kept), len(kept), read)


def from_tfds(
    split: str = "train",
    data_dir: str | os.PathLike[str] | None = None,
    *,
    manual_dir: str | os.PathLike[str] | None = None,
) -> Source:
    """CLEVR through tensorflow-datasets, which downloads 19 GB unless it is prepared already.

    The scenes come in TFDS's order.

    Args:
        split: "train" or "val".
        data_dir: The TFDS folder. The default is $TFDS_DATA_DIR, or ~/tensorflow_datasets.
        manual_dir: A folder with CLEVR_v1.0.zip, to use in place of a download.

    Returns:
        A `Source` of pairs of a scene and its image.

    Raises:
        ImportError: If the `tfds` extra is not installed.
        OSError: If the data cannot be fetched or read.

    Example:
        >>> scene, image = next(iter(pij.clevr.from_tfds("val")))
        >>> pij.clevr.masks(scene).shape, image.shape
        ((320, 480), (320, 480, 3))
    """
    _check_split(split)
    with tfds.prepared("clevr", data_dir, manual_dir, _ADVICE) as builder:
        records = builder.as_dataset(split=_SPLITS[split])

    def read() -> Iterator[tuple[Scene, np.ndarray]]:
        features = builder.info.features["objects"]
        with tfds.reading("clevr", _ADVICE):
            stream = records.as_numpy_iterator()
        for _ in range(len(records)):
            with tfds.reading("clevr", _ADVICE):  # The guard must not stay on while this yields.
                record = next(stream)
            columns = {
                key: [features[key].names[i] for i in array]
                if array.dtype.kind == "i"
                else array.tolist()
                for key, array in record["objects"].items()
            }
            name = record["file_name"].decode()
            scene = {
                "split": split,
                "image_index": int(Path(name).stem.rpartition("_")[2]),
                "image_filename": name,
                "objects": [
                    dict(zip(columns, row, strict=True))
                    for row in zip(*columns.values(), strict=True)
                ],
            }
            yield scene, record["image"]

    return Source(f"CLEVR {split}", 0, len(records), read)


def _check_split(split: str) -> None:
    if split not in tuple(_SPLITS):
        raise ValueError(f"split must be 'train' or 'val', not {split!r}. 'test' has no objects.")


def _read_scenes(path: Path) -> list[Scene]:
    def lean(entry: dict[str, Any]) -> dict[str, Any]:
        entry.pop("relationships", None)  # They follow from the places, and are most of the memory.
        return entry

    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing. {_ADVICE}")
    if path.stat().st_size > _MAX_JSON_BYTES:
        raise OSError(f"{path} is over the limit of {_MAX_JSON_BYTES:,} bytes.")
    try:
        content = json.loads(path.read_bytes(), object_hook=lean)
    except ValueError as error:
        raise OSError(f"{path} is damaged or cut off: {error}. {_ADVICE}") from None
    scenes = content.get("scenes") if isinstance(content, dict) else None
    if not isinstance(scenes, list) or not all(
        isinstance(scene, dict) and isinstance(scene.get("image_filename"), str) for scene in scenes
    ):
        raise OSError(f"{path} lacks a list 'scenes', each with its 'image_filename'. {_ADVICE}")
    return scenes


def _read_image(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            if image.size == (WIDTH, HEIGHT):
                return np.array(image.convert("RGB"))
    except (OSError, SyntaxError) as error:  # Pillow's word for a broken chunk.
        raise OSError(f"{path} is damaged: {error}. Restore it, or remove it to skip it.") from None
    raise OSError(f"{path} is {image.width} × {image.height}, and CLEVR's are {WIDTH} × {HEIGHT}.")
