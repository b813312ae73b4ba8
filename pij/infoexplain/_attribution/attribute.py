"""Attributions of any JAX function, compiled and in batches."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from numpy.typing import ArrayLike

from pij._base.checks import check_whole
from pij._base.doubt import Doubt
from pij._engine import devices
from pij._engine.parallel import in_parallel
from pij._inputs import intake
from pij._inputs.fields import MAX_VALUES, as_array, check_finite
from pij.infoexplain._attribution import methods, tracing
from pij.infoexplain._attribution.methods import MethodInputs
from pij.infoexplain._attribution.tracing import Program

Model = Callable[[Array], Any]

METHODS = tuple(methods.BY_NAME)
MAX_STEPS = 5000
NOISE_SHARE = 0.15  # A share of x's range. Smilkov et al. (2017) suggest 10 to 20%.
_BATCH_VALUES = 2**15  # On a CPU, where a batch should stay in the cache.
_ACCELERATOR_FACTOR = 64


def attribute(
    model: Model,
    x: ArrayLike,
    method: str = "deeplift",
    target: Any = 1,
    *,
    baseline: ArrayLike = 0.0,
    steps: int = 50,
    noise: ArrayLike | None = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> np.ndarray:
    """How much each entry of `x` counts towards one output of the model. The result is like `x`.

    With f the output and b the baseline, saliency is |∇f(x)|, input_x_gradient is x ∇f(x), and
    integrated_gradients is (x - b) times the mean of ∇f on the line from b to x. deeplift is (x -
    b) times a gradient in which each activation's slope is its Δoutput / Δinput. guided_backprop
    drops what is negative at each ReLU, and smoothgrad is the mean of ∇f(x + noise).

    It refuses a model that mixes rows. It warns of one that gives probabilities or looks an input
    up, and where integrated_gradients does not sum to f(x) - f(b).

    Args:
        model: A JAX function from a batch [n, ...] to logits [n, classes], which treats each row
            on its own. For Flax, `lambda x: module.apply(variables, x)`.
        x: An array [n, ...].
        method: One of `METHODS`.
        target: The class to explain, or one for each row. Explaining the predicted class leaks the
            decision. "all" explains each class, and gives [n, classes, ...].
        baseline: For integrated_gradients and deeplift: a number, one example, or an array like x.
        steps: Gauss-Legendre steps of integrated_gradients, or draws of smoothgrad.
        noise: The standard deviation of smoothgrad's noise, shaped as `baseline` may be. The
            default, 0.15 of the range within each row, suits images. Give a table one for each
            column.
        seed: The seed of that noise.
        batch_size: Rows that the model gets at once. Lower it if memory runs out.

    Returns:
        An array like `x`, or [n, classes, ...] for all classes.

    Example:
        >>> def model(batch):
        ...     return batch @ np.array([[0.0, 2.0], [0.0, -1.0]])
        >>> pij.infoexplain.attribute(model, [[1.0, 3.0]], "input_x_gradient", target=1).tolist()
        [[2.0, -3.0]]
    """
    result, doubts = checked(model, x, method, target, baseline, noise, steps, seed, batch_size)
    for doubt in doubts:
        warnings.warn(doubt.message, stacklevel=2)
    return result


def checked(
    model: Model,
    x: Any,
    method: str,
    target: Any,
    baseline: Any,
    noise: Any,
    steps: int = 50,
    seed: int = 0,
    batch_size: int | None = None,
) -> tuple[np.ndarray, list[Doubt]]:
    """The result of `attribute`, and its warnings."""
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    check_whole("steps", steps, 1, MAX_STEPS)
    check_whole("seed", seed, 0, 2**31 - 1)
    check_lined_up(x, baseline=baseline, noise=noise)
    intake.check_aligned(x=x, target=target)
    x = as_inputs(x)
    size = _batch_size(x, batch_size)
    program, weights, classes = _trace(model, (size, *x.shape[1:]), x.dtype)
    doubts, each = _doubts(program, weights, x[:size]), {"x": x}
    if method in ("integrated_gradients", "deeplift"):
        each["baseline"] = _like(x, "baseline", baseline)
    terms = _quadrature(steps) if method == "integrated_gradients" else np.ones((1, 2))
    if method == "smoothgrad":
        if noise is None:
            noise = NOISE_SHARE * np.ptp(x, axis=tuple(range(1, x.ndim)), keepdims=True)
        each |= {"noise": _like(x, "noise", noise), "rows": np.arange(len(x))}
        terms = np.column_stack([np.arange(steps), np.full(steps, 1 / steps)])

    def explain(target: np.ndarray) -> np.ndarray:
        def one(arrays: dict[str, np.ndarray]) -> Array:
            batch, total = jax.device_put(
                (MethodInputs(**arrays, seed=seed), np.zeros_like(arrays["x"]))
            )
            # Under `lax.scan` a CPU would take three times as long over convolutions.
            for term in terms.astype(x.dtype):
                total = _add_term(method, program, weights, batch, total, term)
            return total

        return _in_batches(one, each | {"target": target}, size)

    if isinstance(target, str) and target == "all":
        if x.size * classes > MAX_VALUES:
            raise ValueError(
                f"All classes make {x.size * classes:,} values; the limit is {MAX_VALUES:,}."
            )
        targets = np.tile(np.arange(classes, dtype=np.int32), (len(x), 1))
        result = np.stack([explain(one) for one in targets.T], axis=1)
    else:
        targets = _read_target(target, len(x), classes)[:, None]
        result = explain(targets[:, 0])
    _check_result(result, f"{method} gives")
    if method == "integrated_gradients":  # DeepLift's rules keep its sum, or it refuses.
        ends = [_outputs(program, weights, one, size) for one in (x, each["baseline"])]
        changes = np.take_along_axis(ends[0].astype(float) - ends[1], targets, axis=1)
        doubts += tracing.doubts_of_sums(method, result, changes)
    return result, doubts


def _doubts(program: Program, weights: list[Any], batch: np.ndarray) -> list[Doubt]:
    def run(batch: np.ndarray) -> np.ndarray:
        return np.asarray(_run(program, weights, batch))

    own = run(batch)
    tracing.check_rows_apart(run, batch, own)
    return [*tracing.doubts_of_model(program.jaxpr, own)]


def _outputs(program: Program, weights: list[Any], x: np.ndarray, size: int) -> np.ndarray:
    return _in_batches(lambda batch: _run(program, weights, batch["x"]), {"x": x}, size)


def outputs(model: Model, x: np.ndarray) -> np.ndarray:
    """The model's logits [n, classes], for the result of `as_inputs`."""
    size = _batch_size(x, None)
    program, weights, _ = _trace(model, (size, *x.shape[1:]), x.dtype)
    result = _outputs(program, weights, x, size)
    _check_result(result, "The model gives")
    return result


