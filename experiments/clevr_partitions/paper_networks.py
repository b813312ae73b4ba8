"""The networks of Tables 2 and 3 of He and Toyoizumi, fitted to the cached crops."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from experiments.clevr_partitions.quick_networks import packed, unpacked
from pij.clevr.cropping import CHANNELS, OWN
from pij.clevr.scenes import HEIGHT, WIDTH

SIDE = 150
CELLS = 50  # At the full 150, the official data would take 60 GB.
_BATCH, _AT_ONCE = 128, 16


def _residual(h: Array) -> Array:
    return nn.relu(nn.LayerNorm()(h + nn.Conv(h.shape[-1], (5, 5))(h)))


def _dense(h: Array, widths: tuple[int, ...]) -> Array:
    for width in widths:
        h = nn.relu(nn.LayerNorm()(nn.Dense(width)(h)))
    return h


def _pasted(rgb: Array, frame: Array) -> Array:
    """The masked image at its full size, which is what the paper's encoders see."""
    scale, corner = jnp.full(2, frame[2] / len(rgb)), 2 * frame[1::-1] - frame[2] / 2
    return jax.image.scale_and_translate(rgb, (HEIGHT, WIDTH, 3), (0, 1), scale, corner, "linear")


class _Convolutions(nn.Module):
    @nn.compact
    def __call__(self, carry: None, x: Array) -> tuple[None, Array]:
        crop, frame = unpacked(x)
        h = jax.vmap(_pasted)(crop[..., :OWN], frame)
        for width, kernel, stride in [(16, 7, 2), (32, 5, 1), (32, 5, 1), (32, 5, 1)]:
            h = nn.Conv(width, (kernel, kernel), stride, "VALID")(h)
            h = _residual(nn.max_pool(h, (2, 2), (2, 2)))
        return carry, h.reshape(len(h), -1)


class _Deconvolutions(nn.Module):
    @nn.compact
    def __call__(self, carry: None, features: Array) -> tuple[None, Array]:
        h = _dense(features, (512, 1152)).reshape(-1, 6, 6, 32)
        for doubled, grown, stride in [(32, 32, 1), (16, 16, 1), (16, 3, 2)]:
            h = nn.relu(nn.ConvTranspose(doubled, (2, 2), (2, 2))(_residual(h)))
            h = nn.ConvTranspose(grown, (5, 5), (stride, stride), "VALID")(h)
        rgb = jax.image.resize(h, (len(h), CELLS, CELLS, 3), "linear")
        return carry, packed(jnp.pad(rgb, [(0, 0)] * 3 + [(0, CHANNELS - OWN)]))


def _in_pieces(module: type[nn.Module], x: Array) -> Array:
    """A few rows at a time: thousands of whole images would not fit in memory."""
    if len(x) <= _BATCH:
        return module(name="pieces")(None, x)[1]
    pieces = jnp.resize(x, (-(-len(x) // _AT_ONCE), _AT_ONCE, x.shape[1]))
    scanned = nn.scan(module, variable_broadcast="params", split_rngs={"params": False})
    outputs = scanned(name="pieces")(None, pieces)[1]
    return outputs.reshape(-1, outputs.shape[-1])[: len(x)]


class Encoder(nn.Module):
    """Table 2, up to its last linear layer, which the step adds."""

    hidden: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return _dense(_in_pieces(_Convolutions, x), self.hidden)


class Decoder(nn.Module):
    """Table 3, after its first linear layer. It draws red, green and blue, and no masks."""

    @nn.compact
    def __call__(self, features: Array) -> Array:
        return _in_pieces(_Deconvolutions, features)
