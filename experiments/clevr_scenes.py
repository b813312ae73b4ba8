"""Which scenes the CLEVR experiments train on, and which they all hold out."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pij import clevr

Pair = tuple[Any, np.ndarray]

FIRST_TEST_SEED = 1_000_000
FOLDS = 3
DATA_HELP = "has clevr/CLEVR_v1.0 (default: rendered scenes alone)"


def is_held_out(scene: Any, fold: int = 0) -> bool:
    """Each real scene is held out in one of `FOLDS`.

    No scene of the first fold has trained the shipped weights or set the lighting.
    """
    if scene["split"] == "rendered":
        return scene["image_index"] >= FIRST_TEST_SEED
    return fold == (0 if scene["split"] == "val" else (scene["image_index"] % 5 + 1) // 2)


def real_sources(data: Path | None) -> list[clevr.Source]:
    return [] if data is None else [clevr.load(data / "clevr", s) for s in ("train", "val")]


def chosen(sources: Iterable[clevr.Source], held_out: bool, fold: int = 0) -> Iterator[Pair]:
    pairs = itertools.chain.from_iterable(sources)
    return (pair for pair in pairs if is_held_out(pair[0], fold) == held_out)


def describe(sources: Iterable[clevr.Source]) -> dict[str, dict[str, int]]:
    return {source.name: {"scenes": len(source), "skipped": source.skipped} for source in sources}
