"""Hides parts of clear objects behind the masks of others, as a scene would.

An auto-encoder that sees such an object and must rebuild it whole spends its code on the object
and not on the outline of what hides it. No label plays a part.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij.clevr.cropping import LEAST_SIDE, OTHERS, OWN, SIDE_IN_RADII

_RADIUS = np.sqrt(2) / SIDE_IN_RADII  # Of a disc, as a share of its window.
_CHANCES = np.array([0.55, 0.15, 0.35])  # Of a neighbour in front, of a second, and of one behind.
_DOWNWARD = np.array([0.5, 0.5, -0.5])  # What is nearer to the camera is lower in the image.
_MOST_RATIO = 2.4
_LEAST_PIXELS = 200


def occlude(key: Array, crop: Array, side: Array) -> tuple[Array, Array]:
    """Crops [batch, cells, cells, channels] and their windows' sides, as if cut out anew."""
    lenders = jnp.stack([jnp.roll(crop[..., OWN], shift, axis=0) for shift in (1, 2, 3)], axis=1)
    return jax.vmap(_one)(jax.random.split(key, len(crop)), crop, side, lenders)


def _one(key: Array, crop: Array, side: Array, lenders: Array) -> tuple[Array, Array]:
    cells = len(crop)
    there, size, reach, across, down = jax.random.uniform(key, (5, len(lenders)))
    zoom = _MOST_RATIO ** (2 * size - 1)
    direction = jnp.stack([2 * down - 1 + _DOWNWARD, 2 * across - 1], axis=1)
    direction /= jnp.linalg.norm(direction, axis=1, keepdims=True) + 1e-6
    overlap = 2 * jnp.minimum(zoom, 1) * reach
    offsets = direction * (cells * _RADIUS * (1 + zoom - overlap))[:, None]
    near = jax.vmap(_moved)(lenders, zoom, cells / 2 - offsets / zoom[:, None])
    near = sharp(near) * (there < _CHANCES)[:, None, None]

    front = jnp.maximum(near[0], near[1])
    front *= jnp.sum(crop[..., OWN] * (1 - front)) * (side / cells) ** 2 > _LEAST_PIXELS
    own = crop[..., OWN] * (1 - front)
    others = jnp.maximum(jnp.maximum(crop[..., OTHERS], front), near[2] * (1 - own))
    layers = [crop[..., channel] * (1 - front) for channel in range(OWN)] + [own, others]

    places = np.arange(cells) + 0.5
    margins = jnp.stack([own.sum(axis=1), own.sum(axis=0)]) / (own.sum() + 1e-6)
    centre = margins @ places
    radius = jnp.sqrt(jnp.sum(margins * (places[None] - centre[:, None]) ** 2))
    seen = jnp.maximum(SIDE_IN_RADII * radius * side / cells, LEAST_SIDE)
    return jnp.moveaxis(_moved(jnp.stack(layers), side / seen, centre), 0, -1), seen


def _moved(layers: Array, zoom: Array, centre: Array) -> Array:
    """[..., cells, cells], magnified so that `centre` is in the middle."""
    shift = layers.shape[-1] / 2 - zoom * centre
    axes = layers.ndim - 2, layers.ndim - 1
    return jax.image.scale_and_translate(
        layers, layers.shape, axes, jnp.full(2, zoom), shift, "linear", antialias=False
    )


def sharp(mask: Array) -> Array:
    """A mask whose edge does not betray how far it has been magnified."""
    return jnp.clip(4 * mask - 1.5, 0, 1)
