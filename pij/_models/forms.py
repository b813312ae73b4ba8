"""A layer's output as one short vector for each row, and a change of that vector as an output."""

import dataclasses
import math

import numpy as np

SUMMARY_VALUES = 4096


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
