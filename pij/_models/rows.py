"""A model's inputs, from which batches are cut in the form that they came in."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pij._inputs import containers
from pij._models import frames, pictures

# Of a batch. They keep a CPU busy, and its activations small beside the model.
_TOKENS, _VALUES, _MOST_ROWS = 1024, 2**20, 1024
ITEM = 2**14  # The values that a text, or any other item of a list, counts as.


class Rows:
    """Arrays, a frame, a list, or a mapping of those.

    Attributes:
        size: About how many values a row holds.
        lengths: Each row's count of real tokens, if the rows are sequences.
        streams: Whether they are read only a batch at a time, and so must be edited in batches.
    """

    streams = False

    def __init__(self, x: Any, mask: Any = None) -> None:
        self.x = _sliceable("x", x)
        parts = self.x if isinstance(self.x, dict) else {"x": self.x}
        counts = {n: len(p) if isinstance(p, list) else p.shape[0] for n, p in parts.items()}
        if len({*counts.values()}) != 1:
            raise ValueError(f"The parts of x must have one count of rows, not {counts}.")
        self.count = max(counts.values())
        shapes = (getattr(part, "shape", (0, ITEM)) for part in parts.values())
        self.size = sum(math.prod(shape[1:]) for shape in shapes)
        self.mask = _mask_of(parts, mask, self.count)
        self.lengths = None if self.mask is None else self.mask.sum(axis=1)

    def take(self, rows: np.ndarray) -> Any:
        """A copy of those rows."""
        return _take(self.x, np.array(rows))

    def batch(self, rows: np.ndarray) -> tuple[Any, np.ndarray | None]:
        """What the model takes, and which of its tokens [rows, tokens] are real."""
        return self.take(rows), None if self.mask is None else self.mask[rows]

    def batches(self, rows: np.ndarray, size: int | None) -> Iterator[np.ndarray]:
        """Yield the positions within `rows` of each batch."""
        if self.lengths is not None:
            usual = _TOKENS // (self.lengths.max() if self.mask is None else self.mask.shape[1])
        else:
            usual = _VALUES // self.size
        size = size or int(np.clip(usual, 4, _MOST_ROWS))
        return (np.arange(i, min(i + size, len(rows))) for i in range(0, len(rows), size))

    def differs(self, other: "Rows", rows: np.ndarray) -> np.ndarray:
        """Which of those rows are not as they are in `other`."""
        parts = [rows[places] for places in Rows.batches(self, rows, None)]
        return np.concatenate([differs(self.take(p), other.take(p), len(p)) for p in parts])

    def text(self, row: int) -> str | None:
        """A text, a pair of them or a chat, as one text."""
        return _as_text(self.x[row]) if isinstance(self.x, list) else None

    def words(self, row: int) -> list[str] | None:
        """A row's tokens, as text."""
        return None

    def picture(self, row: int) -> np.ndarray | None:
        """A row as an array, if it is a picture or may be one."""
        if isinstance(self.x, list):
            cell = self.x[row]
            return np.asarray(pictures.load(cell)) if pictures.is_picture(cell) else None
        values = None if frames.is_frame(self.x) else numbers(self.take(np.array([row])))
        return None if values is None else values[0]

    @property
    def are_texts(self) -> bool:
        return self.count > 0 and self.text(0) is not None


class Ready(Rows):
    """One batch, which is already as the model takes it. A tuple is its positional arguments."""

    def __init__(self, batch: Any) -> None:
        self.x = batch

    def batch(self, rows: np.ndarray) -> tuple[Any, None]:
        return self.x, None


