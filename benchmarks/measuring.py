"""What a piece of work costs, and the machine that it ran on."""

import contextlib
import platform
import re
import resource
import sys
import time
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import joblib

import pij


def machine() -> dict[str, Any]:
    return {
        "platform": platform.platform(),
        "processor": _processor(),
        "cores": joblib.cpu_count(),
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "python": platform.python_version(),
        "pij": pij.__version__,
        **{name: version(name) for name in ("jax", "flax", "numpy")},
    }


def _processor() -> str:
    if sys.platform != "linux":
        return platform.processor()
    lines = re.findall(r"^(?:model name|cpu MHz)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return "{}, {} MHz".format(*lines) if len(lines) > 1 else platform.machine()


def gigabytes(usage: resource.struct_rusage) -> float:
    """A process's peak memory."""
    return round(usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), 2)


@contextlib.contextmanager
def cost() -> Iterator[dict[str, Any]]:
    """Fills in the block's time, how much of it some thread spent compiling, and the peak memory.

    The peaks are those of the whole process so far.
    """
    found: dict[str, Any] = {}
    spans = []

    def listen(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if "/compile/" in event:
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(listen)
    began = time.perf_counter()
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
    seconds, compiling = time.perf_counter() - began, covered(spans)
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    found |= {
        "seconds": seconds,
        "compile_seconds": compiling,
        "run_seconds": seconds - compiling,
        "gigabytes": gigabytes(resource.getrusage(resource.RUSAGE_SELF)),
        "device_gigabytes": on_device and round(on_device / 1e9, 2),
    }


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """The length of the union of some intervals."""
    total, reached = 0.0, -float("inf")
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0.0)
        reached = max(reached, end)
    return total
