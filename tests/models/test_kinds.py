"""Each kind of model in the manual's table agrees with a loop over its own call, or is refused."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from flax import nnx
from PIL import Image
from scipy.special import logit
from sklearn import compose, ensemble, linear_model, model_selection, multioutput, pipeline, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.preprocessing import OneHotEncoder

import pij

KINDS = {}


class Case(NamedTuple):
    """Rows 2i and 2i + 1 of x are a pair. `own` gives a row's decision and score by the model."""

    model: Any
    x: Any
    own: Any
    options: dict = {}  # noqa: RUF012
    label: Any = None


def kind(name, heavy=False, refused=None):
    def register(function):
        KINDS[name] = pytest.param(function, refused, id=name, marks=[pytest.mark.long] * heavy)
        return function

    return register


FLAG = np.arange(40) % 2
RNG = np.random.default_rng(0)
TAUGHT = pd.DataFrame({"flag": RNG.integers(2, size=400), "size": RNG.normal(size=400)})
AMOUNT = TAUGHT.flag + TAUGHT["size"] + 0.3 * RNG.normal(size=400)
YES = 1 * (AMOUNT > 0.5)
FRAME = pd.DataFrame({"flag": FLAG, "size": RNG.normal(size=20).repeat(2)})
SERIES = (RNG.normal(size=(20, 6, 3)).repeat(2, axis=0) + FLAG[:, None, None]).astype("f4")
PIXELS = (
    RNG.integers(100, size=(20, 16, 16, 3)).repeat(2, axis=0) + 150 * np.eye(3)[FLAG, None, None]
)
PICTURES = [Image.fromarray(one.astype(np.uint8)) for one in PIXELS]


def estimator(model, y=YES, scorer="predict_proba", x=FRAME, taught=TAUGHT):
    model.fit(taught, y)

    def own(row):
        one = x.iloc[[row]]
        if scorer is None:
            return model.predict(one)[0], None
        score = getattr(model, scorer)(one)[0]
        return model.predict(one)[0], logit(score[1]) if scorer == "predict_proba" else score

    return Case(model, x, own)


def two(logits):
    first, second = np.asarray(logits, float).ravel()
    return second > first, second - first


@kind("a scikit-learn classifier")
def _(language, folder):
    return estimator(linear_model.LogisticRegression())


@kind("a classifier with only `decision_function`")
def _(language, folder):
    return estimator(svm.LinearSVC(), scorer="decision_function")


@kind("a pipeline on a frame of mixed types")
def _(language, folder):
    x, taught = (
        f.assign(flag=f.flag.map({0: "a", 1: "b"}).astype("category")) for f in (FRAME, TAUGHT)
    )
    words = compose.make_column_selector(dtype_include="category")
    steps = compose.make_column_transformer((OneHotEncoder(), words), remainder="passthrough")
    return estimator(
        pipeline.make_pipeline(steps, linear_model.LogisticRegression()), x=x, taught=taught
    )


@kind("a classifier with a tuned threshold")
def _(language, folder):
    inner = linear_model.LogisticRegression()
    return estimator(model_selection.FixedThresholdClassifier(inner, threshold=0.05))


@kind("a search over settings, or a calibrated classifier")
def _(language, folder):
    inner = CalibratedClassifierCV(svm.LinearSVC(), cv=2)
    return estimator(model_selection.GridSearchCV(inner, {"estimator__C": [1]}, cv=2))


@kind("an ensemble that gives only decisions")
def _(language, folder):
    members = [("a", linear_model.RidgeClassifier()), ("b", svm.SVC()), ("c", svm.LinearSVC())]
    return estimator(ensemble.VotingClassifier(members), scorer=None)


@kind("an `SVC` that scores pairs of classes")
def _(language, folder):
    model = svm.SVC(decision_function_shape="ovo").fit(TAUGHT, np.digitize(AMOUNT, [0, 1]))
    return Case(model, FRAME, lambda row: (model.predict(FRAME.iloc[[row]])[0] == 2, None), label=2)


@kind("a regressor")
def _(language, folder):
    return estimator(ensemble.RandomForestRegressor(5, random_state=0), 1e5 * AMOUNT, "predict")


