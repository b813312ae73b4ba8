"""The Flax modules that the steps use by default, and how they call a user's own."""

import inspect

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from pij._base.types import Tree
from pij._engine.kernels import look_up, project, uniform

__all__ = ["MLP"]


Affine = tuple[Array, Array]  # A kernel and a bias.


class MLP(nn.Module):
    """Flattens each example and passes it through ReLU layers.

    Attributes:
        hidden: Width of each layer.
        outputs: Width of a final linear layer, if there is to be one.
        dropout: Share of the inputs to each layer that is dropped in training.
    """

    hidden: tuple[int, ...] = (256, 256)
    outputs: int | None = None
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        x = x.reshape(len(x), -1)
        for width in self.hidden:
            if train and self.dropout:
                kept = uniform(self.make_rng("dropout"), x.shape) > self.dropout
                x = kept * x / max(1 - self.dropout, 1e-6)
            x = nn.relu(nn.Dense(width)(x))
        return x if self.outputs is None else nn.Dense(self.outputs)(x)


class Modulated(nn.Module):
    """An MLP with feature-wise linear modulation (Perez et al. 2018), beside a linear map.

    A network that is merely shown the context is slow to learn to take it out of its code.
    """

    hidden: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, x: Array, context: Array) -> Array:
        h = x
        for width in self.hidden:
            film = nn.Dense(2 * width, kernel_init=nn.initializers.zeros)(context)
            gain, shift = jnp.split(film, 2, axis=1)
            h = nn.silu(nn.Dense(width)(h) * (1 + gain) + shift)
        bend = nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(h)
        return bend + nn.Dense(self.outputs, use_bias=False, name="linear")(x)


class Features(nn.Module):
    """Any feature network, brought to `width` outputs by a linear layer.

    Like the next two modules it can apply a further layer, `then`. That is multiplied into its own
    weights, so it costs nothing for each example.
    """

    network: nn.Module
    width: int

    @nn.compact
    def __call__(self, x: Array, train: bool = False, then: Affine | None = None) -> Array:
        h = call(self.network, x, train=train).reshape(len(x), -1)
        last = nn.Dense(self.width)
        if then is None:
            return last(h)
        own = last.variables["params"]
        return project(h, own["kernel"] @ then[0], own["bias"] @ then[0] + then[1])


class Lookup(nn.Module):
    """A learned vector for each category."""

    categories: int
    width: int

    @nn.compact
    def __call__(self, index: Array, train: bool = False, then: Affine | None = None) -> Array:
        table = self.param("table", nn.initializers.normal(0.3), (self.categories, self.width))
        return (table if then is None else project(table, *then))[index]


class PerCategory(nn.Module):
    """A network of a one-hot category. It runs once for each category, and not for each example."""

    network: Features
    categories: int

    @nn.compact
    def __call__(self, index: Array, train: bool = False, then: Affine | None = None) -> Array:
        return look_up(self.network(jnp.eye(self.categories), train, then), index)


def call(network: nn.Module, *inputs: Array, train: bool) -> Array:
    """Calls a submodule, and tells it whether it is training if it takes `train`."""
    takes_train = "train" in inspect.signature(network.__call__).parameters
    return network(*inputs, **({"train": train} if takes_train else {}))


def initialise(module: nn.Module, key: Array, *inputs: Tree, **options: Tree) -> Tree:
    """The initial weights of a module, which must keep no other state."""
    variables = module.init({"params": key, "dropout": key}, *inputs, **options)
    if state := variables.keys() - {"params"}:
        raise ValueError(
            f"A network keeps state in '{min(state)}', which pij does not train. "
            "Use LayerNorm or GroupNorm in place of BatchNorm."
        )
    return variables.get("params", {})


def check_module(name: str, network: object) -> None:
    if network is not None and not isinstance(network, nn.Module):
        raise ValueError(f"{name} must be an instance of a Flax Linen module, not {network!r}.")
