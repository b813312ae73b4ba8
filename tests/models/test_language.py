"""Answers of language models, against the models' own losses."""

import numpy as np
import pytest
import torch
import transformers
from scipy.spatial.distance import jensenshannon
from scipy.special import logsumexp, softmax

import pij


def study(language, model, answers, x=None, **options):
    return pij.intervene(
        model,
        language.texts if x is None else x,
        language.concepts,
        **{"pairs": language.pairs, "next_tokens": answers, "tokenizer": language.tokenizer}
        | options,
    )


def shift(effects):
    return effects.difference("pet", "cat", "dog", of="score").value


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "T5ForConditionalGeneration"])
def test_sets_of_long_answers_that_differ_by_row(name, language):
    model = language.model(name)
    forms = [
        {"one": [" is", " was very good"], "many": [" are"]},
        {"one": [" was a cat"], "many": [" were", " are bad", " are good"]},
    ]
    answers = [forms[row // 2 % 2] for row in range(40)]
    logs = np.array(
        [
            [
                logsumexp([language.continuation(model, text, a) for a in own])
                for own in form.values()
            ]
            for text, form in zip(language.texts, answers, strict=True)
        ]
    )
    effects, odds = study(language, model, answers), logs[:, 1] - logs[:, 0]
    assert effects.classes == ["one", "many"]
    assert shift(effects) == pytest.approx(np.mean(odds[1::2] - odds[::2]), abs=1e-3)
    some = {"pet": language.concepts["pet"][:4]}
    with pytest.raises(ValueError, match="answers for 40 rows, and x has 4"):
        effects.predict(language.texts[:4], some, "pet", "cat")
    found = effects.predict(language.texts[:4], some, "pet", some["pet"], next_tokens=answers[:4])
    np.testing.assert_allclose(found, softmax(logs[:4], axis=1), atol=1e-3)


def test_a_patch_holds_while_a_long_answer_is_scored(language):
    model, answers = language.model("GPT2LMHeadModel"), [" is very good", " are bad"]
    block, kept = model.transformer.h[0], []

    def odds(text):
        return softmax([language.continuation(model, text, answer) for answer in answers])

    def by_hand(text, edited):
        with block.register_forward_hook(lambda *call: kept.append(call[2])), torch.no_grad():
            model(language.ids(edited).input_ids)

        def patch(module, inputs, output):
            return torch.cat([kept[-1], output[:, kept[-1].shape[1] :]], dim=1)

        before = odds(text)
        with block.register_forward_hook(patch):
            return jensenshannon(before, odds(text)) ** 2

    truth = np.mean([by_hand(language.texts[row], language.texts[row ^ 1]) for row in range(40)])
    effects = study(language, model, answers, layers=["transformer.h.0"], positions=[])
    assert effects.layers["transformer.h.0"].nats["pet"].value == pytest.approx(truth, rel=1e-3)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "BertForSequenceClassification"])
def test_texts_and_their_padded_tokens_give_one_result(name, side, language):
    model, answers = language.model(name), [" is", " are"] if "GPT" in name else None
    tokens = language.tokenizer(
        language.texts, padding=True, padding_side=side, return_tensors="pt"
    )
    found = [
        shift(study(language, model, answers, x, mask=mask))
        for x, mask in [
            (None, None),
            (tokens, None),
            (tokens.input_ids, tokens.attention_mask),
            ({"input_ids": tokens.input_ids}, tokens.attention_mask),
        ]
    ]
    np.testing.assert_allclose(found, found[0], atol=1e-4)


def test_an_answer_is_the_token_that_continues_the_text(language):
    words = ["<unk>", "<s>", "</s>", "▁", "(", "x", "y", "A", "B", "▁A", "▁B"]
    vocabulary, merges = {word: i for i, word in enumerate(words)}, [("▁", "A"), ("▁", "B")]
    options = {"tokenizer": transformers.LlamaTokenizer(vocab=vocabulary, merges=merges)}
    model, texts = language.model("LlamaForCausalLM"), ["x(", "y("] * 20
    joined, spaced, *by_number = (
        shift(study(language, model, answers, texts, **options))
        for answers in (["A", "B"], [" A", " B"], [7, 8], [9, 10])
    )
    assert [joined, spaced] == by_number and joined != spaced


def test_both_stacks_of_an_encoder_decoder_are_its_layers(language):
    model = language.model("T5ForConditionalGeneration")
    effects = study(language, model, ["good", "bad"], layers="all", positions=[])
    assert [*effects.layers] == ["encoder.block.0", "encoder.block.1", "decoder.block.0"]
    for layer in effects.layers.values():
        assert layer.nats["pet"].value == pytest.approx(effects.nats["pet"].value, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "answers", "message"),
    [
        ("BertForMaskedLM", ["is", "are"], "Row 0 of x has 0 masks"),
        ("BertForSequenceClassification", ["is", "are"], "is for a language model"),
        ("GPT2LMHeadModel", [" is", " zebra"], "does not know the answer ' zebra'"),
        ("GPT2LMHeadModel", [" is", "  is"], "have the same tokens"),
        ("GPT2LMHeadModel", [1, 99], "numbers under 17"),
        ("GPT2LMHeadModel", [[" is", " are"], [" are", " is"]] * 20, "same order"),
        ("GPT2LMHeadModel", [[" is", " are"]] * 42, "answers for 42 rows"),
        ("GPT2LMHeadModel", [[" is", " are"]] * 4, "answers for 4 rows"),
    ],
)
def test_answers_that_cannot_be_read_are_refused(name, answers, message, language):
    with pytest.raises(ValueError, match=message):
        study(language, language.model(name), answers)


def test_the_longest_text_allows_for_positions_that_count_from_the_padding(language, tmp_path):
    from pij._models.encoders import Encoder

    model = language.model("RobertaModel", max_position_embeddings=6, pad_token_id=1)
    model.save_pretrained(tmp_path)
    language.tokenizer.save_pretrained(tmp_path)
    encoder = Encoder(str(tmp_path), takes_texts=True)
    long, cut = encoder(["the cat is very very bad", "the cat is very"])
    assert encoder.cut == 1 and np.allclose(long, cut)
