"""An experiment's folder, which keeps each finished step so that a run can resume."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn

import pij
from pij._base.paths import local_folder

FORMAT = 1


class Store:
    """Runs each step once. A folder belongs to one set of settings.

    Raises:
        OSError: If the folder holds anything but a run with these settings.
    """

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        local_folder(folder)
        self.folder = folder
        self.settings = {"format": FORMAT} | settings
        record = folder / "settings.json"
        if record.exists():
            earlier = read_json(record)
            changed = [key for key, value in self.settings.items() if earlier.get(key) != value]
            if changed:
                raise FileExistsError(
                    f"{folder} holds a run with another {' and '.join(changed)}. Repeat the "
                    f"settings in {record} to resume it, or choose another --out."
                )
        elif folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise FileExistsError(f"{folder} holds other files. Choose a new or empty --out.")
        write_json(record, self.settings)

    def knowledge(
        self, name: str, make: Callable[[], pij.Knowledge], networks: Iterable[nn.Module] = ()
    ) -> pij.Knowledge:
        """The partitions from a step, as loaded from its checkpoint."""
        path = self.folder / "checkpoints" / name
        if not (path / "pij.json").exists():
            with self.step(name):
                pij.save(make(), path)
        return pij.load(path, networks=networks)

    def result(self, name: str, make: Callable[[], Any]) -> Any:
        """The plain JSON from a step."""
        path = self.folder / "steps" / f"{name}.json"
        if not path.exists():
            with self.step(name):
                write_json(path, make())
        return read_json(path)

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Times some work, and keeps snapshots of any training in it."""
        with timed(name), pij.resumable(self.folder / "snapshots" / name):
            yield


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    print(f"{name}...", file=sys.stderr, flush=True)
    began = time.perf_counter()
    yield
    print(f"{name}: {time.perf_counter() - began:.0f} s", file=sys.stderr, flush=True)


def write_json(path: Path, content: Any) -> None:
    """Writes the file whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(content, indent=1, allow_nan=False), encoding="utf-8")
    draft.replace(path)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise OSError(f"{path} is damaged. Restore it, or choose another --out.") from error
