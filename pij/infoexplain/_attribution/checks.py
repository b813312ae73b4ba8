"""Checks of the assumptions that attribution methods make about a model."""

from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np
from jax.extend import core

from pij._base.doubt import Doubt
from pij.infoexplain._attribution import tracing

_MISSED = 0.05  # The share of the output's change by which a sum may miss it.
_STEPPED = frozenset({"floor", "ceil", "round", "argmax", "argmin"})
_MOVES = frozenset(
    {"broadcast_in_dim", "concatenate", "reshape", "squeeze", "convert_element_type"}
)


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


def of_model(jaxpr: core.Jaxpr, outputs: np.ndarray) -> Iterator[Doubt]:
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
        for inner in tracing.inner_jaxprs(equation):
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
            inner = tracing.callee(equation)
            return _last(inner.jaxpr) if inner else equation.primitive.name
    return None


def of_sums(method: str, attributions: np.ndarray, changes: np.ndarray) -> Iterator[Doubt]:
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
