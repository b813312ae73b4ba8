"""A user's model as a list of operations, and checks of what attribution methods assume of it."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from pij._base.doubt import Doubt

Equation = core.JaxprEqn

CUSTOM_DERIVATIVES = frozenset({"custom_jvp_call", "custom_vjp_call"})
_CALLS = CUSTOM_DERIVATIVES | {"jit", "closed_call", "checkpoint", "remat2"}
_MOST_POOLED = 27
_MISSED = 0.05  # The share of the output's change by which a sum may miss it.
_STEPPED = frozenset({"floor", "ceil", "round", "argmax", "argmin"})
_MOVES = frozenset(
    {"broadcast_in_dim", "concatenate", "reshape", "squeeze", "convert_element_type"}
)


class Program:
    """A model's operations for one shape of batch, without the arrays that it closes over.

    Equal programs share their compiled code, so a model can be traced afresh at each call. That
    keeps a function that reads changing weights from being explained with its old ones. A
    custom derivative is not among the operations, so there the gradient's must be equal too.
    """

    def __init__(self, jaxpr: core.Jaxpr) -> None:
        self.jaxpr = jaxpr
        digest, constants = hashlib.sha256(str(jaxpr).encode()), [*_constants(jaxpr)]
        if _has_custom_derivative(jaxpr):
            gradient = _gradient(jaxpr)
            digest.update(str(gradient).encode())
            constants += [*gradient.consts, *_constants(gradient.jaxpr)]
        for constant in constants:
            is_key = jax.dtypes.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
            digest.update(
                np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
            )
        self._digest = digest.digest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._digest == other._digest


def _has_custom_derivative(jaxpr: core.Jaxpr) -> bool:
    return any(
        equation.primitive.name in CUSTOM_DERIVATIVES
        or any(_has_custom_derivative(inner.jaxpr) for inner in inner_jaxprs(equation))
        for equation in jaxpr.eqns
    )


def _gradient(jaxpr: core.Jaxpr) -> core.ClosedJaxpr:
    """The jaxpr of the gradient. It takes the weights as inputs, so it does not depend on them."""

    def gradient(weights: list[Any], x: Any) -> Any:
        outputs, pull_back = jax.vjp(core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, weights)), x)
        return pull_back(outputs)

    return jax.make_jaxpr(gradient)([v.aval for v in jaxpr.constvars], jaxpr.invars[0].aval)


def _constants(jaxpr: core.Jaxpr) -> Iterator[Any]:
    """The values inside a jaxpr, which its text leaves out."""
    for equation in jaxpr.eqns:
        yield from (atom.val for atom in equation.invars if isinstance(atom, core.Literal))
        for inner in inner_jaxprs(equation):
            yield from inner.consts
            yield from _constants(inner.jaxpr)


def inner_jaxprs(equation: Equation) -> Iterator[core.ClosedJaxpr]:
    """The bodies of a call, a loop or a branch."""
    for value in jax.tree.leaves(list(equation.params.values())):
        if isinstance(value, core.ClosedJaxpr):
            yield value
        elif isinstance(value, core.Jaxpr):
            yield core.ClosedJaxpr(value, [])


def callee(equation: Equation) -> core.ClosedJaxpr | None:
    """The function that an equation calls, if that is all it does."""
    return next(inner_jaxprs(equation)) if equation.primitive.name in _CALLS else None


def apply(equation: Equation, *inputs: Any) -> list[Any]:
    """Evaluates one equation."""
    if equation.primitive.name == "reduce_window_max" and _is_small_pool(
        inputs[0], equation.params
    ):
        return [_max_pool(inputs[0], equation.params)]
    params = equation.primitive.get_bind_params(equation.params)
    results = equation.primitive.bind(*inputs, **params)
    return list(results) if equation.primitive.multiple_results else [results]


def walk(
    model: core.ClosedJaxpr, inputs: Sequence[Any], rule: Callable[..., list[Any]]
) -> list[Any]:
    """Evaluates the model with `rule(equation, *inputs)` in place of each equation."""
    jaxpr = model.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*model.consts, *inputs], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = rule(equation, *map(read, equation.invars))
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def forward(model: core.ClosedJaxpr, x: Any) -> Any:
    """The model's output, with its own gradient."""

    def rule(equation: Equation, *inputs: Any) -> list[Any]:
        body = callee(equation) if equation.primitive.name == "jit" else None
        return walk(body, inputs, rule) if body else apply(equation, *inputs)

    return walk(model, [x], rule)[0]


def _is_small_pool(x: Array, params: Mapping[str, Any]) -> bool:
    """Whether `_max_pool` can stand in for `reduce_window_max` with these parameters."""
    plain = {*params["base_dilation"], *params["window_dilation"]} == {1}
    small = math.prod(params["window_dimensions"]) <= _MOST_POOLED
    return plain and small and jnp.issubdtype(x.dtype, jnp.floating)


