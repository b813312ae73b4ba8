"""Small networks for crops, which do their work on blocks of 4 × 4 cells."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.clevr_partitions import occlusion
from pij._engine import kernels
from pij.clevr.cropping import CHANNELS, OTHERS, OWN, WIDE
from pij.clevr.segmenter import folded

CELLS = 32
_USUAL_SIDE = 80.0


def unpacked(x: Array) -> tuple[Array, Array]:
    """A batch of x as its crops, and its frames in their own units."""
    cells = math.isqrt(x.shape[1] // CHANNELS)
    return x[:, :-3].reshape(-1, cells, cells, CHANNELS), 255 * x[:, -3:]


def packed(crop: Array) -> Array:
    """Crops as a batch of x. The frame is left out of account, as zeros."""
    return jnp.pad(crop.reshape(len(crop), -1), ((0, 0), (0, 3)))


class _Blocks(nn.Module):
    """`nn.Dense` of each block of cells, from planes [channels, cells a block, n, blocks]."""

    width: int

    @nn.compact
    def __call__(self, planes: Array) -> Array:
        channels, cells, count, blocks = planes.shape
        kernel = self.param("kernel", nn.linear.default_kernel_init, (cells * channels, self.width))
        kernel = kernel.reshape(cells, channels, -1).swapaxes(0, 1).reshape(kernel.shape)
        bias = self.param("bias", nn.initializers.zeros, self.width)
        h = planes.reshape(len(kernel), -1).T @ kernel + bias[None]
        return h.reshape(count, math.isqrt(blocks), -1, self.width)


def _residual(h: Array) -> Array:
    layer = nn.Conv(
        h.shape[-1], (3, 3), conv_general_dilated=lambda x, w, *_, **__: kernels.convolve(x, w)
    )
    return h + nn.relu(layer(h))


class Trunk(nn.Module):
    """Features of crops [n, channels, cells, cells], given the sides of their windows."""

    width: int

    @nn.compact
    def __call__(self, crop: Array, side: Array) -> Array:
        # With the blocks along the last axis, a CPU vectorises all that comes before the layers.
        count, channels, cells, _ = crop.shape
        planes = crop.reshape(count, channels, cells // 4, 4, cells // 4, 4)
        planes = planes.transpose(1, 3, 5, 0, 2, 4).reshape(channels, 16, count, -1)
        rgb, own = planes[:OWN], planes[OWN, None]
        mask, others = occlusion.sharp(own), occlusion.sharp(planes[OTHERS, None])
        totals = planes.sum(axis=(1, 3), keepdims=True)
        mean = totals[:OWN].sum(axis=0, keepdims=True) / (totals[OWN, None] + 1e-3)
        light, filled = rgb[:1] + rgb[1:2] + rgb[2:], mask / jnp.maximum(own, 0.1)
        shading = 2 * (light * filled / (mean + 0.02) - mask)  # Alike for dark and bright objects.
        planes = jnp.concatenate([2 * rgb * filled, shading, mask, others])
        scale = 2 * jnp.log(side / _USUAL_SIDE)[:, None]
        h = _Blocks(self.width, name="Dense_0")(planes)
        h = _residual(nn.relu(h + nn.Dense(self.width, name="Dense_1")(scale)[:, None, None]))
        h = _residual(nn.relu(nn.Dense(4 * self.width // 3, name="Dense_2")(folded(h, 2))))
        h = nn.LayerNorm()(nn.Dense(4 * self.width, name="Dense_3")(h.reshape(len(h), -1)))
        return jnp.concatenate([nn.relu(h), scale], axis=-1)


def _planar(crop: Array) -> Array:
    """The channels that the trunk sees, as its first axis after the batch."""
    return jnp.moveaxis(crop[..., :WIDE], -1, 1)


class Locator(nn.Module):
    """The window's centre, and features for how far the object's own lies from it."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        crop, frame = unpacked(x)
        centre = (frame[:, :2] - jnp.array([[120.0, 80.0]])) / 5
        features = Trunk(18)(_planar(crop), frame[:, 2])
        return jnp.concatenate([centre, features * frame[:, 2:] / 400], axis=-1)


class Classifier(nn.Module):
    """Features of the surface. It trains in changing light, so that real images are no surprise."""

    width: int

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        crop, frame = unpacked(x)
        if train:
            draws = jax.random.uniform(self.make_rng("dropout"), (len(x), 1, 1, 5), minval=-1.0)
            crop = jnp.where(draws[..., :1] > 0, crop[:, :, ::-1], crop)
            gains = 1 + 0.15 * draws[..., 1:2] + 0.04 * draws[..., 2:]
            crop *= jnp.pad(gains, [(0, 0)] * 3 + [(0, CHANNELS - OWN)], constant_values=1)
        return Trunk(self.width)(_planar(crop), frame[:, 2])


class Encoder(nn.Module):
    """Features for "else". In training it sees objects partly hidden, to rebuild them whole."""

    width: int = 48

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        crop, frame = unpacked(x)
        crop, side = _planar(crop), frame[:, 2]
        if train:
            crop, side = occlusion.occlude(self.make_rng("dropout"), crop, side)
        return Trunk(self.width)(crop, side)


class Decoder(nn.Module):
    """Draws mask × shading × colour. It draws no neighbours, so that the code holds none."""

    @nn.compact
    def __call__(self, features: Array) -> Array:
        h = nn.silu(nn.Dense(256)(features))

        def picture(gain: float) -> Array:
            return gain * nn.Dense(CELLS**2, kernel_init=nn.initializers.zeros)(h)

        # Both masks begin as discs, of about the usual size.
        radius = np.hypot(*(np.indices((CELLS, CELLS)).reshape(2, 1, -1) - (CELLS - 1) / 2))
        own, wide = nn.sigmoid(picture(1.0) + 11 - radius), nn.sigmoid(picture(1.0) + 6 - radius)
        lit = own * (1 + picture(0.1))
        colour = 0.3 + nn.Dense(3, kernel_init=nn.initializers.zeros)(features) / 10
        layers = [lit * colour[:, channel, None] for channel in range(OWN)]
        return packed(jnp.stack([*layers, own, jnp.zeros_like(own), wide], axis=-1))
