import functools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import pij
from pij.channels import Bernoulli, Gaussian
from pij.networks import MLP

BIT = np.log(2)
_rng = np.random.default_rng(4)
DIGIT, OTHER = _rng.integers(10, size=(2, 3000))


class Convolution(nn.Module):
    widths: list[int]  # A list, which Flax cannot hash.

    @nn.compact
    def __call__(self, images, train):
        h = images[..., None]
        for width in self.widths:
            h = nn.relu(nn.Conv(width, (2, 2))(h))
        return nn.Dropout(0.1, deterministic=not train)(h)


class Picture(nn.Module):
    @nn.compact
    def __call__(self, features):
        return nn.DenseGeneral((4, 5))(features)


class Choice(nn.Module):
    """Scores each of several pictures by its best object."""

    @nn.compact
    def __call__(self, objects, mask):
        scores = nn.Dense(1)(nn.relu(nn.Dense(16)(objects)))[..., 0]
        return nn.logsumexp(jnp.where(mask, scores, -30), axis=-1)


def test_own_networks_go_through_the_loop_and_a_checkpoint(world, tmp_path):
    network = Convolution([3])
    known = pij.learn(pij.start(1), "shape", world.x, world.shape, network=network, steps=300)
    known = pij.split(known, world.x, network=network, decoder=Picture(), steps=600, gamma=0.01)
    assert known.partitions["shape"].score > 0.99
    assert (
        np.mean((pij.decode(known, pij.encode(known, world.x)) - world.x) ** 2)
        < 0.1 * world.x.var()
    )
    pij.save(known, tmp_path)
    with pytest.raises(ValueError, match=r"your own network Convolution\(widths=\[3\]\)"):
        pij.load(tmp_path, networks=[Convolution([4]), Picture()])
    loaded = pij.load(tmp_path, networks={"shape": Convolution([3]), "decoder": Picture()})
    rebuilt = [pij.decode(k, pij.encode(k, world.x)) for k in (known, loaded)]
    np.testing.assert_array_equal(*rebuilt)


def test_sets_are_read_per_real_object_with_a_users_head(rng):
    # Three pictures of up to three objects. Exactly one picture has an object of colour 0.
    colour, size = rng.integers(1, 4, size=(3000, 3, 3)), rng.normal(size=(3000, 3, 3))
    y = rng.integers(3, size=3000)
    colour[np.arange(3000), y, 0] = 0
    mask = rng.random(colour.shape) < [1, 0.7, 0.4]
    size[~mask], colour[~mask] = np.nan, 0
    options = {"mask": mask, "head": Choice(), "seeds": 1, "gamma": 0.02}
    reading = pij.measure({"colour": colour, "size": size}, y, **options)
    share = np.mean(colour[mask] == 0)
    assert reading.nats["colour"] == pytest.approx(pij.information.entropy([share, 1 - share]))
    assert reading.nats["size"] == 0 and reading.score == 1 and reading.warnings == []
    assert reading.codes["colour"].shape == (1, *mask.shape)


@pytest.mark.long
def test_chance_for_sets_includes_what_counting_the_objects_gives(rng):
    mask = rng.random((3000, 4)) < 0.5
    reading = pij.measure(
        {"a": rng.integers(3, size=mask.shape)}, mask.sum(1) > 1, mask=mask, seeds=1, steps=200
    )
    assert reading.chance == 1 and reading.nats["a"] == 0


@pytest.mark.parametrize("channel", [Bernoulli(4), Gaussian(2)], ids=str)
@pytest.mark.long
def test_the_papers_channels_read_parity(channel):
    reading = pij.measure(
        {"digit": DIGIT, "other": OTHER}, DIGIT % 2, seeds=2, channel=channel, gamma=0.1
    )
    np.testing.assert_allclose(reading.nats["digit"], BIT, atol=0.03)
    assert (reading.nats["other"] < 0.03).all() and (reading.score > 0.99).all()


def test_bits_keep_a_noisy_xor_and_a_concept_that_matters_in_few_rows(rng):
    a, b = rng.integers(2, size=(2, 6000))
    colour, flipped = rng.integers(8, size=6000), rng.random(6000) < 0.1
    x = {"a": a, "b": b, "colour": colour}
    known = functools.reduce(lambda known, name: pij.give(known, name, x), x, pij.start(1))
    tasks = {"xor": a ^ b ^ flipped, "and": a & (colour == 0)}
    options = {"channel": Bernoulli(3), "gamma": 0.1, "restarts": 2, "head": MLP((32,), 2)}
    readings = pij.interpret_each(known, x, tasks, **options).values()
    assert not any(one.warnings for one in readings)
    found = [[*one.nats.values()] for one in readings]
    np.testing.assert_allclose(np.squeeze(found), [[BIT, BIT, 0], [BIT, 0, 0.377]], atol=0.03)


