"""The conditional variational auto-encoder that finds "else" (He and Toyoizumi 2023, Eq. 5).

Eq. 5 charges a nat of the named codes no more than any other nat, so after a short run most of a
known concept leaks into the code. Four changes remove that leak: the linear effect of the known
codes is subtracted first; the networks work on principal components of what is left; the known
codes scale and shift every layer; and an adversary estimates the leak, which is charged again.
"""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij import networks
from pij._base import constants
from pij._base.types import AnyArray, Tree
from pij._engine import runs
from pij._engine.train_loop import Run
from pij._inputs.view import join
from pij._stats import pca
from pij._stats.linear import ridge
from pij.channels import Channel

# The share of training over which the leak's price rises, while the critic learns.
_ADVERSARY_RAMP = 0.3
_CONTRASTS = 128  # InfoNCE can show at most the log of this, 4.9 nats.
_CRITIC_FEATURES = 32
DECODER_FEATURES = 256
_MAGNIFIED_SNR = 50.0  # A component with so many times the water level passes with 2% of noise.


class Critic(nn.Module):
    """The InfoNCE lower bound on I(code; context) (van den Oord, Li and Vinyals 2018)."""

    @nn.compact
    def __call__(self, code: Array, context: Array, real: Array | None = None) -> Array:
        """Each example's term of the bound, in nats. The bound is their mean.

        Args:
            code: Shape [batch, units].
            context: Shape [batch, width].
            real: Which examples are not padding, shape [batch].
        """
        for _ in range(2):
            code = nn.silu(nn.Dense(128)(code))
        code = nn.Dense(_CRITIC_FEATURES, kernel_init=nn.initializers.zeros)(code)
        context = nn.Dense(_CRITIC_FEATURES)(nn.silu(nn.Dense(64)(context)))
        others = jnp.arange(len(code))[:, None] != jnp.arange(min(len(code), _CONTRASTS))[None]
        if real is not None:
            others &= real[None, :_CONTRASTS]
        margins = code @ context[:_CONTRASTS].T - jnp.sum(code * context, axis=1, keepdims=True)
        rivals = jax.nn.logsumexp(jnp.where(others, margins, -1e9), axis=1)
        return jnp.log1p(others.sum(axis=1)) - jax.nn.softplus(rivals)


def opposed(code: Array, weight: float, progress: Array) -> Array:
    """A gradient reversal layer (Ganin and Lempitsky 2015), so one loss trains both players."""
    fixed = jax.lax.stop_gradient(code)
    return fixed + weight * jnp.minimum(progress / _ADVERSARY_RAMP, 1.0) * (fixed - code)


class Frame(NamedTuple):
    """The linear part of the split, which is fitted and not trained.

    Attributes:
        trend: Regression of x on the known codes, [context, width].
        basis: Principal directions of the residual, [width, components]. One that is magnified is
            longer than 1.
        unit: The scale of each component as the networks see it.
        variance: Total variance of x.
        gamma: The default weight of the rate.
        low, high: The range of each column of x, to which a rebuilt x is clipped.
        recovery: After auxiliary auto-encoding, two maps whose product takes x to a correction of
            the components. It lets in what is too faint to be among them.
    """

    trend: Tree
    basis: Tree
    unit: Tree
    variance: Tree
    gamma: Tree
    low: Tree
    high: Tree
    recovery: tuple[AnyArray, AnyArray] | None = None


def fit_frame(x: np.ndarray, context: np.ndarray, needed: np.ndarray | None = None) -> Frame:
    """Fits the frame to rows of x [n, width] and of the known codes [n, context].

    The directions `needed` [width, count] are magnified if they are too faint to be kept.
    """
    wide = context.astype(np.float64)
    trend = ridge(wide.T @ wide, wide.T @ x, 1e-3).astype(np.float32)
    basis, variances = pca.principal(x - context @ trend, constants.SPLIT_COMPONENTS)
    variance = max(float(x.var(axis=0, dtype=np.float64).sum()), 1e-12)
    budget = min(constants.SPLIT_NATS, constants.SPLIT_NATS_A_COLUMN * x.shape[1])
    level = max(water_level(variances, budget), 1e-5 * variance)
    if needed is not None and needed.size:
        magnified = _magnified(x - context @ trend, needed, _MAGNIFIED_SNR * level)
        basis, variances = magnified or (basis, variances)
    unit = np.sqrt(variances + level).astype(np.float32)
    gamma = np.float32(2 * level / variance)
    return Frame(trend, basis, unit, np.float32(variance), gamma, x.min(axis=0), x.max(axis=0))


