"""Effects that are estimated, against models whose true effects are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import RidgeClassifier

import pij
from benchmarks.interventions import coloured


def codes(effects):
    return {doubt.code for doubt in effects.warnings}


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def test_a_bystander_is_held_in_every_layer_and_used_in_none(mixed):
    effects = pij.intervene(mixed.network(), mixed.x, mixed.concepts, layers=["0", "1"])
    assert effects.verdicts == {"cause": "used", "bystander": "unused"}
    assert set(effects.evidence.values()) == {"labels"} and effects.assumptions
    assert not effects.warnings
    for found in (effects, *effects.layers.values()):
        assert found.flips["cause"].low > 0.9 and 0 < found.flips["bystander"].high < 0.03
        assert found.checks["bystander"].changed == pytest.approx(1, abs=0.05)
    for layer in effects.layers.values():
        assert layer.held["bystander"].value == pytest.approx(np.log(2), abs=0.02)
    assert effects.checks["cause"].random.value < 0.2 < effects.checks["cause"].whole.value


@settings(max_examples=8)
@given(st.integers(0, 10_000), st.floats(0, 1.5), st.floats(0, 1.5))
def test_the_interval_holds_the_effect_of_a_real_edit(seed, weight, else_weight):
    rng = np.random.default_rng(seed)
    cause = rng.integers(3, size=4000)
    other = np.where(rng.random(4000) < 0.8, cause % 2, rng.integers(2, size=4000))
    x = np.c_[np.eye(3)[cause], other, rng.normal(size=4000)] + 0.05 * rng.normal(size=(4000, 5))
    weights = np.array([-1, 0, 1, weight, else_weight + 0.2]) * 3
    moved = x @ weights + (1 - 2 * other) * weights[3]
    effects = pij.intervene(lambda batch: batch @ weights, x, {"cause": cause, "other": other})
    truth = np.mean((moved > 0) != (x @ weights > 0))
    found = effects.flips["other"]
    assert abs(found.value - truth) < 0.06 and found.low - 0.01 <= truth <= found.high + 0.01


def test_an_effect_that_leaves_the_outputs_distribution_alone_is_no_zero(mixed):
    def xor(batch):
        return 4 * (batch @ mixed.axes[0]) * (batch @ mixed.axes[2])

    assert pij.intervene(xor, mixed.x, mixed.concepts).flips["cause"].low > 0.85
    # With nothing to swap, only the outputs are left, and they cannot show it.
    names = [str(row) for row in range(len(mixed.x))]
    blind = pij.intervene(lambda rows: xor(mixed.x[[*map(int, rows)]]), names, mixed.concepts)
    assert blind.flips["cause"].high > 0.95 and blind.verdicts["cause"] == "cannot tell"
    assert "outputs_only" in codes(blind)


def test_a_layer_after_the_mixing_gives_no_false_zero(mixed):
    class Product(torch.nn.Module):
        def forward(self, x):
            factors = x @ torch.tensor(mixed.axes).T
            return torch.stack([factors[:, 0], factors[:, 1], factors[:, 0] * factors[:, 2]], 1)

    last = torch.nn.Linear(3, 1, bias=False)
    last.weight.data[:] = torch.tensor([0, 0, 4.0])
    model = torch.nn.Sequential(Product(), last).eval()
    effects = pij.intervene(model, mixed.x, mixed.concepts, layers=["0"])
    layer = effects.layers["0"]
    assert effects.flips["cause"].value > 0.95 and layer.held["cause"].value > 0.6
    assert np.isnan(layer.flips["cause"]).all() and np.isnan(layer.nats["cause"]).all()
    assert layer.checks["cause"].failure and "swap_failed" in codes(effects)
    assert np.isnan(effects.predict(mixed.x, mixed.concepts, "cause", 1, layer="0")).all()
    assert "cannot tell" in repr(effects)
    assert effects.to_dict()["layers"]["0"]["flips"]["cause"]["value"] is None


def test_of_two_branches_that_hold_a_concept_only_one_uses_it(mixed):
    class Branches(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.read, self.idle = mixed.network()[0], mixed.network()[0]

        def forward(self, x):
            return 4 * self.read(x)[:, 0] + 2 * self.idle(x)[:, 2]

    layers = pij.intervene(Branches().eval(), mixed.x, mixed.concepts, layers="all").layers
    assert layers["read"].flips["cause"].low > 0.85 and layers["idle"].flips["cause"].high < 0.05
    assert layers["idle"].held["cause"].value > 0.6


def test_concepts_that_never_part_get_no_figure(mixed):
    concepts = {"cause": mixed.cause, "twin": 1 - mixed.cause}
    effects = pij.intervene(mixed.network(), mixed.x, concepts, layers="all")
    assert np.isnan([*effects.flips.values(), *effects.layers["1"].flips.values()]).all()
    assert set(effects.verdicts.values()) == {"cannot tell"} and codes(effects) == {"cannot_tell"}
    assert np.isnan(effects.predict(mixed.x, concepts, "twin", 0)).all()
    rare = pij.intervene(mixed.function, mixed.x, {"rare": np.arange(2000) < 3})
    assert np.isnan(rare.flips["rare"]).all()


def test_a_confounder_with_missing_labels_is_still_held(mixed, rng):
    cause = np.where(rng.random(2000) < 0.6, None, np.array(["no", "yes"])[mixed.cause])
    frame = pd.DataFrame({"cause": cause, "bystander": mixed.bystander == 1})
    effects = pij.intervene(mixed.network(), mixed.x, frame)
    assert effects.verdicts == {"cause": "used", "bystander": "unused"}
    assert codes(effects) == {"missing_labels"}
    same = effects.predict(mixed.x, frame, "bystander", ~frame.bystander).argmax(axis=1)
    assert np.mean(same == mixed.cause) > 0.99


def test_numbers_take_the_value_of_a_random_row(rng):
    age = rng.normal(size=3000)
    income = 0.8 * age + 0.6 * rng.normal(size=3000)
    x = np.c_[age + income, age - income, rng.normal(size=3000)]
    concepts = {"age": 40 + 10 * age, "income": income}
    effects = pij.intervene(lambda batch: batch[:, 0] + batch[:, 1], x, concepts)
    assert covers(effects.flips["age"], 0.5) and effects.verdicts["age"] == "used"
    assert effects.verdicts["income"] == "unused"
    np.testing.assert_allclose(effects.predict(x, concepts, "age", 50)[:, 1], expit(2), atol=0.01)


@pytest.fixture(scope="module")
def painted():
    images, digit = pij.data.digits()
    return coloured.Painted.of(images[::2], digit[::2], 10, 0.9, np.random.default_rng(0))


@pytest.mark.parametrize("layout", ["first", "last", "flat", "bytes"])
def test_a_colour_is_swapped_as_recolouring_swaps_it(layout, painted):
    """Colour transfer was designed on these digits, so this only guards against a regression."""
    flat = painted.x.reshape(2500, -1)
    classifier = RidgeClassifier(10).fit(flat, painted.digit)

    def model(x):
        return torch.tensor(classifier.decision_function(np.asarray(x).reshape(len(x), -1)))

    forward, back = {
        "first": (lambda x: x, lambda x: x),
        "last": (lambda x: x.transpose(0, 2, 3, 1), lambda x: x.transpose(0, 3, 1, 2)),
        "flat": (lambda x: x.reshape(len(x), -1), lambda x: x),
        "bytes": (lambda x: (255 * x).round().astype(np.uint8), lambda x: x / 255),
    }[layout]
    concepts = {"digit": painted.digit, "colour": painted.colour}
    image = (14, 14, 3) if layout == "flat" else None
    effects = pij.intervene(lambda b: model(back(b)), forward(painted.x), concepts, image=image)
    truth = coloured.true_flips(model, painted)
    assert effects.methods["colour"] == "a tint in the input" and 0.2 < truth < 0.9
    assert effects.flips["colour"].value == pytest.approx(truth, abs=0.05)


def test_flat_rows_are_not_taken_for_pictures_by_their_width(painted):
    concepts = {"digit": painted.digit, "colour": painted.colour}
    x = painted.x.reshape(2500, -1)
    effects = pij.intervene(lambda b: b[:, :196].sum(axis=1) - 9, x, concepts, rows=200)
    assert effects.checks["colour"].swap == "shift"


def hidden(columns, rng):
    """An input that holds some columns, in which none can be edited; and the way back."""
    axes = np.linalg.qr(rng.normal(size=(12, columns.shape[1]))).Q.T
    return columns @ axes + 0.02 * rng.normal(size=(len(columns), 12)), axes.T


@pytest.mark.parametrize("form", ["opposite", "opposite in a tenth", "parity", "period"])
def test_a_swap_that_leaves_the_concept_behind_is_refuted(form, rng):
    bits, turn = rng.choice([-1, 1], size=(4, 4000)), rng.uniform(0, 1, 4000)
    sign = np.where(turn < (0.1 if "tenth" in form else 0.5), -1, 1)
    concepts, feature, shown = {
        "parity": (dict(zip("cdef", bits, strict=True)), bits.prod(axis=0), bits),
        "period": ({"c": turn}, np.sin(50 * turn), [turn]),
    }.get(form, ({"c": bits[0]}, bits[0] * sign, [bits[0], sign]))
    x, back = hidden(np.stack([feature, *shown], axis=1), rng)
    effects = pij.intervene(lambda batch: 4 * batch @ back[:, 0], x, concepts)
    assert (effects.checks["c"].failure or "tenth" in form) and effects.verdicts["c"] != "unused"
    assert covers(effects.flips["c"], 0.5 if form == "period" else 1)


@pytest.mark.parametrize("share", [0.01, 0.03, 0.1])
@pytest.mark.parametrize("layered", [True, False])
def test_another_concepts_wrong_labels_convict_no_bystander(share, layered, rng):
    real = rng.random(4000) < 0.5
    idle, label = real ^ (rng.random(4000) < 0.15), real ^ (rng.random(4000) < share)
    x, back = hidden(np.c_[real, idle, 0.4 * rng.normal(size=4000)], rng)

    def model(batch):
        batch = batch if layered else x[[*map(int, batch)]]
        return 8 * batch @ (back[:, 0] + back[:, 2]) - 4

    given = x if layered else [*map(str, range(4000))]
    effects = pij.intervene(model, given, {"real": label, "idle": idle})
    assert effects.verdicts["idle"] != "used"
    assert effects.verdicts["real"] == "used" or (share, layered) == (0.1, False)


@pytest.mark.parametrize("seed", range(4))
def test_a_swaps_error_convicts_no_subgroup(seed):
    rng = np.random.default_rng(seed)
    idle, other = rng.random(3000) < 0.5, rng.normal(size=3000)
    cause = idle ^ (rng.random(3000) < 0.2)
    x, back = hidden(np.c_[cause, other, idle], rng)
    effects = pij.intervene(
        lambda b: b @ back @ [3, 1, 0] - 1.5,
        x,
        {"idle": idle, "cause": cause},
        by={"high": other > 1},
    )
    assert effects.by["high"][True].flips["idle"].low < 0.01


def test_near_copies_get_no_verdict(rng):
    read = rng.normal(size=(4000, 2))
    columns = np.c_[read, read + 0.15 * rng.normal(size=read.shape)]
    x, back = hidden(columns, rng)
    concepts = dict(zip("abcd", columns.T, strict=True))
    effects = pij.intervene(lambda b: np.tanh(b @ back[:, :2]).sum(axis=1), x, concepts)
    assert {*effects.verdicts.values()} == {"cannot tell"} and "extrapolated" in codes(effects)
    with pytest.raises(AssertionError, match="unsupported"):
        effects.require(c=0.5)


@pytest.mark.parametrize("outputs", ["logits", "numbers", "labels"])
@pytest.mark.parametrize("layered", [True, False])
def test_signed_effects_from_labels_hold_the_truth(outputs, layered, rng):
    town, idle, noise = (
        rng.integers(3, size=3000),
        rng.integers(2, size=3000),
        rng.normal(size=3000),
    )
    x, back = hidden(np.c_[town == 1, town == 2, idle, noise], rng)

    def model(batch):
        batch = batch if layered else x[[*map(int, batch)]]
        return batch @ back @ [2, -1, 0, 1]

    given = x if layered else [*map(str, range(3000))]
    effects = pij.intervene(model, given, {"town": town, "idle": idle}, outputs=outputs)
    truth = 3 if outputs == "numbers" else np.mean(noise > -2) - np.mean(noise > 1)
    found = effects.difference("town", 2, 1)
    assert covers(found, truth) and found.low > 0.7 * truth
    assert covers(effects.difference("town", 0, 2, of="score"), -1)
    assert effects.verdicts["town"] == "used" and effects.verdicts["idle"] != "used"


def photographs(change, rng):
    """Textures from two cameras, a model that reads their red, and the flips from a real change."""
    bright, scenes = rng.integers(2, size=2000), rng.beta(2, 2, size=(2000, 3, 8, 8))
    camera = bright ^ (rng.random(2000) < 0.2)
    scenes *= (rng.uniform(0.3, 0.8, 2000) + 0.2 * bright)[:, None, None, None]
    x, other = (
        np.where(c[:, None, None, None], change(scenes), scenes) for c in (camera, 1 - camera)
    )

    def model(batch):
        return 30 * (np.reshape(batch, (-1, 3, 64))[:, 0].mean(axis=1) - 0.27)

    return model, x, {"bright": bright, "camera": camera}, np.mean(model(x) * model(other) < 0)


CAMERAS = {
    "white balance": lambda x: x * [[[0.7]], [[1]], [[0.9]]],
    "gamma": lambda x: x**1.5,
    "clipping": lambda x: np.minimum(x, 0.3),
    "vignette": lambda x: x * np.linspace(0.3, 1, 8),
}


@pytest.mark.parametrize("name", CAMERAS)
def test_a_camera_that_no_swap_was_designed_for_is_found_and_roughly_sized(name, rng):
    """Each acts on "else" too, against the assumption. The guide says that intervals then miss."""
    model, x, concepts, truth = photographs(CAMERAS[name], rng)
    effects = pij.intervene(model, x, concepts)
    assert effects.verdicts["camera"] == "used" and truth > 0.3
    assert effects.flips["camera"].value == pytest.approx(truth, abs=0.15)


def test_a_model_that_any_change_upsets_proves_nothing_by_flipping(mixed):
    effects = pij.intervene(
        lambda batch: np.sin(300 * (batch**2).sum(axis=1)), mixed.x, mixed.concepts
    )
    assert effects.checks["cause"].random.value > 0.4
    assert set(effects.verdicts.values()) == {"cannot tell"}


def test_a_concept_in_one_token_is_replaced_there_whatever_the_padding(rng):
    class Largest(torch.nn.Module):
        """It reads the loudest token, which a shift of them all would leave as it is."""

        def __init__(self):
            super().__init__()
            self.embed = torch.nn.Embedding(12, 12, _weight=torch.eye(12))

        def forward(self, ids):
            loudest = (self.embed(ids) * (ids > 0)[..., None]).amax(1)
            return 8 * loudest[:, 1:3]

    word = rng.integers(2, size=800)
    other = word ^ (rng.random(800) < 0.15)
    ids = rng.integers(5, 12, size=(800, 9))
    ids[np.arange(800), rng.integers(3, size=800)], ids[:, 3] = 1 + word, 3 + other
    mask = np.arange(9)[None] < rng.integers(5, 10, size=(800, 1))
    concepts = {"word": word, "other": other}
    effects, wider = (
        pij.intervene(Largest().eval(), x * real, concepts, layers="all", mask=real)
        for x, real in [(ids, mask), [np.pad(a, [(0, 0), (4, 0)]) for a in (ids, mask)]]
    )
    layer = effects.layers["embed"]
    assert layer.flips["word"].value > 0.95 and layer.flips["other"].high < 0.05
    assert wider.layers["embed"].flips["word"].value == layer.flips["word"].value


def test_outputs_alone_keep_a_rows_rank_and_an_idle_concept_moves_nothing(rng):
    big, idle = rng.integers(2, size=(2, 4000))
    logits = 3 * rng.normal(size=4000) + big - 0.5
    rows, concepts = [*map(str, range(4000))], {"big": big, "idle": idle}
    effects = pij.intervene(lambda batch: logits[[*map(int, batch)]], rows, concepts)
    for name, after in {"big": logits + 1 - 2 * big, "idle": logits}.items():
        found = effects.predict(rows, concepts, name, 1 - concepts[name])[:, 1]
        assert np.abs(found - expit(after)).mean() < 0.03
        assert covers(effects.flips[name], np.mean((after > 0) != (logits > 0)))


def test_copies_of_rows_in_groups_add_no_certainty(draw_mixed, rng):
    data = draw_mixed(rng, 400)
    copies = np.repeat(np.arange(400), 10)
    concepts = {name: values[copies] for name, values in data.concepts.items()}
    alone, grouped = (
        pij.intervene(data.function, data.x[copies], concepts, groups=groups).flips["bystander"]
        for groups in (None, copies)
    )
    assert grouped.high > 5 * alone.high


def test_the_seed_settles_the_result_and_the_batch_does_not(mixed):
    def noisy(batch):
        return batch @ (mixed.axes[0] + mixed.axes[1] + mixed.axes[2])

    first, again, other = (
        pij.intervene(noisy, mixed.x, mixed.concepts, **options).flips["cause"].value
        for options in ({}, {"batch": 97}, {"seed": 1})
    )
    assert first == again != other


def test_rows_that_vary_more_under_one_value_are_not_taken_for_mislabelled(rng):
    red, ink = rng.random(3000) < 0.4, rng.gamma(20, 0.05, size=(3000, 1, 8, 8))
    x = ink * rng.uniform(0.2, 1, (3000, 1, 1, 1)) * np.eye(2)[1 * red, :, None, None]
    effects = pij.intervene(lambda b: b.mean(axis=(1, 2, 3)) * 20 - 6, x, {"red": red})
    assert effects.flips["red"].high < 0.05 and not effects.warnings
