"""The attribution methods, for one batch and one output of each row.

Integrated Gradients and SmoothGrad are weighted sums, and their functions here give one term.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from pij._engine import runs
from pij.infoexplain._attribution import deeplift, guided, tracing


class MethodInputs(NamedTuple):
    """One batch of the arrays that a method may use.

    Attributes:
        x, baseline: Of one shape, [rows, ...].
        target: The output to explain, [rows].
        point: Which term: a place on the path from 0 to 1, or the number of a draw.
        noise: Standard deviations, like `x`.
        seed, rows: Each row's noise comes from the seed and the row's position.
    """

    x: Any
    target: Any
    baseline: Any = None
    point: Any = None
    noise: Any = None
    seed: Any = None
    rows: Any = None


def _gradient(forward: Callable[[Array], Array], x: Array, target: Array) -> Array:
    outputs, pull_back = jax.vjp(forward, x)
    return pull_back(jax.nn.one_hot(target, outputs.shape[1], dtype=outputs.dtype))[0]


def _plain_gradient(model: core.ClosedJaxpr, x: Array, target: Array) -> Array:
    return _gradient(lambda x: tracing.forward(model, x), x, target)


def saliency(model: core.ClosedJaxpr, batch: MethodInputs) -> Array:
    """Saliency, |∂f/∂x| (Simonyan, Vedaldi and Zisserman 2014)."""
    return jnp.abs(_plain_gradient(model, batch.x, batch.target))


def input_x_gradient(model: core.ClosedJaxpr, batch: MethodInputs) -> Array:
    """Input × gradient, x ∂f/∂x (Shrikumar et al. 2016)."""
    return batch.x * _plain_gradient(model, batch.x, batch.target)


def integrated_gradients(model: core.ClosedJaxpr, batch: MethodInputs) -> Array:
    """Integrated Gradients' integrand, (x − b) ∇f(b + t (x − b)) (Sundararajan et al. 2017)."""
    change = batch.x - batch.baseline
    return change * _plain_gradient(model, batch.baseline + batch.point * change, batch.target)


def rescaled(model: core.ClosedJaxpr, batch: MethodInputs) -> Array:
    """DeepLift, (x − b) times the rescale rule's multipliers (Shrikumar et al. 2017)."""
    x, baseline = batch.x, batch.baseline
    return (x - baseline) * _gradient(
        lambda x: deeplift.forward(model, x, baseline), x, batch.target
    )


def guided_backprop(model: core.ClosedJaxpr, batch: MethodInputs) -> Array:
    """The gradient, less what is negative at each ReLU (Springenberg et al. 2015)."""
    return _gradient(lambda x: guided.forward(model, x), batch.x, batch.target)


def smoothgrad(model: core.ClosedJaxpr, batch: MethodInputs) -> Array:
    """One term of SmoothGrad, ∂f/∂x at x plus Gaussian noise (Smilkov et al. 2017)."""
    key = runs.key(batch.seed, batch.point.astype(jnp.uint32))

    def draw(row: Array) -> Array:
        return jax.random.normal(jax.random.fold_in(key, row), batch.x.shape[1:], batch.x.dtype)

    return _plain_gradient(model, batch.x + batch.noise * jax.vmap(draw)(batch.rows), batch.target)


BY_NAME = {
    "saliency": saliency,
    "integrated_gradients": integrated_gradients,
    "deeplift": rescaled,
    "guided_backprop": guided_backprop,
    "input_x_gradient": input_x_gradient,
    "smoothgrad": smoothgrad,
}
