"""A fix of each kind of model, judged by the fixed model's own call on true edits."""

import copy
import pickle

import flax.linen as linen
import jax
import numpy as np
import pytest
import torch
import transformers
from flax import nnx
from torch import nn

import pij
from pij._models import adapt, editing, options
from pij._removal import erasure, proof, truth

ROWS = 1500
_rng = np.random.default_rng(0)
Y = _rng.integers(2, size=ROWS)
CUE, OTHER = (Y ^ (_rng.random(ROWS) < 0.15) for _ in range(2))
X = (np.c_[Y, CUE, OTHER] - 0.5 + 0.1 * _rng.normal(size=(ROWS, 3))).astype(np.float32)
MIX = np.linalg.qr(_rng.normal(size=(6, 3))).Q.T.astype(np.float32)


def head(cue=6.0, other=0.0):
    """The weights [6, 2] that make 4 y + so much of each cue."""
    return MIX.T @ np.outer([4, cue, other], [-0.5, 0.5]).astype(np.float32)


def edit(x, name, values):
    column = {"cue": 1, "other": 2}[name]
    x[:, column] += values - np.c_[Y, CUE, OTHER][:, column]
    return x


def edited(name, value):
    return edit(X.copy(), name, np.full(ROWS, value))


def in_torch(*weights, wrapped=False, bias=True):
    first, last = nn.Linear(3, 6, bias=bias), nn.Linear(6, 2, bias=False)
    first.weight.data, last.weight.data = torch.tensor(MIX.T), torch.tensor(head(*weights).T)
    if bias:
        first.bias.data.zero_()
    return nn.Sequential(TorchBlock(first) if wrapped else first, last).eval()


class TorchBlock(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return torch.tanh(self.inner(x))


class NNXBlock(nnx.Module):
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, x):
        return nnx.tanh(self.inner(x))


def in_nnx(wrapped):
    first, last = (nnx.Linear(*shape, rngs=nnx.Rngs(0)) for shape in [(3, 6), (6, 2)])
    first.kernel[...], last.kernel[...] = MIX, head()
    return nnx.Sequential(NNXBlock(first) if wrapped else first, last)


