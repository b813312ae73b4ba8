"""Streams scenes through a segmenter, and keeps each object's crop and truth on disk."""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from experiments.clevr_scenes import is_held_out
from pij import clevr
from pij._engine.feeding import ahead
from pij.clevr import scenes
from pij.clevr.questions import WORDS

PROPERTIES = {
    name: (name.replace("colour", "color"), words)
    for name, words in WORDS.items()
    if name != "position"
}
IN_MEMORY = 2e9  # Bytes of crops. More are kept in a temporary file, from which pij streams them.
_SCENES_A_FILE = 250
_ALIGNMENT = 64  # At which JAX on a CPU takes no copy.

Table = dict[str, np.ndarray]
Cut = Callable[[Any, np.ndarray], tuple[np.ndarray, clevr.Crops]]


def fill(folder: Path, pairs: Iterable[tuple[Any, np.ndarray]], count: int, cut: Cut) -> list[Path]:
    """The files for the first `count` scenes. Those that are there already are kept.

    Args:
        folder: For these scenes alone.
        pairs: Each scene with its image.
        count: How many to take.
        cut: Gives the predicted label map of a scene and its image, and the crops from it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    firsts = range(0, count, _SCENES_A_FILE)
    paths = [folder / f"{first}.npz" for first in firsts]
    if all(path.exists() for path in paths):
        return paths
    stream = iter(tqdm(itertools.islice(pairs, count), folder.name, count, False, disable=None))
    for path in paths:
        some = itertools.islice(stream, _SCENES_A_FILE)
        if path.exists():
            sum(1 for _ in some)
            continue
        table: Any = join(list(ahead(lambda pair: _describe(cut, *pair), some)))
        with path.with_suffix(".draft").open("wb") as file:
            np.savez(file, **table)
        path.with_suffix(".draft").replace(path)
    return paths


def join(tables: list[Table]) -> Table:
    return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}


def allocate(*shape: int) -> np.ndarray:
    """Room for so many bytes."""
    size = math.prod(shape)
    if size > IN_MEMORY:
        with tempfile.TemporaryFile() as file:
            return np.memmap(file, np.uint8, "w+", shape=shape)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].reshape(shape)


def read(path: Path, keys: Iterable[str]) -> Table:
    """Some columns of a file, which has a row for each true object.

    A row holds its "scene", "position" and `PROPERTIES`, and whether it is "real", "held out" and
    "found" by the segmenter. If found, "crop", "frame" and "clear" come from the predicted mask.
    The masks that match no object have rows of their own: "stray scene", "stray crop" and so on.
    """
    with np.load(path, allow_pickle=False) as file:
        return {key: file[key] for key in keys}


def _describe(cut: Cut, scene: Any, image: np.ndarray) -> Table:
    labels, crops = cut(scene, image)
    true = clevr.masks(scene)
    count = len(scene["objects"])
    label = np.zeros(count, labels.dtype)
    label[np.flatnonzero(np.bincount(true.ravel())[1:])] = clevr.match(true, labels).label
    found = label > 0
    table = {name: scenes.labels(scene, *spelling) for name, spelling in PROPERTIES.items()}
    stray = ~np.isin(crops.label, label)
    for key, array in (crops.x | {"clear": crops.clear}).items():
        table[key] = np.zeros((count, *array.shape[1:]), array.dtype)
        table[key][found] = array[np.searchsorted(crops.label, label[found])]
        table[f"stray {key}"] = array[stray]
    return table | {
        "stray scene": np.full(stray.sum(), scene["image_index"]),
        "scene": np.full(count, scene["image_index"]),
        "real": np.full(count, scene["split"] != "rendered"),
        "held out": np.full(count, is_held_out(scene)),
        "position": scenes.numbers(scene, "pixel_coords", (3,))[:, :2],
        "found": found,
    }
