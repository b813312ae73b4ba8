import os
import subprocess
import sys

import pytest

PROGRAM = """
import jax, numpy, pij.cli, pij._engine.runs
assert pij.cli.main(["demo", "--out", "new", "--seeds", "0"]) == 2
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: print(event))
pij._engine.runs.compiled(jax.numpy.sin)(numpy.ones(3))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It moves the cache by Linux's convention")
def test_a_second_command_finds_the_programs_of_the_first(tmp_path):
    def run():
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
        command = [sys.executable, "-c", PROGRAM]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=True
        )

    assert "cache_hits" not in run().stdout
    again = run()
    assert "cache_hits" in again.stdout and "cache_misses" not in again.stdout
    assert len(again.stderr.splitlines()) == 1
    assert (tmp_path / "pij").stat().st_mode & 0o077 == 0
