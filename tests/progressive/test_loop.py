import json

import jax
import numpy as np
import pytest

import pij

BIT = np.log(2)


def frozen(partition):
    return [(leaf.dtype, leaf.shape, leaf.tobytes()) for leaf in jax.tree.leaves(partition)]


def agreement(code, factor):
    """For each seed, how often a two-symbol code names a binary factor, either way round."""
    same = np.mean(code == factor, axis=-1)
    return np.maximum(same, 1 - same)


def test_a_task_draws_a_bit_from_a_named_partition_and_a_bit_from_else(reading, world):
    np.testing.assert_allclose([reading.nats["shape"], reading.nats["else"]], BIT, atol=0.03)
    np.testing.assert_allclose(reading.missing, BIT, atol=0.05)
    assert (agreement(reading.codes["else"], world.bright) > 0.99).all()
    assert reading.warnings == []


def test_every_array_has_a_leading_seed_axis(promoted):
    assert {leaf.shape[0] for leaf in jax.tree.leaves(promoted)} == {2}
    assert promoted.names == ("shape", "bright", "else")


def test_promotion_keeps_the_readings_code_and_takes_it_out_of_else(
    promoted, reading, world, briefly
):
    code = pij.encode(promoted, world.x)["bright"]
    np.testing.assert_array_equal(code.argmax(axis=-1), reading.codes["else"])
    again = pij.interpret(promoted, world.x, world.bright, **briefly)
    np.testing.assert_allclose(again.nats["bright"], BIT, atol=0.03)
    np.testing.assert_allclose([again.nats["shape"], again.nats["else"]], 0, atol=0.03)


def test_frozen_bytes_survive_promote_save_load_and_a_second_promote(
    learned, known, promoted, world, briefly, tmp_path
):
    shape, bright = frozen(learned.partitions["shape"]), frozen(promoted.partitions["bright"])
    codes = pij.encode(promoted, world.x)
    second = pij.interpret(promoted, world.x, world.tall, **briefly)
    pij.save(promoted, tmp_path)
    twice = pij.promote(pij.load(tmp_path), second, "tall", world.x, steps=10)

    assert len(shape) > 4 and len(bright) > 4
    assert [frozen(k.partitions["shape"]) for k in (known, promoted, twice)] == [shape] * 3
    assert frozen(twice.partitions["bright"]) == bright
    assert frozen(twice.partitions["bright"].source) == frozen(known.partitions["else"])
    later = pij.encode(twice, world.x)
    for name in ("shape", "bright"):
        np.testing.assert_array_equal(later[name], codes[name])
    assert (agreement(later["tall"].argmax(axis=-1), world.tall) > 0.99).all()


def test_a_seed_gives_the_same_alone_as_in_a_batch(known, reading, world, briefly):
    alone = pij.learn(pij.start([3]), "shape", world.x, world.shape, steps=300)
    alone = pij.split(alone, world.x, steps=700)
    for mine, batch in zip(jax.tree.leaves(alone), jax.tree.leaves(known), strict=True):
        np.testing.assert_allclose(mine[0], batch[1], atol=1e-5)
    single = pij.interpret(alone, world.x, (world.shape % 2) ^ world.bright, **briefly)
    np.testing.assert_allclose(single.curve.loss[0], reading.curve.loss[1], atol=1e-5)
    np.testing.assert_array_equal(single.codes["else"][0], reading.codes["else"][1])
    assert not np.array_equal(*pij.encode(known, world.x)["else"])


def test_one_set_of_partitions_can_be_read_and_promoted_with_several_seeds(known, world, briefly):
    one = jax.tree.map(lambda leaf: leaf[:1], known).replace(seeds=(0,))
    noisy = world.bright ^ (np.arange(3000) % 10 == 0)
    reading = pij.interpret(one, world.x, noisy, seeds=[5, 6], **briefly)
    assert reading.seeds == (5, 6)
    assert reading.curve.loss[0, 0] != reading.curve.loss[1, 0]
    code = pij.encode(pij.promote(one, reading, "bright", world.x, steps=10), world.x)["bright"]
    np.testing.assert_array_equal(code.argmax(axis=-1), reading.codes["else"])


def test_promoting_nothing_warns(known, world, briefly):
    reading = pij.interpret(known, world.x, world.shape % 2, **briefly)
    with pytest.warns(UserWarning, match="drew nothing from 'else'"):
        pij.promote(known, reading, "nothing", world.x, steps=10)


