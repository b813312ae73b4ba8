"""A call's time beside that of the forward passes that it made."""

import contextlib
import timeit
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks import measuring


@contextlib.contextmanager
def beside_passes(model: Any, every: int = 1) -> Iterator[dict[str, Any]]:
    """Afterwards one batch in `every` is run again with no hook, and its time scaled by size."""
    calls: list[tuple[Any, Any]] = []
    sizes: list[int] = []

    def note(_: Any, args: Any, kwargs: Any) -> None:
        if len(sizes) % every == 0:
            calls.append((args, kwargs))
        sizes.append([*args, *kwargs.values()][0].numel())

    with model.register_forward_pre_hook(note, with_kwargs=True), measuring.cost() as cost:
        yield cost

    @torch.no_grad()
    def again() -> None:
        for args, kwargs in calls:
            model(*args, **kwargs)

    seconds = min(timeit.repeat(again, number=1, repeat=3 if every == 1 else 1))
    cost["passes_seconds"] = seconds * sum(sizes) / sum(sizes[::every])
