import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pij
from pij._engine import devices, parallel, runs
from pij._partitions import knowledge

PROGRAM = Path(__file__).with_name("spread.py")


def launch(folder, whole, devices=1, processes=1):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1] if processes > 1 else 0
    command = [sys.executable, PROGRAM, folder, str(whole), str(port)]
    started = [subprocess.Popen([*command, str(i)], env=environment) for i in range(processes)]
    try:
        assert [process.wait(240) for process in started] == [0] * processes
    finally:
        for process in started:
            process.kill()
    return [json.loads((folder / f"{i}.json").read_text()) for i in range(processes)]


@pytest.fixture(scope="module", params=[0, pytest.param(1, marks=pytest.mark.long)])
def whole(request):
    """Whether the program splits too."""
    return request.param


@pytest.fixture(scope="module")
def alone(whole, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    (result,) = launch(folder, whole)
    np.testing.assert_allclose(result["nats"], np.log(2), atol=0.03)
    assert len(np.unique(result["weights"], axis=0)) == 5
    return result | {"known": pij.load(folder / "known")}


def assert_same(result, alone):
    for figure in ("weights", "nats", "log_loss"):
        np.testing.assert_allclose(result[figure], alone[figure], atol=1e-4)


def test_four_devices_share_the_runs_and_give_the_result_of_one(whole, alone, tmp_path):
    (result,) = launch(tmp_path, whole, devices=4)
    assert list(result["runs_on"].values()) == [[1]] * 4
    assert_same(result, alone)
    assert pij.load(tmp_path / "known").names == alone["known"].names


def test_two_processes_share_the_runs_and_give_the_result_of_one(whole, alone, tmp_path):
    first, second = launch(tmp_path, whole, processes=2)
    assert 0 in first["seeds"] and 4 not in first["seeds"]
    assert 4 in second["seeds"] and 0 not in second["seeds"]
    for result in (first, second):
        assert_same(result, alone)
        assert "Processes 0 and 1 differ in their data" in result["own_rows"]
        assert "Use a shared one" in result["own_folder"]
        assert "No space left" in result["full_disk"]
    assert not list((tmp_path / "0").iterdir())
    saved = pij.load(tmp_path / "known")
    assert knowledge.fingerprint(saved) == knowledge.fingerprint(alone["known"])


@given(st.integers(1, 40), st.integers(1, 12), st.integers(0, 40))
def test_every_run_is_done_once_in_chunks_of_one_size(count, widest, most_runs):
    sizes, done = set(), []

    def work(chunk, real, stop):
        sizes.add(len(chunk))
        done.extend(chunk[:real])
        return 2 * chunk

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIJ_RUNS_PER_CHUNK", str(widest))
        result = runs.in_chunks(work, np.arange(count), most_runs)
    assert result.tolist() == list(range(0, 2 * count, 2))
    assert sorted(done) == list(range(count))
    assert len(sizes) == 1 and sizes.pop() <= widest * jax.local_device_count()


def needing_room_for(most):
    """Work that asks the device for a petabyte if its chunk has more runs than that."""

    def work(chunk, real, stop):
        size = 2**48 if len(chunk) > most * jax.local_device_count() else 1
        return chunk + jax.numpy.zeros(size).block_until_ready()[0]

    return work


def test_a_chunk_that_does_not_fit_is_halved(monkeypatch):
    monkeypatch.setenv("PIJ_RUNS_PER_CHUNK", "16")
    assert runs.in_chunks(needing_room_for(4), np.arange(13)).tolist() == list(range(13))
    with pytest.raises(MemoryError, match="even one run"):
        runs.in_chunks(needing_room_for(0), np.arange(2))


@pytest.mark.parametrize(
    ("on_cpu", "chosen", "expected"),
    [(False, None, "HIGHEST"), (False, "high", "HIGH"), (True, None, None)],
)
def test_an_accelerator_is_asked_for_full_precision_unless_the_user_chose(
    on_cpu, chosen, expected, monkeypatch
):
    monkeypatch.setattr(devices, "on_cpu", lambda: on_cpu)
    monkeypatch.setattr(devices, "_OPTIONS", {})  # JAX cannot trace through them.
    a = np.eye(3, dtype=np.float32)
    with jax.default_matmul_precision(chosen):
        program = str(jax.make_jaxpr(runs.compiled(lambda a, b: a @ b))(a, a))
    assert "dot_general" in program
    assert set(re.findall(r"Precision\.(\w+)", program)) == {expected} - {None}


@pytest.mark.skipif(not devices.on_cpu(), reason="The options are for a CPU")
@pytest.mark.parametrize("effort", devices.Effort)
def test_xla_knows_every_compile_option_that_ships(effort):
    assert devices._OPTIONS["cpu", effort]
    assert devices.jit(lambda a: a + 1, effort)(1) == 2  # XLA refuses an option that it lacks.


@pytest.mark.parametrize("limit", [0, 20, 2**28])
def test_an_accelerator_returns_every_result_in_order_however_many_wait(limit, monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(parallel, "_BYTES_A_FETCH", limit)
    found = parallel.pipelined(lambda i: np.int64(i * i), lambda i, made: (i, made), range(7))
    assert found == [(i, i * i) for i in range(7)]