@pytest.mark.long
def test_learning_after_a_split_splits_again(known, world):
    more = pij.learn(known, "tall", world.x, world.tall, steps=300)
    assert more.names == ("shape", "tall", "else")
    assert pij.audit(more, world.x, steps=300).leak["tall"].max() < 0.05


def test_decoding_rebuilds_x_and_follows_an_edited_code(known, world):
    codes = pij.encode(known, world.x)
    assert codes["shape"].shape == (2, 3000, 4)
    errors = np.mean((pij.decode(known, codes) - world.x) ** 2, axis=(1, 2, 3))
    assert (errors < 0.02 * world.x.var()).all()
    audit = pij.audit(known, world.x, steps=600)
    np.testing.assert_allclose(audit.mse, errors, rtol=0.3)
    assert audit.retention.min() > 0.98 and audit.leak["shape"].max() < 0.05
    wild = pij.decode(known, codes | {"else": 100 * codes["else"]})
    assert world.x.min() - 1e-4 <= wild.min() and wild.max() <= world.x.max() + 1e-4
    edited = pij.decode(known, codes | {"shape": np.roll(codes["shape"], 1, axis=-1)})
    seen = pij.encode(known, edited[0])["shape"][0].argmax(axis=-1)
    assert np.mean(seen == (world.shape + 1) % 4) > 0.99


def test_a_rows_noise_does_not_depend_on_the_rows_after_it(known, world):
    few, every = pij.encode(known, world.x[:7])["else"], pij.encode(known, world.x)["else"]
    np.testing.assert_allclose(few, every[:, :7], atol=1e-5)


def test_a_reading_is_plain_json_and_prints_as_a_table(reading):
    result = json.loads(json.dumps(reading.to_dict(), allow_nan=False))
    assert result["format"] == 1 and result["metric"] == "accuracy" and result["warnings"] == []
    assert result["nats"]["else"] == reading.nats["else"].tolist()
    assert result["curve"]["gamma"][0][-1] is None
    assert result["test_size"] == 450
    assert result["target_entropy"] == pytest.approx(BIT, abs=0.01)
    nats = reading.nats["else"]
    assert f"draws {nats.mean():.2f} nats from “else”" in str(reading).splitlines()[0]
    assert "unique" not in str(reading) and next(iter(reading.figures())) == "bars"
    (line,) = (line for line in reading.details().splitlines() if line.startswith("nats from else"))
    cells = line.split()[:-3]
    assert [cells[3], *cells[-2:]] == [f"{value:.3f}" for value in (nats.mean(), *nats)]


def test_a_sweep_compiles_once(compilations):
    a, b = np.random.default_rng(0).integers(3, size=(2, 777))
    pij.measure({"a": a}, a, seeds=2, gamma=[0.001, 0.01, 0.1], steps=100)
    assert compilations.count("jit(_advance)") == 2  # The ceiling's, and the sweep's.
    compilations.clear()
    pij.measure({"b": b}, b, seeds=[4, 5, 6], gamma=[0.002, 0.02, 0.2, 0.5, 1.0], steps=50)
    assert compilations == []


def test_mixing_passes_a_categorys_code_to_the_decoder_as_it_is(known, world):
    codes = pij.encode(known, world.x)

    def drawn(weights, mix):
        shape = np.broadcast_to(weights, codes["shape"].shape)
        return pij.decode(known, codes | {"shape": shape}, mix=mix)

    first, second = drawn([1, 0, 0, 0], False), drawn([0, 1, 0, 0], False)
    np.testing.assert_array_equal(drawn([0.6, 0.4, 0, 0], False), first)
    between = drawn([0.6, 0.4, 0, 0], True)
    assert np.mean((between - 0.6 * first - 0.4 * second) ** 2) < 0.05 * np.var(first - second)


def test_the_interval_of_a_reading_holds_that_of_its_codes_entropy(reading):
    """By the delta method, the entropy of a coin has the error √(p q / n) × |ln(p / q)|."""
    for code, nats, interval in zip(
        reading.codes["else"], reading.nats["else"], reading.nats_interval["else"], strict=True
    ):
        p = code.mean()
        reach = 1.96 * np.sqrt(p * (1 - p) / len(code)) * abs(np.log(p / (1 - p)))
        assert reach > 0
        assert interval[0] - nats == pytest.approx(-reach, rel=1e-3)
        # Where the codes leave any row wrong, a finer one cannot be ruled out.
        assert interval[1] - nats > reach
