from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import pij

RELU = torch.nn.ReLU()
CASES = {
    "Did you mean 'hidden'": lambda m: {
        "model": torch.nn.Sequential(OrderedDict(hidden=m.network())).eval(),
        "layers": ["hiden"],
    },
    "is in training mode. Call model.eval": lambda m: {"model": m.network().train()},
    "is called 2 times": lambda m: {
        "model": torch.nn.Sequential(RELU, m.network(), RELU).eval(),
        "layers": "0",
    },
    "no layers that can be reached": lambda m: {"layers": "all"},
    "other outputs for the same rows": lambda m: {"model": lambda b: b[:, 0] - b[-1, 0]},
    "look like decisions": lambda m: {"model": lambda b: b.argmax(axis=1)},
    r"not \[rows, classes\]": lambda m: {"model": lambda b: b.reshape(-1, 3, 4)},
    "is not a finite number": lambda m: {"model": lambda b: b * np.nan},
    "not from 0 to 1": lambda m: {"outputs": "probabilities"},
    "outputs must be": lambda m: {"outputs": "odds"},
    "model must be": lambda m: {"model": "bert"},
    "'cause' has 1,999 rows but x has 2,000": lambda m: {"concepts": {"cause": m.cause[1:]}},
    "'flat' has only one value": lambda m: {"concepts": {"flat": 0 * m.cause}},
    "'half' has only one value": lambda m: {"concepts": {"half": np.where(m.cause, 1, np.nan)}},
    "several values in a row": lambda m: {"concepts": {"vector": m.x}},
    "concepts must be a table": lambda m: {"concepts": m.cause},
    "different indexes": lambda m: {
        "x": pd.DataFrame(m.x),
        "concepts": pd.DataFrame(m.concepts)[::-1],
    },
    "at least 40 rows": lambda m: {"x": m.x[:20], "concepts": {"cause": m.cause[:20]}},
    "x back unchanged": lambda m: {"edit": lambda x, name, values: x},
    "got 2,000 rows and gave 5": lambda m: {"edit": lambda x, name, values: x[:5]},
    "names row 2,000": lambda m: {"pairs": [[0, 2000]]},
    "They differ in none": lambda m: {"pairs": [[3, 3]]},
    "'cause' and 'bystander'": lambda m: {
        "pairs": [[(m.cause + m.bystander).argmin(), (m.cause + m.bystander).argmax()]]
    },
    r"shape \[m, 2\]": lambda m: {"pairs": [0, 1]},
    "mask must be": lambda m: {"mask": np.ones(2000)},
    "rows must be": lambda m: {"rows": 3},
    "positions must be": lambda m: {"positions": [0.5]},
    "two or more different tokens": lambda m: {"next_tokens": " is"},
    "'age' has 3 rows but x has": lambda m: {"by": {"age": [1, 2, 3]}},
    "no column 'age'": lambda m: {"by": "age"},
    "by= takes 100": lambda m: {"by": {"name": np.arange(2000).astype(str)}},
    "tokenizer= is for": lambda m: {"tokenizer": object()},
}


@pytest.mark.parametrize("message", CASES)
def test_the_error_names_the_cause(message, mixed):
    given = {"model": mixed.function, "x": mixed.x, "concepts": mixed.concepts}
    with pytest.raises(ValueError, match=message):
        pij.intervene(**given | CASES[message](mixed))


def test_a_language_models_errors_name_the_cause(tiny):
    folder, concepts, texts = tiny
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "gpt").eval()
    verbs = ["is", "are"]
    for message, x, tokens in [
        ("needs the answers to compare", texts(), None),
        ("Row 0 of x has 20 tokens", ["cat " * 20, *texts()[1:]], verbs),
        ("Row 1 of x is None", ["cat", None, *texts()[2:]], verbs),
    ]:
        with pytest.raises(ValueError, match=message):
            pij.intervene(model, x, concepts, next_tokens=tokens)


def test_predict_refuses_what_the_effects_were_not_found_with(mixed):
    effects = pij.intervene(mixed.function, mixed.x, mixed.concepts)
    for message, changed in {
        "no concept 'size'": {"name": "size"},
        "has the value '7'": {"values": 7},
        "has 3 rows but x has": {"values": [0, 1, 0]},
        "missing in row 0": {"values": np.nan},
        "no column 'bystander'": {"concepts": {"cause": mixed.cause}},
        "Leave out layer=": {"layer": "0"},
    }.items():
        given = {"x": mixed.x, "concepts": mixed.concepts, "name": "cause", "values": 1}
        with pytest.raises(ValueError, match=message):
            effects.predict(**given | changed)