def _magnified(x: np.ndarray, needed: np.ndarray, least: float) -> pca.Components | None:
    """Components that begin with each needed direction whose variance is under `least`, if any."""
    faint = needed[:, np.var(x @ needed, axis=0) < least * np.sum(needed**2, axis=0)]
    if not faint.size:
        return None
    faint = np.linalg.qr(faint).Q.astype(np.float32)
    own = np.maximum(np.var(x @ faint, axis=0), 1e-10 * least)
    basis, variances = pca.principal(x - x @ faint @ faint.T, constants.SPLIT_COMPONENTS)
    count, lengths = basis.shape[1], np.sqrt(np.maximum(least / own, 1.0))
    basis = np.hstack([faint * lengths, basis], dtype=np.float32)[:, :count]
    return pca.Components(basis, np.append(own * lengths**2, variances)[:count])


def water_level(variances: np.ndarray, nats: float) -> float:
    """The distortion D of each component when a Gaussian source is coded in so many nats.

    Reverse water-filling (Cover and Thomas 2006, Ch. 10) solves Σ max(0, ½ ln(variance / D)) =
    nats.
    """
    logs = np.log(np.maximum(np.sort(variances)[::-1], 1e-300))
    return float(np.exp(np.max((np.cumsum(logs) - 2 * nats) / np.arange(1, len(logs) + 1))))


class Terms(NamedTuple):
    """The terms of the loss, each divided by the default γ to keep the gradient's size steady.

    Attributes:
        lost: The share of x's variance that is lost, up to a constant.
        rate: The channel's penalty.
        leak: What the critic finds. Its gradient reaches the encoder reversed.
    """

    lost: Array
    rate: Array
    leak: Array

    def in_training(self) -> tuple[Array, Array]:
        """The distortion, and the term that γ multiplies, from the mean terms."""
        return self.lost, self.rate - self.leak

    def in_validation(self, gamma: Array, adversary: float) -> Array:
        """The validation loss that selects the weights, from the mean terms."""
        return self.lost + gamma * (self.rate + adversary * jnp.maximum(self.leak, 0))


class Autoencoder(nn.Module):
    """Encodes and decodes x given the known codes. Users' networks replace the projections."""

    channel: Channel
    shape: tuple[int, ...]
    network: nn.Module | None
    decoder: nn.Module | None
    adversary: float
    hidden: int

    def setup(self) -> None:
        width, hidden = math.prod(self.shape), (self.hidden, self.hidden)
        components = min(width, constants.SPLIT_COMPONENTS)
        outputs = components if self.decoder is None else DECODER_FEATURES
        self.inward = networks.Modulated(hidden, self.channel.inputs)
        self.outward = networks.Modulated(hidden, outputs)
        self.critic = Critic()
        self.prior = self.param("prior", nn.initializers.zeros, (self.channel.width,))

    def stats(self, frame: Frame, x: Array, context: Array, train: bool = False) -> Array:
        if self.network is None:
            features = _project(frame, x, context, frame.basis) / frame.unit[None]
            if frame.recovery is not None:
                features += _project(frame, x, context, frame.recovery[0]) @ frame.recovery[1]
        else:
            features = networks.call(self.network, x.reshape(len(x), *self.shape), train=train)
        return self.inward(features.reshape(len(x), -1), context)

    def rebuild(self, frame: Frame, code: Array, context: Array, train: bool = False) -> Array:
        outputs = self.outward(code, context)
        if self.decoder is None:
            lengths = jnp.maximum(jnp.sum(frame.basis**2, axis=0), 1.0)
            return context @ frame.trend + (outputs * (frame.unit / lengths)[None]) @ frame.basis.T
        x = networks.call(self.decoder, outputs, train=train)
        if x.size != len(code) * math.prod(self.shape):
            raise ValueError(
                f"The decoder gives examples of shape {x.shape[1:]}, but x has {self.shape}."
            )
        return x.reshape(len(code), -1)

    def __call__(
        self,
        frame: Frame,
        x: Array,
        context: Array,
        key: Array,
        progress: Array,
        train: bool,
        real: Array | None = None,
    ) -> tuple[Terms, Array]:
        """Each example's terms and code. `real` is false for padding."""
        stats = self.stats(frame, x, context, train)
        code = self.channel.sample(key, stats, progress)
        if self.decoder is None:
            error = self.outward(code, context) * frame.unit[None]
            error -= _project(frame, x, context, frame.basis)
        else:
            error = self.rebuild(frame, code, context, train) - x
        lost = jnp.sum(error**2, axis=-1) / frame.variance
        rate = self.channel.penalty(stats, self.prior)
        leak = jnp.zeros(len(x))
        if self.adversary:
            leak = self.critic(opposed(code, self.adversary, progress), context, real)
        return Terms(lost / frame.gamma, rate / frame.gamma, leak / frame.gamma), code


