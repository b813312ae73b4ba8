"""What every kind of model offers: its output for a batch, with some layers read or replaced."""

import abc
import collections
import contextlib
import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pij._inputs import containers
from pij._models import streams
from pij._models.options import LABELS, NUMBERS, PROBABILITIES, UNREAD, Options
from pij._models.outputs import CLASSES, Declared
from pij._models.parts import Part
from pij._models.rows import Rows, numbers, with_numbers

INPUT = ""  # The input, where it counts as a layer. No module has this name.
MAX_CLASSES = 2000
_FEW_OUTPUTS = 100  # More are kept in single precision, to save memory.

# Given a layer's main output and the mask of real tokens, it returns another, or None to keep it.
Visitor = Callable[[np.ndarray, np.ndarray | None], np.ndarray | None]
# Given every array of floats that a layer returns, it gives others. None keeps one, or all.
Hook = Callable[[list[np.ndarray]], Sequence[np.ndarray | None] | None]
Hooks = Mapping[str, Hook]


class Traced(NamedTuple):
    """What a layer returns. Its main output is the first array with an axis of rows.

    Attributes:
        calls: In one run of the model.
        arrays: How many arrays of floats it returns.
        main: The place of that array among them, and that axis. None if there is none.
        shape: Of that array, with the rows first.
    """

    calls: int = 0
    arrays: int = 0
    main: tuple[int, int] | None = None
    shape: tuple[int, ...] = ()


