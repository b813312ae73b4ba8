"""Max pooling as a choice between shifted slices.

On a CPU its gradient is several times as fast as that of `reduce_window`. A tie goes to the first
entry, forwards and backwards, as in PyTorch.
"""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_MOST_ENTRIES = 27


def suits(x: Array, params: Mapping[str, Any]) -> bool:
    """Whether `max_pool` can stand in for `reduce_window_max` with these parameters."""
    plain = {*params["base_dilation"], *params["window_dilation"]} == {1}
    small = math.prod(params["window_dimensions"]) <= _MOST_ENTRIES
    return plain and small and jnp.issubdtype(x.dtype, jnp.floating)


def max_pool(x: Array, params: Mapping[str, Any]) -> Array:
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
