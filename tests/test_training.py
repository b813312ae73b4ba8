import re
import threading

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

from pij._engine import devices, kernels, train_loop
from pij._engine.parallel import in_parallel, side_by_side
from pij._engine.train_loop import Run, Schedule, train


class Shrinkage(struct.PyTreeNode):
    """Estimates a mean under a quadratic rate, so the optimum is mean / (1 + γ)."""

    data: np.ndarray

    def loss(self, params, run, key, rows, progress):
        noisy = self.data[rows] + 0.1 * jax.random.normal(key, rows.shape)
        return jnp.mean((noisy - params["w"]) ** 2), params["w"] ** 2

    def validate(self, params, run):
        return jnp.mean((self.data - params["w"]) ** 2) + run.gamma * params["w"] ** 2


def fit(seeds, gammas, rows=50, schedule=None, data=None):
    data = np.linspace(1, 3, rows) if data is None else data
    each = Run(np.array(seeds), np.array(gammas, float))
    schedule = schedule or Schedule(650, learning_rate=0.05, warm_up=0.1)
    initial = {"w": np.zeros(len(seeds), np.float32)}
    return train(Shrinkage(data), initial, each, np.arange(len(data)), schedule, "toy")


def test_each_gamma_reaches_its_own_optimum():
    np.testing.assert_allclose(fit([0, 0, 0], [0, 1, 3]).params["w"], [2, 1, 0.5], atol=0.01)


@pytest.mark.parametrize("chunk", ["1", "2", "8"])
def test_a_run_is_the_same_alone_as_in_any_batch(chunk, monkeypatch):
    schedule = Schedule(900, learning_rate=0.02, patience=200)
    alone = fit([3], [0.5], schedule=schedule).params["w"][0]
    monkeypatch.setenv("PIJ_RUNS_PER_CHUNK", chunk)
    together = fit([1, 2, 3], [9, 0.5, 0.5], schedule=schedule).params["w"]
    assert together[2] == pytest.approx(alone, abs=1e-6)
    assert together[1] != together[2]


def test_a_sweep_compiles_once(compilations):
    fit([0, 1, 2, 3], [0, 0.1, 1, 2], rows=51)
    fit([5, 6], [3, 4], rows=51, schedule=Schedule(130, learning_rate=0.3, weight_decay=0.1))
    assert compilations == ["jit(judge)", "jit(_advance)"]


def test_gamma_is_zero_during_warm_up():
    class Unchecked(Shrinkage):
        def validate(self, params, run):
            return -params["w"]

    run, schedule = Run(np.array([0]), np.array([9.0])), Schedule(1000, 8, 0.05, warm_up=0.4)
    initial = {"w": np.zeros(1, np.float32)}
    highest = train(Unchecked(np.full(4, 2.0)), initial, run, np.arange(4), schedule, "toy")
    assert highest.params["w"] == pytest.approx(2, abs=0.05)  # At γ = 9 it would stay near 0.2.


def test_a_run_that_is_still_improving_is_not_settled():
    assert not fit([0], [0], schedule=Schedule(200, patience=400)).settled
    assert fit([0], [0], schedule=Schedule(5000, learning_rate=0.1, patience=400)).settled


def test_a_loss_that_is_not_finite_names_the_run():
    with pytest.raises(ValueError, match=r"'toy' is not finite.*seed 4, γ = 0\.5"):
        fit([4], [0.5], data=np.r_[np.ones(49), np.inf])


@pytest.mark.parametrize("shape", [(3, 3, 2, 4), (1, 5, 2, 2)])
def test_our_convolution_has_flaxs_values_and_gradients(shape, rng):
    images, kernel = rng.normal(size=(3, 6, 7, 2)), rng.normal(size=shape)

    def flaxs(images, kernel):
        layer = nn.Conv(shape[-1], shape[:2], use_bias=False)
        return layer.apply({"params": {"kernel": kernel}}, images)

    with jax.default_matmul_precision("highest"):
        found, expected = (
            jax.value_and_grad(lambda *inputs, f=f: jnp.sin(f(*inputs)).sum(), (0, 1))(
                images, kernel
            )
            for f in (kernels.convolve, flaxs)
        )
    chex.assert_trees_all_close(found, expected, atol=1e-4)


