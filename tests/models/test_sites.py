"""Heads, branches, spans and subspaces, against patching by hand with the model's own call."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from torch import nn

import pij
from pij._interventions import positions, screening
from pij._models import adapt, options, reruns
from pij.cli import main

# The output projection and the attention module of block 0, and the settings of the model.
ARCHITECTURES = {
    "GPT2LMHeadModel": ("transformer.h.0.attn.c_proj", {}),
    "GPTNeoXForCausalLM": ("gpt_neox.layers.0.attention.dense", {}),
    "LlamaForCausalLM": (
        "model.layers.0.self_attn.o_proj",
        {"num_key_value_heads": 2, "head_dim": 6},
    ),
    "BertForSequenceClassification": ("bert.encoder.layer.0.attention.output.dense", {}),
}
ANSWERS = ["is", "are"]


def build(language, name="GPT2LMHeadModel", **settings):
    settings = ARCHITECTURES.get(name, ("", {}))[1] | settings
    return language.model(name, num_attention_heads=4, **settings)


def study(language, model, texts=None, **keywords):
    given = {"tokenizer": language.tokenizer, "pairs": language.pairs, "layers": "heads"}
    given |= {"next_tokens": ANSWERS} if model.can_generate() else {}
    return pij.intervene(model, texts or language.texts, language.concepts, **given | keywords)


@torch.no_grad()
def by_hand(language, model, site, texts=None, tokens=lambda text: slice(None), answers=ANSWERS):
    """One site's share, a text at a time. `tokens` gives those to patch."""
    module, kept = model.get_submodule(site.layer), {}
    register = (
        module.register_forward_hook if site.head is None else module.register_forward_pre_hook
    )

    def score(text, hook):
        with register(lambda *given: hook(given[-1] if site.head is None else given[-1][0])):
            if not model.can_generate():
                return float(model(language.ids(text).input_ids).logits.diff())
            first, second = (language.continuation(model, text, one) for one in answers)
            return second - first

    def patch(values, text, other):
        width = values.shape[-1] // 4
        own = (
            slice(None) if site.head is None else slice(site.head * width, (site.head + 1) * width)
        )
        values, length = values.clone(), len(text.split())
        theirs = kept[other][:, : len(other.split())]
        values[:, :length][:, tokens(text), own] = theirs[:, tokens(other), own]
        return values

    moved, whole, texts = 0, 0, texts or language.texts
    for pair in zip(texts[::2], texts[1::2], strict=True):
        own = {t: score(t, lambda values, t=t: kept.update({t: values.clone()})) for t in pair}
        for text, other in (pair, pair[::-1]):
            new = score(text, lambda values, ends=(text, other): patch(values, *ends))
            moved += np.sign(own[other] - own[text]) * (new - own[text])
            whole += abs(own[other] - own[text])
    return moved / whole


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_all_of_a_blocks_heads_are_its_attention_branch(language, name, attention):
    given = build(language, name, attn_implementation=attention)
    answers = ANSWERS if given.can_generate() else None
    model = adapt.adapt(given, options.checked(next_tokens=answers), language.tokenizer)
    x, sides = model.rows(language.texts), language.pairs.T
    heads, branch, *_ = parts = model.find_parts(x, 0, ["heads", "branches"])
    assert (heads.layer, heads.heads) == (ARCHITECTURES[name][0], 4)
    alignment = positions.Alignment.of([(x, rows) for rows in sides], None, 0)
    (sources,) = alignment.sources([None])
    runs = reruns.Reruns(model, [(x, r) for r in sides], parts, alignment.starts([sources]), np.any)
    together = runs.patched(0, [(heads, head, sources) for head in range(4)])
    np.testing.assert_allclose(together, runs.patched(0, [(branch, None, sources)]), atol=1e-4)
    assert np.abs(np.subtract(together, runs.patched(0, [(heads, 0, sources)]))).max() > 0.01


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_exact_shares_equal_patching_by_hand(language, name):
    model = build(language, name)
    sites = study(language, model, layers=["heads", "branches"], positions=[]).sites["pet"]
    assert len(sites) == 12 and all(site.exact for site in sites[:10])
    sizes = [abs(site.share.value) for site in sites]
    assert sizes == sorted(sizes, reverse=True)
    for site in {site.kind: site for site in sites[:10]}.values():
        assert site.share.value == pytest.approx(by_hand(language, model, site), abs=1e-3)
    assert not any(m._forward_hooks or "forward" in vars(m) for m in model.modules())


