"""The attribution methods, for one batch and one output of each row.

Integrated Gradients and SmoothGrad are weighted sums, and their functions here give one term.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from pij._engine import runs
from pij.infoexplain._attribution import deeplift, tracing
from pij.infoexplain._attribution.tracing import Equation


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
    return _gradient(lambda x: _guided_forward(model, x), batch.x, batch.target)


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


@jax.custom_vjp
def _relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


_relu.defvjp(
    lambda x: (_relu(x), x > 0),
    lambda active, gradient: (jnp.where(active, jnp.maximum(gradient, 0), 0),),
)


def _guided_forward(model: core.ClosedJaxpr, x: Array) -> Array:
    """The model's output, with a gradient in which each ReLU passes back nothing negative.

    A ReLU is `jax.nn.relu`, `maximum(x, 0)` or `where(x > 0, x, 0)`. All else keeps its gradient.
    """
    # These map an array's id, and hold the array so that its id is not used again.
    zeros: dict[int, Any] = {}
    signs: dict[int, tuple[Any, Any, int]] = {}

    def is_zero(value: Any) -> bool:
        concrete = not isinstance(value, jax.core.Tracer) and not np.ndim(value)
        return id(value) in zeros or (concrete and value == 0)

    def rule(equation: Equation, *inputs: Any) -> list[Any]:
        name, body = equation.primitive.name, tracing.callee(equation)
        # Softplus, say, has a maximum inside it, and is no ReLU.
        if body and (name not in tracing.CUSTOM_DERIVATIVES or _operations(body) == ["max"]):
            return tracing.walk(body, inputs, rule)
        if not body and any("max" in _operations(j) for j in tracing.inner_jaxprs(equation)):
            raise ValueError(
                f"Guided Backprop cannot reach the ReLUs inside '{name}'. Write that part of the "
                "model as a Python loop, or use another method."
            )
        results = tracing.apply(equation, *inputs)
        rectified = None
        if name in ("broadcast_in_dim", "convert_element_type") and is_zero(inputs[0]):
            zeros[id(results[0])] = results[0]
        elif name in ("gt", "ge", "lt", "le") and is_zero(inputs[1]):
            signs[id(results[0])] = results[0], inputs[0], int(name[0] == "g")
        elif name == "max" and any(map(is_zero, inputs)):
            rectified = inputs[int(is_zero(inputs[0]))]
        elif name == "select_n" and id(inputs[0]) in signs:
            _, compared, positive = signs[id(inputs[0])]
            if inputs[1 + positive] is compared and is_zero(inputs[2 - positive]):
                rectified = compared
        if rectified is None or not jnp.issubdtype(results[0].dtype, jnp.floating):
            return results
        return [_relu(jnp.broadcast_to(rectified, results[0].shape))]

    return tracing.walk(model, [x], rule)[0]


def _operations(model: core.ClosedJaxpr) -> list[str]:
    """The names of a model's primitive operations, with calls expanded."""
    names = []
    for equation in model.jaxpr.eqns:
        inner = [name for body in tracing.inner_jaxprs(equation) for name in _operations(body)]
        names += inner or [equation.primitive.name]
    return names
