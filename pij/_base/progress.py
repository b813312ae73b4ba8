"""A count of steps that appears on a terminal only once the work has taken a moment."""

import contextlib
import time
from collections.abc import Callable, Iterator

from tqdm.auto import tqdm

_SILENT_SECONDS = 1.0


@contextlib.contextmanager
def progress(label: str, unit: str) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each step. Quick work does not pay for making a bar."""
    began, steps, bar = time.monotonic(), 0, None

    def step() -> None:
        nonlocal steps, bar
        steps += 1
        if bar is not None:
            bar.update()
        elif time.monotonic() - began >= _SILENT_SECONDS:
            bar = tqdm(desc=label, unit=f" {unit}", initial=steps, leave=False, disable=None)

    try:
        yield step
    finally:
        if bar is not None:
            bar.close()
