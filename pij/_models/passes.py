"""Runs of the model over some rows, a batch at a time, with each layer's output summarised."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pij._models.model import Model, Visitor
from pij._models.rows import Rows

SUMMARY_VALUES = 4096
Visitors = Callable[[np.ndarray], Mapping[str, Visitor]]  # For a batch's places among the rows.


@dataclasses.dataclass(frozen=True)
class Form:
    """The shape of a layer's output.

    Attributes:
        shape: The shape of one row, or of one token in a sequence.
        tokens: Whether it is a sequence, which is summarised by the mean of its real tokens.
        blocks: Along each axis, how many neighbours are averaged in the summary of any other.
    """

    shape: tuple[int, ...]
    tokens: bool
    blocks: tuple[int, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], mask: np.ndarray | None, channel_axis: int) -> "Form":
        """Describe a batch of that shape, whose channels are on axis 1 or -1, or 0 if it has none.

        With no mask, [rows, a, b] is a sequence only if it is too large to keep whole.
        """
        if len(shape) == 3:
            large = mask is None and math.prod(shape[1:]) > SUMMARY_VALUES and channel_axis == -1
            if large or (mask is not None and mask.shape == shape[:2]):
                return cls(shape[2:], True, (1,))
        row = shape[1:] or (1,)
        channels = None if not channel_axis and len(row) > 1 else 0 if channel_axis == 1 else -1
        for block in range(1, max(row) + 1):
            blocks = [block] * len(row)
            if channels is not None:
                blocks[channels] = 1
            form = cls(row, False, tuple(blocks))
            if form.width <= SUMMARY_VALUES or len(row) == 1:
                break
        return form

    @property
    def pooled(self) -> tuple[int, ...]:
        """The shape of a summary, before it is flattened."""
        return tuple(-(-size // block) for size, block in zip(self.shape, self.blocks, strict=True))

    @property
    def width(self) -> int:
        return math.prod(self.pooled)

    def fits(self, values: np.ndarray) -> bool:
        return (values.shape[1 + self.tokens :] or (1,)) == self.shape

    def summarise(self, values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """Mean-pool to [rows, width]. An empty cell counts as 0, or NaN would spoil a fit."""
        means = self._means(values, mask)
        return means if np.isfinite(means).all() else np.nan_to_num(means, posinf=0, neginf=0)

    def _means(self, values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if self.tokens:
            real = real_tokens(values, mask)
            return values.mean(axis=1, where=real[..., None], dtype=np.float32)
        for axis, block in enumerate(self.blocks, 1):
            if block > 1:
                starts = np.arange(0, values.shape[axis], block)
                sizes = np.diff(starts, append=values.shape[axis]).astype(np.float32)
                sums = np.add.reduceat(values, starts, axis)
                values = sums / sizes.reshape(-1, *[1] * (values.ndim - axis - 1))
        return values.reshape(len(values), -1).astype(np.float32)

    def moved(self, values: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The values whose summary is greater by `change`."""
        if self.tokens:
            return values + change[:, None]
        change = change.reshape(-1, *self.pooled)
        for axis, (size, block) in enumerate(zip(self.shape, self.blocks, strict=True), 1):
            if block > 1:
                change = change.take(np.arange(size) // block, axis)
        return values + change.reshape(values.shape)


def real_tokens(values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    return np.ones(values.shape[:2], bool) if mask is None else mask


@dataclasses.dataclass(frozen=True)
class Passes:
    """A model and its inputs.

    Attributes:
        bar: A progress bar, which counts the rows that go through the model.
    """

    model: Model
    x: Rows
    bar: Any

    def on(self, x: Rows) -> "Passes":
        return dataclasses.replace(self, x=x)

    def say(self, doing: str) -> None:
        self.bar.set_description_str(doing)

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return self.x.batches(rows, self.model.options.batch)

    def once(self, rows: np.ndarray, visitors: Mapping[str, Visitor]) -> np.ndarray:
        self.bar.update(len(rows))
        return self.model.logits(self.x, rows, visitors)

    def logits(self, rows: np.ndarray, visitors: Visitors = lambda _: {}) -> np.ndarray:
        batches = list(self.batches(rows))
        logits = np.concatenate([self.once(rows[places], visitors(places)) for places in batches])
        return logits[np.argsort(np.concatenate(batches))]

    def capture(
        self, rows: np.ndarray, layers: Sequence[str]
    ) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
        """Those layers' outputs for one batch, and its mask."""
        outputs: dict[str, np.ndarray] = {}

        def keep(name: str, values: np.ndarray, _: np.ndarray | None) -> None:
            outputs[name] = values.copy()

        self.once(rows, {name: partial(keep, name) for name in layers})
        return outputs, self.x.batch(rows)[1]

    def summaries(
        self,
        rows: np.ndarray,
        forms: Mapping[str, Form],
        also: Mapping[str, Callable[..., None]] | None = None,
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The logits and each layer's pooled output. `also` is called with each whole output."""
        kept = {name: np.empty((len(rows), form.width), np.float32) for name, form in forms.items()}

        def keep(name: str, places: np.ndarray, values: np.ndarray, mask: Any) -> None:
            if not forms[name].fits(values):
                raise ValueError(
                    f"The output of layer '{name}' changes its shape between batches, and is not "
                    "[rows, tokens, width]. Choose another layer."
                )
            kept[name][places] = forms[name].summarise(values, mask)
            if also and name in also:
                also[name](places, values, mask)

        return self.logits(rows, lambda at: {name: partial(keep, name, at) for name in forms}), kept
