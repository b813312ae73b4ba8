"""Each kind of model gives the same figures, and is left as it was."""

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import pij
from pij._interventions import study
from pij._models.passes import SUMMARY_VALUES, Form


class InLinen(nn.Module):
    drops: bool = False

    @nn.compact
    def __call__(self, x):
        hidden = nn.Dropout(0.5, deterministic=not self.drops)(nn.Dense(6, name="first")(x))
        return nn.Dense(2, name="last")(nn.relu(hidden))


def in_flax(network):
    first, last = (network[i].weight.detach().numpy().T for i in (0, 2))
    weights = {"first": first, "last": last}
    variables = {"params": {k: {"kernel": w, "bias": 0 * w[0]} for k, w in weights.items()}}
    rngs = nnx.Rngs(0)
    module = nnx.Sequential(nnx.Linear(12, 6, rngs=rngs), nnx.relu, nnx.Linear(6, 2, rngs=rngs))
    module.layers[0].kernel[...], module.layers[2].kernel[...] = first, last
    return variables, module


def test_one_network_gives_one_result_in_every_framework(mixed):
    network = mixed.network()
    variables, module = in_flax(network)
    forms = [
        (network, mixed.x, "0"),
        (network, torch.tensor(mixed.x).double(), "0"),
        (InLinen().bind(variables), mixed.x, "first"),
        (module, mixed.x, "layers.0"),
    ]
    found = []
    with jax.numpy_rank_promotion("allow"):
        for model, x, layer in forms:
            effects = pij.intervene(model, x, mixed.concepts, layers="all", rows=64, batch=2000)
            assert next(iter(effects.layers)) == layer
            found.append([effects.nats["cause"].value, effects.layers[layer].nats["cause"].value])
    np.testing.assert_allclose(found, [found[0]] * 4, atol=1e-4)
    assert found[0][1] > 0.5 and type(module.layers[0]) is nnx.Linear


@pytest.mark.parametrize("kind", [LogisticRegression, LinearSVC, DecisionTreeClassifier])
def test_a_classifier_of_scikit_learn(kind, mixed):
    x = mixed.x @ mixed.axes.T
    model = kind(random_state=0).fit(x, np.array(["off", "on"])[mixed.cause])
    effects = pij.intervene(model, x, mixed.concepts)
    assert effects.flips["cause"].low > 0.9 and effects.flips["bystander"].high < 0.05
    assert set(effects.examples["cause"][0].decisions) == {"off", "on"}


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_codes_in_the_input_stay_codes(container, mixed):
    x = container(np.c_[5 * mixed.cause, mixed.bystander, mixed.unnamed])
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(x, mixed.cause)
    labels = {name: own ^ (np.arange(2000) < 5) for name, own in mixed.concepts.items()}
    effects = pij.intervene(model, x, labels)
    assert set(effects.methods.values()) == {"a shift in the input"}
    assert [flips.value for flips in effects.flips.values()] == pytest.approx([1, 0], abs=0.01)


def test_texts_and_their_tokens_give_one_result(tiny):
    folder, concepts, texts = tiny
    pipeline = transformers.pipeline("text-classification", str(folder / "bert"))
    tokens = pipeline.tokenizer(texts(), padding=True, return_tensors="pt")
    forms = [(pipeline, texts()), (pipeline.model, np.array(texts())), (pipeline.model, tokens)]
    results = [pij.intervene(model, x, concepts, layers="all") for model, x in forms]
    assert list(results[0].layers) == ["bert.encoder.layer.0", "bert.encoder.layer.1"]
    assert results[0].classes == ["no", "yes"]
    figures = [
        [*each.nats["mood"], *each.layers["bert.encoder.layer.1"].held["pet"]] for each in results
    ]
    np.testing.assert_allclose(figures, [figures[0]] * 3, atol=0.01)
    unchanged = results[0].predict(texts(), concepts, "mood", concepts["mood"])
    np.testing.assert_allclose(
        unchanged, pipeline.model(**tokens).logits.softmax(1).detach(), atol=1e-4
    )


def test_probabilities_are_taken_when_they_are_declared(mixed):
    def odds(batch):
        return softmax(np.c_[0 * batch[:, 0], mixed.function(batch)], axis=1)

    expected = pij.intervene(mixed.function, mixed.x, mixed.concepts).nats["cause"].value
    for model in (odds, lambda batch: odds(batch)[:, 1]):
        with pytest.raises(ValueError, match="look like probabilities"):
            pij.intervene(model, mixed.x, mixed.concepts)
        effects = pij.intervene(model, mixed.x, mixed.concepts, outputs="probabilities")
        assert effects.nats["cause"].value == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("calls", [0, 5, 12, 10**6])
def test_the_model_is_left_as_it_was_even_by_an_error(calls, mixed):
    model, left = mixed.network(), iter(range(calls))
    model[1].inplace = True

    def fail_in_the_end(*_):
        next(left)

    own = model[1].register_forward_hook(fail_in_the_end)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    try:
        pij.intervene(model, mixed.x, mixed.concepts, layers="all", rows=32)
    except (StopIteration, RuntimeError):
        assert calls < 100
    else:
        assert calls > 100
    assert [list(part._forward_hooks) for part in model] == [[], [own.id], []]
    assert all(torch.equal(before[name], tensor) for name, tensor in model.state_dict().items())
    assert torch.is_grad_enabled() and torch.backends.mha.get_fastpath_enabled()
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())


def test_a_large_feature_map_goes_in_batches_and_is_kept_small(mixed, monkeypatch):
    class Spread(torch.nn.Module):
        def forward(self, x):
            sizes.append(len(x))
            return x[:, :, None, None].expand(-1, -1, 30, 30)

    sizes, pool = [], torch.nn.AdaptiveAvgPool2d(1)
    model = torch.nn.Sequential(Spread(), pool, torch.nn.Flatten(), *mixed.network()).eval()
    monkeypatch.setattr(study, "MAX_KEPT", 1000 * 2800)
    effects = pij.intervene(model, mixed.x, mixed.concepts, layers=["0"], batch=100, rows=100)
    assert max(sizes) == 100 and 1000 <= effects.rows < 1100
    assert effects.layers["0"].flips["cause"].value == 1
    monkeypatch.setattr(study, "MAX_KEPT", 100 * 2800)
    with pytest.raises(ValueError, match="too wide"):
        pij.intervene(model, mixed.x, mixed.concepts, layers=["0"])


@given(
    st.tuples(st.integers(1, 40), st.integers(1, 70), st.integers(1, 70)), st.sampled_from([1, -1])
)
def test_a_summary_moves_by_the_change_that_is_spread_over_its_map(shape, channel_axis):
    rng = np.random.default_rng(shape)
    values = rng.normal(size=(2, *shape)).astype(np.float32)
    form = Form.of(values.shape, None, channel_axis)
    change = rng.normal(size=(2, form.width)).astype(np.float32)
    after = form.summarise(form.moved(values, change), None)
    np.testing.assert_allclose(after - form.summarise(values, None), change, atol=1e-4)
    assert form.width <= SUMMARY_VALUES and form.blocks[min(channel_axis, 0)] == 1


def test_flax_modules_in_training_mode_or_without_weights_are_refused(mixed):
    variables, _ = in_flax(mixed.network())
    dropping = nnx.Sequential(nnx.Dropout(0.5, rngs=nnx.Rngs(0)))
    for model, message in [
        (InLinen(drops=True).bind(variables), "training mode"),
        (dropping, "'layers.0' is in training mode"),
        (InLinen(), r"model.bind\(variables\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            pij.intervene(model, mixed.x, mixed.concepts)