def _project(frame: Frame, x: Array, context: Array, onto: AnyArray) -> Array:
    return x @ onto - context @ (frame.trend @ onto)


class Side(NamedTuple):
    """The side information of one seed's auto-encoder. Each known code is [draws, n, ...]."""

    frame: Frame
    codes: tuple[AnyArray, ...]


class Splitting(struct.PyTreeNode):
    """The auto-encoder with its data. A run's frozen part is a `Side`."""

    model: Autoencoder = struct.field(pytree_node=False)
    widths: tuple[int, ...] = struct.field(pytree_node=False)
    context_widths: tuple[int, ...] = struct.field(pytree_node=False)
    conditional: bool = struct.field(pytree_node=False)
    x: tuple[AnyArray, ...]
    stream: Tree = 0
    validation: Tree = None

    def context(self, side: Side, rows: Array, draw: Array | int = 0) -> Array:
        codes = [code[draw % len(code), rows] for code in side.codes]
        context = join(self.context_widths, codes, slice(None))
        return context if self.conditional else jnp.zeros_like(context)

    def _batch(self, side: Side, rows: Array, draw: Array | int = 0) -> tuple[Frame, Array, Array]:
        return side.frame, join(self.widths, self.x, rows), self.context(side, rows, draw)

    def initial(self, run: Run) -> Tree:
        key = runs.key(run.seed, self.stream)
        batch = self._batch(run.frozen, self.validation[:1])
        return networks.initialise(self.model, key, *batch, key, 0.0, False)

    def terms(
        self,
        params: Tree,
        side: Side,
        key: Array,
        rows: Array,
        progress: Array | float,
        train: bool,
        real: Array | None = None,
    ) -> Tree:
        batch = self._batch(side, rows, jax.random.key_data(key)[0] if train else 0)
        return self.model.apply(
            {"params": params}, *batch, key, progress, train, real, rngs={"dropout": key}
        )

    def loss(
        self, params: Tree, run: Run, key: Array, rows: Array, progress: Array
    ) -> tuple[Array, Array]:
        terms, _ = self.terms(params, run.frozen, key, rows, progress, True)
        return Terms(*map(jnp.mean, terms)).in_training()

    def validate(self, params: Tree, run: Run) -> Array:
        key = runs.key(run.seed, self.stream)
        terms, _ = self.terms(params, run.frozen, key, self.validation, 1.0, False)
        return Terms(*map(jnp.mean, terms)).in_validation(run.gamma, self.model.adversary)

    def stats(self, run: tuple[Tree, Side], rows: Array) -> Tree:
        params, side = run
        return self.model.apply({"params": params}, *self._batch(side, rows), method="stats")

    def encode(self, run: tuple[Tree, Side, Array], rows: Array) -> Array:
        params, side, seed = run
        stats = self.stats((params, side), rows)
        return jax.vmap(self.model.channel.emit)(runs.row_keys(seed, self.stream, rows), stats)

    def decode(self, run: tuple[Tree, Side, Array], rows: Array) -> Tree:
        params, side, code = run
        context = self.context(side, rows)
        x: Tree = self.model.apply(
            {"params": params}, side.frame, code[rows], context, method="rebuild"
        )
        return jnp.clip(x, side.frame.low[None], side.frame.high[None])
