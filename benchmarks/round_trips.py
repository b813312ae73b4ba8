"""Counts the times that the host waits for the device, on any device."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

import pij
from pij._engine import devices, runs


@dataclasses.dataclass
class Count:
    """Of programs called, of those known to have ended, and of waits."""

    sent: int = 0
    arrived: int = 0
    trips: int = 0


class _Pending:
    """A program's result. It offers no way to read it but one that is counted."""

    def __init__(self, array: jax.Array, count: Count) -> None:
        self.array, self.count, self.number = array, count, count.sent
        self.shape, self.dtype, self.nbytes = array.shape, array.dtype, array.nbytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.number > self.count.arrived:
            self.count.arrived, self.count.trips = self.number, self.count.trips + 1
        return np.asarray(self.array, dtype)


@contextlib.contextmanager
def counted() -> Iterator[Count]:
    """Runs pij as on an accelerator. One `jax.device_get` is one trip, whatever it fetches."""
    count, jit, get = Count(), devices.jit, jax.device_get

    def watched(*options: Any) -> devices.Program:
        program = jit(*options)

        def call(*arguments: Any) -> Any:
            count.sent += 1
            bare = jax.tree.map(lambda a: a.array if isinstance(a, _Pending) else a, arguments)
            return jax.tree.map(lambda array: _Pending(array, count), program(*bare))

        return call

    def fetch(tree: Any) -> Any:
        numbers = [leaf.number for leaf in jax.tree.leaves(tree) if isinstance(leaf, _Pending)]
        if numbers:
            count.arrived, count.trips = max(count.arrived, *numbers), count.trips + 1
        return get(tree)

    with (
        mock.patch.object(devices, "on_cpu", lambda: False),
        mock.patch.object(runs, "_jit", functools.cache(watched)),
        mock.patch.object(jax, "device_get", fetch),
    ):
        yield count


def of_green_and_metal() -> tuple[pij.Reading, int]:
    """“Green and metal” with the network solver, and its round trips."""
    rng = np.random.default_rng(0)
    colour = rng.choice(["red", "green", "blue", "grey"], 5000)
    metal, size = rng.random(5000) < 0.5, rng.integers(3, size=5000)
    concepts = {"colour": colour, "metal": metal, "size": size}
    with counted() as count:
        reading = pij.measure(concepts, (colour == "green") & metal, solver="network")
    return reading, count.trips
