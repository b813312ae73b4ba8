"""The memory that the loop takes on a file as large as the crops of all of CLEVR."""

import argparse
import contextlib
import json
import math
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import pij
from benchmarks import measuring
from experiments.needs import Needs
from experiments.store import FORMAT, write_json

_SHAPE = (50, 50, 6)
_COLOURS, _POOL = 8, 1009


def _write(path: Path, colour: np.ndarray) -> None:
    """Noise around a picture for each colour. The first bytes make every row differ."""
    rng = np.random.default_rng(0)
    pictures, noise = (
        rng.integers(128, size=(n, *_SHAPE), dtype=np.uint8) for n in (_COLOURS, _POOL)
    )
    file = np.lib.format.open_memmap(path, "w+", np.uint8, (len(colour), *_SHAPE))
    for first in range(0, len(colour), _POOL):
        some = colour[first : first + _POOL]
        block = pictures[some] + rng.permutation(noise)[: len(some)]
        block[:, 0, 0] = rng.integers(256, size=block[:, 0, 0].shape)
        file[first : first + _POOL] = block
    file.flush()


@contextlib.contextmanager
def _watched() -> Iterator[dict[str, float]]:
    """Fills in the time, and the most memory that was not the cached pages of a file (on Linux)."""
    found, done, process = {"own_gigabytes": 0.0}, threading.Event(), psutil.Process()

    def watch() -> None:
        while not done.wait(0.01):
            memory = process.memory_info()
            own = (memory.rss - getattr(memory, "shared", 0)) / 1e9
            found["own_gigabytes"] = max(found["own_gigabytes"], round(own, 2))

    began = time.perf_counter()
    threading.Thread(target=watch).start()
    try:
        yield found
    finally:
        done.set()
    found["seconds"] = round(time.perf_counter() - began, 1)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--rows", type=int, default=595_000)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args(arguments)
    Needs(temporary=options.rows * math.prod(_SHAPE)).check(options.out)
    colour = np.random.default_rng(1).integers(_COLOURS, size=options.rows)
    result: dict[str, Any] = {"format": FORMAT, "machine": measuring.machine()}
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder, "crops.npy"), colour)
        x, steps = np.load(Path(folder, "crops.npy"), mmap_mode="r"), options.steps
        with _watched() as result["learn"]:
            known = pij.learn(pij.start(1), "colour", x, colour, steps=steps, kinds={"x": "pixels"})
        with _watched() as result["split"]:
            known = pij.split(known, x, steps=steps)
        with _watched() as result["encode"]:
            codes = pij.encode(known, x)
    result["accuracy"] = float(np.mean(codes["colour"][0].argmax(axis=-1) == colour))
    write_json(options.out / "result.json", result | {"rows": options.rows, "steps": steps})
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
