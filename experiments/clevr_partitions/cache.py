"""Streams scenes through a segmenter, and keeps each object's crop and truth on disk."""

import collections
import itertools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np
from tqdm.auto import tqdm

from experiments.clevr_scenes import Pair, is_held_out
from pij import clevr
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


def fill(
    folder: Path, pairs: Iterable[Pair | int], count: int, cut: Cut, fold: int = 0
) -> list[Path]:
    """The files for the first `count` scenes. Those that are there already are kept.

    Args:
        folder: For these scenes alone.
        pairs: Each scene with its image, or the seed from which to render them.
        count: How many to take.
        cut: Gives the predicted label map of a scene and its image, and the crops from it.
        fold: The fold of real scenes that is held out.
    """
    folder.mkdir(parents=True, exist_ok=True)
    firsts = range(0, count, _SCENES_A_FILE)
    paths = [folder / f"{first}.npz" for first in firsts]
    missing = [path for path in paths if not path.exists()]
    if not missing:
        return paths
    stream = iter(itertools.islice(pairs, count))

    def wanted() -> Iterator[Any]:
        for path in paths:
            for pair in itertools.islice(stream, _SCENES_A_FILE):
                if path in missing:
                    yield joblib.delayed(_describe)(cut, pair, fold)

    # Threads would wait for each other, since much of the work is Python's.
    processes = -1 if count > _SCENES_A_FILE * 2 and len(missing) > 1 else 1
    with joblib.parallel_config("loky", initializer=_keep_to_the_cpu):
        tables = joblib.Parallel(processes, return_as="generator")(wanted())
    for path in tqdm(missing, folder.name, leave=False, unit="file", disable=None):
        table: Any = join(list(itertools.islice(tables, _SCENES_A_FILE)))
        with path.with_suffix(".draft").open("wb") as file:
            np.savez(file, **table)
        path.with_suffix(".draft").replace(path)
    collections.deque(tables, 0)  # Lets joblib see that it has finished.
    return paths


def _keep_to_the_cpu() -> None:
    """Or each process would claim most of an accelerator's memory."""
    jax.config.update("jax_platforms", "cpu")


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


def _describe(cut: Cut, pair: Pair | int, fold: int) -> Table:
    scene, image = next(iter(clevr.rendered(1, pair))) if isinstance(pair, int) else pair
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
        "held out": np.full(count, is_held_out(scene, fold)),
        "position": scenes.numbers(scene, "pixel_coords", (3,))[:, :2],
        "found": found,
    }