@pytest.mark.parametrize(
    ("name", "settings"),
    [("OPTForCausalLM", {"ffn_dim": 16}), ("MixtralForCausalLM", {"num_key_value_heads": 2})],
)
def test_an_mlp_on_a_flat_list_of_tokens_is_a_branch(language, name, settings):
    model = build(language, name, num_hidden_layers=1, **settings)
    sites = study(language, model, layers="branches", positions=[]).sites["pet"]
    (mlp,) = (site for site in sites if site.kind == "MLP")
    assert mlp.layer.endswith(("fc2", "experts")) and mlp.exact and abs(mlp.share.value) > 0.01


def test_the_tokens_before_an_edit_are_not_run_again(language):
    model, widths = build(language), []
    texts = [f"{'the very ' * 10}{text}" for text in language.texts]
    note = model.transformer.h[1].mlp.register_forward_hook
    with note(lambda _, inputs, __: widths.append(inputs[0].shape[1])):
        site = study(language, model, texts, positions=[]).sites["pet"][0]
    assert np.median(widths) <= 4
    assert site.share.value == pytest.approx(by_hand(language, model, site, texts), abs=1e-3)


def test_an_answer_of_several_tokens_is_patched_in_the_text_alone(language):
    model, answers = build(language), ["is very good", "is a"]
    site = study(language, model, next_tokens=answers, positions=[]).sites["pet"][0]
    truth = by_hand(language, model, site, answers=answers)
    assert site.share.value == pytest.approx(truth, abs=1e-3)


