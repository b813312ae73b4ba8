import os
import subprocess
import sys
import types

import pytest

from pij.cli import cache

PROGRAM = """
import jax, numpy, pij.cli, pij._engine.runs
assert pij.cli.main(["demo", "--out", "new", "--seeds", "0"]) == 2
assert jax.config.jax_compilation_cache_max_size == 2**30
assert jax.config.jax_persistent_cache_min_compile_time_secs == 0.1
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: print(event))
pij._engine.runs.compiled(jax.numpy.sin)(numpy.ones(3))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It moves the cache by Linux's convention")
def test_a_second_command_finds_the_programs_of_the_first(tmp_path):
    def run():
        environment = {name: value for name, value in os.environ.items() if "JAX_" not in name}
        environment |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
        command = [sys.executable, "-c", PROGRAM]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=True
        )

    assert "cache_hits" not in run().stdout
    again = run()
    assert "cache_hits" in again.stdout and "cache_misses" not in again.stdout
    assert len(again.stderr.splitlines()) == 1
    assert (tmp_path / "pij").stat().st_mode & 0o077 == 0


FOLDER, SIZE = "jax_compilation_cache_dir", "jax_compilation_cache_max_size"
SECONDS, ON = "jax_persistent_cache_min_compile_time_secs", "jax_enable_compilation_cache"


@pytest.mark.parametrize(
    ("chosen", "by_variable", "changed"),
    [
        ({}, False, {FOLDER, SIZE, SECONDS}),
        ({SIZE: 5000}, False, {FOLDER, SECONDS}),
        ({SIZE: -1}, True, {FOLDER, SECONDS}),
        ({SECONDS: 1.0}, True, {FOLDER, SIZE}),
        ({FOLDER: "mine"}, False, set()),
        ({FOLDER: ""}, True, set()),
        ({ON: False}, True, set()),
    ],
)
def test_what_the_user_set_stays(chosen, by_variable, changed, tmp_path, monkeypatch):
    values = {FOLDER: None, SIZE: -1, SECONDS: 1.0, ON: True} | chosen
    updates = {}
    config = types.SimpleNamespace(values=values, update=updates.__setitem__)
    monkeypatch.setattr(cache, "jax", types.SimpleNamespace(config=config))
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", tmp_path.joinpath)
    for option in values:
        monkeypatch.delenv(option.upper(), raising=False)
        if by_variable and option in chosen:
            monkeypatch.setenv(option.upper(), str(chosen[option]))
    cache.enable()
    assert updates.keys() == changed
