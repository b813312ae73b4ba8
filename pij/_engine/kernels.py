"""Narrow layers, written so that a CPU can vectorise them. Each equals a plain expression."""

import jax
import jax.numpy as jnp
from jax import Array

from pij._base.types import Tree

_MAX_ONE_HOT = 256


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
    """`table[index]`. For a small table a product is faster, above all in the gradient."""
    if len(table) > _MAX_ONE_HOT:
        return table[index]
    return project(jax.nn.one_hot(index, len(table), axis=0).T, table)
