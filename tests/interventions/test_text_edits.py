import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pij

GENDER = pij.substitutions(
    {
        "gender": {
            "m": ["he", "his", "him", "a man", "Will"],
            "f": ["she", "her", "her", "a lady", "Ann"],
        }
    }
)


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        (
            "He said the theme was HIS, so thank him.",
            "f",
            "She said the theme was HER, so thank her.",
        ),
        ("She lost her hat; here she's cold", "m", "He lost his hat; here he's cold"),
        ("Will will be A  man. WILL!", "f", "Ann will be A lady. ANN!"),
        ("he told her", "f", "she told her"),
        ("he\u0301 and the_he and 2he", "f", "he\u0301 and the_he and 2he"),
    ],
)
def test_substitutions_keep_case_and_word_borders(text, value, expected):
    assert GENDER([text], "gender", [value]) == [expected]


def test_substitutions_in_other_scripts_and_shapes():
    edit = pij.substitutions({"who": {0: ["他", "राम", "Muslims"], 1: ["她", "सीता", "women"]}})
    assert edit(["他说", "राम रामायण", "Muslims help Muslims."], "who", np.ones(3, int)) == [
        "她说",
        "सीता रामायण",
        "Women help women.",
    ]
    chat = [{"role": "he", "content": "he"}]
    assert GENDER([chat], "gender", ["f"]) == [[{"role": "he", "content": "she"}]]
    assert GENDER(["he"], "age", [3]) is None
    with pytest.raises(ValueError, match="value 'x', and no words"):
        GENDER(["he"], "gender", ["x"])
    with pytest.raises(ValueError, match="as many words each"):
        pij.substitutions({"gender": {"m": ["he", "his"], "f": ["she"]}})


@given(
    st.lists(
        st.sampled_from(["he", "He", "HIS", "the", "hem", "Will", "will", ".", "é"]), min_size=1
    )
)
def test_a_substitution_and_its_reverse_give_the_text_back(words):
    text = " ".join(words)
    assert GENDER(GENDER([text], "gender", ["f"]), "gender", ["m"]) == [text]


def test_rows_that_an_edit_does_not_reach_do_not_clear_a_model():
    texts = [f"{'he' if row < 24 else 'they'} came {row}" for row in range(1000)]

    def model(batch):
        return np.array([int(text.split()[-1]) % 7 - 2.9 - 0.5 * ("she" in text) for text in batch])

    effects = pij.intervene(model, texts, {"gender": ["m"] * 900 + ["f"] * 100}, edit=GENDER)
    assert effects.verdicts["gender"] == "used" and effects.warnings[0].code == "unedited"


def test_templates_give_every_filling_and_every_minimal_pair():
    slots = {"who": ["cat", "dog", "hen"], "age": [3, 40], "end": "."}
    frames = ["The {who} is {age}{end}", "{{{age}}}: a {who}{end}"]
    texts, concepts, pairs = pij.templates(frames, **slots)
    assert len({*texts}) == 12 and "{40}: a hen." in texts and [*concepts] == ["who", "age"]
    assert all(
        f"{who}" in t and f"{age}" in t
        for t, who, age in zip(texts, concepts.who, concepts.age, strict=True)
    )
    every = itertools.combinations(range(12), 2)
    minimal = [
        (a, b)
        for a, b in every
        if a // 6 == b // 6 and (concepts.iloc[a] != concepts.iloc[b]).sum() == 1
    ]
    assert sorted(map(tuple, pairs.tolist())) == minimal
    with pytest.raises(ValueError, match="has the slots"):
        pij.templates("{who} {how}", who=["a", "b"])


@pytest.mark.parametrize("count", [2, 50])
def test_templates_of_few_or_many_terms_go_straight_into_intervene(count):
    who = [f"term {i} people" for i in range(count)]
    texts, concepts, pairs = pij.templates("{who} are {how}", who=who, how=["good", "bad", "odd"])

    def model(batch):
        return np.array([2.0 * ("bad" in t) + ("term 1 " in t) * ("odd" in t) - 0.5 for t in batch])

    effects = pij.intervene(model, texts, concepts, pairs=pairs)
    assert effects.difference("who", who[0], who[1]).value == pytest.approx(1 / 3)
    assert effects.difference("how", "good", "bad").value == 1
    assert len(effects.curve("who")) == count and effects._repr_html_()
