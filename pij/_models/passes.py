"""Runs of the model over some rows, a batch at a time, with each layer's output summarised."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pij._models.model import Hooks, Model, Visitor
from pij._models.outputs import Head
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
        return _finite(self.means(values, mask))

    def means(self, values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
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
        head: What makes answers of its outputs. Without one they stay raw.
    """

    model: Model
    x: Rows
    bar: Any
    head: Head | None = None

    def on(self, x: Rows) -> "Passes":
        return dataclasses.replace(self, x=x)

    def say(self, doing: str) -> None:
        self.bar.set_description_str(doing)

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return self.x.batches(rows, self.model.options.batch)

    def raw(
        self,
        rows: np.ndarray,
        visitors: Mapping[str, Visitor] | None = None,
        hooks: Hooks | None = None,
    ) -> np.ndarray:
        self.bar.update(len(rows))
        return self.model.raw(self.x, rows, visitors, hooks)

    def once(
        self,
        rows: np.ndarray,
        visitors: Mapping[str, Visitor] | None = None,
        hooks: Hooks | None = None,
    ) -> np.ndarray:
        """The answers for one batch."""
        raw = self.raw(rows, visitors, hooks)
        return raw if self.head is None else self.head.answers(raw)

    def answers(self, rows: np.ndarray, visitors: Visitors = lambda _: {}) -> np.ndarray:
        batches = list(self.batches(rows))
        every = np.concatenate([self.once(rows[places], visitors(places)) for places in batches])
        return every[np.argsort(np.concatenate(batches))]

    def capture(
        self, rows: np.ndarray, layers: Sequence[str]
    ) -> tuple[dict[str, np.ndarray], np.ndarray | None, np.ndarray]:
        """Those layers' main outputs for one batch, its mask, and its answers."""
        outputs: dict[str, np.ndarray] = {}
        masks: list[np.ndarray | None] = [None]

        def keep(name: str, values: np.ndarray, mask: np.ndarray | None) -> None:
            outputs[name] = values.copy()
            masks.append(mask)

        answers = self.once(rows, {name: partial(keep, name) for name in layers})
        return outputs, masks[-1], answers

    def taken(self, rows: np.ndarray, layer: str) -> Hooks:
        """A hook that gives a layer, in another batch, all that it returns for these rows."""
        kept: list[np.ndarray] = []
        self.raw(rows, hooks={layer: lambda arrays: kept.extend(one.copy() for one in arrays)})

        def replace(arrays: list[np.ndarray]) -> list[np.ndarray]:
            if [one.shape for one in arrays] != [one.shape for one in kept]:
                raise ValueError(
                    f"The layer '{layer}' has other shapes for a row than for its edit, so it "
                    "cannot be patched. Choose another, or pass mask= if the rows differ in length."
                )
            return kept

        return {layer: replace}

    def summaries(
        self,
        rows: np.ndarray,
        forms: Mapping[str, Form],
        asked: Collection[str] = (),
        also: Mapping[str, Callable[..., None]] | None = None,
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The answers and each layer's pooled output.

        NaN is an error in a layer that was `asked` for. `also` is called with each whole output.
        """
        kept = {name: np.empty((len(rows), form.width), np.float32) for name, form in forms.items()}

        def keep(name: str, places: np.ndarray, values: np.ndarray, mask: Any) -> None:
            if not forms[name].fits(values):
                raise ValueError(
                    f"The output of layer '{name}' changes its shape between batches, and is not "
                    "[rows, tokens, width]. Choose another layer."
                )
            means = forms[name].means(values, mask)
            if name in asked and (broken := np.isnan(means).any(axis=1)).any():
                row = rows[places][broken][0]
                raise ValueError(f"The layer '{name}' gives NaN for row {row:,}.")
            kept[name][places] = _finite(means)
            if also and name in also:
                also[name](places, values, mask)

        return self.answers(
            rows, lambda at: {name: partial(keep, name, at) for name in forms}
        ), kept


def _finite(values: np.ndarray) -> np.ndarray:
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)
