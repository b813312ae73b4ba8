"""The option `seeds`, and how one seed serves many uses."""

import numbers
import zlib
from collections.abc import Iterable

import numpy as np

MAX_SEEDS = 1000


def as_seeds(seeds: int | Iterable[int]) -> tuple[int, ...]:
    if isinstance(seeds, numbers.Integral) and not isinstance(seeds, bool):
        seeds = range(min(int(seeds), MAX_SEEDS + 1))
    listed = np.asarray(list(seeds) if isinstance(seeds, Iterable) else [None])
    if not 0 < len(listed) <= MAX_SEEDS:
        raise ValueError(f"seeds must give from 1 to {MAX_SEEDS:,} seeds.")
    whole = listed.ndim == 1 and listed.dtype.kind in "iu"
    if not whole or listed.min() < 0 or listed.max() >= 2**31:
        raise ValueError(
            f"seeds must be a count, or a list of whole numbers from 0 to 2**31 - 1, not {seeds!r}."
        )
    if len(set(listed.tolist())) < len(listed):
        raise ValueError(f"seeds repeats a seed: {listed.tolist()}. Each must be different.")
    return tuple(listed.tolist())


def place_of(seed: int | None, seeds: tuple[int, ...]) -> int:
    """Where one of these seeds lies on the seed axis. None means the first."""
    if seed is None:
        return 0
    if not isinstance(seed, int | np.integer) or seed not in seeds:
        raise ValueError(f"seed must be one of {list(seeds)}, not {seed!r}.")
    return seeds.index(seed)


def stream_for(*purpose: object) -> np.uint32:
    """A number that sets one use of a seed apart from every other.

    Saved partitions draw their noise by it, so the purposes that they pass must never change.
    """
    return np.uint32(zlib.crc32(repr(purpose).encode()))
