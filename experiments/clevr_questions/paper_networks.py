"""The networks of Table 4 of He and Toyoizumi.

Their layers are so narrow that normalising would cost more than the products do. So the examples
lie along the last axis, where a CPU can vectorise, and every sum is written as a product.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.clevr_questions.paper import FOR_OBJECTS, FOR_PICTURES, OBJECTS
from pij._engine.kernels import project
from pij.heads import ObjectHead

_EPSILON = 1e-6


def _forward(z: Array, bias: Array, scale: Array, shift: Array) -> tuple[Array, tuple[Array, ...]]:
    centred = z + bias[:, None]
    gain = jax.lax.rsqrt(jnp.full((1, len(z)), 1 / len(z)) @ centred**2 + _EPSILON)
    h = jnp.maximum(centred * gain * scale[:, None] + shift[:, None], 0)
    return h, (z, bias, scale, shift, gain)


def _backward(saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, ...]:
    z, bias, scale, shift, gain = saved
    unit = (z + bias[:, None]) * gain  # To work the output out again is quicker than to fetch it.
    for_shift = jnp.where(unit * scale[:, None] + shift[:, None] > 0, cotangent, 0)
    for_scale = for_shift * unit
    for_z = gain * (for_shift * scale[:, None] - unit * (scale[None] / len(z) @ for_scale))
    return for_z, *(each @ jnp.ones(z.shape[1]) for each in (for_z, for_scale, for_shift))


@jax.custom_vjp
def _activate(z: Array, bias: Array, scale: Array, shift: Array) -> Array:
    """LayerNorm and ReLU of z + bias, [units, n], whose columns have a mean of zero."""
    return _forward(z, bias, scale, shift)[0]


_activate.defvjp(_forward, _backward)


class Layers(nn.Module):
    """An MLP whose hidden layers are `Dense`, `LayerNorm` and ReLU."""

    hidden: tuple[int, ...]
    outputs: int | None = None

    @nn.compact
    def __call__(self, x: Array, table: Array | None = None) -> Array:
        """The outputs for `x`, or for `x @ table`."""
        h, start = x, nn.initializers
        for i, width in enumerate(self.hidden):
            inputs = (h if table is None else table).shape[1]
            kernel = self.param(f"kernel_{i}", start.lecun_normal(), (inputs, width))
            bias = self.param(f"bias_{i}", start.zeros, width)
            scale = self.param(f"scale_{i}", start.ones, width)
            shift = self.param(f"shift_{i}", start.zeros, width)
            # Centring the weights centres every example's outputs.
            kernel, bias = kernel - kernel.mean(axis=1, keepdims=True), bias - bias.mean()
            if table is not None:
                kernel, table = table @ kernel, None
            h = _activate(project(h, kernel).T, bias, scale, shift).T
        if self.outputs is None:
            return h
        kernel = self.param("kernel", start.lecun_normal(), (h.shape[1], self.outputs))
        return project(h, kernel, self.param("bias", start.zeros, self.outputs))


class Head(ObjectHead):
    """A score for each object, and from those a score for each picture.

    The paper takes a picture's ten scores as they come. Here they are sorted, so that the order of
    the objects is no clue.
    """

    def setup(self) -> None:
        self.for_objects = Layers(FOR_OBJECTS, 1)
        self.for_pictures = Layers(FOR_PICTURES, 1)

    def each(self, objects: Array) -> Array:
        return self.for_objects(objects)

    def each_of_product(self, codes: Array, table: Array) -> Array:
        """`each(codes @ table)`, for the arithmetic of a first layer that sees the codes."""
        return self.for_objects(codes, table)

    def pool(self, values: Array, mask: Array) -> Array:
        slots = mask.shape[-1]
        scores = values.reshape(-1, slots).T
        keys = jnp.where(mask.reshape(-1, slots).T, scores, -jnp.inf)
        # Comparing every pair of so few is several times as fast as a sort.
        slot = np.arange(slots)[:, None]
        ahead = sum(
            jnp.where(other < slot, keys[other, None] >= keys, keys[other, None] > keys) * 1
            for other in range(slots)
        )
        # As the result of a product the ranks are kept. XLA would work them out for each use.
        rank = (np.eye(slots, dtype=np.float32) @ jnp.float32(ahead)).astype(jnp.int32)
        places = rank * scores.shape[1] + np.arange(scores.shape[1])[None]
        best = jnp.zeros(scores.size).at[places.ravel()].add(scores.ravel(), unique_indices=True)
        best = jnp.pad(best.reshape(slots, -1), [(0, OBJECTS), (0, 0)])[:OBJECTS]
        return self.for_pictures(best.T).reshape(mask.shape[:2])
