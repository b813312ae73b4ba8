import mmap
import subprocess
import sys

import jax
import pytest

from pij._engine import memory_maps

limited = pytest.mark.skipif(memory_maps.spare() > 300_000, reason="maps are not scarce here")

CROWDED = """
import mmap
import numpy as np
import pij
from pij._engine import memory_maps

held = [mmap.mmap(-1, 1) for _ in range(memory_maps.spare() - 2500)]
for rows in range(1000, 1005):  # Each size has programs of its own.
    digit = np.arange(rows) % 4
    reading = pij.measure({"digit": digit}, digit % 2, seeds=1, steps=200)
    print(reading.nats["digit"][0])
"""


@limited
def test_programs_are_dropped_only_when_maps_run_short(monkeypatch):
    drops = []
    monkeypatch.setattr(jax, "clear_caches", lambda: drops.append(True))
    monkeypatch.setattr(memory_maps, "_RESERVE", memory_maps.spare() - 500)
    memory_maps.make_room()
    assert not drops
    held = [mmap.mmap(-1, 1) for _ in range(5000)]
    memory_maps.make_room()
    del held
    assert drops


def test_a_system_that_does_not_tell_has_no_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(memory_maps, "_LIMIT", tmp_path / "absent")
    assert memory_maps.spare() == float("inf")


@limited
@pytest.mark.long
def test_readings_of_many_sizes_do_not_crash_a_process_that_is_near_its_limit():
    done = subprocess.run([sys.executable, "-c", CROWDED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1000:]
    assert list(map(float, done.stdout.split())) == pytest.approx([0.693] * 5, abs=0.01)
