"""A narrow dense layer, written so that a CPU can vectorise it."""

import jax
import jax.numpy as jnp
from jax import Array

from pij._base.types import Tree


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
