"""Small networks for crops, which do their work on blocks of 4 × 4 cells."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.clevr_partitions import occlusion
from pij.clevr.cropping import CHANNELS, OTHERS, OWN
from pij.clevr.voting import folded

CELLS = 32
_USUAL_SIDE = 80.0


def unpacked(x: Array) -> tuple[Array, Array]:
    """A batch of x as its crops, and its frames in their own units."""
    cells = math.isqrt(x.shape[1] // CHANNELS)
    return x[:, :-3].reshape(-1, cells, cells, CHANNELS), 255 * x[:, -3:]


def packed(crop: Array) -> Array:
    """Crops as a batch of x. The frame is left out of account, as zeros."""
    return jnp.pad(crop.reshape(len(crop), -1), ((0, 0), (0, 3)))


class Trunk(nn.Module):
    """Features of crops, given the sides of their windows."""

    width: int

    @nn.compact
    def __call__(self, crop: Array, side: Array) -> Array:
        rgb, own = crop[..., :OWN], crop[..., OWN, None]
        mask, others = occlusion.sharp(own), occlusion.sharp(crop[..., OTHERS, None])
        light = rgb.sum(axis=-1, keepdims=True)
        mean = light.sum((1, 2), keepdims=True) / (own.sum((1, 2), keepdims=True) + 1e-3)
        filled = mask / jnp.maximum(own, 0.1)
        shading = 2 * (light * filled / (mean + 0.02) - mask)  # Alike for dark and bright objects.
        h = folded(jnp.concatenate([2 * rgb * filled, shading, mask, others], axis=-1), 4)
        scale = 2 * jnp.log(side / _USUAL_SIDE)[:, None]
        h = nn.relu(nn.Dense(self.width)(h) + nn.Dense(self.width)(scale)[:, None, None])
        h += nn.relu(nn.Conv(self.width, (3, 3))(h))
        h = nn.relu(nn.Dense(4 * self.width // 3)(folded(h, 2)))
        h += nn.relu(nn.Conv(h.shape[-1], (3, 3))(h))
        h = nn.LayerNorm()(nn.Dense(4 * self.width)(h.reshape(len(h), -1)))
        return jnp.concatenate([nn.relu(h), scale], axis=-1)


class Locator(nn.Module):
    """The window's centre, and features for how far the object's own lies from it."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        crop, frame = unpacked(x)
        centre = (frame[:, :2] - jnp.array([[120.0, 80.0]])) / 5
        return jnp.concatenate([centre, Trunk(18)(crop, frame[:, 2]) * frame[:, 2:] / 400], axis=-1)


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
        return Trunk(self.width)(crop, frame[:, 2])


class Encoder(nn.Module):
    """Features for "else". In training it sees objects partly hidden, to rebuild them whole."""

    width: int = 48

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        crop, frame = unpacked(x)
        side = frame[:, 2]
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
