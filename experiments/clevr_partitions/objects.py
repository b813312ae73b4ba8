"""The cached objects as the rows that the steps train on and are scored on."""

import dataclasses
from pathlib import Path

import numpy as np

from experiments.clevr_partitions import cache
from experiments.clevr_partitions.cache import PROPERTIES, Table

RENDERED, REAL = "rendered", "real"
KINDS = {"crop": "pixels", "frame": "pixels"}
_REAL_SHARE = 0.2
_MOST_REPEATS = 12


@dataclasses.dataclass(frozen=True)
class Objects:
    """A row for each object that the segmenter found. Those that show whole come first.

    Attributes:
        rows: For each row, its "position" and properties; whether it is "real", "held out" and
            "clear"; and a "group" for its scene. The few real training objects have several rows.
        counts: For each source, how many "scenes" are held out and how many "objects" they have,
            found or not.
    """

    x: Table
    rows: Table
    counts: dict[str, dict[str, int]]

    def tested(self, source: str) -> np.ndarray:
        return self.rows["held out"] & (self.rows["real"] == (source == REAL))

    def take(self, rows: slice | np.ndarray) -> Table:
        return {name: array[rows] for name, array in self.x.items()}

    @property
    def clear(self) -> slice:
        return slice(int(self.rows["clear"].sum()))


def load(files: list[Path]) -> Objects:
    """Reads these files of the cache."""
    columns = ["scene", "real", "held out", "found", "clear", "position", *PROPERTIES]
    tables = []
    for index, path in enumerate(files):
        table = cache.read(path, columns)
        size = len(table["found"])
        tables.append(table | {"file": np.full(size, index), "place": np.arange(size)})
    true = cache.join(tables)
    scenes = np.column_stack([true["file"], true["scene"]])
    true["group"] = np.unique(scenes, axis=0, return_inverse=True)[1].ravel()

    counts = {}
    for source in (RENDERED, REAL):
        groups = true["group"][true["held out"] & (true["real"] == (source == REAL))]
        if len(groups):
            counts[source] = {"scenes": len(np.unique(groups)), "objects": len(groups)}

    few = true["real"] & ~true["held out"]
    wanted = _REAL_SHARE * np.sum(~true["held out"]) / max(few.sum(), 1)
    times = np.where(few, np.clip(round(wanted), 1, _MOST_REPEATS), 1) * true["found"]
    order = np.repeat(np.arange(len(times)), times)
    order = order[np.argsort(~true["clear"][order], kind="stable")]
    rows = {key: column[order] for key, column in true.items()}
    return Objects(_gather(files, rows.pop("file"), rows.pop("place")), rows, counts)


def _gather(files: list[Path], file: np.ndarray, place: np.ndarray) -> Table:
    """The crop of each row, read one file at a time."""
    x: Table = {}
    for index, path in enumerate(files):
        for name, array in cache.read(path, KINDS).items():
            if name not in x:
                x[name] = cache.allocate(len(file), *array.shape[1:])
            x[name][file == index] = array[place[file == index]]
    return x
