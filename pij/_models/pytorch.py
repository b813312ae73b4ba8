"""A PyTorch module, through its forward hooks."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from pij._engine.parallel import blas_threads
from pij._inputs import containers
from pij._models.model import Hook, Model, Options

_CONTAINERS = torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict


class PyTorch(Model):
    def __init__(self, module: Any, options: Options) -> None:
        super().__init__(options)
        self._module, self._parts = module, dict(module.named_modules())
        self._containers = {n for n, part in self._parts.items() if isinstance(part, _CONTAINERS)}
        training = [name for name, part in self._parts.items() if part.training]
        if training:
            which = f"The model's layer '{training[0]}'" if training[0] else "The model"
            raise ValueError(f"{which} is in training mode. Call model.eval() first.")
        tensors = itertools.chain(module.parameters(), module.buffers())
        self._like = next((t for t in tensors if t.is_floating_point()), torch.zeros(()))

    def layers(self, batch: Any) -> list[str]:
        if isinstance(self._module, torch.jit.ScriptModule):  # It takes no hooks.
            return []
        return [name for name in self._parts if name]

    def channel_axis(self, axes: int) -> int:
        convolves = any(isinstance(part, torch.nn.Conv1d) for part in self._parts.values())
        return 1 if axes > 3 or convolves else -1

    def sharing_cores(self) -> contextlib.AbstractContextManager[Any]:
        return blas_threads()

    def _call(self, batch: Any, mask: np.ndarray | None, hooks: Mapping[str, Hook]) -> Any:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            # The fused path of PyTorch's Transformer passes its layers ragged tensors.
            fused = torch.backends.mha
            stack.callback(fused.set_fastpath_enabled, fused.get_fastpath_enabled())
            fused.set_fastpath_enabled(False)
            for name, hook in hooks.items():
                forward = functools.partial(_on_output, hook)
                stack.enter_context(self._parts[name].register_forward_hook(forward))
            if isinstance(batch, dict):
                return self._module(**{name: self._tensor(part) for name, part in batch.items()})
            return self._module(*map(self._tensor, batch if isinstance(batch, tuple) else [batch]))

    def _tensor(self, values: Any) -> Any:
        if isinstance(values, list | bool):
            return values
        if not isinstance(values, torch.Tensor):
            values = torch.tensor(containers.to_numpy("x", values))
        return values.to(self._like if values.is_floating_point() else self._like.device)


def _on_output(hook: Hook, module: Any, inputs: Any, output: Any) -> Any:
    """Call `hook` on a layer's output, or on the first of several, and put its result there."""
    key = next(iter(output), None) if isinstance(output, Mapping) else 0
    several = isinstance(output, tuple | list | Mapping) and len(output) > 0
    tensor = output[key] if several else output
    if not (isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor.ndim):
        return hook(None)
    values = hook(containers.to_numpy("a layer's output", tensor))
    if values is None:
        return None
    tensor = tensor.new_tensor(values)
    if not several:
        return tensor
    if isinstance(output, tuple):
        return getattr(output, "_make", tuple)([tensor, *output[1:]])
    output = copy.copy(output)
    output[key] = tensor
    return output