def test_a_continuous_target_is_a_point_on_a_rate_distortion_curve(rng):
    a, b = rng.normal(size=(2, 3000))
    reading = pij.measure({"a": a, "b": b}, 1000 + 50 * a, seeds=1, steps=200)
    assert reading.metric == "r2" and reading.chance == 0 and reading.warnings == []
    assert reading.nats["b"] == 0 and reading.score > 0.93
    # No code beats Shannon's bound, and a good scalar quantiser is within 0.18 nats of it.
    excess = reading.nats["a"] + np.log(1 - reading.score) / 2
    assert -0.05 < excess < 0.4
    assert reading.target_entropy == pytest.approx(np.log(50 * np.sqrt(2 * np.pi * np.e)), abs=0.05)
    assert np.corrcoef(reading.codes["a"][0], a)[0, 1] > 0.9


def test_learning_a_number_gives_its_units_and_gamma_adds_noise(world):
    y = 100.0 + 10 * world.x[:, 0, 0]
    errors = []
    for gamma in (0.0, 0.25):
        known = pij.learn(pij.start(1), "corner", world.x, y, gamma=gamma, steps=400)
        errors.append(np.mean((pij.encode(known, world.x)["corner"][0, :, 0] - y) ** 2) / y.var())
    # Shrinkage loses (γ / (1 + γ))² of the variance, and the noise adds γ / (1 + γ).
    np.testing.assert_allclose(errors, [0, 0.24], atol=0.03)


@pytest.mark.long
def test_given_and_learned_partitions_share_a_mapping(world):
    x = {"image": world.x, "shape": np.array(list("abcd"))[world.shape]}
    known = pij.give(pij.start(1), "shape", x)
    known = pij.learn(known, "tall", x, world.tall, fields=["image"], steps=300)
    known = pij.split(known, x, channel=Bernoulli(4), gamma=0.01, steps=800)
    codes = pij.encode(known, x)
    assert set(np.unique(codes["else"])) == {0, 1}
    rebuilt = pij.decode(known, codes)
    assert rebuilt["shape"][0].tolist() == x["shape"].tolist()
    assert np.mean((rebuilt["image"] - world.x) ** 2) < 0.03 * world.x.var()


def test_only_the_users_test_rows_are_scored_and_they_steer_nothing():
    test = np.arange(3000) % 3 == 0
    reading = pij.measure({"digit": DIGIT}, (DIGIT % 2) ^ test, test=test, seeds=1, steps=100)
    assert reading.test_size == 1000 and reading.score == 0
    assert reading.nats["digit"] == pytest.approx(BIT, abs=0.01)


def test_a_learned_partition_that_failed_says_so(world):
    with pytest.warns(UserWarning, match="no better than chance"):
        pij.learn(pij.start(1), "noise", np.zeros_like(world.x), world.shape, steps=10)


@pytest.mark.long
def test_a_split_that_is_not_conditional_keeps_the_named_concept(learned, known, world):
    unsplit = pij.split(learned, world.x, steps=700, conditional=False)
    leaks = [pij.audit(k, world.x, steps=300).leak["shape"] for k in (known, unsplit)]
    assert leaks[0].max() < 0.1 and leaks[1].min() > np.log(4) - 0.1


def test_the_width_of_a_split_is_kept_by_a_checkpoint_and_by_a_later_split(world, tmp_path):
    x = {"x": world.x, "shape": world.shape}
    known = pij.split(pij.give(pij.start(1), "shape", x), x, hidden=24, steps=1)
    pij.save(known, tmp_path)
    loaded = pij.load(tmp_path)
    assert (pij.encode(loaded, x)["else"] == pij.encode(known, x)["else"]).all()
    later = pij.learn(loaded, "bright", x, world.bright, steps=1)
    assert later.partitions["else"].params["outward"]["Dense_3"]["kernel"].shape == (1, 24, 24)
    for hidden in (0, 2.5, 5000):
        with pytest.raises(ValueError, match="hidden must be a whole number from 1 to 4,096"):
            pij.split(known, x, hidden=hidden)


def test_bits_that_give_up_part_of_a_concept_say_so(rng):
    a, b = rng.integers(2, size=(2, 4000))
    y = rng.random(4000) < 0.15 + 0.5 * a + 0.2 * b
    options = {"channel": Bernoulli(2), "gamma": 0.12, "restarts": 1, "steps": 800}
    reading = pij.measure({"a": a, "b": b}, y, seeds=1, **options)
    assert reading.nats["b"] < 0.5 and "lost_distinction" in [w.code for w in reading.warnings]
    for low, high in (reading.nats_interval[name][0] for name in "ab"):
        assert low < BIT <= high
