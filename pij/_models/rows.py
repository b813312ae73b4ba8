"""A model's inputs, from which batches are cut in the form that they came in."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pij._inputs import containers

# Of a batch. They keep a CPU busy, and its activations small beside the model.
_TOKENS, _VALUES, _MOST_ROWS, _OTHER_ROWS = 1024, 2**20, 1024, 64


class Rows:
    """Arrays, a frame, a list, or a mapping of those.

    Attributes:
        lengths: Each row's count of real tokens, if the rows are sequences.
    """

    def __init__(self, x: Any, mask: Any = None) -> None:
        self.x = _sliceable("x", x)
        parts = self.x if isinstance(self.x, dict) else {"x": self.x}
        counts = {n: len(p) if isinstance(p, list) else p.shape[0] for n, p in parts.items()}
        if len({*counts.values()}) != 1:
            raise ValueError(f"The parts of x must have one count of rows, not {counts}.")
        self.count = max(counts.values())
        self._values = sum(math.prod(getattr(part, "shape", ())[1:]) for part in parts.values())
        self._mask = _mask_of(parts, mask, self.count)
        self.lengths = None if self._mask is None else self._mask.sum(axis=1)

    def take(self, rows: np.ndarray) -> Any:
        """A copy of those rows."""
        return _take(self.x, rows)

    def batch(self, rows: np.ndarray) -> tuple[Any, np.ndarray | None]:
        """What the model takes, and which of its tokens [rows, tokens] are real."""
        return self.take(rows), None if self._mask is None else self._mask[rows]

    def batches(self, rows: np.ndarray, size: int | None) -> Iterator[np.ndarray]:
        """Yield the positions within `rows` of each batch."""
        if self._mask is not None:
            usual = _TOKENS // self._mask.shape[1]
        else:
            usual = _OTHER_ROWS if isinstance(self.x, list) else _VALUES // self._values
        size = size or int(np.clip(usual, 4, _MOST_ROWS))
        return (np.arange(i, min(i + size, len(rows))) for i in range(0, len(rows), size))

    def same_as(self, other: "Rows", rows: np.ndarray) -> bool:
        return _same(self.take(rows), other.take(rows))

    def text(self, row: int) -> str | None:
        return self.x[row] if isinstance(self.x, list) and isinstance(self.x[row], str) else None

    def words(self, row: int) -> list[str] | None:
        """A row's tokens, as text."""
        return None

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
    """Texts and their tokens. A batch has texts of like length, so that little is padding."""

    lengths: np.ndarray

    def __init__(self, texts: Rows, tokenizer: Any, pad: int, longest: float) -> None:
        super().__init__(texts.x)
        row = next((row for row in range(self.count) if self.text(row) is None), None)
        if row is not None:
            raise ValueError(f"Row {row:,} of x is {self.x[row]!r:.40}, and not a text.")
        self._tokenizer, self._pad = tokenizer, pad
        self._ids = tokenizer(self.x, verbose=False)["input_ids"]
        self.lengths = np.array([len(ids) for ids in self._ids])
        unfit = (self.lengths > longest) | (self.lengths == 0)
        if unfit.any():
            row = int(unfit.argmax())
            raise ValueError(
                f"Row {row:,} of x has {self.lengths[row]:,} tokens, and the model takes from 1 to "
                f"{longest:,}. Change that text or leave it out."
            )

    def batch(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        mask = np.arange(self.lengths[rows].max()) < self.lengths[rows, None]
        ids = np.full(mask.shape, self._pad)
        ids[mask] = np.concatenate([self._ids[row] for row in rows])
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}, mask

    def batches(self, rows: np.ndarray, size: int | None) -> Iterator[np.ndarray]:
        order = np.argsort(-self.lengths[rows], kind="stable")
        while len(order):
            count = size or max(_TOKENS // self.lengths[rows[order[0]]], 1)
            yield order[:count]
            order = order[count:]

    def words(self, row: int) -> list[str]:
        return [self._tokenizer.decode([token]).strip() for token in self._ids[row]]


def numbers(batch: Any) -> np.ndarray | None:
    """The continuous part of a batch: floats, pixels, or a frame's numeric columns."""
    if containers.is_pandas(batch):
        values = batch.select_dtypes("number").to_numpy(float, na_value=np.nan)
        return values if values.size else None
    if isinstance(batch, list | dict) or hasattr(batch, "nnz"):
        return None
    values = containers.to_numpy("x", batch)
    movable = values.dtype.kind == "f" or (values.dtype == np.uint8 and values.ndim > 2)
    return values.astype(np.promote_types(values.dtype, np.float32)) if movable else None


def with_numbers(batch: Any, values: np.ndarray) -> Any:
    """The inverse of `numbers`."""
    if containers.is_pandas(batch):
        batch = batch.copy()
        batch[batch.select_dtypes("number").columns] = values
        return batch
    if "uint8" in str(batch.dtype):
        values = np.clip(np.round(values), 0, 255)
    return batch.new_tensor(values) if hasattr(batch, "new_tensor") else values.astype(batch.dtype)


def _sliceable(name: str, x: Any) -> Any:
    if containers.is_mapping(x):
        return {key: _sliceable(key, part) for key, part in dict(x).items()}
    if containers.is_table(x):
        import pandas as pd  # Late, so that `import pij` loads no table code.

        return x if containers.is_pandas(x) else pd.DataFrame(dict(containers.columns_of(x)))
    if hasattr(x, "tocsr"):
        return x.tocsr()
    if hasattr(x, "new_tensor") and x.ndim:
        return x.detach()
    if isinstance(x, Sequence) and len(x) and hasattr(x[0], "getpixel"):
        return list(x)  # Pillow's images.
    array = containers.to_numpy(name, x)
    return array.tolist() if array.ndim == 1 and array.dtype.kind in "OUT" else array


def _take(x: Any, rows: np.ndarray) -> Any:
    if isinstance(x, dict):
        return {name: _take(part, rows) for name, part in x.items()}
    if isinstance(x, list):
        return [x[row] for row in rows]
    return x.iloc[rows].copy() if containers.is_pandas(x) else x[np.array(rows)]


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_same(part, other.get(name)) for name, part in one.items())
    if containers.is_pandas(one):
        return one.equals(other)
    if isinstance(one, list):
        return one == other
    if hasattr(one, "nnz"):
        return not (one != other).sum()
    return np.array_equal(containers.to_numpy("x", one), containers.to_numpy("x", other))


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
