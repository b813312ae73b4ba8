"""A model that pij would read wrongly is refused with the cause, by every verb that runs it."""

import itertools
import os
import subprocess
import sys
import types

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.linear_model import LogisticRegression

import pij

RNG = np.random.default_rng(0)
FLAG = np.arange(200) % 2
X = (RNG.normal(size=(200, 3)) + FLAG[:, None]).astype("f4")


class Odd(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


FAULTS = {
    "Twice on the same rows": lambda x: x + torch.randn_like(x),
    "Alone and in a batch": lambda x: x - x.mean(0),
}
VERBS = {
    "intervene": lambda model: pij.intervene(model, X, {"flag": FLAG}),
    "predict": lambda model: (
        pij.intervene(lambda x: x, X, {"flag": FLAG})
        .with_model(model)
        .predict(X, {"flag": FLAG}, "flag", 1)
    ),
    "discover in a layer": lambda model: pij.discover({}, FLAG, rest=X, model=model, layer="0"),
    "discover by an encoder": lambda model: pij.discover(
        {},
        FLAG,
        rest=[*map(str, range(200))],
        kinds={"rest": "text"},
        encoder=lambda texts: model(torch.tensor(X[[*map(int, texts)]])),
    ),
    "compare": lambda model: pij.infoexplain.compare({"x": X}, FLAG, x=X, model=model, target=0),
}


@pytest.mark.parametrize(("cause", "verb"), [*itertools.product(FAULTS, VERBS)])
def test_every_verb_refuses_a_model_that_is_random_or_reads_its_batch(cause, verb):
    with pytest.raises(ValueError, match=cause):
        VERBS[verb](torch.nn.Sequential(Odd(FAULTS[cause])).eval())


def test_a_pipeline_with_a_step_of_its_own_is_not_taken_for_its_network(language):
    class Biased(transformers.TextClassificationPipeline):
        def _forward(self, inputs):
            return {"logits": super()._forward(inputs).logits + torch.tensor([[0, 3.0]])}

    made = Biased(
        model=language.model("BertForSequenceClassification"), tokenizer=language.tokenizer
    )
    with pytest.raises(ValueError, match="the pipeline gives another answer"):
        pij.intervene(made, language.texts, language.concepts)


def test_a_model_that_reads_its_padding_is_refused(language):
    model = language.model("BertForSequenceClassification")
    model.register_forward_pre_hook(
        lambda _, a, k: (a, k | {"attention_mask": None}), with_kwargs=True
    )
    with pytest.raises(ValueError, match="must ignore padding"):
        pij.intervene(model, language.texts, language.concepts, tokenizer=language.tokenizer)


def test_an_estimator_that_draws_a_few_of_its_decisions_is_refused():
    class Lottery:
        def predict(self, x):
            return (x[:, 0] > 0) ^ (RNG.random(len(x)) < 0.02)

    with pytest.raises(ValueError, match="decides at random"):
        pij.intervene(Lottery(), X, {"flag": FLAG})


def test_a_model_that_squeezes_its_output_passes():
    model = Odd(lambda x: (3 * x[:, :1]).squeeze()).eval()
    assert pij.intervene(model, X, {"flag": FLAG}, batch=199).verdicts["flag"] == "used"


FRAME = pd.DataFrame({"flag": FLAG, "size": X[:, 0].astype(float)})


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda b: 500 + 100 * b.flag + b["size"], {}, 'outputs="numbers"'),
        (lambda b: np.c_[b.flag, b["size"] > 0, b["size"] > 1] * 0.9, {}, 'outputs="labels"'),
        (lambda b: b.flag > b["size"], {}, 'outputs="decisions"'),
        (lambda b: np.c_[b, b["size"]], {"threshold": 0.2}, "one class in two"),
        (lambda b: b["size"], {"threshold": 0.2, "outputs": "numbers"}, "one class in two"),
        (lambda b: b["size"], {"threshold": 20}, "between 0 and 1"),
        (lambda b: b["size"], {"image": (4, 4, 3)}, "48 values, and a row has 2"),
        (LogisticRegression(), {}, "not fitted"),
    ],
)
def test_an_output_that_cannot_be_what_it_is_taken_for_names_the_option(model, options, message):
    with pytest.raises(ValueError, match=message):
        pij.intervene(model, FRAME, FRAME[["flag"]], **options)


def test_small_numbers_that_pass_for_logits_are_not_cleared():
    effects = pij.intervene(lambda b: 20 + 5 * b.flag + b["size"], FRAME, FRAME[["flag"]])
    assert effects.verdicts["flag"] == "used" and effects.warnings[0].code == "one_decision"


def test_a_threshold_decides_for_a_model_with_no_predict_and_overrules_one_that_has_it():
    fitted = LogisticRegression().fit(FRAME, FRAME["size"] + FLAG > 1)
    bare = types.SimpleNamespace(predict_proba=fitted.predict_proba)
    rates = [np.mean(fitted.predict_proba(FRAME.assign(flag=v))[:, 1] > 0.02) for v in (0, 1)]
    for model in (fitted, bare):
        effects = pij.intervene(model, FRAME, FRAME[["flag"]], threshold=0.02)
        assert effects.difference("flag", 0, 1).value == pytest.approx(rates[1] - rates[0])


def test_decisions_and_labels_from_a_function():
    def words(batch):
        return np.where(batch["size"] > batch.flag, "keep", "drop")

    truth = np.mean(words(FRAME.assign(flag=1)) == "keep") - np.mean(
        words(FRAME.assign(flag=0)) == "keep"
    )
    decided = pij.intervene(words, FRAME, FRAME[["flag"]], outputs="decisions")
    labelled = pij.intervene(
        lambda b: np.c_[b["size"] > 9, words(b) == "keep"], FRAME, FRAME[["flag"]], outputs="labels"
    )
    assert decided.difference("flag", 0, 1).value == pytest.approx(truth)
    assert labelled.difference("flag", 0, 1, label=1).value == pytest.approx(truth)
    assert labelled.flips == decided.flips and truth < -0.2


def test_jax_leaves_a_gpu_to_the_users_model():
    program = "import os, pij; print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])"
    own = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")}
    assert subprocess.check_output([sys.executable, "-c", program], env=own) == b"false\n"
