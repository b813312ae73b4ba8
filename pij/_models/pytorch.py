"""A PyTorch module, through its forward hooks."""

import contextlib
import copy
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from pij._engine.parallel import blas_threads
from pij._inputs import containers
from pij._models import streams
from pij._models.model import Hook, Hooks, Model, logits_in, outermost
from pij._models.options import Options
from pij._models.rows import Rows

_CONTAINERS = torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict


def unwrapped(module: Any) -> Any:
    """The module within those that only compile it, or spread it over devices."""
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    compiled = dict(module.named_children()).get("_orig_mod")
    return module if compiled is None else unwrapped(compiled)


class PyTorch(Model):
    """The layers of a wrapped module go by their names in the wrapper, or in the module."""

    def __init__(self, given: Any, options: Options) -> None:
        super().__init__(options)
        self.given, self._differentiates = given, False
        self.module = module = unwrapped(given)
        inner = {id(part) for part in module.modules()} - {id(module)}
        self._named = {name: part for name, part in given.named_modules() if id(part) in inner}
        self.parts = {name: part for name, part in module.named_modules() if name} | self._named
        self._containers = {n for n, part in self.parts.items() if isinstance(part, _CONTAINERS)}
        training = [n for n, p in module.named_modules() if p.training and unwrapped(p) is p]
        if training:
            which = f"The model's layer '{training[0]}'" if training[0] else "The model"
            raise ValueError(f"{which} is in training mode. Call model.eval() first.")
        tensors = itertools.chain(module.parameters(), module.buffers())
        self._like = next((t for t in tensors if t.is_floating_point()), torch.zeros(()))
        narrow = self._like.element_size() < 4
        # A GPU rounds the operands of a convolution to 10 bits.
        self.rounding = 2**-5 if narrow else 2**-8 if self._like.is_cuda else self.rounding

    def layers(self, batch: Any) -> list[str]:
        is_script = isinstance(self.module, torch.jit.ScriptModule)  # It takes no hooks.
        return [] if is_script else [*self.parts]

    def blocks(self, batch: Any) -> list[str]:
        names = [name for name in self.layers(batch) if name in self._named]
        return outermost([name for name in names if name not in self._containers])

    def channel_axis(self, axes: int) -> int:
        convolves = any(isinstance(part, torch.nn.Conv1d) for part in self.parts.values())
        return 1 if axes > 3 or convolves else -1

    def sharing_cores(self) -> contextlib.AbstractContextManager[Any]:
        return blas_threads()

    def _signature(self) -> Callable[..., Any]:
        return self.module.forward

    def _preparation(self) -> streams.Prepare:
        if prepare := super()._preparation():
            return prepare
        if "timm" in sys.modules and hasattr(self.module, "pretrained_cfg"):
            from timm import data

            transform = data.create_transform(**data.resolve_model_data_config(self.module))
            return lambda images: torch.stack([*map(transform, images)])
        raise ValueError(
            "x holds pictures, and the model does not say how to size and scale them. Pass "
            "transform=, the function from a Pillow image to a tensor that you use with it."
        )

    @contextlib.contextmanager
    def differentiating(self) -> Iterator[None]:
        """A block in which calls keep their gradients, for what hooks add and not for weights."""
        trainable = [one for one in self.module.parameters() if one.requires_grad]
        self._differentiates = True
        try:
            for one in trainable:
                one.requires_grad_(False)
            with torch.inference_mode(False), torch.enable_grad():
                yield
        finally:
            self._differentiates = False
            for one in trainable:
                one.requires_grad_(True)

    def scores(self, x: Rows, rows: np.ndarray) -> torch.Tensor:
        """What `raw` gives, as a tensor."""
        if self.options.next_tokens is not None:
            raise ValueError(
                "Gradients through next_tokens need a Transformers model. Wrap yours in a module "
                "that gives the answers' logits."
            )
        return logits_in(self._call(*x.batch(rows), {})).reshape(len(rows), -1).float()

    @contextlib.contextmanager
    def running(self) -> Iterator[contextlib.ExitStack]:
        """A block in which the module can be called with its hooks."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self._differentiates))
            if "torch._dynamo" in sys.modules:  # Compiled code would skip the hooks.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            # The fused path of PyTorch's Transformer passes its layers ragged tensors.
            fused = torch.backends.mha
            stack.callback(fused.set_fastpath_enabled, fused.get_fastpath_enabled())
            fused.set_fastpath_enabled(False)
            yield stack

    def _call(self, batch: Any, mask: np.ndarray | None, hooks: Hooks) -> Any:
        with self.running() as stack:
            for name, hook in hooks.items():
                forward = functools.partial(_on_output, hook)
                stack.enter_context(self.parts[name].register_forward_hook(forward))
            return self._forward(batch)

    def _forward(self, batch: Any) -> Any:
        if isinstance(batch, dict):
            return self.module(**{name: self.tensor(part) for name, part in batch.items()})
        return self.module(*map(self.tensor, batch if isinstance(batch, tuple) else [batch]))

    def tensor(self, values: Any) -> Any:
        if isinstance(values, list | bool | str):
            return values
        if not isinstance(values, torch.Tensor):
            values = torch.tensor(containers.to_numpy("x", values))
        return values.to(self._like if values.is_floating_point() else self._like.device)


def _on_output(hook: Hook, module: Any, inputs: Any, output: Any) -> Any:
    """Call `hook` on all the floats that a layer returns, and put its results in their places."""
    arrays: list[np.ndarray] = []
    mapped(output, lambda t: arrays.append(containers.to_numpy("a layer's output", t)))
    if (new := hook(arrays)) is None:
        return None
    left = iter(new)
    return mapped(
        output, lambda t: None if (values := next(left)) is None else t.new_tensor(values)
    )


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """A copy in which each tensor of floats is replaced by `function`, unless that gives None."""
    if isinstance(value, torch.Tensor):
        new = function(value) if value.is_floating_point() and value.ndim else None
        return value if new is None else new
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([mapped(one, function) for one in value])
    if isinstance(value, Mapping):
        mapping: Any = copy.copy(value)
        for key, one in value.items():
            mapping[key] = mapped(one, function)
        return mapping
    return value
