"""Effects that are measured, against the same thing done by hand."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from scipy.spatial.distance import jensenshannon
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import pij


def test_an_edit_gives_the_exact_figures_and_none_leaves_a_concept_to_the_labels(mixed):
    model, kept = mixed.network(), mixed.x.copy()

    def edit(x, name, values):
        x[:] = mixed.edit(x, name, values)
        return x if name == "cause" else None

    effects = pij.intervene(model, mixed.x, mixed.concepts, edit=edit, layers=["1"])
    before, after = (
        model(torch.tensor(x)).softmax(1).detach().numpy()
        for x in (mixed.x, mixed.edit(mixed.x, "cause", 1 - mixed.cause))
    )
    assert effects.evidence == {"cause": "edit", "bystander": "labels"}
    divergences = jensenshannon(before, after, axis=1) ** 2
    for found in (effects, effects.layers["1"]):
        assert found.nats["cause"].value == pytest.approx(divergences.mean(), abs=1e-5)
        assert found.flips["cause"].low < found.flips["cause"].value == 1
    assert divergences[effects.examples["cause"][0].row] == pytest.approx(
        divergences.max(), abs=1e-6
    )
    predicted = effects.predict(mixed.x, mixed.concepts, "cause", 1 - mixed.cause)
    np.testing.assert_allclose(predicted, after, atol=1e-5)
    np.testing.assert_array_equal(mixed.x, kept)


def test_pairs_give_what_the_edit_gives_and_share_a_group(mixed):
    x = np.r_[mixed.x, mixed.edit(mixed.x, "cause", 1 - mixed.cause)]
    concepts = {
        "cause": np.r_[mixed.cause, 1 - mixed.cause],
        "bystander": np.tile(mixed.bystander, 2),
    }
    pairs = np.arange(4000).reshape(2, -1).T
    edited = pij.intervene(mixed.function, mixed.x, mixed.concepts, edit=mixed.edit)
    paired = pij.intervene(mixed.function, x, concepts, pairs=np.r_[pairs, pairs[:, ::-1]])
    assert paired.evidence["cause"] == "pairs" and not edited.assumptions
    np.testing.assert_allclose(paired.nats["cause"], edited.nats["cause"], atol=1e-6)


def test_a_concept_that_is_a_column_of_the_frame_is_edited_there(rng):
    frame = pd.DataFrame({"town": rng.choice(["a", "b"], 500), "age": rng.integers(20, 70, 500)})
    frame.index = rng.permutation(500)
    y = np.where((frame.town == "a") & (frame.age > 40), "yes", "no")
    columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression(max_iter=500)).fit(frame, y)
    effects = pij.intervene(model, frame, frame)
    moved = frame.assign(town=frame.town.map({"a": "b", "b": "a"}))
    assert effects.evidence == {"town": "column", "age": "column"} and effects.classes == [
        "no",
        "yes",
    ]
    assert effects.flips["town"].value == np.mean(model.predict(moved) != model.predict(frame))
    found = effects.predict(frame, frame, "age", 30.5)
    np.testing.assert_allclose(found, model.predict_proba(frame.assign(age=30.5)), atol=1e-8)


def test_a_patch_of_one_token_is_the_one_made_by_hand(tiny):
    folder, concepts, texts = tiny
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "gpt").eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "gpt")
    effects = pij.intervene(
        model,
        texts(),
        concepts,
        layers="all",
        edit=lambda x, name, values: texts(**{name: values}),
        next_tokens=["is", "are"],
        rows=1000,
    )
    verbs, body = tokenizer.convert_tokens_to_ids(["is", "are"]), model.transformer

    @torch.no_grad()
    def by_hand(text, edited, position):
        ids = torch.tensor([tokenizer(each).input_ids for each in (text, edited)])
        states = body.h[0](body.wte(ids) + body.wpe.weight[: ids.shape[1]])
        patched = states[:1].clone()
        patched[0, position] = states[1, position]
        last = body.ln_f(body.h[1](torch.cat([states[:1], patched]))[:, -1])
        return jensenshannon(*model.lm_head(last)[:, verbs].double().softmax(1).numpy()) ** 2

    edited = texts(pet=np.where(concepts["pet"] == "cat", "dog", "cat"))
    patches = {p.position: p for p in effects.layers["transformer.h.0"].positions["pet"]}
    assert list(patches) == [0, 1, 2, 3, 4, -1] and effects.classes == ["is", "are"]
    assert patches[0].token == "the" and patches[1].nats.value == 0
    for position in (2, -1):
        truth = np.mean([by_hand(*pair, position) for pair in zip(texts(), edited, strict=True)])
        assert truth > 1e-4 and patches[position].nats.value == pytest.approx(truth, rel=1e-3)
    assert set(effects.figures()) == {"signs", "effects", "layers", "positions 1", "positions 2"}


def test_edits_of_another_length_reach_a_block_and_not_its_parts(tiny):
    folder, _, texts = tiny
    pipeline = transformers.pipeline("text-classification", str(folder / "bert"))
    longer = np.arange(120) % 2
    x = [text + " very" * more for text, more in zip(texts(), longer, strict=True)]

    def edit(_, name, values):
        return [text + " very" * more for text, more in zip(texts(), values, strict=True)]

    block, part = "bert.encoder.layer.0", "bert.encoder.layer.0.intermediate"
    effects = pij.intervene(
        pipeline, x, {"longer": longer}, edit=edit, layers=[block, part, "bert.pooler"]
    )
    assert effects.layers[block].nats == effects.nats and effects.nats["longer"].value > 0
    assert effects.layers["bert.pooler"].nats["longer"] == pytest.approx(
        effects.nats["longer"], abs=1e-5
    )
    assert np.isnan(effects.layers[part].nats["longer"].value)
    assert [doubt.code for doubt in effects.warnings] == ["unaligned"]
