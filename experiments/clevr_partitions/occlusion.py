"""Hides parts of clear objects behind the masks of others, as a scene would.

An auto-encoder that sees such an object and must rebuild it whole spends its code on the object
and not on the outline of what hides it. The masks also err as a segmenter's do: they stray into a
neighbour, or take in a sliver of one. No label plays a part.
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
_SLIP_PIXELS = 3.0  # The deviation of a border between two objects, where it errs.
_SLIP_CHANCE, _MERGE_CHANCE, _SPECK_CHANCE = 0.6, 0.6, 0.15
_MOST_MERGED = 0.35  # Of the object's own area.
_MOST_WIDENING = 0.4  # Of the window, by specks of the mask that lie far from the object.


def occlude(key: Array, crop: Array, side: Array) -> tuple[Array, Array]:
    """Crops [batch, channels, cells, cells] and their windows' sides, as if cut out anew."""
    totals = crop[:, :OTHERS].sum((2, 3))
    colour = totals / (totals[:, OWN, None] + 1e-3)  # With 1 for the mask.
    earlier = (np.arange(len(crop))[:, None] - np.arange(1, 4)) % len(crop)
    lenders, paints = crop[earlier, OWN], colour[earlier]
    return jax.vmap(_one)(jax.random.split(key, len(crop)), crop, side, lenders, paints)


def _neighbours(key: Array, lenders: Array) -> Array:
    """The masks of two objects in front and one behind, any of which may be absent."""
    cells = lenders.shape[-1]
    there, size, reach, across, down = jax.random.uniform(key, (5, len(lenders)))
    zoom = _MOST_RATIO ** (2 * size - 1)
    direction = jnp.stack([2 * down - 1 + _DOWNWARD, 2 * across - 1], axis=1)
    direction /= jnp.linalg.norm(direction, axis=1, keepdims=True) + 1e-6
    overlap = 2 * jnp.minimum(zoom, 1) * reach
    offsets = direction * (cells * _RADIUS * (1 + zoom - overlap))[:, None]
    near = jax.vmap(_moved)(lenders, zoom, cells / 2 - offsets / zoom[:, None])
    return sharp(near) * (there < _CHANCES)[:, None, None]


def _one(
    key: Array, crop: Array, side: Array, lenders: Array, paints: Array
) -> tuple[Array, Array]:
    cells, whole = crop.shape[-1], crop[OWN]
    keys = jax.random.split(key, 3)
    near = _neighbours(keys[0], lenders)
    slips, merges, specks, widening = jax.random.uniform(keys[1], (4,))
    slip, drift = jax.random.normal(keys[2], (2, 2))

    front = jnp.maximum(near[0], near[1])
    front *= jnp.sum(whole * (1 - front)) * (side / cells) ** 2 > _LEAST_PIXELS
    shows, behind = whole * (1 - front), near[2] * (1 - whole) * (1 - front)
    slip *= (slips < _SLIP_CHANCE) * _SLIP_PIXELS * cells / side
    strayed = _moved(shows, jnp.ones(()), cells / 2 + slip)
    merged = (merges < _MERGE_CHANCE) & (behind.sum() < _MOST_MERGED * shows.sum())
    taken = front * strayed, behind * jnp.maximum(strayed, merged)
    own = shows + taken[0] + taken[1]
    others = jnp.maximum(crop[OTHERS], front + behind - taken[0] - taken[1])
    layers = crop[:OTHERS] * (1 - front)[None]
    for area, paint in zip(taken, paints[::2], strict=True):
        layers += area[None] * paint[:, None, None]

    places = np.arange(cells) + 0.5
    # As products, these sums keep XLA from working the mask out again for each of them.
    margins = jnp.stack([own @ jnp.ones(cells), jnp.ones(cells) @ own])
    margins /= margins[0].sum() + 1e-6
    centre = margins @ places
    radius = jnp.sqrt(jnp.sum(margins * (places[None] - centre[:, None]) ** 2))
    widening *= (specks < _SPECK_CHANCE) * _MOST_WIDENING
    centre, radius = centre + widening * radius * drift / 4, radius * (1 + widening)
    seen = jnp.maximum(SIDE_IN_RADII * radius * side / cells, LEAST_SIDE)
    moved = [_moved(each, side / seen, centre) for each in (layers, others[None])]
    return jnp.concatenate(moved), seen


def _moved(layers: Array, zoom: Array, centre: Array) -> Array:
    """[..., cells, cells], magnified so that `centre` is in the middle."""
    cells = layers.shape[-1]
    places = np.arange(cells, dtype=np.float32) + 0.5

    def weights(middle: Array) -> Array:
        """Of linear interpolation, [new cells, old cells]. Beyond the edge there is nothing."""
        source = ((places - cells / 2) / zoom + middle)[:, None]
        near = jnp.maximum(1 - jnp.abs(jnp.clip(source, 0.5, cells - 0.5) - places[None]), 0)
        return near * ((source >= 0) & (source <= cells))

    across = (layers.reshape(-1, cells) @ weights(centre[1]).T).reshape(layers.shape)
    return jnp.broadcast_to(weights(centre[0]), layers.shape) @ across


def sharp(mask: Array) -> Array:
    """A mask whose edge does not betray how far it has been magnified."""
    return jnp.clip(4 * mask - 1.5, 0, 1)
