"""Guided Backprop (Springenberg et al., 2015): a ReLU passes back no negative gradient.

A ReLU is `jax.nn.relu`, `maximum(x, 0)` or `where(x > 0, x, 0)`. All else keeps its gradient.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from pij.infoexplain._attribution import tracing
from pij.infoexplain._attribution.tracing import Equation


@jax.custom_vjp
def _relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


_relu.defvjp(
    lambda x: (_relu(x), x > 0),
    lambda active, gradient: (jnp.where(active, jnp.maximum(gradient, 0), 0),),
)


def forward(model: core.ClosedJaxpr, x: Array) -> Array:
    """The model's output, with the guided gradient."""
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