class LinenBlock(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.tanh(linen.Dense(6, kernel_init=lambda *_: MIX)(x))


class Net(linen.Module):
    wrapped: bool

    @linen.compact
    def __call__(self, x):
        x = (LinenBlock() if self.wrapped else linen.Dense(6, kernel_init=lambda *_: MIX))(x)
        return linen.Dense(2, kernel_init=lambda *_: head())(x)


def in_linen(wrapped):
    return Net(wrapped).bind(Net(wrapped).init(jax.random.key(0), X[:1]))


def margins(model, x):
    with torch.no_grad():
        logits = np.asarray(model(torch.tensor(x) if isinstance(model, nn.Module) else x))
    return logits[:, -1] - logits[:, 0] * (logits.shape[1] > 1)


def flips(model, name="cue"):
    first, second = (margins(model, edited(name, value)) > 0 for value in (0, 1))
    return np.mean(first != second)


def remove(model, names="cue", concepts=None, **keywords):
    concepts = {"cue": CUE} if concepts is None else concepts
    return pij.remove(model, X, concepts, names, **{"y": Y, "steps": 40} | keywords)


@pytest.fixture(scope="module")
def fix():
    return remove(in_torch(), edit=edit)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("build", [lambda w: in_torch(wrapped=w), in_nnx, in_linen])
def test_each_kind_is_fixed_saved_and_left_as_it_was(build, wrapped, tmp_path):
    model = build(wrapped)
    own = margins(model, X)
    fix = remove(model)
    assert flips(model) > 0.9 and flips(fix.model) < 0.01
    assert isinstance(fix.model, type(model)) and fix.folded != wrapped
    assert fix.verdict in ("removed", "reduced")
    np.testing.assert_array_equal(margins(model, X), own)
    pij.save(fix, tmp_path)
    again = pij.load(tmp_path).apply(build(wrapped))
    np.testing.assert_allclose(margins(again, X), margins(fix.model, X), atol=1e-5)
    with pytest.raises(ValueError, match="other weights"):
        fix.apply(fix.model)


def test_the_figures_are_those_of_the_held_out_rows(fix):
    test = fix.test
    assert fix.verdict == "removed" and fix.rows == test.sum() == 450
    for when, model in {"before": in_torch(), "after": fix.model}.items():
        right = (margins(model, X) > 0) == Y
        groups = [right[test & (y == Y) & (cue == CUE)].mean() for y in (0, 1) for cue in (0, 1)]
        assert fix.accuracy[when].value == pytest.approx(right[test].mean())
        assert fix.worst_group[when].value == pytest.approx(min(groups))
        first, second = (margins(model, edited("cue", value)) > 0 for value in (0, 1))
        assert getattr(fix, when).flips["cue"].value == pytest.approx(
            (first != second)[test].mean()
        )


def test_the_test_rows_do_not_shape_the_edit():
    test = np.arange(ROWS) < 400
    fixes = [remove(in_torch(), y=y, test=test) for y in (Y, np.where(test, 1 - Y, Y))]
    np.testing.assert_array_equal(fixes[0].edit.writer, fixes[1].edit.writer)


def test_a_result_is_stored_and_shown(fix, tmp_path):
    pij.save(fix, tmp_path / "fix")
    loaded = pij.load(tmp_path / "fix")
    assert loaded.to_dict() == fix.to_dict() and repr(loaded) == repr(fix)
    assert loaded.to_frame().query("quantity == 'worst_group'").value.tolist() == [0, 1]
    loaded.to_html(tmp_path / "report.html")
    assert "“cue” is removed" in (tmp_path / "report.html").read_text()
    with pytest.raises(ValueError, match="holds no model"):
        _ = loaded.model
    with pytest.raises(ValueError, match="other weights"):
        loaded.apply(in_torch(5.0))


@pytest.mark.parametrize("bias", [True, False])
def test_a_folded_model_loads_into_the_original_class(bias):
    fixed, plain = remove(in_torch(bias=bias)).model, in_torch(bias=bias)
    plain.load_state_dict(fixed.state_dict())
    assert flips(plain) < 0.01


def test_an_attached_edit_is_copied_with_the_model_and_cannot_be_dropped_unnoticed():
    model = in_torch(wrapped=True)
    fixed = remove(model).model
    assert flips(copy.deepcopy(fixed)) < 0.01
    assert b"pij_reader" in pickle.dumps(fixed[0]._buffers)
    with pytest.raises(RuntimeError, match="pij_reader"):
        model.load_state_dict(fixed.state_dict())
    assert remove(model, fold=True).layer == "0.inner"


@pytest.mark.parametrize("given", [None, edit])
def test_an_innocent_model_is_left_alone(given):
    model = in_torch(0.0)
    fix = remove(model, edit=given)
    assert fix.layer is None and fix.verdict == "removed" and fix.model is not model
    np.testing.assert_array_equal(margins(fix.model, X), margins(model, X))


def test_two_concepts_at_once_with_most_labels_missing():
    seen = np.arange(ROWS) % 3 == 0
    concepts = {"cue": np.where(seen, CUE, np.nan), "other": OTHER}
    fixed = remove(in_torch(6.0, 6.0), ["cue", "other"], concepts).model
    assert flips(fixed) < 0.02 and flips(fixed, "other") < 0.02
    assert np.mean((margins(fixed, X) > 0) == Y) > 0.98


@pytest.mark.parametrize("evidence", ["labels", "edit", "pairs"])
def test_without_y_the_rest_of_the_model_stays(evidence):
    if evidence == "pairs":
        x, cue = np.r_[edited("cue", 0), edited("cue", 1)], np.repeat([0, 1], ROWS)
        pairs = np.arange(2 * ROWS).reshape(2, -1).T
        fix = pij.remove(in_torch(), x, {"cue": cue}, "cue", pairs=pairs, steps=60)
    elif evidence == "edit":
        fix = remove(in_torch(), y=None, edit=edit, steps=60)
    else:
        fix = remove(in_torch(), concepts={"cue": CUE, "class": Y}, y=None)
    assert fix.accuracy is None and flips(fix.model) < 0.02
    assert np.corrcoef(margins(fix.model, X), margins(in_torch(0.0), X))[0, 1] > 0.98
    assert fix.verdict == ("reduced" if evidence == "labels" else "removed")


def test_a_regressor_keeps_its_units():
    model = nn.Sequential(in_torch()[0], nn.Linear(6, 1, bias=False)).eval()
    model[1].weight.data = 200 * torch.tensor(head().T[1:])
    fix = remove(model, y=400 * X[:, 0], outputs="numbers", edit=edit, steps=100)
    assert np.abs(margins(fix.model, X) - 400 * X[:, 0]).mean() < 15
    assert fix.verdict == "removed"


def test_a_feature_map_is_edited_along_its_channels():
    convolution, last = nn.Conv2d(3, 6, 1), in_torch()[1]
    convolution.weight.data = torch.tensor(MIX.T)[..., None, None]
    convolution.bias.data.zero_()
    model = nn.Sequential(convolution, nn.AdaptiveAvgPool2d(1), nn.Flatten(), last).eval()

    def pictures(x):
        return np.tile(x[..., None, None], (4, 5))

    fix = pij.remove(model, pictures(X), {"cue": CUE}, "cue", y=Y, steps=40)
    assert fix.edit.reader.shape[0] == 6
    for value in (0, 1):
        assert np.mean((margins(fix.model, pictures(edited("cue", value))) > 0) == Y) > 0.99


def test_a_pipeline_stays_one_and_loses_a_word(language):
    rng = np.random.default_rng(0)
    pets, moods = rng.choice(["cat", "dog"], 300), rng.choice(["good", "bad"], 300)
    starts = rng.choice(["the", "a very", "the very very"], 300)

    def texts(x=None, name=None, values=pets):
        return [" ".join(words) for words in zip(starts, moods, values, strict=True)]

    model = language.model("BertForSequenceClassification", id2label={0: "bad", 1: "good"})
    pipeline = transformers.pipeline("text-classification", model, tokenizer=language.tokenizer)
    fix = pij.remove(pipeline, texts(), {"pet": pets}, "pet", y=moods, edit=texts, steps=40)
    assert type(fix.model) is type(pipeline) and fix.model.model is not model
    for pet in ("cat", "dog"):
        assert [one["label"] for one in fix.model(texts(values=[pet] * 300)[:30])] == [*moods[:30]]
    assert all(one.requires_grad and one.grad is None for one in model.parameters())


@pytest.mark.parametrize("answers", [["is", "are"], ["is very good", "are"]])
def test_a_gradient_from_a_replay_equals_a_finite_difference(language, answers):
    given = language.model("GPT2LMHeadModel").double()
    model = adapt.adapt(given, options.checked(next_tokens=answers), language.tokenizer)
    x, rows, layer = model.rows(language.texts), np.arange(6), "transformer.h.0"
    model.trace(x, 0, [layer])
    editable, rng = adapt.editable(model), np.random.default_rng(0)
    arrays = [0.1 * rng.normal(size=shape) for shape in [(16, 2), (2, 16), 16]]
    with editable.recording(x, rows, [layer]) as recording:
        model.raw(x, rows)
    study = x, rows, editable.place(layer), editing.low_rank
    ran = []
    with given.transformer.h[0].mlp.register_forward_hook(lambda *_: ran.append(1)):
        outputs, pull = editable.run(*study, arrays, recording)
    assert not ran
    np.testing.assert_allclose(outputs, editable.run(*study, arrays)[0], atol=1e-5)
    outer, step = rng.normal(size=outputs.shape), 1e-3 * rng.normal(size=16)
    ends = [editable.run(*study, [*arrays[:2], arrays[2] + s * step])[0] for s in (-1, 1)]
    assert pull(outer)[2] @ step == pytest.approx(np.sum(outer * np.diff(ends, axis=0)) / 2, 0.02)


@pytest.mark.quick
def test_conditional_erasure_spares_what_goes_with_the_concept():
    points = X @ MIX
    reader, directions = erasure.conditional(points, [np.eye(2)[CUE], np.eye(2)[Y]], [0])
    cleaned = (MIX - MIX @ reader @ directions) @ MIX.T
    np.testing.assert_allclose(cleaned[:2, :2], [[1, 0], [0, 0]], atol=0.03)


@pytest.mark.quick
def test_the_interval_of_the_worst_group_covers_it():
    rng, covered = np.random.default_rng(0), []
    codes = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 60, axis=0)
    cells = truth.Cells(codes, [("y", "ab"), ("cue", "ab")])
    for rates in [(0.8, 0.8, 0.8, 0.8), (0.95, 0.6, 0.9, 0.95)] * 100:
        right = 1.0 * (rng.random((2, 240)) < np.repeat(rates, 60))
        _, low, high = proof.Marks(right, cells, np.arange(240)).worst_group()["after"]
        covered.append(low <= min(rates) <= high)
    assert np.mean(covered) >= 0.94


