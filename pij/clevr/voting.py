"""The segmenter's network, in which each pixel votes for the centre of its object."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

STRIDE = 2  # One vote for each block of this many pixels a side.
_WIDTHS = (24, 40, 64, 64)  # At a quarter of the image's size, and at each half of that.
_OFFSET_UNIT = 20.0


class Votes(NamedTuple):
    """What the network makes of images [batch, height, width, 3].

    Attributes:
        covered: The log-odds that a pixel shows an object, [batch, height, width].
        offsets: x and y from each block to its object's centre, [batch, height / 2, width / 2, 2].
        log_spread: The log of an offset's expected error in pixels, [batch, height / 2, width / 2].
    """

    covered: Array
    offsets: Array
    log_spread: Array


class Voter(nn.Module):
    """A small U-Net, for uint8 values in images whose sides are multiples of 32."""

    @nn.compact
    def __call__(self, images: Array) -> Votes:
        h = (images - 115.0) / 40
        skips = []
        for level, width in enumerate(_WIDTHS):
            h = nn.relu(nn.Dense(width)(folded(h, 2 if level else 4)))
            h += _conv(h, width)
            skips.append(h)
        h += _conv(skips.pop(), _WIDTHS[-1])
        for skip in reversed(skips):
            width = skip.shape[-1]
            h = nn.relu(skip + _unfolded(nn.Dense(4 * width)(h), 2))
            h += _conv(h, width)
        h = nn.relu(nn.Dense(64)(h))
        covered, votes = _unfolded(nn.Dense(16)(h), 4), _unfolded(nn.Dense(12)(h), 2)
        return Votes(4 * covered[..., 0], _OFFSET_UNIT * votes[..., :2], 2 + votes[..., 2])


def _conv(h: Array, width: int) -> Array:
    return nn.relu(nn.Conv(width, (3, 3))(h))


def folded(h: Array, side: int) -> Array:
    """Moves each block of pixels into the channels."""
    batch, height, width, channels = h.shape
    h = h.reshape(batch, height // side, side, width // side, side * channels)
    return jnp.swapaxes(h, 2, 3).reshape(batch, height // side, width // side, -1)


def _unfolded(h: Array, side: int) -> Array:
    batch, height, width, _ = h.shape
    h = jnp.swapaxes(h.reshape(batch, height, width, side, -1), 2, 3)
    return h.reshape(batch, height * side, width * side, -1)