def check_lined_up(x: Any, **like_x: Any) -> None:
    """Checks that a pandas frame has the rows and columns of `x`, and a series its columns."""
    for name, values in like_x.items():
        pairs = zip(*(reversed(getattr(each, "axes", ())) for each in (x, values)), strict=False)
        if any(len(ours) == len(theirs) and not ours.equals(theirs) for ours, theirs in pairs):
            raise ValueError(
                f"x and {name} have different indexes or columns, so they may not line up. Align "
                "them, or pass .to_numpy() to go by position."
            )


def as_inputs(x: ArrayLike, name: str = "x") -> np.ndarray:
    """`x` as an array of finite numbers, in JAX's default precision."""
    array = as_array(name, x)
    if array.dtype.kind == "U":
        raise ValueError(f"'{name}' holds text. Give the numbers that the model takes.")
    precision = jax.dtypes.canonicalize_dtype(np.result_type(array, np.float32))
    array = array.astype(precision, copy=False)
    check_finite(name, array)
    return array


@functools.partial(jax.jit, static_argnums=(0, 1))
def _add_term(
    method: str,
    program: Program,
    weights: list[Any],
    batch: MethodInputs,
    total: Array,
    term: Array,
) -> Array:
    """Adds one term of a method's weighted sum to `total`. `term` is a point and its weight."""
    model = core.ClosedJaxpr(program.jaxpr, weights)
    return total + term[1] * methods.BY_NAME[method](model, batch._replace(point=term[0]))


@functools.partial(jax.jit, static_argnums=0)
def _run(program: Program, weights: list[Any], x: Array) -> Array:
    return tracing.forward(core.ClosedJaxpr(program.jaxpr, weights), x)


def _trace(model: Model, shape: tuple[int, ...], dtype: Any) -> tuple[Program, list[Any], int]:
    """The model's program, its weights and its number of outputs."""
    # Under `jax.jit` a function has given up seeing new weights, so one trace serves.
    frozen = isinstance(model, type(_run))
    return (_trace_once if frozen else _trace_now)(model, shape, dtype)