@kind("a classifier of several labels")
def _(language, folder):
    model = multioutput.MultiOutputClassifier(linear_model.LogisticRegression())
    model.fit(TAUGHT, np.c_[AMOUNT < -1, YES, AMOUNT > 2])

    def own(row):
        one = FRAME.iloc[[row]]
        return model.predict(one)[0, 1], logit(model.predict_proba(one)[1][0, 1])

    return Case(model, FRAME, own, label=1)


@kind("XGBoost", heavy=True)
def _(language, folder):
    return estimator(pytest.importorskip("xgboost").XGBClassifier(n_estimators=5, n_jobs=1))


@kind("LightGBM", heavy=True)
def _(language, folder):
    return estimator(pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=5, verbose=-1))


@kind("a `Booster` of either", heavy=True)
def _(language, folder):
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(TAUGHT, YES), 5)

    def own(row):
        return two([0, model.predict(xgboost.DMatrix(FRAME.iloc[[row]]), output_margin=True)[0]])

    return Case(model, FRAME, own, {"outputs": "probabilities"})


@kind("fairlearn's `GridSearch`, which has no `classes_`", heavy=True)
def _(language, folder):
    reductions = pytest.importorskip("fairlearn.reductions")
    inner, parity = linear_model.LogisticRegression(), reductions.DemographicParity()
    model = reductions.GridSearch(inner, parity, grid_size=4)
    model.fit(TAUGHT, YES, sensitive_features=TAUGHT.flag)

    def own(row):
        one = FRAME.iloc[[row]]
        return model.predict(one)[0], logit(model.predict_proba(one)[0, 1])

    return Case(model, FRAME, own)


@kind("fairlearn's `ExponentiatedGradient`", heavy=True, refused="decides at random")
def _(language, folder):
    reductions = pytest.importorskip("fairlearn.reductions")
    parity = reductions.DemographicParity()
    model = reductions.ExponentiatedGradient(linear_model.LogisticRegression(), parity)
    model.fit(TAUGHT, YES, sensitive_features=TAUGHT["size"] > 0)
    return Case(model, FRAME, None)


@kind("fairlearn's `ThresholdOptimizer`", heavy=True, refused="needs sensitive_features=")
def _(language, folder):
    after = pytest.importorskip("fairlearn.postprocessing")
    model = after.ThresholdOptimizer(estimator=linear_model.LogisticRegression())
    return Case(model.fit(TAUGHT, YES, sensitive_features=TAUGHT.flag), FRAME, None)


@kind("any function of a batch")
def _(language, folder):
    def chance(batch):
        return 1 / (1 + np.exp(2 - batch.flag - batch["size"]))

    options = {"outputs": "probabilities", "threshold": 0.2}
    every = chance(FRAME)
    return Case(chance, FRAME, lambda row: (every[row] > 0.2, logit(every[row])), options)


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.lstm, self.head = torch.nn.LSTM(3, 4), torch.nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.lstm(x.transpose(0, 1))[1][0][-1])


def module(model, x, tensors):
    return Case(model.eval(), x, lambda row: two(model(tensors[row : row + 1]).detach()))


@kind("a recurrent PyTorch network")
def _(language, folder):
    return module(Recurrent(), SERIES, torch.tensor(SERIES))


@kind("a convolutional one, on a `Dataset` or a `DataLoader`")
def _(language, folder):
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 2, 3), torch.nn.BatchNorm2d(2), torch.nn.AdaptiveAvgPool2d(1)
    images = torch.tensor(PIXELS / 255).float().permute(0, 3, 1, 2)
    data = torch.utils.data.TensorDataset(images, torch.tensor(FLAG))
    loader = torch.utils.data.DataLoader(data, batch_size=7, shuffle=True)
    return module(torch.nn.Sequential(*layers, torch.nn.Flatten()), loader, images)


@kind("a model under `torch.compile` or `DataParallel`")
def _(language, folder):
    plain = Recurrent().eval()
    wrapped = torch.nn.DataParallel(torch.compile(plain, backend="eager"))
    return module(plain, SERIES, torch.tensor(SERIES))._replace(model=wrapped)


def paths(folder):
    for row, picture in enumerate(PICTURES):
        picture.save(folder / f"{row}.png")
    return [folder / f"{row}.png" for row in range(40)]


@kind("a timm model, on paths of images", heavy=True)
def _(language, folder):
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=2).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return module(model, paths(folder), torch.stack([*map(transform, PICTURES)]))


