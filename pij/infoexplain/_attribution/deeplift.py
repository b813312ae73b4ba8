"""DeepLift's rescale rule (Shrikumar, Greenside and Kundaje, 2017), for any traced model.

The model runs on the input and on the baseline together. Each activation's slope is replaced by
Δoutput / Δinput, so the gradient of the result is DeepLift's multipliers. An activation is any run
of elementwise operations on one array, which covers GELU, SiLU and a user's own.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from pij.infoexplain._attribution import tracing
from pij.infoexplain._attribution.tracing import Equation

_ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atanh cbrt ceil clamp convert_element_type
    copy cos cosh div eq erf erfc exp exp2 expm1 floor ge gt integer_pow is_finite le log log1p
    logistic lt max min mul ne neg not or pow round rsqrt select_n sign sin sinh sqrt square
    stop_gradient sub tan tanh""".split()  # noqa: SIM905
)
_LINEAR = frozenset(
    """add add_any broadcast_in_dim concatenate cumsum dynamic_slice dynamic_update_slice gather
    name pad reduce_sum reduce_window_sum reshape rev scatter scatter-add select_n
    sharding_constraint slice split squeeze stack sub tile transpose unstack""".split()  # noqa: SIM905
)
_PRODUCTS = frozenset({"conv_general_dilated", "dot_general", "mul"})
_SUM_OF_EXP = "sum of exp"
_SUMS_OF_EXP = {("reduce_sum", "exp"), ("broadcast_in_dim", _SUM_OF_EXP), ("reshape", _SUM_OF_EXP)}
_POOLS = frozenset({"reduce_max", "reduce_window_max"})


@dataclasses.dataclass(frozen=True, eq=False)
class _Signal:
    """An array that depends on the input.

    Attributes:
        ends: Its value on the input, and on the baseline.
        source: The array of which it is an elementwise function, if any.
        slopes: Its derivative with respect to `source`, at both ends.
        live: If it has no source, its value on the input with the multipliers as its gradient.
        operation: The one that made it.
    """

    ends: tuple[Any, Any]
    source: "_Signal | None" = None
    slopes: tuple[Any, Any] | None = None
    live: Any = None
    operation: str = ""

    @classmethod
    def of(cls, live: Array, on_baseline: Array, operation: str = "") -> "_Signal":
        return cls((jax.lax.stop_gradient(live), on_baseline), live=live, operation=operation)

    @functools.cached_property
    def rescaled(self) -> Array:
        """The value on the input, with the multipliers as its gradient."""
        if self.source is None or self.slopes is None:
            return self.live
        (u, u0), (v, v0) = self.source.ends, self.ends
        # Where the mean slope explains Δv up to rounding, it is more exact than Δv / Δu.
        slope = (self.slopes[0] + self.slopes[1]) / 2
        rounding = 2 * jnp.finfo(v.dtype).eps * (abs(v) + abs(v0))
        exact = (u == u0) | (abs(slope * (u - u0) - (v - v0)) <= rounding)
        multiplier = jnp.where(
            exact, jnp.nan_to_num(slope, posinf=0, neginf=0), (v - v0) / (u - u0)
        )
        return v + (multiplier * (self.source.live - u)).astype(v.dtype)


def forward(model: core.ClosedJaxpr, x: Array, baseline: Array) -> Array:
    """The model's output, with DeepLift's multipliers as its gradient with respect to `x`."""
    (output,) = tracing.walk(model, [_Signal.of(x, baseline)], _rule)
    return output.rescaled if isinstance(output, _Signal) else output


def _rule(equation: Equation, *inputs: Any) -> list[Any]:
    signals = [value for value in inputs if isinstance(value, _Signal)]
    if not signals:
        return tracing.apply(equation, *inputs)
    if body := tracing.callee(equation):
        return tracing.walk(body, inputs, _rule)
    name, first = equation.primitive.name, signals[0]
    if len(signals) == 2 and _normalises(name, signals[1]):
        raise ValueError(
            "DeepLift has no rule for softmax. If it ends the model, pass logits: the model "
            "without it. Otherwise use integrated_gradients."
        )
    if name in _ELEMENTWISE and len({signal.source or signal for signal in signals}) == 1:
        output: Any = equation.outvars[0].aval
        if output.shape == first.ends[0].shape:
            return [_elementwise(equation, inputs, first.source or first)]
    if all(_is_real(signal.ends[0]) for signal in signals):
        if name in _POOLS:
            return [_pool(equation, first)]
        scaled = name in _PRODUCTS or (name == "div" and inputs[0] is first)
        if name in _LINEAR or (scaled and len(signals) == 1):
            live = [v.rescaled if isinstance(v, _Signal) else v for v in inputs]
            on_baseline = tracing.apply(equation, *_at(1, inputs))
            summed = (name, first.operation) in _SUMS_OF_EXP
            ends = zip(tracing.apply(equation, *live), on_baseline, strict=True)
            return [_Signal.of(*pair, _SUM_OF_EXP if summed else "") for pair in ends]
    if name in ("gather", "dynamic_slice") or any(_is_whole(s.ends[0]) for s in signals):
        raise ValueError(
            "The model looks part of its input up as a code, and no attribution method here can "
            "follow that. Explain the embeddings, or one-hot columns, instead."
        )
    between = " between arrays that both depend on x" if len(signals) > 1 else ""
    raise ValueError(
        f"DeepLift has no rule for the operation '{name}'{between}. It handles linear layers, "
        "elementwise activations and max pooling. Use integrated_gradients for this model."
    )


def _normalises(name: str, by: _Signal) -> bool:
    """Whether it divides by a sum of exponentials, or subtracts the logarithm of one."""
    if (name, by.operation) == ("sub", "log") and by.source:
        return by.source.operation == _SUM_OF_EXP
    return (name, by.operation) == ("div", _SUM_OF_EXP)


def _is_real(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def _is_whole(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.integer)


def _at(end: int, inputs: tuple[Any, ...]) -> list[Any]:
    return [value.ends[end] if isinstance(value, _Signal) else value for value in inputs]


def _elementwise(equation: Equation, inputs: tuple[Any, ...], source: _Signal) -> _Signal:
    moving = {i: v for i, v in enumerate(inputs) if isinstance(v, _Signal) and _is_real(v.ends[0])}

    def value_and_slope(end: int) -> tuple[Array, Array]:
        values = _at(end, inputs)

        def function(moved: dict[int, Array]) -> Array:
            return tracing.apply(equation, *(moved.get(i, v) for i, v in enumerate(values)))[0]

        slopes = {
            i: jnp.ones_like(values[i]) if v.slopes is None else v.slopes[end]
            for i, v in moving.items()
        }
        return jax.jvp(function, ({i: values[i] for i in moving},), (slopes,))

    ends, slopes = zip(value_and_slope(0), value_and_slope(1), strict=True)
    return _Signal(ends, source, slopes, operation=equation.primitive.name)


def _pool(equation: Equation, signal: _Signal) -> _Signal:
    """Captum's max-pool rule: a rise goes to the input's maximum, and a fall to the baseline's."""

    def pool(array: Array) -> Array:
        return tracing.apply(equation, array)[0]

    u, u0 = signal.ends
    (v, up), (v0, down) = (jax.jvp(pool, (end,), (u - u0,)) for end in signal.ends)
    rise = jnp.where(up == 0, 1, jnp.maximum(v - v0, 0) / up)
    fall = jnp.where(down == 0, 0, jnp.minimum(v - v0, 0) / down)
    live = signal.rescaled
    return _Signal.of(v + rise * (pool(live) - v) + fall * (pool(u0 + (live - u)) - v0), v0)
