"""Keeping compiled programs within the count of memory maps that Linux allows a process.

JAX keeps every program that it compiles. On a CPU those of one reading take about 900 maps, the
usual limit is 65,530, and compiling past it is a segmentation fault.
"""

import gc
from pathlib import Path

import jax

_LIMIT, _MAPS = Path("/proc/sys/vm/max_map_count"), Path("/proc/self/maps")
_RESERVE = 8000  # Several times what is compiled between one training and the next.


def spare() -> float:
    """How many more maps this process may make: infinity where the system does not tell."""
    try:
        return int(_LIMIT.read_bytes()) - _MAPS.read_bytes().count(b"\n")
    except OSError:
        return float("inf")


def make_room() -> None:
    """Drops JAX's programs if few maps are left. Those still in use are compiled again."""
    if spare() < _RESERVE:
        jax.clear_caches()
        gc.collect()