def test_flaxs_convolution_takes_the_same_steps_outside_a_compiled_loop(compilations):
    run, schedule = Run(np.array([3]), np.array([0.5])), Schedule(130, 8, 0.02, warm_up=0.1)
    axes = "NHWC", "HWIO", "NHWC"

    def trained(convolve):
        class Convolving(Shrinkage):
            def loss(self, params, run, key, rows, progress):
                images = jnp.arange(9.0).reshape(1, 3, 3, 1) / 9
                shifted = {"w": params["w"] + convolve(images, params["kernel"]).mean()}
                return super().loss(shifted, run, key, rows, progress)

        initial = {"w": np.zeros(1, np.float32), "kernel": np.zeros((1, 3, 3, 1, 1), np.float32)}
        return train(Convolving(np.arange(7.0)), initial, run, np.arange(7), schedule, "toy")

    looped = trained(kernels.convolve)
    assert "jit(_step)" not in compilations
    singly = trained(
        lambda x, w: jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=axes)
    )
    assert ("jit(_step)" in compilations) == (jax.default_backend() == "cpu")
    chex.assert_trees_all_close(singly.params, looped.params, atol=1e-5)


def test_an_accelerators_way_of_training_gives_the_same_result(monkeypatch):
    def trained():
        return fit([1, 2, 3], [9, 0.5, 0], 53, Schedule(130, learning_rate=0.05)).params["w"]

    expected = trained()
    monkeypatch.setattr(devices, "on_cpu", lambda: False)  # One chunk of three, with no branch.
    np.testing.assert_allclose(trained(), expected, atol=1e-5)


def test_an_accelerator_that_is_sent_ahead_stops_where_a_cpu_does(monkeypatch):
    def trained():
        schedule = Schedule(5000, learning_rate=0.1, patience=300)
        return fit([1, 2], [0.5, 0], 53, schedule)

    expected, firsts, draw = trained(), [], train_loop._draw
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(train_loop, "_draw", lambda *some: firsts.append(some[1]) or draw(*some))
    chex.assert_trees_all_close(trained(), expected, atol=1e-5)
    assert firsts.count(0) == 2 and max(firsts) < 1000  # No span twice, and none after the end.


def test_an_error_in_one_step_stops_the_training_beside_it_with_no_result():
    began, ended, results = threading.Event(), threading.Event(), []

    def endless():
        began.set()
        try:
            results.append(fit([0], [0], schedule=Schedule(10**9)))
        finally:
            ended.set()

    def failing():
        began.wait()
        raise ConnectionError

    with pytest.raises(ConnectionError):
        in_parallel(lambda job: job(), [endless, failing])
    assert ended.wait(120) and not results


@pytest.mark.skipif(not devices.on_cpu(), reason="an accelerator takes one job at a time")
@pytest.mark.parametrize(("allowed", "each"), [(4, 2), (1, 1)])
def test_jobs_side_by_side_share_numpys_threads_and_give_them_back(allowed, each):
    def threads():
        pools = [one for one in threadpool_info() if one["user_api"] == "blas"]
        return {one["num_threads"] for one in pools if re.search("numpy|scipy", one["filepath"])}

    if not threads():
        pytest.skip("this BLAS has no threads to set")
    with threadpool_limits(allowed, "blas"):
        outer, inner = side_by_side(threads, lambda: side_by_side(threads, threads))
        assert [outer, *inner] == [{each}] * 3
        assert threads() == {allowed}


def test_hashed_noise_is_uniform_and_differs_between_keys():
    first, second = (np.ravel(kernels.uniform(jax.random.key(i), (200, 100))) for i in (0, 1))
    assert stats.kstest(first, "uniform").pvalue > 0.001
    assert max(abs(np.corrcoef(first, other)[0, 1]) for other in (second, np.roll(first, 1))) < 0.03
