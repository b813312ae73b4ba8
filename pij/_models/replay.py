"""Skipping the modules of a PyTorch model that run before a change, by replaying their outputs."""

import collections
import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from pij._models.pytorch import PyTorch, mapped
from pij._models.rows import Rows


@contextlib.contextmanager
def replaced(module: Any, forward: Callable[..., Any]) -> Iterator[None]:
    """A block in which the module has another `forward`. Its hooks still run."""
    own = vars(module).get("forward")  # Accelerate sets one on the instance.
    module.forward = forward
    try:
        yield
    finally:
        del module.forward
        if own is not None:
            module.forward = own


class Recording:
    """What some modules returned for one batch, call by call."""

    def __init__(self) -> None:
        self._calls: dict[Any, list[Any]] = collections.defaultdict(list)
        self.nbytes = 0

    @contextlib.contextmanager
    def of(self, modules: Iterable[Any], needed: Collection[Any]) -> Iterator["Recording"]:
        """A block that runs the batch. Of a module that is not `needed`, only shapes are kept."""

        def copied(tensor: torch.Tensor) -> torch.Tensor:
            self.nbytes += tensor.nbytes
            return tensor.detach().clone()

        def keep(module: Any, _: Any, output: Any) -> None:
            self._calls[module].append(mapped(output, copied if module in needed else _blank))

        with contextlib.ExitStack() as stack:
            for module in modules:  # First, as the user's own hooks will run again on the replay.
                stack.enter_context(module.register_forward_hook(keep, prepend=True))
            yield self

    @contextlib.contextmanager
    def replaying(
        self, modules: Iterable[Any], given: Callable[[Any, Any], Any] = lambda _, t: t.clone()
    ) -> Iterator[None]:
        """A block that runs the batch again. What follows may write to a module's output."""

        def forward(module: Any, calls: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
            return mapped(next(calls), functools.partial(given, module))

        with contextlib.ExitStack() as stack:
            for module in modules:
                stub = functools.partial(forward, module, iter(self._calls[module]))
                stack.enter_context(replaced(module, stub))
            yield


def _blank(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_zeros(()).expand(tensor.shape)


class Upstream(NamedTuple):
    """The outermost modules that end no later than a layer, and those that are read after it."""

    modules: tuple[Any, ...] = ()
    needed: frozenset[Any] = frozenset()


def upstream(model: PyTorch, x: Rows, row: int, layer: str) -> Upstream:
    """Empty unless the replay gives the model's own outputs, which a side effect can prevent."""
    rows, part, ends = np.full(2, row), model.parts[layer], list[Any]()
    with contextlib.ExitStack() as stack:
        for module in model.module.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(module.register_forward_hook(lambda m, *_: ends.append(m)))
        own = model.scores(x, rows)
    ends = ends[: ends.index(model.module)]  # Long answers take further runs.
    later = {*ends[ends.index(part) + 1 :]}
    earlier = [module for module in dict.fromkeys(ends) if module not in later]
    inner = {one for module in earlier for one in [*module.modules()][1:]}
    modules = tuple(module for module in earlier if module not in inner)
    with Recording().of(modules, modules) as whole:
        model.scores(x, rows)
    leaves: list[tuple[Any, torch.Tensor]] = []

    def as_leaf(module: Any, tensor: torch.Tensor) -> torch.Tensor:
        leaves.append((module, tensor.detach().requires_grad_()))
        return leaves[-1][1].clone()

    with model.differentiating(), whole.replaying(modules, as_leaf):
        total = model.scores(x, rows).sum()
        if not total.requires_grad:
            return Upstream()
        reached = torch.autograd.grad(total, [leaf for _, leaf in leaves], allow_unused=True)
    needed = frozenset(m for (m, _), one in zip(leaves, reached, strict=True) if one is not None)
    with Recording().of(modules, needed) as lean:
        model.scores(x, rows)
    model.scores(x, (rows + 1) % x.count)  # So that a state left in a module would be another's.
    try:
        with lean.replaying(modules):
            again = model.scores(x, rows)
    except (RuntimeError, KeyError, IndexError):
        return Upstream()
    same = again.shape == own.shape and torch.allclose(again, own, rtol=1e-5, atol=1e-6)
    return Upstream(modules, needed) if same else Upstream()
