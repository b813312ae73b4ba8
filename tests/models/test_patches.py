"""A patch happens, on all that a layer returns, or says that it could not."""

import flax.linen as nn
import jax
import numpy as np
import pytest
import torch

import pij

FLAG = np.arange(200) % 2
X = (2 * FLAG - 1 + 0.1 * np.random.default_rng(0).normal(size=(2, 5, 200))).T.astype("f4")


def patched(model, layers="all", x=X):
    return pij.intervene(
        model,
        x,
        {"flag": FLAG},
        layers=layers,
        edit=lambda x, _, v: np.where((v == FLAG)[:, None, None], x, -x),
    )


class Recurrent(torch.nn.Module):
    def __init__(self, kind, read, **options):
        super().__init__()
        torch.manual_seed(0)
        self.cell, self.read = kind(2, 4, bias=False, **options), read

    def forward(self, x):
        x = x if self.cell.batch_first else x.transpose(0, 1)
        if self.read == "packed":
            x = torch.nn.utils.rnn.pack_padded_sequence(x, [5] * len(x), batch_first=True)
        every, state = self.cell(x)
        if self.read == "steps":
            return 9 * every.mean(0)[:, 0]
        return 9 * (state[1] if self.read == "cell" else state)[-1, :, 0]


@pytest.mark.parametrize(
    ("kind", "read", "first"),
    [
        (torch.nn.LSTM, "cell", True),
        (torch.nn.LSTM, "cell", False),
        (torch.nn.LSTM, "steps", False),
        (torch.nn.GRU, "state", True),
        (torch.nn.GRU, "packed", True),
    ],
)
def test_a_recurrent_layer_is_patched_with_its_states(kind, read, first):
    effects = patched(Recurrent(kind, read, batch_first=first).eval())
    assert effects.nats["flag"].value > 0.01
    assert effects.layers["cell"].nats["flag"] == pytest.approx(effects.nats["flag"], abs=1e-5)


def test_a_layer_with_a_state_is_not_swapped_without_it():
    model = Recurrent(torch.nn.LSTM, "cell", batch_first=True).eval()
    effects = pij.intervene(model, X, {"flag": FLAG}, layers="all")
    assert np.isnan(effects.layers["cell"].flips["flag"]).all()
    assert "gives a state" in effects.warnings[-1].message


def test_every_part_of_a_flax_layers_output_is_patched():
    class Two(nn.Module):
        def __call__(self, x):
            return {"a": 0 * x, "b": (x,)}

    class Outer(nn.Module):
        @nn.compact
        def __call__(self, x):
            return 3 * Two(name="two")(x)["b"][0].mean(axis=(1, 2))

    effects = patched(Outer().bind(Outer().init(jax.random.key(0), X)))
    assert effects.layers["two"].flips["flag"].value == 1


def network():
    torch.manual_seed(0)
    layers = torch.nn.Flatten(), torch.nn.Linear(10, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2)
    return torch.nn.Sequential(*layers).eval()


def compiled_in_place(model):
    model.compile(backend="eager", dynamic=False)
    return model


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: torch.compile(model, backend="eager", dynamic=False),
        compiled_in_place,
        torch.nn.DataParallel,
    ],
)
def test_a_wrapped_model_gives_the_plain_ones_figures_under_either_name(wrap):
    plain, wrapped = patched(network()), wrap(network())
    with torch.no_grad():
        wrapped(torch.tensor(X))
    found = patched(wrapped)
    assert [*found.layers.values()] == [*plain.layers.values()] and len(found.layers) == 4
    assert {*found.layers} <= {name for name, _ in wrapped.named_modules()}
    assert patched(wrapped, ["2"]).layers["2"] == plain.layers["2"]


class Gated(torch.nn.Module):
    """It calls one layer twice, and another only for small batches."""

    def __init__(self):
        super().__init__()
        self.first, self.twice, self.rare = (torch.nn.Identity() for _ in range(3))

    def forward(self, x):
        x = self.twice(self.twice(self.first(x)))
        return (self.rare(x) if len(x) < 50 else x).sum(axis=(1, 2))


def test_a_layer_that_does_not_run_for_every_batch_is_an_error():
    with pytest.raises(ValueError, match="'rare' ran 0 times"):
        patched(Gated().eval())


def test_a_layer_that_all_leaves_out_is_named():
    effects = patched(torch.nn.Sequential(relu := torch.nn.Tanh(), network(), relu).eval())
    (doubt,) = effects.warnings
    assert doubt.code == "layer_left_out" and "'0', which is called 2 times" in doubt.message


def test_a_layer_that_gives_nan_is_an_error_though_the_output_hides_it():
    class Hidden(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.root = torch.nn.Identity()

        def forward(self, x):
            return self.root(x.sqrt()).nan_to_num().sum(axis=(1, 2)) - 5

    with pytest.raises(ValueError, match="'root' gives NaN"):
        patched(Hidden().eval())
    with pytest.raises(ValueError, match="'root' gives NaN"):
        pij.discover({}, FLAG, rest=X, model=Hidden().eval(), layer="root")
