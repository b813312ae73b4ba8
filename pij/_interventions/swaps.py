"""Swaps: ways to give a layer another value of one concept, fitted to labels and not to outputs.

Each models an activation as h = m(c) + e, with m the regression on the concepts c. It moves m(c) to
m(c') and keeps the residual e, which it assumes that the concept does not affect.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from pij._interventions.matching import Change, importance
from pij._interventions.study import Study
from pij._models.model import INPUT
from pij._models.passes import Form, real_tokens
from pij._models.rows import numbers
from pij._stats.linear import ridge

REFITS = 8
_FEW_VALUES = 32
_OWN_WEIGHT = 3.0  # In the likeness of labels, where the weightiest other concept has 1.
_MOST_CHANNELS = 4
_LEAST_SIDE = 7
_FLAT = 1e-5  # A variance under this share of the largest is taken for none.
_ROWS_IN_MEDIAN = 200
_SHARPNESS = 3  # The power of a token's reading that is its share of a change.
_LIKE_ROWS, _LIKE_TOKENS = 12, 3


@dataclasses.dataclass(frozen=True, eq=False)
class MeanShift:
    """Difference-of-means steering, adjusted for the other concepts: h' = h + m(c') - m(c).

    Attributes:
        grids: The place and the values of each column of the input that has few. It moves to the
            nearest of them, since the model may take it for a category.
    """

    name: ClassVar[str] = "shift"
    form: Form
    means: np.ndarray
    grids: tuple[tuple[int, np.ndarray], ...] = ()

    def __call__(self, values: np.ndarray, mask: np.ndarray | None, change: Change) -> np.ndarray:
        moved = self.form.moved(values, (change.after - change.before) @ self.means)
        return self.on_grids(values, moved)

    def on_grids(self, values: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """A cell that is empty, or has a value that was never seen, stays as it was."""
        for column, grid in self.grids:
            nearest = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, moved[:, column])]
            seen = np.isin(values[:, column].astype(np.float32), grid.astype(np.float32))
            moved[:, column] = np.where(seen, nearest, values[:, column])
        return moved


@dataclasses.dataclass(frozen=True, eq=False)
class ColourTransfer:
    """Colour transfer (Reinhard et al. 2001), for a concept that acts alike on every pixel.

    A pixel p goes from value s to t as μ_t + Σ_t^½ R Σ_s^-½ (p - μ_s), with the channels' medians μ
    and covariances Σ. The rotation R aligns the two mean images.

    Attributes:
        first: Whether the channels come before the pixels.
        centres: [values, channels].
        maps: [values before, values after, channels after, channels before].
    """

    name: ClassVar[str] = "tint"
    first: bool
    centres: np.ndarray
    maps: np.ndarray

    def __call__(self, values: np.ndarray, mask: np.ndarray | None, change: Change) -> np.ndarray:
        source, target = change.source.astype(int), change.target.astype(int)
        pixels = _pixels(values, self.centres.shape[1], self.first)
        moved = self.maps[source, target] @ (pixels - self.centres[source, :, None])
        moved += self.centres[target, :, None]
        return (moved if self.first else moved.swapaxes(1, 2)).reshape(values.shape)


def _pixels(values: np.ndarray, channels: int, first: bool) -> np.ndarray:
    """The images as [rows, channels, pixels]."""
    if first:
        return values.reshape(len(values), channels, -1)
    return values.reshape(len(values), -1, channels).swapaxes(1, 2)


@dataclasses.dataclass(frozen=True, eq=False)
class TokenShift:
    """Token-weighted steering: a mean shift, through the tokens furthest on the old side."""

    name: ClassVar[str] = "focus"
    means: np.ndarray

    def __call__(self, values: np.ndarray, mask: np.ndarray | None, change: Change) -> np.ndarray:
        step = (change.after - change.before) @ self.means
        middle = (change.after + change.before) @ self.means / 2
        depth = (middle * step).sum(axis=1, keepdims=True) - (values @ step[..., None])[..., 0]
        real = real_tokens(values, mask)
        depth = np.maximum(depth, 0) * real
        weights = ((depth / (depth.max(axis=1, keepdims=True) + 1e-30)) ** _SHARPNESS + 1e-6) * real
        weights /= weights.mean(axis=1, keepdims=True, where=real)
        return values + weights[..., None] * step[:, None]


@dataclasses.dataclass(frozen=True, eq=False)
class TokenMatch:
    """Moves a token by its nearest neighbours under the new labels, less those under the old.

    Attributes:
        focus: Says what to look for among the rows with the new labels.
        tokens: Of some fitting rows, [tokens, width]. Even rows stand for the old labels, and odd
            ones for the new.
        starts: Of each of those rows, and the end.
        labels: Their columns of the design, [rows, columns].
        scales: How much each column counts in the likeness of labels.
    """

    name: ClassVar[str] = "match"
    focus: TokenShift
    tokens: np.ndarray
    starts: np.ndarray
    labels: np.ndarray
    scales: np.ndarray

    def __call__(self, values: np.ndarray, mask: np.ndarray | None, change: Change) -> np.ndarray:
        changed = change.source != change.target
        return self._toward(values, mask, self.focus(values, mask, change), change, changed)

    def placebo(self, values: np.ndarray, mask: np.ndarray | None, change: Change) -> np.ndarray:
        """A match to the same labels, which shows the noise of the method."""
        same = change._replace(after=change.before)
        return self._toward(values, mask, values, same, np.ones(len(values), bool))

    def _toward(
        self, values: np.ndarray, mask: Any, sought: np.ndarray, change: Change, rows: np.ndarray
    ) -> np.ndarray:
        moved = values.copy()
        for row, real in enumerate(real_tokens(values, mask)):
            if rows[row]:
                new = self._like(sought[row, real], change.after[row], 1)
                moved[row, real] += new - self._like(values[row, real], change.before[row], 0)
        return moved

    def _like(self, tokens: np.ndarray, labels: np.ndarray, half: int) -> np.ndarray:
        apart = (self.labels[half::2] - labels[None, : len(self.scales)]) * self.scales[None]
        rows = half + 2 * np.argsort(np.square(apart).sum(axis=1), kind="stable")[:_LIKE_ROWS]
        bank = np.vstack([self.tokens[self.starts[row] : self.starts[row + 1]] for row in rows])
        count = min(_LIKE_TOKENS, len(bank))
        distances = np.einsum("td,td->t", bank, bank)[None] / 2 - tokens @ bank.T
        return bank[np.argpartition(distances, count - 1, axis=1)[:, :count]].mean(axis=1)


Swap = MeanShift | ColourTransfer | TokenShift | TokenMatch


class SwapFitter:
    """Fits a layer's swaps, and refits each under Bayesian bootstrap weights (Rubin 1981)."""

    def __init__(self, study: Study, layer: str, rng: np.random.Generator) -> None:
        self._study, self._layer, fitting = study, layer, study.fitting
        drawn = rng.exponential(size=(REFITS, study.groups.max() + 1))
        self._weights = list(drawn[:, study.groups[fitting]])
        kept = study.means(layer)[1][fitting]
        matrix, summary = study.matrix[fitting][kept], study.summaries[layer][fitting][kept]
        self._means = study.design.fit(matrix, summary, [own[kept] for own in self._weights])

    def candidates(self, place: int) -> Iterator[list[Swap]]:
        """Each kind of swap with its refits, in the order in which to try them."""
        study, form = self._study, self._study.layers.forms[self._layer]
        if not form.tokens:
            if self._layer == INPUT:
                yield from _colour_transfers(study, place, form, self._weights)
            yield [MeanShift(form, means, self._grids) for means in self._means]
            return
        shifts = [TokenShift(means) for means in self._means]
        yield [*shifts]
        weights = importance(study)
        weights[place] = _OWN_WEIGHT
        scales = np.concatenate([[0.0], np.repeat(weights, [c.width for c in study.concepts])])
        bank = study.banks[self._layer]
        labels = study.matrix[bank.rows, : len(scales)]
        yield [TokenMatch(shift, bank.tokens, bank.starts, labels, scales) for shift in shifts]
        yield [MeanShift(form, means) for means in self._means]

    @functools.cached_property
    def _grids(self) -> tuple[tuple[int, np.ndarray], ...]:
        study = self._study
        shape = study.layers.forms[self._layer].shape
        if self._layer != INPUT or len(shape) > 1 or study.passes.model.options.image:
            return ()
        values = numbers(study.passes.x.take(study.rows[~study.test]))
        columns = () if values is None or values.ndim != 2 else values.T
        each = [np.unique(column[~np.isnan(column)]) for column in columns]
        return tuple((i, grid) for i, grid in enumerate(each) if 0 < len(grid) <= _FEW_VALUES)