@pytest.mark.parametrize(
    ("model", "keywords", "cause"),
    [
        (lambda x: x[:, :2], {}, "no hidden layer.*Retrain"),
        (nn.Sequential(nn.Linear(3, 2)).eval(), {}, "no hidden layer"),
        (None, {"concepts": {"cue": Y}}, "never varies apart from y"),
        (None, {"concepts": {"cue": Y ^ (np.arange(ROWS) < 8)}}, "A group has too few rows"),
        (None, {"names": "size"}, "size"),
        (None, {"y": Y + 1}, "the model's classes are"),
        (None, {"y": Y[1:]}, "1,499"),
        (None, {"layer": "7"}, "no layer '7'"),
        (None, {"groups": np.arange(ROWS) % 5}, "in 5 groups"),
    ],
)
def test_bad_input_is_refused_with_its_cause(model, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        remove(model or in_torch(), **keywords)


def test_with_nothing_else_named_the_class_is_spared_and_nothing_is_claimed():
    fix = remove(in_torch(0.0), y=None)
    assert fix.verdict == "cannot tell" and np.mean((margins(fix.model, X) > 0) == Y) > 0.99


class Sequences(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(3, 6), middle, nn.Linear(6, 2)

    def forward(self, x):
        hidden = self.first(x)[:, None].repeat(1, 3, 1)
        if isinstance(self.middle, nn.GRU):
            return self.last(self.middle(hidden)[1][0])
        padding = (torch.arange(3) == 2).repeat(len(x), 1)
        return self.last(self.middle(hidden, src_key_padding_mask=padding)[:, 0])


def test_a_layer_whose_state_is_read_is_no_candidate():
    torch.manual_seed(0)
    fix = remove(Sequences(nn.GRU(6, 6, batch_first=True)).eval(), edit=edit, steps=8)
    assert [one.layer for one in fix.choices] == [None, "first"]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_an_attached_edit_takes_the_ragged_tensors_of_inference():
    torch.manual_seed(0)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8, batch_first=True), 2)
    fix = remove(Sequences(encoder).eval(), edit=edit, layer="middle.layers.0", steps=8)
    slow = fix.model(torch.tensor(X[:9])).diff().detach()[:, 0]
    assert not fix.folded
    np.testing.assert_allclose(margins(fix.model, X[:9]), slow, atol=1e-4)