class Tokenised(Rows):
    """Inputs and their tokens, padded on the right, so that each row reads as it does alone.

    A batch has rows of like length, so that little is padding.

    Attributes:
        tokens: "input_ids", and any other field of the tokenizer's -> each row's real ones.
    """

    lengths: np.ndarray

    def __init__(
        self, given: Rows, tokens: Mapping[str, Sequence[Any]], pad: int, tokenizer: Any = None
    ) -> None:
        vars(self).update(vars(given))
        self.tokens, self._pad, self._tokenizer = tokens, pad, tokenizer
        self.lengths = np.array([len(ids) for ids in tokens["input_ids"]])
        self.size = ITEM

    def batch(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        mask = np.arange(self.lengths[rows].max()) < self.lengths[rows, None]
        batch = {"attention_mask": mask.astype(np.int64)}
        for name, each in self.tokens.items():
            batch[name] = np.full(mask.shape, self._pad if name == "input_ids" else 0)
            batch[name][mask] = np.concatenate([each[row] for row in rows])
        return batch, mask

    def batches(self, rows: np.ndarray, size: int | None) -> Iterator[np.ndarray]:
        order = np.argsort(-self.lengths[rows], kind="stable")
        while len(order):
            count = size or max(_TOKENS // self.lengths[rows[order[0]]], 1)
            yield order[:count]
            order = order[count:]

    def offsets(self) -> list[np.ndarray]:
        """The span of characters of each row's tokens, [tokens, 2]."""
        texts = self.x if isinstance(self.x, list) else [None]
        if not (all(isinstance(text, str) for text in texts) and self._tokenizer.is_fast):
            raise ValueError("Positions by name need x as plain texts, and a fast tokenizer.")
        for special in (True, False):  # A pipeline may leave those out.
            encoded = self._tokenizer(
                texts, add_special_tokens=special, return_offsets_mapping=True, verbose=False
            )
            each = zip(encoded["input_ids"], self.tokens["input_ids"], strict=True)
            if all(np.array_equal(*both) for both in each):
                return [np.array(own).reshape(-1, 2) for own in encoded["offset_mapping"]]
        raise ValueError("The pipeline changes the texts, so spans of them cannot be found.")

    def words(self, row: int) -> list[str] | None:
        if self._tokenizer is None:
            return None
        return [self._tokenizer.decode([token]).strip() for token in self.tokens["input_ids"][row]]

    def picture(self, row: int) -> None:
        return None


def numbers(batch: Any) -> np.ndarray | None:
    """The continuous part of a batch: floats, pixels, or a frame's numeric columns."""
    if frames.is_frame(batch):
        return frames.numbers(batch)
    if isinstance(batch, list | tuple | dict) or hasattr(batch, "nnz"):
        return None
    values = containers.to_numpy("x", batch)
    movable = values.dtype.kind == "f" or (values.dtype == np.uint8 and values.ndim > 2)
    return values.astype(np.promote_types(values.dtype, np.float32)) if movable else None


def with_numbers(batch: Any, values: np.ndarray) -> Any:
    """The inverse of `numbers`."""
    if frames.is_frame(batch):
        return frames.with_numbers(batch, values)
    if "uint8" in str(batch.dtype):
        values = np.clip(np.round(values), 0, 255)
    return batch.new_tensor(values) if hasattr(batch, "new_tensor") else values.astype(batch.dtype)


def _as_text(item: Any) -> str | None:
    if isinstance(item, str):
        return item
    if isinstance(item, Mapping):
        item = [item["content"]] if "content" in item else [*item.values()]
    if not isinstance(item, list | tuple) or not item:
        return None
    first = _as_text(item[0])
    return None if first is None else " | ".join([first, *filter(None, map(_as_text, item[1:]))])


def _sliceable(name: str, x: Any) -> Any:
    if containers.is_mapping(x):
        return {key: _sliceable(key, part) for key, part in dict(x).items()}
    if containers.is_table(x):
        return x if frames.is_frame(x) else pd.DataFrame(dict(containers.columns_of(x)))
    if hasattr(x, "tocsr"):
        return x.tocsr()
    if hasattr(x, "new_tensor") and x.ndim:
        return x.detach()
    items = x.tolist() if isinstance(x, pd.Series) and x.dtype == object else x
    if isinstance(items, Sequence) and not isinstance(items, str) and len(items):
        first = items[0]
        row_of_cells = isinstance(first, list | tuple) and not all(map(_as_text, first))
        if pictures.is_picture(first) or (_as_text(first) is not None and not row_of_cells):
            return list(items)
    array = containers.to_numpy(name, x)
    return array.tolist() if array.ndim == 1 and array.dtype.kind in "OUT" else array


def _take(x: Any, rows: np.ndarray) -> Any:
    if isinstance(x, dict):
        return {name: _take(part, rows) for name, part in x.items()}
    if isinstance(x, list):
        return [_copied(x[row]) for row in rows]
    return frames.take(x, rows) if frames.is_frame(x) else x[rows]


def _copied(item: Any) -> Any:
    if isinstance(item, list):
        return [*map(_copied, item)]
    return item.copy() if isinstance(item, dict) or pictures.is_picture(item) else item


def differs(one: Any, other: Any, count: int) -> np.ndarray:
    """Which rows of two batches differ. All do if the batches are of different forms."""
    if frames.is_frame(one) and frames.is_frame(other):
        one, other = (dict(containers.columns_of(each)) for each in (one, other))
    if isinstance(one, tuple) and isinstance(other, tuple):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        return np.any([differs(part, other[name], count) for name, part in one.items()], axis=0)
    if isinstance(one, list) and isinstance(other, list):
        return np.array([not np.all(a == b) for a, b in zip(one, other, strict=True)])
    if getattr(one, "shape", 0) != getattr(other, "shape", 1):
        return np.ones(count, bool)
    if hasattr(one, "nnz"):
        return np.asarray((one != other).sum(axis=1)).ravel() > 0
    a, b = (containers.to_numpy("x", each).reshape(count, -1) for each in (one, other))
    if a.dtype == object or b.dtype == object:  # pandas' NA is neither equal nor unequal.
        a, b = (np.where(pd.isna(each), np.array(None), each) for each in (a, b))
    return ((a != b) & ((a == a) | (b == b))).any(axis=1)


def _mask_of(parts: dict[str, Any], mask: Any, count: int) -> np.ndarray | None:
    """The user's mask, or else all true for a matrix of whole numbers, which may be tokens."""
    mask = parts.get("attention_mask") if mask is None else mask
    if mask is None:
        first = next(iter(parts.values()))
        whole = "int" in str(getattr(first, "dtype", "")) and first.ndim == 2
        return np.broadcast_to(True, first.shape) if whole and not hasattr(first, "nnz") else None
    real = containers.to_numpy("mask", mask)
    if real.ndim != 2 or len(real) != count or not np.isin(real, (0, 1)).all():
        raise ValueError(
            f"mask must be true or false for each token, of shape [{count}, tokens]. It has the "
            f"shape {list(real.shape)} and the type {real.dtype}."
        )
    if not real.any(axis=1).all():
        raise ValueError(f"The mask leaves no token in row {real.any(axis=1).argmin():,}.")
    return real.astype(bool)