def _max_pool(x: Array, params: Mapping[str, Any]) -> Array:
    """Max pooling over shifted slices, whose gradient on a CPU is several times as fast.

    A tie goes to the first entry, forwards and backwards, as in PyTorch.
    """
    window, strides = params["window_dimensions"], params["window_strides"]
    padding = [(before, after, 0) for before, after in params["padding"]]
    x = jax.lax.pad(x, jnp.array(-jnp.inf, x.dtype), padding)
    reach = (np.subtract(x.shape, window) // strides) * strides + 1
    best, *others = (
        jax.lax.slice(x, at, (at + reach).tolist(), strides) for at in np.ndindex(window)
    )
    for other in others:
        best = jnp.where(other > best, other, best)
    return best


def check_rows_apart(
    run: Callable[[np.ndarray], np.ndarray], batch: np.ndarray, own: np.ndarray
) -> None:
    """Refuses a model whose output for a row depends on its place in a batch, or on the others."""
    kept = len(batch) // 2
    moved = np.concatenate([3 * batch[kept:], batch[:kept]])
    before, after = own[:kept], run(moved)[len(batch) - kept :]
    rounding = max(4 * float(jnp.finfo(before.dtype).eps), 1e-4)
    before, after = before.astype(float), after.astype(float)
    size = np.abs(before[np.isfinite(before)]).max(initial=0)
    if not np.allclose(before, after, 0, rounding * size, equal_nan=True):
        raise ValueError(
            "The model's output for a row depends on the other rows of its batch, or on its place "
            "there. Put it in evaluation mode, with no dropout and no statistics of the batch."
        )


def are_probabilities(outputs: np.ndarray) -> bool:
    """Whether outputs [n, classes] look like probabilities. One column needs many rows to tell."""
    within = outputs.min() >= 0 and outputs.max() <= 1
    return bool(
        within and (outputs.shape[1] == 1 or np.allclose(outputs.sum(axis=1), 1, atol=0.01))
    )


def doubts_of_model(jaxpr: core.Jaxpr, outputs: np.ndarray) -> Iterator[Doubt]:
    if _steps(jaxpr, {*jaxpr.invars}):
        yield Doubt(
            "lookup",
            "The model rounds part of its input, or looks it up as a code. No gradient passes "
            "that, so those features get no credit however much they matter. Explain their "
            "embeddings or one-hot columns instead.",
        )
    several = outputs.shape[1] > 1 and len(np.unique(outputs)) > 2
    if are_probabilities(outputs) and (several or _last(jaxpr) in ("logistic", "div")):
        yield Doubt(
            "probabilities",
            "The model gives probabilities, which flatten where it is sure, and so do their "
            "attributions. To explain its logits, leave out the last softmax or sigmoid.",
        )


def _steps(jaxpr: core.Jaxpr, live: set[core.Var]) -> bool:
    """Whether floats that depend on `live` are turned into whole numbers or one-hot flags."""
    for equation in jaxpr.eqns:
        moving = [isinstance(atom, core.Var) and atom in live for atom in equation.invars]
        if not any(moving):
            continue
        name, output = equation.primitive.name, equation.outvars[0].aval
        kind, shape = getattr(output, "dtype", float), getattr(output, "shape", ())
        whole = name == "convert_element_type" and jnp.issubdtype(kind, jnp.integer)
        spread = (
            name == "eq" and getattr(equation.invars[moving.index(True)].aval, "shape", ()) != shape
        )
        if name in _STEPPED or whole or (spread and not all(moving)):
            return True
        for inner in inner_jaxprs(equation):
            places = zip(inner.jaxpr.invars[::-1], moving[::-1], strict=False)
            if _steps(inner.jaxpr, {variable for variable, moves in places if moves}):
                return True
        live |= {
            v
            for v in equation.outvars
            if jnp.issubdtype(getattr(v.aval, "dtype", int), jnp.floating)
        }
    return False


def _last(jaxpr: core.Jaxpr) -> str | None:
    """The name of the last operation that does more than reshape or cast."""
    for equation in jaxpr.eqns[::-1]:
        if equation.primitive.name not in _MOVES:
            inner = callee(equation)
            return _last(inner.jaxpr) if inner else equation.primitive.name
    return None


def doubts_of_sums(method: str, attributions: np.ndarray, changes: np.ndarray) -> Iterator[Doubt]:
    """Checks completeness: attributions [n, classes, ...] must sum to `changes` [n, classes]."""
    flat = attributions.reshape(*changes.shape, -1)
    gaps = np.abs(flat.sum(axis=2, dtype=float) - changes)
    usual = np.maximum(np.abs(changes), np.sqrt(np.mean(changes**2)))
    missed = (gaps > _MISSED * usual + 1e-3 * np.abs(flat).sum(axis=2) + 1e-6).any(axis=1)
    if missed.any():
        yield Doubt(
            "incomplete",
            f"In {missed.sum():,} of {len(missed):,} rows, {method} does not sum to the change in "
            f"the output. It misses by up to {gaps.max():.2g}. Give more steps; if that does not "
            "help, the model has a jump or a stopped gradient.",
        )
