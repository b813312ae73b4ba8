"""The cached crops as scenes: what the segmenter found in each, and what is truly there."""

import dataclasses
from pathlib import Path

import numpy as np

from experiments.clevr_partitions import cache
from experiments.clevr_partitions.cache import PROPERTIES, Table
from experiments.clevr_partitions.objects import KINDS
from pij._inputs.large import selected
from pij.clevr import Question
from pij.clevr.questions import WORDS, thirds

MISSED = -1
_OF_SEGMENTS = (*KINDS, "clear")


@dataclasses.dataclass(frozen=True)
class Scenes:
    """Scenes as sets of segments. A segment need not be an object, nor an object a segment.

    Attributes:
        x: The crop of each segment, scene by scene.
        clear: Whether each touches nothing.
        mask: Which slots [scenes, slots] hold one.
        index, real, held_out: For each scene.
        truth: The `clevr.properties` of each true object.
        owner, slot: For each true object, its scene and its segment's slot, or `MISSED`.
    """

    x: Table
    clear: np.ndarray
    mask: np.ndarray
    index: np.ndarray
    real: np.ndarray
    held_out: np.ndarray
    truth: Table
    owner: np.ndarray
    slot: np.ndarray

    def holding(self, question: Question) -> np.ndarray:
        """Which scenes truly hold an object that matches."""
        return np.bincount(self.owner, question.matches(self.truth), len(self.mask)) > 0

    @property
    def found(self) -> np.ndarray:
        return self.slot != MISSED

    def of_found(self, values: np.ndarray) -> np.ndarray:
        """From [scenes, slots, ...], the entry of each true object that was found."""
        return values[self.owner[self.found], self.slot[self.found]]

    def crops_of(self, scene: int) -> np.ndarray:
        first = self.mask[:scene].sum()
        return self.x["crop"][first : first + self.mask[scene].sum()]


def load(files: list[Path]) -> Scenes:
    """Reads these files of the cache."""
    sizes = (cache.read(path, ["found", "stray scene"]) for path in files)
    total = sum(int(table["found"].sum()) + len(table["stray scene"]) for table in sizes)
    x: Table = {}
    scenes, objects, first, filled = [], [], 0, 0
    for path in files:
        columns = ["scene", "real", "held out", "found", "position", *PROPERTIES, *_OF_SEGMENTS]
        table = cache.read(path, [*columns, *(f"stray {key}" for key in ("scene", *_OF_SEGMENTS))])
        index, heads, owner = np.unique(table["scene"], return_index=True, return_inverse=True)
        found = table["found"]
        holder = np.concatenate([owner[found], np.searchsorted(index, table["stray scene"])])
        order, counts = np.argsort(holder, kind="stable"), np.bincount(holder, None, len(index))
        slot = np.full(len(owner), MISSED)
        slot[found] = (np.argsort(order) - (np.cumsum(counts) - counts)[holder])[: found.sum()]
        table["position"] = thirds(table["position"][:, 0])
        truth = {name: np.array(words)[table[name]] for name, words in WORDS.items()}
        objects.append(truth | {"owner": first + owner, "slot": slot})
        flags = {key: table[key][heads] for key in ("real", "held out")}
        scenes.append(flags | {"index": index, "count": counts})
        for key in _OF_SEGMENTS:
            segments = np.concatenate([table[key][found], table[f"stray {key}"]])[order]
            if key not in x:
                x[key] = cache.allocate(total, *segments.shape[1:])
            x[key][filled : filled + len(order)] = segments
        first, filled = first + len(index), filled + len(order)
    each, truth = cache.join(scenes), cache.join(objects)
    mask = np.arange(each["count"].max())[None] < each["count"][:, None]
    owner, slot = truth.pop("owner"), truth.pop("slot")
    clear, index, real, held_out = x.pop("clear") > 0, each["index"], each["real"], each["held out"]
    return Scenes(x, clear, mask, index, real, held_out, truth, owner, slot)


def take(scenes: Scenes, kept: np.ndarray) -> Scenes:
    """The scenes that a mask marks."""
    segments, objects = kept[np.nonzero(scenes.mask)[0]], kept[scenes.owner]
    return Scenes(
        {key: selected(array, segments) for key, array in scenes.x.items()},
        scenes.clear[segments],
        scenes.mask[kept],
        scenes.index[kept],
        scenes.real[kept],
        scenes.held_out[kept],
        {name: words[objects] for name, words in scenes.truth.items()},
        (np.cumsum(kept) - 1)[scenes.owner[objects]],
        scenes.slot[objects],
    )
