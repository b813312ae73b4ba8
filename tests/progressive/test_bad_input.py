import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import pij

A = np.arange(100) % 4
Y = A % 2
WITH_NAN = np.where(np.arange(100) == 7, np.nan, 1.0 * A)


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(nn.BatchNorm(use_running_average=False)(x))


@pytest.mark.parametrize(
    ("concepts", "y", "options", "message"),
    [
        ({"a": np.c_[A, WITH_NAN]}, Y, {}, "'a' holds NaN, first in row 7"),
        ({"a": A}, np.c_[A, WITH_NAN], {}, "'target' holds NaN"),
        ({"a": A}, Y, {"rest": np.full((100, 2), np.inf)}, "holds infinity"),
        ({"a": A[:90]}, Y, {}, "'target' has 100 rows but 'a' has 90"),
        ({"a": A, "b": A[:90]}, Y, {}, "'b' has 90 rows but 'a' has 100"),
        ({"a": A[:0]}, Y[:0], {}, "no rows"),
        ({"a": A[:4]}, Y[:4], {}, "4 rows are too few"),
        ({"a": A}, 0 * Y, {}, "'target' is constant"),
        ({"else": A}, Y, {}, "'else' is reserved"),
        ({3: A}, Y, {}, "name must be some text"),
        ({}, Y, {}, "at least one name"),
        (A, Y, {}, "must map"),
        ({"a": A}, Y, {"rest": {"a": A}}, "both concepts and rest"),
        ({"a": A}, Y, {"kinds": {"b": "continuous"}}, "no column 'b'"),
        ({"a": A}, Y, {"kinds": {"a": "number"}}, "'categorical' or 'continuous'"),
        ({"a": A}, Y, {"seeds": 0}, "from 1 to"),
        ({"a": A}, Y, {"seeds": [1, 1]}, "repeats a seed"),
        ({"a": A}, Y, {"seeds": 2.5}, "whole numbers"),
        ({"a": A}, Y, {"gamma": -1}, "gamma must be"),
        ({"a": A}, Y, {"gamma": [0.1, np.nan]}, "gamma must be"),
        ({"a": A}, Y, {"steps": 0}, "steps must be"),
        ({"a": A}, Y, {"channel": "gaussian"}, "from pij.channels"),
        ({"a": A}, Y, {"channel": pij.channels.Bernoulli(64)}, "20 bits"),
        ({"a": A}, Y, {"network": {"b": nn.Dense(2)}}, "names 'b'"),
        ({"a": A}, Y, {"head": nn.Dense}, "instance of a Flax"),
        ({"a": A}, Y, {"head": nn.Dense(5)}, r"the target needs \(2,\)"),
        ({"a": A}, Y, {"head": Normalised()}, "in place of BatchNorm"),
        ({"a": A}, Y, {"mask": np.ones((100, 3), bool)}, "does not begin with the mask"),
        ({str(i): A for i in range(129)}, Y, {}, "the limit is 128"),
    ],
)
def test_measure_names_the_cause(concepts, y, options, message):
    with pytest.raises(ValueError, match=message):
        pij.measure(concepts, y, **options)


def test_a_network_that_gives_nan_is_reported(world):
    with pytest.raises(ValueError, match="'learn shape' is not finite"):
        pij.learn(pij.start(1), "shape", world.x, world.shape, network=nn.Sequential([jnp.log]))


def test_steps_out_of_order(learned, known, reading, world):
    x, y = world.x, world.shape
    for step in (pij.split, pij.encode, pij.audit, lambda k, x: pij.interpret(k, x, y)):
        with pytest.raises(ValueError, match=r"Call pij\.learn or pij\.give first"):
            step(pij.start(1), x)
    with pytest.raises(ValueError, match=r"Call pij\.split first"):
        pij.decode(learned, pij.encode(learned, x))
    with pytest.raises(ValueError, match=r"Call pij\.split, then"):
        pij.promote(learned, reading, "new", x)
    with pytest.raises(ValueError, match=r"before pij\.split"):
        pij.give(known, "x", x)
    with pytest.raises(ValueError, match=r"Knowledge from pij\.start"):
        pij.interpret(reading, x, y)


@pytest.mark.parametrize(("name", "message"), [("shape", "already"), ("else", "reserved")])
def test_a_name_is_used_once(name, message, known, reading, world):
    with pytest.raises(ValueError, match=message):
        pij.learn(known, name, world.x, world.tall)
    with pytest.raises(ValueError, match=message):
        pij.promote(known, reading, name, world.x)


def test_x_must_be_like_what_was_learned(known, world):
    with pytest.raises(ValueError, match=r"shape \(20,\), but earlier steps learned .* \(4, 5\)"):
        pij.encode(known, world.x.reshape(-1, 20))
    with pytest.raises(ValueError, match="were given a plain array"):
        pij.split(known, {"image": world.x})
    for factor in (255, 1 / 255):
        with pytest.raises(ValueError, match="other units"):
            pij.interpret(known, factor * world.x, world.tall)


def test_a_reading_of_other_partitions_cannot_be_promoted(known, promoted, reading, world):
    for other in (promoted, pij.split(known, world.x, steps=10)):
        with pytest.raises(ValueError, match="came from other partitions"):
            pij.promote(other, reading, "new", world.x)


def test_options_of_a_split_and_an_audit_are_checked(known, world):
    with pytest.raises(ValueError, match="adversary must be"):
        pij.split(known, world.x, adversary=-1)
    with pytest.raises(ValueError, match="steps must be"):
        pij.audit(known, world.x, steps=0)


def test_several_seeds_cannot_be_read_with_others(known, world):
    with pytest.raises(ValueError, match="partitions of one seed"):
        pij.interpret(known, world.x, world.tall, seeds=5)


def test_codes_must_fit_the_partitions(known, world):
    codes = pij.encode(known, world.x)
    for change, message in [
        ({"extra": codes["else"]}, "exactly these names"),
        ({"shape": codes["shape"][0]}, r"\[2 seeds, rows, 4\]"),
        ({"shape": codes["shape"][:, :5]}, "has 5 rows"),
        ({"else": np.nan * codes["else"]}, "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            pij.decode(known, codes | change)