def _trace_now(model: Model, shape: tuple[int, ...], dtype: Any) -> tuple[Program, list[Any], int]:
    if not callable(model) or hasattr(model, "state_dict") or getattr(model, "scope", 0) is None:
        raise ValueError(
            f"model must be a JAX function of a batch, not {type(model).__name__}. For Flax, pass "
            "lambda x: module.apply(variables, x). For PyTorch, pass attributions to compare."
        )
    batch = jax.ShapeDtypeStruct(shape, dtype)
    try:
        # A GPU would otherwise round products to 10 bits. The lambda evades JAX's cache of traces.
        with jax.default_matmul_precision("highest"):
            closed, result = jax.make_jaxpr(lambda x: model(x), return_shape=True)(batch)
    except flax.errors.FlaxError as error:
        raise ValueError(
            "The model changes its own state or draws random numbers, as in training. For NNX, "
            f"call model.eval() first; for Linen, make it deterministic. Flax says: {error}"
        ) from error
    except (TypeError, jax.errors.JAXTypeError) as error:
        raise ValueError(
            f"JAX cannot run the model on a batch of shape {shape}: {error}"
        ) from error
    found = getattr(result, "shape", None)
    real = found is not None and jnp.issubdtype(result.dtype, jnp.floating)
    if not real or len(result.shape) != 2 or result.shape[0] != shape[0]:
        given = type(result).__name__ if found is None else f"{result.dtype} of shape {found}"
        raise ValueError(f"The model must give logits [{shape[0]} rows, classes], not {given}.")
    return Program(closed.jaxpr), jax.device_put(closed.consts), result.shape[1]


_trace_once = functools.lru_cache(maxsize=8)(_trace_now)


def _batch_size(x: np.ndarray, chosen: int | None) -> int:
    if chosen is None:
        values = _BATCH_VALUES * (1 if devices.on_cpu() else _ACCELERATOR_FACTOR)
        chosen = max(values // max(x[0].size, 16), 4)
    check_whole("batch_size", chosen, 1, 2**31 - 1)
    batches = -(-len(x) // chosen)
    return -(-len(x) // batches)


def _in_batches(
    function: Callable[[dict[str, np.ndarray]], Array], arrays: dict[str, np.ndarray], size: int
) -> np.ndarray:
    """Joins the results for batches of one size, of which the last overlaps the one before."""
    x = arrays["x"]
    rows = len(x)
    firsts = [min(first, rows - size) for first in range(0, rows, size)]

    def one(first: int) -> np.ndarray:
        return np.array(function({k: v[first : first + size] for k, v in arrays.items()}), x.dtype)

    parts = in_parallel(one, firsts) if len(firsts) > 1 and devices.on_cpu() else map(one, firsts)
    *whole, last = parts
    return np.concatenate([*whole, last[-rows % size :]]) if whole else last


@functools.cache
def _quadrature(steps: int) -> np.ndarray:
    """Gauss-Legendre points from 0 to 1, and their weights."""
    points, weights = np.polynomial.legendre.leggauss(steps)
    return np.column_stack([(points + 1) / 2, weights / 2])


def _like(x: np.ndarray, name: str, values: Any) -> np.ndarray:
    array = as_inputs([values] if np.isscalar(values) or np.shape(values) == () else values, name)
    try:
        return np.broadcast_to(array.astype(x.dtype), x.shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {array.shape}. Give a number, one example of shape {x.shape[1:]}, "
            f"or an array like x, {x.shape}."
        ) from None


def _read_target(target: Any, rows: int, classes: int) -> np.ndarray:
    array = as_array("target", target) if np.ndim(target) else np.asarray(target)
    if array.dtype.kind not in "iu" or array.shape not in ((), (rows,)):
        given = repr(target) if array.ndim == 0 else f"{array.dtype} of shape {array.shape}"
        raise ValueError(
            f"target must be a class index, one for each of {rows:,} rows, or 'all', not {given}."
        )
    for value in (array.min(), array.max()):
        if not 0 <= value < classes:
            raise ValueError(
                f"target {value} is out of range: the model has {classes} output(s), numbered from "
                f"0 to {classes - 1}."
            )
    return np.full(rows, array, np.int32)


def _check_result(result: np.ndarray, who: str) -> None:
    if not np.isfinite(result).all():
        row = np.argwhere(~np.isfinite(result))[0, 0]
        raise ValueError(
            f"{who} NaN or infinity, first in row {row}. Check the model's weights, and that it "
            "and its gradient are finite at x and at any baseline."
        )
