"""Replacing some of a folder's files, all at once or not at all.

The folder itself stays, as it may be the working directory or a mount point, and may hold other
files. New files are written whole in a draft inside it. Renames then take every old file out before
any new one goes in. A journal lists them first, so they can be undone: at once after an error, and
by the next writer after a kill.
"""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

DRAFT = ".pij-draft"
_JOURNAL = Path(DRAFT, "moves.json")


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[Path]:
    """Waits for any other writer, undoes what a killed one left, and gives a path for new files."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_empty, made)
        folder.mkdir(parents=True, exist_ok=True)
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):  # Some network drives have no locks.
                stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
                fcntl.flock(handle, fcntl.LOCK_EX)
        _undo(folder)
        stack.callback(_undo, folder)
        yield folder / DRAFT / "new"


def write(file: Path, content: bytes) -> None:
    """Returns once it is on the disk, which may only then prove to be full."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def commit(folder: Path, old: Sequence[Path], new: Sequence[Path]) -> None:
    """Within `writing`, moves `old` out and then `new` in, in order. Both are relative paths."""
    moves = [(name, DRAFT / ("old" / name)) for name in old]
    moves += [(DRAFT / ("new" / name), name) for name in new]
    write(folder / DRAFT / "part", json.dumps(moves, default=str).encode())
    (folder / DRAFT / "part").replace(folder / _JOURNAL)
    for source, destination in moves:
        (folder / destination).parent.mkdir(parents=True, exist_ok=True)
        (folder / source).replace(folder / destination)
    (folder / _JOURNAL).unlink()  # From here on the new files stay.
    _remove_if_empty([folder / name.parent for name in old])


def _undo(folder: Path) -> None:
    """Reverses an unfinished commit, and removes the draft. It can be cut short and run again."""
    if (folder / _JOURNAL).exists():
        moves = [[*map(Path, move)] for move in json.loads((folder / _JOURNAL).read_bytes())]
        for source, destination in reversed(moves):
            if any(path.anchor or ".." in path.parts for path in (source, destination)):
                raise OSError(f"{folder / DRAFT} is damaged. Remove it.")
            if os.path.lexists(folder / destination) and not os.path.lexists(folder / source):
                (folder / destination).replace(folder / source)
        _remove_if_empty([folder / destination.parent for _, destination in moves])
        (folder / _JOURNAL).unlink()
    shutil.rmtree(folder / DRAFT, ignore_errors=True)


def _remove_if_empty(folders: Sequence[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()