@pytest.mark.parametrize("layers", ["blocks", "all"])
@pytest.mark.parametrize("evidence", ["pairs", "edit"])
def test_a_span_is_patched_between_texts_of_different_lengths(language, layers, evidence):
    model = build(language)
    texts = [f"{'a very ' * (i % 2)}{text} was" for i, text in enumerate(language.texts)]

    def edit(x, name, values):
        return [texts[row // 2 * 2 + (value == "dog")] for row, value in enumerate(values)]

    spans = {"verb": [(len(text) - 3, len(text)) for text in texts]}
    given = {"pairs": None, "edit": edit} if evidence == "edit" else {}
    effects = study(language, model, texts, layers=layers, positions=spans, **given)
    assert [site.position for site in effects.sites["pet"]] == ["verb"] * 2
    for site in effects.sites["pet"]:
        truth = by_hand(language, model, site, texts, lambda text: slice(-1, None))
        assert site.share.value == pytest.approx(truth, abs=1e-3)
    assert not effects.warnings


def test_batches_change_nothing(language):
    model = build(language)
    whole, parts = (study(language, model, batch=size).sites["pet"] for size in (None, 7))
    assert [site.name for site in whole[:5]] == [site.name for site in parts[:5]]
    np.testing.assert_allclose(
        [s.share for s in whole[:5]], [s.share for s in parts[:5]], atol=1e-3
    )


def test_the_screen_is_exact_for_a_small_edit_and_is_checked_where_it_is_blind(
    language, monkeypatch
):
    model = build(language, num_hidden_layers=6, initializer_range=0.2)
    model.transformer.wte.weight.data[9] = 0.98 * model.transformer.wte.weight.data[8]
    model.transformer.wte.weight.data[9] += 0.02 * model.transformer.wte.weight.data[7]
    screened = study(language, model, positions=[]).sites["pet"]
    monkeypatch.setattr(reruns.Reruns, "screen", lambda _, w, p: np.zeros((2, len(w), 24, 1)))
    exact = {site.name: site for site in study(language, model, positions=[]).sites["pet"]}
    assert all(site.exact for site in exact.values())
    assert not all(site.exact for site in screened)
    assert [site.name for site in screened[: screening.CHIEF]] == [*exact][: screening.CHIEF]
    for site in screened:
        assert site.share.value == pytest.approx(exact[site.name].share.value, abs=5e-3)


def test_sites_are_stored_and_shown(language, tmp_path):
    effects = study(language, build(language), positions=[-1, -2])
    circuit = effects.circuits["pet"]
    assert {*circuit.sites} <= {*effects.sites["pet"]} and circuit.share.value > 0.3
    pij.save(effects, tmp_path)
    loaded = pij.load(tmp_path)
    assert loaded.sites == effects.sites and loaded.to_dict() == effects.to_dict()
    assert {"heads 1", "sites 1"} <= {*loaded.figures()}
    assert effects.sites["pet"][0].name in loaded.details() and "share" in loaded._repr_html_()


class Reads(nn.Module):
    """Its score is ten times one direction of its hidden layer."""

    def __init__(self, width):
        super().__init__()
        self.hidden, self.last = nn.Identity(), nn.Linear(width, 1, bias=False)
        self.last.weight.data = torch.full((1, width), 10 / width**0.5)

    def forward(self, x):
        return self.last(self.hidden(x))


def test_a_subspace_is_the_direction_that_was_planted():
    rng, direction = np.random.default_rng(0), np.full(64, 1 / 8)
    x = 0.1 * rng.normal(size=(200, 64)) + np.tile([-1, 1], 100)[:, None] * direction
    pairs, concepts = np.arange(200).reshape(-1, 2), {"side": np.arange(200) % 2}
    effects = pij.intervene(Reads(64).eval(), x, concepts, pairs=pairs, layers=["hidden"], rank=1)
    found = effects.layers["hidden"].subspaces["side"]
    assert found.found and abs(found.basis[:, 0] @ direction) > 0.99
    assert found.share.value == pytest.approx(1, abs=0.02) and found.control.value < 0.6
    assert found.agreement.value == 1 and "A subspace of rank 1" in effects.finding


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "BertForSequenceClassification"])
@pytest.mark.parametrize("words", [1, 20])
def test_no_subspace_is_found_in_a_random_network(language, name, words):
    model = build(language, name, hidden_size=32, vocab_size=100, initializer_range=0.3)
    ids = np.random.default_rng(0).integers(60, 100, (20, 5)).repeat(2, axis=0)
    ids[:, 2] = 10 + np.arange(40) % (2 * words)
    given = {"next_tokens": [1, 2]} if model.can_generate() else {}
    given |= {"pairs": language.pairs, "layers": "all", "rank": 1, "positions": []}
    for layer in pij.intervene(model, ids, language.concepts, **given).layers.values():
        assert not layer.subspaces["pet"].found
        assert layer.subspaces["pet"].other_words == (words > 1)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"pairs": None}, "real edits"),
        ({"positions": [30]}, "No row has a token 30"),
        ({"positions": {"pet": [None] * 40}}, "No row has the position"),
        ({"rank": 1}, "neither rank="),
        ({"layers": None, "rank": 1}, "rank= needs layers="),
        ({"layers": "all", "rank": 17}, "16 wide"),
        ({"positions": {"pet": [(0, 99)] * 40}}, r"row 0 .* \(0, 99\)"),
        ({"positions": {"pet": [(0, 1)] * 39}}, "39"),
        ({"positions": {"pet": [1] * 40}}, r"\(start, end\)"),
    ],
)
def test_bad_input_is_refused_with_its_cause(language, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        study(language, build(language), **keywords)


def test_a_model_that_the_rule_does_not_fit_is_refused(language):
    with pytest.raises(ValueError, match="an encoder or a decoder"):
        study(language, language.model("T5ForConditionalGeneration"))
    with pytest.raises(ValueError, match="finds 0 attention layers"):
        study(language, language.model("MambaForCausalLM", use_mambapy=False))


@pytest.fixture
def command(language, tmp_path):
    """Runs a verb on a saved model and a file of pairs, and gives its status."""
    build(language, "BertForSequenceClassification").save_pretrained(tmp_path / "model")
    language.tokenizer.save_pretrained(tmp_path / "model")
    table = {"text": [f"very {text} very" for text in language.texts], **language.concepts}
    table = pd.DataFrame(table | {"item": np.arange(40) // 2, "end": "very#2", "vague": "very"})
    pd.concat([table.assign(item=table.item + 20 * i) for i in range(5)]).to_csv(
        tmp_path / "texts.csv", index=False
    )
    given = [str(tmp_path / "model"), str(tmp_path / "texts.csv"), "--out", str(tmp_path / "out")]
    given += ["--input", "text", "--concepts", "pet", "--pairs", "item"]
    return lambda verb, *more: main([verb, *given, *more])


def test_the_command_patches_the_words_in_a_column(command, tmp_path, capsys):
    assert command("intervene", "--layers", "heads", "--position", "vague") == 2
    assert "very#2" in capsys.readouterr().err
    assert command("intervene", "--layers", "heads,branches", "--position", "end") == 0
    sites = json.loads((tmp_path / "out/result.json").read_text())["sites"]["pet"]
    assert len(sites) == 12 and {site["position"] for site in sites} == {"end"}


def test_the_command_saves_a_fix_for_its_model(command, tmp_path):
    assert command("remove", "--remove", "pet", "--steps", "8", "--fold") == 0
    fix, kind = pij.load(tmp_path / "out/fix"), transformers.BertForSequenceClassification
    assert fix.folded and fix.choices[0].loss > min(one.loss for one in fix.choices)
    assert type(fix.apply(kind.from_pretrained(tmp_path / "model"))) is kind