def _image_layouts(shape: tuple[int, ...], image: tuple[int, ...] | None) -> list[tuple[int, bool]]:
    """Each count of channels that a row may have, and whether they are first."""
    if len(shape) == 2:
        return [(1, True)] if min(shape) >= _LEAST_SIDE else []
    if len(shape) == 3:
        channels = min(shape[0], shape[-1])
        return [(channels, channels == shape[0])] if channels <= _MOST_CHANNELS else []
    return [] if image is None else [(image[2], False), (image[2], True)][: image[2]]


def _colour_transfers(
    study: Study, place: int, form: Form, weights: Sequence[np.ndarray]
) -> Iterator[list[Swap]]:
    concept, known = study.concepts[place], ~np.isnan(study.values[study.fitting, place])
    rows = np.flatnonzero(study.fitting)[known]
    codes = study.values[rows, place].astype(int)
    if concept.labels is None or len(np.unique(codes)) < concept.width:
        return
    others = [block[rows] for i, block in enumerate(study.blocks) if i != place]
    for channels, first in _image_layouts(form.shape, study.passes.model.options.image):
        pixels = _pixels(study.summaries[INPUT][rows], channels, first)
        each = [pixels[codes == code][:_ROWS_IN_MEDIAN] for code in range(concept.width)]
        centres = np.stack([np.median(some, axis=(0, 2)) for some in each])
        pixels = pixels - centres[codes, :, None]
        moments, sums = pixels @ pixels.swapaxes(1, 2), pixels.reshape(len(rows), -1)
        every = [np.ones(len(known)), *weights]
        maps = [_channel_maps(moments, sums, codes, others, weight[known]) for weight in every]
        yield [ColourTransfer(first, centres, one) for one in maps]


