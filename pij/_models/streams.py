"""Inputs that are read a batch at a time: pictures, and PyTorch's datasets and loaders."""

import copy
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pij._inputs import containers
from pij._models import pictures
from pij._models.rows import ITEM, Rows, numbers

_TARGETS = ("label", "labels", "target", "targets")

Prepare = Callable[[Any], Any]  # From a batch as the user edits it to one as the model takes it.


class Streamed(Rows):
    """Rows that `read` gives by their numbers, and that are never all in memory as arrays."""

    def __init__(
        self, count: int, read: Callable[[np.ndarray], Any], prepare: Prepare, streams: bool = True
    ) -> None:
        self.x, self.count, self.streams = None, count, streams
        self._read, self._prepare, self.mask, self.lengths = read, prepare, None, None
        first, mask = self.batch(np.arange(1))
        parts = [*first.values()] if isinstance(first, dict) else first
        parts = parts if isinstance(parts, list | tuple) else [parts]
        self.size = sum(math.prod(getattr(part, "shape", (ITEM,))) for part in parts)
        if mask is not None:
            every = np.array_split(np.arange(count), count // 64 + 1)
            self.lengths = np.concatenate([_mask(self.take(rows)).sum(axis=1) for rows in every])

    def take(self, rows: np.ndarray) -> Any:
        return self._read(rows)

    def batch(self, rows: np.ndarray) -> tuple[Any, np.ndarray | None]:
        batch = self._prepare(self.take(rows))
        return batch, _mask(batch)

    def edited(self, edit: Callable[[Any, np.ndarray], Any]) -> "Streamed":
        """The same rows, each batch of which goes through `edit(batch, rows)` as it is read."""
        other = copy.copy(self)
        other._read = lambda rows: edit(self._read(rows), rows)
        return other

    def picture(self, row: int) -> np.ndarray | None:
        batch = self.take(np.array([row]))
        if isinstance(batch, list):
            return np.asarray(batch[0]) if pictures.is_picture(batch[0]) else None
        values = numbers(batch)
        return None if values is None else values[0]


def _mask(batch: Any) -> Any:
    if not (isinstance(batch, dict) and "attention_mask" in batch):
        return None
    return containers.to_numpy("attention_mask", batch["attention_mask"]).astype(bool)


def are_pictures(x: Any) -> bool:
    return isinstance(x, list) and (pictures.are_paths(x) or all(map(pictures.is_picture, x)))


def of_pictures(cells: list[Any], prepare: Prepare) -> Streamed:
    """Paths or Pillow's images. `prepare` gets a list of images in RGB."""

    def read(rows: np.ndarray) -> list[Any]:
        chosen = (cells[row] for row in rows)
        return [one.copy() if pictures.is_picture(one) else pictures.load(one) for one in chosen]

    def prepared(batch: Any) -> Any:
        return prepare([*map(pictures.load, batch)])

    return Streamed(len(cells), read, prepared, streams=pictures.is_path(cells[0]))


def is_dataset(x: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(x, data.Dataset | data.DataLoader)


def of_dataset(given: Any, call: Callable[..., Any]) -> Streamed | list[Any]:
    """The inputs of `call` in a dataset or a loader, in the dataset's order, without the labels.

    Items that are texts or pictures come back as a list, for the model to prepare.
    """
    data = sys.modules["torch.utils.data"]
    is_loader = isinstance(given, data.DataLoader)
    dataset = given.dataset if is_loader else given
    if isinstance(dataset, data.IterableDataset):
        raise ValueError(
            "x is an IterableDataset, and pij must fetch rows by their numbers. Give a Dataset "
            "that has __getitem__ and __len__."
        )
    collate = data.default_collate
    if is_loader:
        batching = given.batch_sampler
        plain = type(batching) is data.BatchSampler and len(batching.sampler) == len(dataset)
        if not (plain and type(batching.sampler) in (data.SequentialSampler, data.RandomSampler)):
            raise ValueError(
                "The DataLoader chooses or batches its rows in a way of its own, so they cannot be "
                "matched with the concepts. Give its dataset, or a Subset of it."
            )
        collate = given.collate_fn

    def first(item: Any) -> Any:
        return item[0] if isinstance(item, tuple | list) else item

    own = first(dataset[0])
    if collate is data.default_collate and (isinstance(own, str) or pictures.is_picture(own)):
        return [first(dataset[row]) for row in range(len(dataset))]

    def read(rows: np.ndarray) -> Any:
        return _inputs(collate([dataset[row] for row in rows.tolist()]), call)

    return Streamed(len(dataset), read, lambda batch: batch)


def _inputs(batch: Any, call: Callable[..., Any]) -> Any:
    if isinstance(batch, Mapping):
        return {name: part for name, part in batch.items() if name not in _TARGETS}
    if not isinstance(batch, tuple | list) or isinstance(batch[0], str):
        return batch
    each = inspect.signature(call).parameters.values()
    taken = [p for p in each if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    needed = max(sum(p.default is p.empty for p in taken), 1)
    if len(taken) > needed < len(batch) and getattr(batch[needed], "ndim", 1) > 1:
        raise ValueError(
            f"Part {needed} of the dataset's items may be a target, or the model's argument "
            f"'{taken[needed].name}'. Let each item be a dict of the model's arguments."
        )
    return _inputs(batch[0], call) if needed == 1 else tuple(batch[:needed])
