"""Exact attributions score 1, fakes score nothing, and any kind of model and layout will do."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import pij
from pij.infoexplain import compare, rank

X = np.random.default_rng(0).normal(size=(500, 8))
X -= X.mean(axis=0)
W = np.array([3.0, -2.0, 1.0, 0.0, 0.5, -1.0, 0.0, 2.0])
BY_CLASS = np.random.default_rng(1).normal(size=(8, 3))
QUICK = {"seeds": 1, "controls": False}


def linear(x):
    return x @ W


def ranked(explanations, model=linear, x=X, **options):
    outputs = np.asarray(model(x))
    decisions = outputs > 0 if outputs.ndim == 1 else outputs.argmax(axis=1)
    return compare(explanations, decisions, x=x, model=model, **QUICK | options)


def codes(ranking):
    return {doubt.code for doubt in ranking.warnings}


def test_scores_match_the_closed_form_and_the_exact_one_is_recommended(rng, tmp_path):
    true = X * W
    noise = rng.normal(size=X.shape) * true.std(axis=1, keepdims=True, ddof=1)
    even = np.repeat(linear(X)[:, None] / 8, 8, axis=1)
    explanations = {"even": even, "noisy": true + noise, "true": true, "twice": 2 * true + 0.0}
    ranking = ranked(explanations | {"concept": {"large": X[:, 0] > 0}}, controls=True)
    scores = ranking.faithfulness
    assert ranking.faithfulness_by["baseline"]["true"].value == pytest.approx(1)
    assert scores["true"].value > 0.93 and scores["even"] == (0, 0, 0)
    for way in ranking.faithfulness_by.values():
        assert way["noisy"].value == pytest.approx(0.5**0.5, abs=0.07)
    assert {ranking.recommended, *ranking.recommended_ties} == {"true", "twice"}
    assert np.isnan(scores["concept"]).all() and "untested" in codes(ranking)
    assert ranking.order["tree"][0] == "even"  # Consistency prefers the fake.
    assert repr(ranking).startswith("“t") and "Faithfulness" in ranking._repr_html_()
    pij.save(ranking, tmp_path)
    assert pij.load(tmp_path).to_dict() == ranking.to_dict()
    assert ranking.to_dict()["faithfulness"]["concept"]["value"] is None


def test_a_fake_is_not_recommended_even_with_no_rival(rng):
    fakes = {f"untrained {i}": X * rng.normal(size=8) for i in range(10)}
    fakes |= {"x": X, "size": np.abs(X), "shuffled": (X * W)[:, ::-1]}
    fakes |= {f"size {i}": np.abs(X * rng.normal(size=8)) for i in range(5)}
    ranking = ranked(fakes)
    assert max(one.low for one in ranking.faithfulness.values()) > 0.2  # By luck.
    assert ranking.recommended is None and "unfaithful" in codes(ranking)
    assert ranked({"x": X}, lambda x: x.sum(axis=1)).recommended == "x"


def test_an_explanation_must_beat_that_of_the_untrained_model(rng):
    rough = X * W + rng.normal(size=X.shape)
    assert ranked({"rough": rough}).recommended == "rough"
    assert ranked({"rough": rough}, untrained={"rough": rough}).recommended is None


def test_unsigned_attributions_and_gradients_are_read_as_such():
    slope = np.broadcast_to(W, X.shape)
    explanations = {"size": np.abs(X * W), "saliency": np.abs(slope), "slope": slope, "x": abs(X)}
    ranking = ranked(explanations, slopes="slope")
    assert [*ranking.read_as.values()] == ["unsigned", "unsigned", "slope", "unsigned"]
    size, saliency, slope, plain = (
        one.value for one in ranking.faithfulness_by["baseline"].values()
    )
    assert size == pytest.approx(1) == slope and 0.5 < saliency < 0.95 and abs(plain) < 0.25


def test_the_model_is_called_as_often_for_one_explanation_as_for_many():
    def rows(count):
        seen = []
        explanations = {str(i): X * W * (i + 1) for i in range(count)}
        ranked(explanations, lambda x: (seen.append(len(x)), linear(x))[1], sample=20)
        return sum(seen)

    assert rows(1) == rows(7) < len(X) + 20 * 98


def test_ways_that_disagree_are_said_to():
    """Each explanation is exact for one baseline, and near rows lie around the other."""
    x = X + 1.5
    ranking = ranked({"zero": x * W, "mean": X * W}, lambda x: x @ W - 1.5 * W.sum(), x, baseline=0)
    by = ranking.faithfulness_by
    assert (
        by["baseline"]["zero"].low > 0.99
        and by["near rows"]["mean"].low > by["near rows"]["zero"].high
    )
    assert "ways_disagree" in codes(ranking)


def test_one_hot_groups_stay_whole_and_near_rows_stay_near(rng):
    kind, seen = rng.integers(3, size=500), []
    x = np.c_[X[:, :3], X[:, 0] + 0.1 * X[:, 3], np.eye(3)[kind] * 2 - 1]

    def model(batch):
        seen.append(batch)
        return batch @ W[:7]

    ranked({"true": (x - x.mean(axis=0)) * W[:7]}, model, x)
    every = np.concatenate(seen)
    np.testing.assert_allclose(every[:, 4:].sum(axis=1), -1)
    real = every[np.isin(every, x).all(axis=1)]  # Those with no mean in them.
    apart = real[:, 0] - real[:, 3]
    assert np.median(np.abs(apart[~np.isin(apart, x[:, 0] - x[:, 3])])) < 0.5  # At random, 0.95.


LAYOUTS = {
    "classes first": lambda a: a,
    "classes last": lambda a: a.swapaxes(1, 2),
    "a list of classes": lambda a: list(a.swapaxes(0, 1)),
    "an Explanation": lambda a: SimpleNamespace(values=a.swapaxes(1, 2), base_values=a[:, :, 0]),
    "a tuple of one": lambda a: (torch.tensor(a),),
    "with its error": lambda a: (torch.tensor(a), torch.zeros(len(a))),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_librarys_layout_gives_the_same(layout):
    true = X[:, None] * BY_CLASS.T
    explanations = {"ours": true, "theirs": LAYOUTS[layout](true)}
    ranking = ranked(explanations, lambda x: x @ BY_CLASS, controls=True, sample=30)
    assert ranking.faithfulness["theirs"] == ranking.faithfulness["ours"]
    assert ranking.faithfulness["ours"].value > 0.9
    assert ranking.controls["theirs: sum only"] == ranking.controls["ours: sum only"]
    assert ranking.controls["ours: sum only"]["tree"] > 0.8 > 0.5 > ranking.chance


def test_an_ambiguous_class_axis_is_asked_for():
    x, weights = X[:, :3], BY_CLASS[:3]
    first, y = x[:, None] * weights.T, (x @ weights).argmax(axis=1)
    assert "class_axis" not in codes(compare({"a": first}, y, x=x, seeds=1))
    with pytest.raises(ValueError, match="class_axis=-1"):
        compare({"a": first.swapaxes(1, 2)}, y, x=x, seeds=1)
    assert "leak" in codes(compare({"a": first.swapaxes(1, 2)}, y, x=x, seeds=1, class_axis=-1))
    assert "class_axis" in codes(
        compare({"a": (X[:, None] * BY_CLASS.T).swapaxes(1, 2)}, y, seeds=1)
    )
    both = np.stack([-X, X], axis=-1)  # With no x, classes that cancel still show.
    assert "leak" in codes(compare({"a": both}, X.sum(axis=1) > 0, seeds=1))


def test_the_explained_class_is_asked_for_and_a_wrong_one_is_noticed():
    def three(x):
        return x @ BY_CLASS

    with pytest.raises(ValueError, match="Say which, as target="):
        ranked({"a": X * BY_CLASS[:, 0]}, three)
    chosen = three(X).argmax(axis=1)
    for target in ("predicted", chosen):
        assert ranked({"a": X * BY_CLASS.T[chosen]}, three, target=target).recommended == "a"
    assert "reversed" in codes(ranked({"a": -X * W}))
    assert "other_model" in codes(compare({"a": X * W}, X[:, 3] > 0, x=X, model=linear, **QUICK))


def test_a_pytorch_model_of_two_inputs_with_captums_tuples():
    from captum.attr import IntegratedGradients

    class Two(torch.nn.Module):
        def forward(self, left, right):
            return (torch.cat([left, right], 1) @ torch.tensor(W).float())[:, None]

    model, x = Two().eval(), torch.tensor(X).float().split([3, 5], dim=1)
    theirs = IntegratedGradients(model).attribute(x, n_steps=2, return_convergence_delta=True)
    ranking = compare({"ig": theirs}, linear(X) > 0, x=x, model=model, **QUICK)
    assert ranking.faithfulness_by["baseline"]["ig"].value > 0.999


def test_a_function_gets_tensors_if_x_is_one_and_labels_may_run_either_way():
    x, labels = torch.tensor(X), np.where(linear(X) > 4, "alive", "dead")
    ranking = compare({"a": X * W}, labels, x=x, model=lambda b: b.mv(torch.tensor(W)), **QUICK)
    assert ranking.recommended == "a" and "other_model" not in codes(ranking)


def test_estimators_on_frames_with_categories_and_gaps(rng):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": rng.choice(["p", "q"], 500)})
    coded = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    y = X[:, 0] - X[:, 1] + (frame.kind == "p") > 0.5
    model = make_pipeline(coded, LogisticRegression()).fit(frame, y)
    (p, q, a, b), flag = model[-1].coef_[0], frame.kind == "p"
    true = pd.DataFrame(
        {"kind": (flag - flag.mean()) * (p - q), "b": b * frame.b, "a": a * frame.a}
    )
    ranking = compare({"true": true}, model.predict(frame), x=frame, model=model, **QUICK)
    assert ranking.recommended == "true" and ranking.faithfulness["true"].value > 0.85
    gapped = pd.DataFrame(np.where(rng.random(X.shape) < 0.05, np.nan, X), columns=[*"abcdefgh"])
    stump = DecisionTreeClassifier(max_depth=1).fit(gapped, X[:, 2] > 0)
    true = np.outer(stump.predict_proba(gapped)[:, 1] - 0.5, np.arange(8) == 2)
    assert compare({"t": true}, stump.predict(gapped), x=gapped, model=stump, **QUICK).recommended


def test_images_by_regions_and_a_heat_map_without_channels(rng):
    x, weights = rng.integers(256, size=(200, 3, 16, 16), dtype=np.uint8), rng.normal(size=(16, 16))

    def model(batch):
        assert batch.dtype == np.uint8
        return ((batch - 127.5) * weights).sum(axis=(1, 2, 3))

    true = (x - 127.5) * weights
    ranking = ranked(
        {"true": true, "map": true.sum(axis=1), "moved": true[..., ::-1]}, model, x, sample=40
    )
    assert {ranking.recommended, *ranking.recommended_ties} == {"true", "map"}
    assert abs(ranking.faithfulness["moved"].value) < 0.15


def test_tokens_of_a_transformer(tiny):
    import transformers

    folder, _, texts = tiny
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "bert").eval()
    x = transformers.AutoTokenizer.from_pretrained(folder / "bert")(
        texts(), padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        own, tokens = model(**x).logits[:, 1], x["input_ids"]
        hidden = [torch.where(torch.arange(6) == i, 1, tokens) for i in range(6)]
        left_out = torch.stack(
            [own - model(**{**x, "input_ids": one}).logits[:, 1] for one in hidden], 1
        )
    explanations = {"occlusion": left_out, "moved": left_out.roll(1, 1)}
    ranking = compare(explanations, own > own.median(), x=x, model=model, baseline=1, **QUICK)
    occlusion, moved = ranking.faithfulness_by["baseline"].values()
    assert occlusion.low > 0.7 > 0.3 > moved.high


def test_rank_keeps_its_ranking_where_the_model_fails_at_the_baseline():
    ranking = rank(lambda x: jnp.log(x) @ W[:, None], np.exp(X), methods=["saliency"], seeds=1)
    assert ranking.consistency and ranking.recommended is None and "untested" in codes(ranking)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": None}, "needs its inputs"),
        ({"model": None, "baseline": 0}, "Pass model="),
        ({"model": lambda x: (x - x.mean(axis=0)) @ W}, "evaluation mode"),
        ({"model": torch.nn.Linear(8, 1)}, "training mode"),
        ({"model": lambda x: (x @ W > 0).astype(int)}, "look like decisions"),
        ({"x": ["a text"] * 500}, "tokenizer's output"),
        ({"target": 1}, "from 0 to 0"),
        ({"baseline": [0, 1]}, "baseline must be"),
        ({"slopes": ["b"]}, "not among"),
        ({"sample": 3}, "from 10 up"),
        ({"class_axis": 0}, "1 or -1"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        compare({"a": X * W}, linear(X) > 0, **{"x": X, "model": linear} | options)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.integers(2, 8), st.integers(-4, 4))
def test_no_unit_of_a_column_or_of_an_explanation_matters(seed, width, power):
    rng = np.random.default_rng(seed)
    x, scale = X[:, :width], 10.0 ** rng.integers(-3, 4, width)
    a = x * W[:width] + rng.normal(size=x.shape)
    one = ranked({"a": a}, lambda x: np.tanh(x) @ W[:width], x, sample=20)
    other = ranked(
        {"a": a * 10.0**power},
        lambda x: np.tanh(x / scale - 5) @ W[:width],
        (x + 5) * scale,
        sample=20,
    )
    assert one.faithfulness["a"] == pytest.approx(other.faithfulness["a"], abs=1e-4)


def test_the_print_has_the_best_control_and_no_warning_about_consistency(rng):
    x = rng.normal(size=(600, 4))
    weights = np.array([3.0, -2, 1, 0])
    maps = {"exact": x * weights[None], "twice": 2 * x * weights[None]}
    ranking = compare(maps, x @ weights > 0, x=x, model=lambda rows: rows @ weights)
    controls = ranking.faithfulness_controls
    (line,) = (line for line in str(ranking).splitlines() if line.startswith("("))
    assert line.startswith(f"({max(controls, key=lambda name: controls[name].value)})")
    assert "leak" in [doubt.code for doubt in ranking.warnings] and "[leak]" not in str(ranking)
    assert "[leak]" in str(compare(maps, x @ weights > 0))