def _channel_maps(
    moments: np.ndarray,
    pixels: np.ndarray,
    codes: np.ndarray,
    others: list[np.ndarray],
    weights: np.ndarray,
) -> np.ndarray:
    """The `maps` of a colour transfer, from rows' moments [rows, channels, channels] and pixels."""
    own = np.eye(codes.max() + 1)[codes]
    shares = (own * weights[:, None]).T.astype(np.float32)
    covariances = np.tensordot(shares, moments, 1).astype(float)
    sizes = np.trace(moments, axis1=1, axis2=2)
    # The other concepts change how much is in a picture, and that is not this one's doing.
    design = np.hstack([own, *(block - block.mean(axis=0) for block in others)])
    weighted = design.T * weights
    logs = np.log(sizes + 1e-3 * sizes.mean() + 1e-30)
    levels = ridge(weighted @ design, weighted @ (logs - logs.mean()), 1e-6)[: own.shape[1]]
    traces = np.trace(covariances, axis1=1, axis2=2) + 1e-30
    variances, axes = np.linalg.eigh(covariances * (np.exp(levels) / traces)[:, None, None])
    real = variances > _FLAT * variances[:, -1:]
    deviations = np.sqrt(np.where(real, variances, 1))
    root = (axes * (real * deviations)[:, None]) @ axes.swapaxes(1, 2)
    whiten = (axes * (real / deviations)[:, None]) @ axes.swapaxes(1, 2)
    # Covariances leave a rotation open, as from red to green. The mean pictures settle it.
    pictures = whiten @ (shares @ pixels).reshape(len(shares), moments.shape[1], -1)
    pull = _unit(np.einsum("tcp,sdp->stcd", pictures, pictures))
    left, _, right = np.linalg.svd(pull + 0.1 * _unit(root[None] @ root[:, None]))
    return (root[None] @ left @ right @ whiten[:, None]).astype(np.float32)


def _unit(matrices: np.ndarray) -> np.ndarray:
    return matrices / (np.linalg.norm(matrices, axis=(-2, -1), keepdims=True) + 1e-9)