class Model(abc.ABC):
    """A user's model, which is never changed.

    Attributes:
        declared: What it says of its output.
        rounding: The relative error that its arithmetic may make.
        own_call: What `own` runs, in words.
        traced: What `trace` has found.
    """

    rounding = 1e-4
    own_call = "the model"

    def __init__(self, options: Options) -> None:
        self.options = options
        self.declared = Declared(options.classes, CLASSES if options.next_tokens else None)
        self._containers: set[str] = set()  # Layers that only hold others, as a Sequential does.
        self.traced: dict[str, Traced] = {}

    @abc.abstractmethod
    def _call(self, batch: Any, mask: np.ndarray | None, hooks: Hooks) -> Any:
        """The model's own output, with each hook called on its layer's."""

    def _run(self, x: Rows, rows: np.ndarray, batch: Any, mask: Any, hooks: Hooks) -> np.ndarray:
        """The outputs for those rows, of which `batch` was made."""
        output = self._call(batch, mask, hooks)
        if self.options.outputs == UNREAD:
            return np.zeros((len(rows), 1))
        output = as_array(output)
        return output if self.options.next_tokens is None else self._of_tokens(output, rows, mask)

    def own(self, x: Rows, row: int) -> np.ndarray:
        """The outputs for one row alone, as nearly as can be by the user's own call."""
        return self.raw(x, np.array([row]))[0]

    def settle(self, x: Rows, rows: np.ndarray, classes: Sequence[str] | None = None) -> None:
        """Learns what the model does not declare, from those rows or from earlier `classes`."""
        if (image := self.options.image) and x.size != math.prod(image):
            raise ValueError(
                f"image={image} is {math.prod(image):,} values, and a row has {x.size:,}."
            )

    def answering(self, next_tokens: Any) -> "Model":
        """The same model, with other answers for its classes."""
        other = copy.copy(self)
        other.options = dataclasses.replace(self.options, next_tokens=next_tokens)
        if len(other.options.classes or ()) != len(self.options.classes or ()):
            raise ValueError("next_tokens must have as many answers in a row as it had before.")
        return other

    def layers(self, batch: Any) -> list[str]:
        """The name of every layer."""
        return []

    def blocks(self, batch: Any) -> list[str]:
        """The layers that "all" stands for."""
        return outermost([name for name in self.layers(batch) if name not in self._containers])

    def stages(self, batch: Any) -> list[str]:
        """The blocks, with any embedding before them."""
        return self.blocks(batch)

    def find_parts(self, x: Rows, row: int, kinds: Sequence[str]) -> list[Part]:
        """Its heads, branches or blocks."""
        raise ValueError(
            f"layers={kinds[0]!r} is for a Transformers model that is an encoder or a decoder. Use "
            'layers="all", or name the layers.'
        )

    def channel_axis(self, axes: int) -> int:
        """The axis of the channels, 1 or -1, in a layer's output that has so many axes."""
        return -1

    def sharing_cores(self) -> contextlib.AbstractContextManager[Any]:
        """A block in which calls of the model alternate with NumPy's work."""
        return contextlib.nullcontext()

    def _signature(self) -> Callable[..., Any]:
        """A function with the model's arguments."""
        return lambda x: x

    def _preparation(self) -> streams.Prepare | None:
        """From a list of pictures to a batch, or None if the model takes them as they are."""
        if (transform := self.options.transform) is None:
            return None

        def prepare(images: list[Any]) -> np.ndarray:
            return np.stack([containers.to_numpy("a picture", transform(one)) for one in images])

        return prepare

    def rows(self, x: Any, mask: Any = None) -> Rows:
        x = streams.of_dataset(x, self._signature()) if streams.is_dataset(x) else x
        rows = x if isinstance(x, Rows) else Rows(x, mask)
        if self.options.by_row and (count := len(self.options.next_tokens)) != rows.count:
            raise ValueError(
                f"next_tokens has answers for {count:,} rows, and x has {rows.count:,}."
            )
        if streams.are_pictures(rows.x) and (prepare := self._preparation()):
            return streams.of_pictures(rows.x, prepare)
        return rows

    def trace(self, x: Rows, row: int, layers: Collection[str]) -> dict[str, Traced]:
        """Each of those layers, in the order in which they run.

        The model runs on two copies of a row and on three, which shows the axis of rows.
        """
        runs: list[dict[str, list[Any]]] = []
        for count in (2, 3) if layers else ():
            runs.append(collections.defaultdict(list))

            def note(name: str, arrays: list[np.ndarray]) -> None:
                runs[-1][name].append([array.shape for array in arrays])

            rows, hooks = np.full(count, row), {n: functools.partial(note, n) for n in layers}
            self._run(x, rows, *x.batch(rows), hooks)
        found = {name: _traced(calls, runs[1][name]) for name, calls in (runs or [{}])[0].items()}
        found |= {name: Traced() for name in layers if name not in found}
        self.traced |= found
        return found

    def raw(
        self,
        x: Rows,
        rows: np.ndarray,
        visitors: Mapping[str, Visitor] | None = None,
        hooks: Hooks | None = None,
    ) -> np.ndarray:
        """The outputs of one batch, [rows, outputs]. Each visitor and hook is called just once."""
        (batch, mask), visitors = x.batch(rows), dict(visitors or {})
        if INPUT in visitors and (values := numbers(batch)) is not None:
            moved = visitors.pop(INPUT)(values, mask)
            batch = batch if moved is None else with_numbers(batch, moved)
        if untraced := visitors.keys() - self.traced.keys():
            self.trace(x, rows[0], untraced)
        every: dict[str, Hook] = {
            name: functools.partial(self._visit, name, visitor, mask, len(rows))
            for name, visitor in visitors.items()
        }
        every |= hooks or {}
        calls = dict.fromkeys(every, 0)

        def counted(name: str, arrays: list[np.ndarray]) -> Sequence[np.ndarray | None] | None:
            calls[name] += 1
            return every[name](arrays)

        output = self._run(x, rows, batch, mask, {n: functools.partial(counted, n) for n in every})
        if (name := next((name for name, count in calls.items() if count != 1), None)) is not None:
            raise ValueError(
                f"For some rows the layer '{name}' ran {calls[name]} times and not once, so it can "
                "be neither read nor patched. The model may skip it, or run a compiled copy."
            )
        return self._matrix(output, rows)

    def _visit(
        self, name: str, visitor: Visitor, mask: Any, count: int, arrays: list[np.ndarray]
    ) -> list[np.ndarray | None] | None:
        place, axis = self.traced[name].main or (len(arrays), 0)
        if place >= len(arrays) or arrays[place].shape[axis : axis + 1] != (count,):
            raise ValueError(
                f"For some rows the layer '{name}' gives no array with a row for each."
            )
        new = visitor(np.moveaxis(arrays[place], axis, 0), mask)
        if new is None:
            return None
        return [np.moveaxis(new, 0, axis) if i == place else None for i in range(len(arrays))]

    def _matrix(self, output: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if output.dtype.kind != "f" and self.options.outputs not in (LABELS, NUMBERS):
            raise ValueError(
                f"The model gives values of type {output.dtype}, which look like decisions. Let it "
                'give logits, or pass outputs="decisions" or outputs="numbers".'
            )
        if len(rows) == 1 and output.ndim < 2:  # As from a model that squeezes its output.
            output = output[None]
        if len(output) != len(rows) or output.ndim > 2:
            raise ValueError(
                f"For {len(rows)} rows the model gives the shape {list(output.shape)}, and not "
                "[rows, classes]. For a language model, name the answers to compare in next_tokens."
            )
        output = output.reshape(len(rows), -1)
        output = output.astype(np.float64 if output.shape[1] <= _FEW_OUTPUTS else np.float32)
        if (count := output.shape[1] // (1 + self.declared.decides)) > MAX_CLASSES:
            raise ValueError(
                f"The model has {count:,} classes; the limit is {MAX_CLASSES:,}. For a language "
                "model, name the answers to compare in next_tokens."
            )
        ends = np.abs(output) if NUMBERS in (self.options.outputs, self.declared.kind) else output
        if (broken := ~np.isfinite(ends.max(axis=1))).any():
            row = rows[broken][0]
            raise ValueError(f"The model's output for row {row:,} is not a finite number.")
        return output

    def _of_tokens(self, output: np.ndarray, rows: np.ndarray, mask: Any) -> np.ndarray:
        """The score of each class of answers, after each row's last real token."""
        if output.ndim == 3:
            padded = mask is not None and mask.shape == output.shape[:2]
            output = output[np.arange(len(output)), last_real(mask) if padded else -1]
        pool = np.sum if self.options.outputs == PROBABILITIES else special.logsumexp
        found = []
        for scores, row in zip(output.reshape(len(rows), -1), rows, strict=True):
            classes = self.options.answers(row)
            check_numbers([one for answers in classes for one in answers], len(scores))
            found.append([pool(scores[np.array(answers)]) for answers in classes])
        return np.array(found)


def check_numbers(tokens: Iterable[Any], vocabulary: int) -> None:
    if wrong := [t for t in tokens if not (isinstance(t, int) and 0 <= t < vocabulary)]:
        raise ValueError(
            f"next_tokens must be numbers under {vocabulary:,}, or texts if there is a tokenizer, "
            f"not {wrong}."
        )


def logits_in(output: Any) -> Any:
    """A model's scores, from a mapping or a tuple too."""
    if containers.is_mapping(output):
        if "logits" not in output:
            raise ValueError(
                f"The model gives {', '.join(map(str, output))} and no logits. Use one with a head "
                "for classes, or a function that picks its scores."
            )
        output = output["logits"]
    output = output[0] if isinstance(output, tuple) else output
    return output.reshape(1) if getattr(output, "ndim", 1) == 0 else output


def as_array(output: Any) -> np.ndarray:
    array = containers.to_numpy("the model's output", logits_in(output))
    return array.astype(np.float32) if array.dtype.kind == "V" else array  # bfloat16 and its kin.


def _traced(two: list[Any], three: list[Any]) -> Traced:
    """From the shapes in each call of a layer, for two rows and for three."""
    if len(two) == len(three) == 1:
        for place, (fewer, more) in enumerate(zip(two[0], three[0], strict=False)):
            for axis in (0, 1):
                if fewer[axis : axis + 1] == (2,) and more[axis : axis + 1] == (3,):
                    shape = (2, *fewer[:axis], *fewer[axis + 1 :])
                    return Traced(1, len(two[0]), (place, axis), shape)
    return Traced(max(len(two), len(three)), len(two[0]))


def last_real(mask: Any) -> np.ndarray:
    """The place of each row's last real token."""
    return mask.shape[1] - 1 - mask[:, ::-1].argmax(axis=1)


def outermost(names: Sequence[str]) -> list[str]:
    """The layers that lie within no other. If there is only one, those directly within it."""
    every = {*names}

    def within(name: str) -> bool:
        return any(name[:i] in every for i, letter in enumerate(name) if letter == ".")

    outer = [name for name in names if not within(name)]
    if len(outer) == 1 and len(names) > 1:
        return outermost([name for name in names if name != outer[0]])
    return outer
