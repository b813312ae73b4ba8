"""Changing one layer of a model: gradients for a change, and a copy of the model that keeps it."""

import abc
import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:  # It would bring pandas into `import pij`.
    from pij._models.rows import Rows

# From a layer's output [rows, ..., channels] and some arrays to what is added to that output. It
# uses only the operators that PyTorch and JAX share.
Change = Callable[..., Any]
# From a gradient for the model's outputs to one for each of a change's arrays.
Pullback = Callable[[np.ndarray], list[np.ndarray]]


class Place(NamedTuple):
    """A layer's main output: its place among the arrays of floats, and two of its axes."""

    layer: str
    array: int
    rows: int
    channels: int


def low_rank(values: Any, reader: Any, writer: Any, offset: Any) -> Any:
    return values @ reader @ writer + offset


@dataclasses.dataclass(frozen=True, eq=False)
class LayerEdit:
    """A layer's output h becomes h + h @ reader @ writer + offset, at each token or pixel.

    Attributes:
        reader: [channels, rank].
        writer: [rank, channels].
        offset: [channels].
    """

    place: Place
    reader: np.ndarray
    writer: np.ndarray
    offset: np.ndarray

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.reader, self.writer, self.offset

    def reduced(self) -> "LayerEdit":
        """The same edit, with no more rank than the layer has channels."""
        if len(self.writer) <= (width := len(self.reader)):
            return self
        whole = self.reader @ self.writer
        return LayerEdit(self.place, whole, np.eye(width, dtype=whole.dtype), self.offset)

    def fold(self, weights: np.ndarray, axis: int, shifted: bool = False) -> np.ndarray:
        """The weights, with their outputs along `axis`, of a linear layer that includes the edit.

        A bias is `shifted` by the offset too.
        """
        last = np.moveaxis(weights, axis, -1).astype(np.float64)
        new = last + low_rank(last, self.reader, self.writer, self.offset * shifted)
        return np.moveaxis(new, -1, axis).astype(weights.dtype)


class Editable(abc.ABC):
    """What PyTorch's and Flax's models offer beside `Model`. Its layers must have been traced."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def place(self, layer: str) -> Place:
        traced = self.model.traced[layer]
        array, rows = traced.main
        return Place(layer, array, rows, self._channel_axis(layer, len(traced.shape)))

    def _channel_axis(self, layer: str, axes: int) -> int:
        return self.model.channel_axis(axes)

    def recording(
        self, x: "Rows", rows: np.ndarray, layers: Sequence[str]
    ) -> contextlib.AbstractContextManager[Any]:
        """A block that runs those rows once. It gives what lets `run` start from any of the layers.

        That has `nbytes`, or is None if nothing can be skipped.
        """
        return contextlib.nullcontext()

    @abc.abstractmethod
    def run(
        self,
        x: "Rows",
        rows: np.ndarray,
        place: Place,
        change: Change,
        arrays: Sequence[np.ndarray],
        recording: Any = None,
        differentiates: bool = True,
    ) -> tuple[np.ndarray, Pullback]:
        """The outputs of one batch under a change, and the way back to its arrays."""

    @abc.abstractmethod
    def has_weights(self, layer: str) -> bool:
        """Whether it holds a matrix or a kernel, and is no mere activation or normalisation."""

    @abc.abstractmethod
    def folds(self, layer: str) -> bool:
        """Whether the layer is linear in weights of its own, which can then include an edit."""

    @abc.abstractmethod
    def takes_offset(self, layer: str) -> bool:
        """False for a layer that `folds` and has no bias."""

    @abc.abstractmethod
    def edited(self, edit: LayerEdit | None, folded: bool) -> Any:
        """A copy of the user's model, of its own kind, with the edit `folded` in or attached."""

    @abc.abstractmethod
    def _weights(self) -> Iterable[np.ndarray]: ...

    def size(self) -> int:
        """The count of its weights."""
        return sum(array.size for array in self._weights())

    def digest(self) -> str:
        """The same for two models with the same weights."""
        total = hashlib.sha256()
        for array in self._weights():
            total.update(np.ascontiguousarray(array, "<f4").tobytes())
        return total.hexdigest()
