"""What every kind of model offers: logits for a batch, with some layers read or replaced."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pij._inputs import containers
from pij._models.rows import Rows, numbers, with_numbers

INPUT = ""  # The input, where it counts as a layer. No module has this name.
OUTPUTS = ("auto", "logits", "probabilities")
UNREAD = "unread"  # Outputs of any kind, for a caller that wants only a layer. They come as zeros.
MAX_CLASSES = 2000
_LEAST_PROBABILITY = 1e-9  # A tree gives exact zeros, which have no logarithm.

# Given a layer's output and the mask of real tokens, it returns another output, or None to keep it.
Visitor = Callable[[np.ndarray, np.ndarray | None], np.ndarray | None]
Hook = Callable[[np.ndarray | None], np.ndarray | None]  # It gets None for what is no array.


@dataclasses.dataclass(frozen=True)
class Options:
    """How to call a model and read its output, as `pij.intervene` describes."""

    outputs: str = "auto"
    next_tokens: tuple[str | int, ...] | None = None
    batch: int | None = None


class Model(abc.ABC):
    """A user's model, which is never changed.

    Attributes:
        classes: Their names, if the model has any.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self._chosen: list[Any] = list(options.next_tokens or ())
        self.classes = [*map(str, self._chosen)] or None
        self._containers: set[str] = set()  # Layers that only hold others, as a Sequential does.

    @abc.abstractmethod
    def _call(self, batch: Any, mask: np.ndarray | None, hooks: Mapping[str, Hook]) -> Any:
        """The model's own output, with each hook called on its layer's."""

    def layers(self, batch: Any) -> list[str]:
        """The name of every layer."""
        return []

    def blocks(self, batch: Any) -> list[str]:
        """The layers that "all" stands for."""
        return _outermost([name for name in self.layers(batch) if name not in self._containers])

    def channel_axis(self, axes: int) -> int:
        """The axis of the channels, 1 or -1, in a layer's output that has so many axes."""
        return -1

    def sharing_cores(self) -> contextlib.AbstractContextManager[Any]:
        """A block in which calls of the model alternate with NumPy's work."""
        return contextlib.nullcontext()

    def rows(self, x: Any, mask: Any = None) -> Rows:
        return Rows(x, mask)

    def trace(self, x: Rows, rows: np.ndarray, layers: Iterable[str]) -> list[tuple[str, Any]]:
        """Each call of those layers in turn, with the shape of its output if that is of floats."""
        calls: list[tuple[str, Any]] = []

        def note(name: str, values: np.ndarray | None) -> None:
            calls.append((name, None if values is None else values.shape))

        self._call(*x.batch(rows), {name: functools.partial(note, name) for name in layers})
        return calls

    def logits(
        self, x: Rows, rows: np.ndarray, visitors: Mapping[str, Visitor] | None = None
    ) -> np.ndarray:
        """The logits of one batch, shape [rows, classes]."""
        return self._as_logits(self.raw(x, rows, visitors))

    def raw(
        self, x: Rows, rows: np.ndarray, visitors: Mapping[str, Visitor] | None = None
    ) -> np.ndarray:
        """The outputs of one batch as the model gives them, shape [rows, outputs]."""
        (batch, mask), visitors = x.batch(rows), dict(visitors or {})
        if INPUT in visitors and (values := numbers(batch)) is not None:
            moved = visitors.pop(INPUT)(values, mask)
            batch = batch if moved is None else with_numbers(batch, moved)
        hooks = {name: functools.partial(_visit, visit, mask) for name, visit in visitors.items()}
        output = self._call(batch, mask, hooks)
        if self.options.outputs == UNREAD:
            return np.zeros((len(rows), 1))
        if containers.is_mapping(output) and "logits" not in output:
            raise ValueError(
                f"The model gives {', '.join(map(str, output))} and no logits. Use one with a head "
                "for classes."
            )
        output = output["logits"] if containers.is_mapping(output) else output
        output = output[0] if isinstance(output, tuple) else output
        return self._matrix(containers.to_numpy("the model's output", output), rows, mask)

    def _matrix(self, output: np.ndarray, rows: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if output.dtype.kind != "f":
            raise ValueError(
                f"The model gives values of type {output.dtype}, which look like decisions. It "
                "must give logits: a score for each class."
            )
        if self._chosen:
            output = self._of_chosen_tokens(output, mask)
        if len(output) != len(rows) or output.ndim > 2:
            raise ValueError(
                f"For {len(rows)} rows the model gives the shape {list(output.shape)}, and not "
                "[rows, classes]. For a language model, name the tokens to compare in next_tokens."
            )
        output = output.reshape(len(rows), -1).astype(np.float64)
        if output.shape[1] > MAX_CLASSES:
            raise ValueError(
                f"The model has {output.shape[1]:,} classes; the limit is {MAX_CLASSES:,}. For a "
                "language model, name the tokens to compare in next_tokens."
            )
        broken = np.isnan(output).any(axis=1) | ~np.isfinite(output.max(axis=1))
        if broken.any():
            row = rows[broken][0]
            raise ValueError(f"The model's output for row {row:,} is not a finite number.")
        return output

    def _of_chosen_tokens(self, output: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if not all(isinstance(t, int) and 0 <= t < output.shape[-1] for t in self._chosen):
            raise ValueError(
                f"next_tokens must be numbers under {output.shape[-1]:,}, or texts if there is a "
                f"tokenizer, not {self._chosen}."
            )
        output = output[..., self._chosen]
        if output.ndim == 3:
            padded = mask is not None and mask.shape == output.shape[:2]
            output = output[np.arange(len(output)), last_real(mask) if padded else -1]
        return output

    def _as_logits(self, output: np.ndarray) -> np.ndarray:
        single = output.shape[1] == 1
        if self.options.outputs == "probabilities":
            output = np.hstack([1 - output, output]) if single else output
            return np.log(np.maximum(output, _LEAST_PROBABILITY))
        output = np.hstack([np.zeros_like(output), output]) if single else output
        floor = output.max(axis=1, keepdims=True) + np.log(_LEAST_PROBABILITY)
        return np.where(np.isneginf(output), floor, output)

    def check(self, x: Rows, rows: np.ndarray) -> None:
        """Refuses outputs of another kind than was said, and rows that are not independent."""
        parts = [rows[places] for places in x.batches(rows, self.options.batch)]
        outputs = [self.raw(x, part) for part in parts]
        every = np.concatenate(outputs)
        within = every.min() >= 0 and every.max() <= 1 + 1e-4
        sums = every.shape[1] == 1 or self._chosen or np.allclose(every.sum(axis=1), 1, atol=0.02)
        if within and sums and self.options.outputs == "auto":
            raise ValueError(
                "The model gives what look like probabilities, where logits are expected. Pass "
                'outputs="probabilities", or outputs="logits" if they are logits after all.'
            )
        if not (within and sums) and self.options.outputs == "probabilities":
            raise ValueError(
                'outputs="probabilities" was passed, but the model\'s are not from 0 to 1 with a '
                "sum of 1."
            )
        half = len(parts[0]) // 2 + 1
        check_alone(self.raw(x, parts[0][:half]), outputs[0][:half], every)


def check_alone(again: np.ndarray, before: np.ndarray, every: np.ndarray) -> None:
    """Refuses outputs that changed with their batch. `every` output together sets the scale."""
    real = np.isfinite(before)
    # The margin is for rounding, in models of 16 bits too.
    if np.abs(again[real] - before[real]).max() > 0.05 * every[np.isfinite(every)].std() + 1e-4:
        raise ValueError(
            "The model gives other outputs for the same rows in another batch. Put it in "
            "evaluation mode, so that it has no dropout and uses no statistics of the batch."
        )


def _visit(visitor: Visitor, mask: np.ndarray | None, values: Any) -> np.ndarray | None:
    return visitor(values, mask)


def last_real(mask: Any) -> np.ndarray:
    """The place of each row's last real token."""
    return mask.shape[1] - 1 - mask[:, ::-1].argmax(axis=1)


def _outermost(names: Sequence[str]) -> list[str]:
    """The layers that lie within no other. If there is only one, those directly within it."""
    every = {*names}

    def within(name: str) -> bool:
        return any(name[:i] in every for i, letter in enumerate(name) if letter == ".")

    outer = [name for name in names if not within(name)]
    if len(outer) == 1 and len(names) > 1:
        return _outermost([name for name in names if name != outer[0]])
    return outer