def of_pipeline(made, x, **options):
    def own(row):
        scores = {one["label"]: one["score"] for one in made(x[row], **options)}
        return two(np.log([scores["LABEL_0"], scores["LABEL_1"]]))

    return Case(made, x, own)


@kind("a pipeline that classifies texts")
def _(language, folder):
    model, tokenizer = language.model("BertForSequenceClassification"), language.tokenizer
    made = transformers.pipeline(
        "text-classification", model, tokenizer=tokenizer, truncation=True, max_length=3
    )
    return of_pipeline(made, language.texts, top_k=None)


@kind("a pipeline that classifies images")
def _(language, folder):
    model = language.model("ViTForImageClassification", image_size=8, patch_size=4)
    processor = transformers.ViTImageProcessorPil(size={"height": 8, "width": 8})
    made = transformers.pipeline("image-classification", model, image_processor=processor)
    return of_pipeline(made, [*map(str, paths(folder))])


@kind("a zero-shot pipeline")
def _(language, folder):
    names = {0: "contradiction", 1: "entailment"}
    model = language.model(
        "BertForSequenceClassification", id2label=names, label2id={"entailment": 1}
    )
    made = transformers.pipeline(
        "zero-shot-classification",
        model,
        tokenizer=language.tokenizer,
        candidate_labels=["good", "bad"],
        hypothesis_template="is {}",
    )

    def own(row):
        answer = made(language.texts[row])
        chance = answer["scores"][answer["labels"].index("bad")]
        return chance > 0.5, logit(chance)

    return Case(made, language.texts, own)


@kind("a pipeline that tags tokens", refused="does not give one answer for each row")
def _(language, folder):
    model = language.model("BertForTokenClassification")
    made = transformers.pipeline("ner", model, tokenizer=language.tokenizer)
    return Case(made, language.texts, None)


def head(language, model, x=None, read=two, label=None):
    x = x or language.texts

    def own(row):
        inputs = language.ids(*np.atleast_1d(x[row]).tolist())
        if "GPT2" in type(model).__name__:
            del inputs["token_type_ids"]
        return read(model(**inputs).logits.detach()[0].numpy())

    return Case(model, x, own, {"tokenizer": language.tokenizer}, label)


@kind("a Transformers classifier, on pairs of texts")
def _(language, folder):
    pairs = [("the dog is good", text) for text in language.texts]
    return head(language, language.model("BertForSequenceClassification"), pairs)


@kind("a Transformers head for several labels")
def _(language, folder):
    problem = {"problem_type": "multi_label_classification", "num_labels": 3}
    model = language.model("BertForSequenceClassification", **problem)
    return head(language, model, read=lambda z: (z[2] > 0, z[2]), label="LABEL_2")


@kind("a Transformers head for a number")
def _(language, folder):
    model = language.model("BertForSequenceClassification", problem_type="regression", num_labels=1)
    return head(language, model, read=lambda z: (z[0], z[0]))


@kind("a decoder's classifier, with no padding token")
def _(language, folder):
    model = language.model("GPT2ForSequenceClassification", pad_token_id=None)
    x = [language.ids(text).input_ids[0].tolist() for text in language.texts]
    ids = np.array([[0] * (7 - len(row)) + row for row in x])
    return head(language, model)._replace(x=ids, options={"mask": ids > 0})


@kind("a model adapted by PEFT", heavy=True)
def _(language, folder):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)
    model = peft.get_peft_model(language.model("BertForSequenceClassification"), config)
    return head(language, model.eval())


def answering(language, model, x, texts, answers):
    def own(row):
        return two([language.continuation(model, texts[row], answer) for answer in answers])

    return Case(model, x, own, {"tokenizer": language.tokenizer, "next_tokens": answers})


@kind("a causal language model")
def _(language, folder):
    model = language.model("GPT2LMHeadModel")
    return answering(language, model, language.texts, language.texts, [" is very good", " are"])


@kind("a chat model")
def _(language, folder):
    chats = [[{"role": "user", "content": text}] for text in language.texts]
    rendered = [f"user {text} reply" for text in language.texts]
    return answering(
        language, language.model("LlamaForCausalLM"), chats, rendered, [" good", " bad"]
    )


@kind("an encoder-decoder")
def _(language, folder):
    model = language.model("T5ForConditionalGeneration")
    return answering(language, model, language.texts, language.texts, ["good", "very bad"])


