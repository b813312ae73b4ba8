"""The tokens of a few rows with every combination of labels, which a swap can match against."""

from typing import NamedTuple

import numpy as np

from pij._models.forms import real_tokens

_TOKENS = 4096  # In a layer. That is 13 MB of a base model's.
_LEAST_ROWS, _MOST_ROWS = 16, 512


class Bank(NamedTuple):
    """The rows of the study, and their tokens [tokens, width] with where each row's start."""

    rows: np.ndarray
    tokens: np.ndarray
    starts: np.ndarray


def count(length: float) -> int:
    """Of the rows in a bank, for sequences of this mean length."""
    return 2 * int(np.clip(_TOKENS / length, _LEAST_ROWS, _MOST_ROWS) / 2)


class Collector:
    """Keeps them as batches go by. The combinations take turns, two rows at a time."""

    def __init__(self, blocks: list[np.ndarray], fitting: np.ndarray, length: float) -> None:
        pool = np.flatnonzero(fitting)
        codes = np.stack([(b.argmax(axis=1) + 1) * b.any(axis=1) for b in blocks], axis=1)[pool]
        cell = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(cell, kind="stable")
        turn = np.empty(len(pool), int)
        turn[order] = (np.arange(len(pool)) - np.searchsorted(cell[order], cell[order])) // 2
        missing = (codes == 0).sum(axis=1)
        self._rows = pool[np.lexsort((cell, turn + missing))][: count(length)]
        self._kept: dict[int, np.ndarray | None] = dict.fromkeys(self._rows.tolist())

    def add(self, places: np.ndarray, values: np.ndarray, mask: np.ndarray | None) -> None:
        for place, row, real in zip(places, values, real_tokens(values, mask), strict=True):
            if place in self._kept:
                self._kept[place] = row[real].astype(np.float32, copy=False)

    def bank(self) -> Bank:
        each = [tokens for tokens in self._kept.values() if tokens is not None]
        return Bank(self._rows, np.concatenate(each), np.cumsum([0, *map(len, each)]))
