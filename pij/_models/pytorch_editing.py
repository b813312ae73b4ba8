"""Changing one layer of a PyTorch module, or of a Transformers model or pipeline."""

import contextlib
import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from pij._models import replay
from pij._models.editing import Change, Editable, LayerEdit, Place, Pullback, low_rank
from pij._models.pytorch import mapped
from pij._models.rows import Rows

_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
_BUFFERS = "pij_reader", "pij_writer", "pij_offset"


class EditablePyTorch(Editable):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._upstream: dict[str, replay.Upstream] = {}

    def _channel_axis(self, layer: str, axes: int) -> int:
        part = self.model.parts[layer]
        if isinstance(part, (nn.Linear, nn.Embedding, *_CONVOLUTIONS)):
            return 1 if isinstance(part, _CONVOLUTIONS) else -1
        return super()._channel_axis(layer, axes)

    def recording(
        self, x: Rows, rows: np.ndarray, layers: Sequence[str]
    ) -> contextlib.AbstractContextManager[Any]:
        for layer in {*layers} - self._upstream.keys():
            self._upstream[layer] = replay.upstream(self.model, x, rows[0], layer)
        each = [self._upstream[layer] for layer in layers]
        modules = {module for one in each for module in one.modules}
        return replay.Recording().of(modules, {module for one in each for module in one.needed})

    def run(
        self,
        x: Rows,
        rows: np.ndarray,
        place: Place,
        change: Change,
        arrays: Sequence[np.ndarray],
        recording: Any = None,
        differentiates: bool = True,
    ) -> tuple[np.ndarray, Pullback]:
        with contextlib.ExitStack() as stack:
            if differentiates:
                stack.enter_context(self.model.differentiating())
            if recording is not None:
                stack.enter_context(recording.replaying(self._upstream[place.layer].modules))
            leaves = [torch.tensor(one, requires_grad=differentiates) for one in arrays]
            hook = self.model.parts[place.layer].register_forward_hook(
                lambda _, __, output: _changed(output, place, change, leaves)
            )
            stack.enter_context(hook)
            scores = self.model.scores(x, rows)
        if differentiates and not scores.requires_grad:
            raise ValueError(
                f"No gradient goes from the model's output back to '{place.layer}'. The model may "
                "read only that layer's state, be quantised, or run under no_grad. Choose another."
            )

        def pull(gradient: np.ndarray) -> list[np.ndarray]:
            found = torch.autograd.grad(scores, leaves, scores.new_tensor(gradient))
            return [one.numpy() for one in found]

        return scores.detach().cpu().numpy(), pull

    def has_weights(self, layer: str) -> bool:
        return any(one.ndim > 1 for one in self.model.parts[layer].parameters())

    def folds(self, layer: str) -> bool:
        part = self.model.parts[layer]
        if _output_axis(part) is None or part._forward_hooks or part._forward_pre_hooks:
            return False
        if hasattr(self.model.module, "get_base_model"):  # PEFT saves only its adapters.
            return False
        every = self.model.module.named_parameters(remove_duplicate=False)
        return sum(one is part.weight for _, one in every) == 1  # A tied weight serves elsewhere.

    def takes_offset(self, layer: str) -> bool:
        return not self.folds(layer) or getattr(self.model.parts[layer], "bias", 0) is not None

    def edited(self, edit: LayerEdit | None, folded: bool) -> Any:
        copies: dict[int, Any] = {}
        model = copy.deepcopy(self.model.given, copies)
        if edit is not None:
            part = copies[id(self.model.parts[edit.place.layer])]
            if folded:
                _fold(part, edit)
            else:
                self._attach(part, edit)
        if (pipeline := getattr(self.model, "pipeline", None)) is None:
            return model
        pipeline = copy.copy(pipeline)
        pipeline.model = model
        return pipeline

    def _attach(self, part: nn.Module, edit: LayerEdit) -> None:
        """As buffers, the edit moves with the model, and a state dict cannot lose it unnoticed."""
        count = sum(name.startswith(_BUFFERS[0]) for name in part._buffers)
        names = [f"{name}_{count}" for name in _BUFFERS]
        for name, array in zip(names, edit.arrays, strict=True):
            part.register_buffer(name, self.model.tensor(array))
        part.register_forward_hook(_Attached(edit.place, names))

    def _weights(self) -> Iterable[np.ndarray]:
        each = self.model.module.state_dict().values()
        return (one.float().cpu().numpy() for one in each if isinstance(one, torch.Tensor))


class _Attached:
    def __init__(self, place: Place, names: list[str]) -> None:
        self.place, self.names = place, names

    def __call__(self, part: nn.Module, inputs: Any, output: Any) -> Any:
        return _changed(output, self.place, low_rank, [getattr(part, n) for n in self.names])


def _changed(output: Any, place: Place, change: Change, arrays: Sequence[torch.Tensor]) -> Any:
    count = itertools.count()

    def one(tensor: torch.Tensor) -> torch.Tensor | None:
        if next(count) != place.array:
            return None
        if tensor.is_nested:  # PyTorch's Transformer drops its padding when it needs no gradients.
            return torch.nested.as_nested_tensor([t + change(t, *arrays) for t in tensor.unbind()])
        values = tensor.movedim(place.rows, 0).movedim(place.channels, -1)
        added = change(values, *(array.to(values) for array in arrays))
        if added.shape != values.shape:  # A change of the text alone, which an answer now follows.
            added = nn.functional.pad(added, (0, 0, 0, values.shape[1] - added.shape[1]))
        return tensor + added.movedim(-1, place.channels).movedim(0, place.rows)

    return mapped(output, one)


def _output_axis(part: Any) -> int | None:
    """Of a plain linear layer's weight. A subclass may compute anything."""
    kind = type(part)
    if kind is nn.Linear or (kind in _CONVOLUTIONS and part.groups == 1):
        return 0
    is_transposed = kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers")
    return 1 if is_transposed or (kind is nn.Embedding and part.max_norm is None) else None


@torch.no_grad()
def _fold(part: Any, edit: LayerEdit) -> None:
    targets = [(part.weight, _output_axis(part), isinstance(part, nn.Embedding))]
    if getattr(part, "bias", None) is not None:
        targets.append((part.bias, 0, True))
    for tensor, axis, shifted in targets:
        tensor.copy_(torch.tensor(edit.fold(tensor.cpu().double().numpy(), axis or 0, shifted)))