@kind("a masked language model")
def _(language, folder):
    texts = [text.replace(" ", " [MASK] ", 1) for text in language.texts]
    made = transformers.pipeline(
        "fill-mask", language.model("BertForMaskedLM"), tokenizer=language.tokenizer
    )

    def own(row):
        scores = {one["token_str"]: one["score"] for one in made(texts[row], targets=["is", "are"])}
        return two(np.log([scores["is"], scores["are"]]))

    return Case(made, texts, own, {"next_tokens": ["is", "are"]})


def sentence_encoder(language, folder):
    """It pools by the first token, and has a dense layer and a prompt."""
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer import modules

    language.model("BertModel").save_pretrained(folder)
    language.tokenizer.save_pretrained(folder)
    parts = [modules.Transformer(str(folder)), modules.Pooling(16, "cls"), modules.Dense(16, 3)]
    return library.SentenceTransformer(
        modules=parts, prompts={"q": "user "}, default_prompt_name="q"
    )


@kind("a sentence encoder", heavy=True)
def _(language, folder):
    model = sentence_encoder(language, folder)
    return Case(
        model, language.texts, lambda row: [model.encode(language.texts[row])[1]] * 2, label=1
    )


@kind("a Flax NNX module")
def _(language, folder):
    model = nnx.Sequential(nnx.Linear(3, 2, rngs=nnx.Rngs(0)), lambda z: jnp.tanh(z).mean(axis=1))
    return Case(model, SERIES, lambda row: two(model(jnp.asarray(SERIES[row : row + 1]))))


@kind("a Linen module")
def _(language, folder):
    layer, x = nn.Dense(2, dtype=jnp.bfloat16), SERIES[:, 0]
    bound = layer.bind(layer.init(jax.random.key(0), x))
    return Case(bound, x, lambda row: two(bound(x[row : row + 1])))


@pytest.mark.parametrize(("make", "refused"), KINDS.values())
def test_a_kind_of_model_agrees_with_its_own_call(make, refused, language, tmp_path):
    with jax.numpy_rank_promotion("allow"):
        case = make(language, tmp_path)
        arguments = case.model, case.x, {"flag": FLAG}
        if refused:
            with pytest.raises(ValueError, match=refused):
                pij.intervene(*arguments, pairs=language.pairs, **case.options)
            return
        effects = pij.intervene(*arguments, pairs=language.pairs, **case.options)
        decided, scores = np.array([case.own(row) for row in range(40)], float).T
    found = effects.difference("flag", 0, 1, label=case.label).value
    assert found == pytest.approx(np.mean(decided[1::2] - decided[::2]), rel=1e-4, abs=1e-6)
    if effects.outputs == "classes" and len(effects.classes) == 2:
        assert effects.flips["flag"].value == pytest.approx(np.mean(decided[1::2] != decided[::2]))
    if np.isnan(scores).all():
        assert found != 0
        with pytest.raises(ValueError, match="only decisions"):
            effects.difference("flag", 0, 1, of="score", label=case.label)
    else:
        truth = np.mean(scores[1::2] - scores[::2])
        found = effects.difference("flag", 0, 1, of="score", label=case.label).value
        assert abs(truth) > 1e-4 and found == pytest.approx(truth, rel=2e-3)


def test_the_manual_lists_these_kinds_and_no_others():
    page = (Path(__file__).parents[2] / "docs/guides/models.md").read_text(encoding="utf-8")
    table = page.split("## Kinds of model")[1].split("\n## ")[0]
    listed = dict(re.findall(r"^- (.*?)(?:\. (.*))?$", table, re.M))
    assert [*listed] == [*KINDS]
    refused = {name for name, case in KINDS.items() if case.values[1]}
    assert {name for name, note in listed.items() if note.startswith("Refused")} == refused


@pytest.mark.long
def test_a_sentence_encoder_that_is_named_pools_as_it_says(language, tmp_path):
    from pij._models.encoders import Encoder

    model = sentence_encoder(language, tmp_path / "base")
    model.save(str(tmp_path / "whole"))
    found = Encoder(str(tmp_path / "whole"), takes_texts=True)(language.texts)
    np.testing.assert_allclose(found, model.encode(language.texts), atol=1e-5)
    # As the discoveries of format 1 were made.
    assert Encoder(str(tmp_path / "whole"), True, own_pooling=False)(language.texts).shape == (
        40,
        16,
    )
