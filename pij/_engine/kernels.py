"""Layers and noise, written so that a CPU is quick over them."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij._base.types import Tree

_FEW_ROWS = 16


@jax.custom_vjp
def project(x: Array, kernel: Array, bias: Array | None = None) -> Array:
    """`x @ kernel + bias`, with the examples along the fast axis of the result.

    For narrow layers that is what lets a CPU vectorise. The barriers keep XLA from folding the
    transposes into the products, for which it has only slow kernels.
    """
    product = jax.lax.optimization_barrier(kernel.T) @ x.T
    return (product if bias is None else product + bias[:, None]).T


def _project_backward(saved: Tree, cotangent: Array) -> Tree:
    (x, kernel, bias), across = saved, cotangent.T
    for_bias = None if bias is None else across @ jnp.ones(len(x))
    for_kernel = jax.lax.optimization_barrier(across @ x).T
    return (kernel @ across).T, for_kernel, for_bias


project.defvjp(lambda *inputs: (project(*inputs), inputs), _project_backward)


def look_up(table: Array, index: Array) -> Array:
    """`table[index]`. For a few rows a product is quicker, and has the layout of `project`."""
    if len(table) > _FEW_ROWS:
        return table[index]
    return project(jax.nn.one_hot(index, len(table), axis=0).T, table)


def join(arrays: Sequence[Array]) -> Array:
    """Arrays [n, width] side by side, in the layout that `project` gives."""
    return jax.lax.optimization_barrier(jnp.concatenate([array.T for array in arrays])).T


@jax.custom_vjp
def convolve(images: Array, kernel: Array) -> Array:
    """What `nn.Conv` computes for a kernel with odd sides, but for its bias.

    Inside a loop, XLA has a fast CPU kernel for one order of axes only. JAX's own gradients use
    others, and these keep to it.
    """
    return _convolved(images, kernel, kernel.shape[:2])


def _convolved(images: Array, kernel: Array, sides: tuple[int, ...]) -> Array:
    images, kernel = jax.lax.optimization_barrier((images, kernel))
    padding, axes = [(side // 2, side // 2) for side in sides], ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(images, kernel, (1, 1), padding, dimension_numbers=axes)


def _convolve_backward(saved: Tree, cotangent: Array) -> Tree:
    (images, kernel), sides = saved, saved[1].shape[:2]
    for_images = _convolved(cotangent, kernel[::-1, ::-1].swapaxes(2, 3), sides)
    for_kernel = _convolved(images.swapaxes(0, 3), cotangent.transpose(1, 2, 0, 3), sides)
    return for_images, jax.lax.optimization_barrier(for_kernel).transpose(1, 2, 0, 3)


convolve.defvjp(lambda *inputs: (convolve(*inputs), inputs), _convolve_backward)


def uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Noise strictly between 0 and 1 for training, from a keyed integer hash.

    On a CPU, `jax.random` would take a fifth of each step, and longer to compile.
    """
    first, second = jax.random.key_data(key)[-2:]
    word = jnp.arange(math.prod(shape), dtype=jnp.uint32) * np.uint32(0x9E3779B9) + first
    word = (word ^ (word >> 16)) * np.uint32(0x7FEB352D) ^ second  # Wellons's constants.
    word = (word ^ (word >> 15)) * np.uint32(0x846CA68B)
    word = (word ^ (word >> 16)) * np.uint32(0x7FEB352D)
    return (((word >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) / 2**23).reshape(shape)


def logistic(key: Array, shape: tuple[int, ...]) -> Array:
    """The log-odds of `uniform`, to within 0.0003. A float's bits hold most of its logarithm."""

    def log2_biased(x: Array) -> Array:
        bits = jax.lax.bitcast_convert_type(x, jnp.int32)
        m = jax.lax.bitcast_convert_type(bits & 0x7FFFFF | 0x3F800000, jnp.float32) - 1
        # A least-squares fit to log2(1 + m) that is exact at 0 and 1.
        return (bits >> 23).astype(jnp.float32) + m * (
            1.438073 + m * (-0.674767 + m * (0.317001 - m * 0.080307))
        )

    level = uniform(key, shape)
    return (log2_biased(level) - log2_biased(1 - level)) * math.log(2)
