"""Random scenes with the shape of CLEVR's codes, for timings that need no partitions."""

from typing import Any, NamedTuple

import numpy as np

from experiments.clevr_questions import paper

KINDS = {"rest": "continuous"}


class Scenes(NamedTuple):
    """The codes [scenes, objects, ...], which objects are real, and which scenes match."""

    x: dict[str, np.ndarray]
    mask: np.ndarray
    matches: np.ndarray


def draw(count: int) -> Scenes:
    """With 3 to 10 objects each, and a "rest" of 64 bits. The question is "green metal"."""
    rng, slots = np.random.default_rng(0), (count, paper.OBJECTS)
    x: dict[str, Any] = {
        "position": rng.normal(size=(*slots, 2)),
        "colour": rng.integers(8, size=slots),
        "material": rng.integers(2, size=slots),
        "rest": rng.integers(2, size=(*slots, 64), dtype=np.uint8).astype(np.float32),
    }
    mask = np.arange(paper.OBJECTS) < rng.integers(3, paper.OBJECTS + 1, (count, 1))
    return Scenes(x, mask, (mask & (x["colour"] == 0) & (x["material"] == 0)).any(axis=1))
