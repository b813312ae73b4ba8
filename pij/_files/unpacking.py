"""Opens a file that may be compressed, and keeps what comes out of it within the limits."""

import bz2
import contextlib
import dataclasses
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa

from pij._inputs.sheet import check_size, listed

MAX_BYTES = 4_000_000_000
MAX_LINE = 16_000_000
# Unpacking 4 GB to refuse it takes long, and a real table seldom shrinks a hundredfold.
_ANY_RATIO_BYTES, _MAX_RATIO = 1_000_000_000, 100
_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}
# Of these, a RuntimeError is how `zipfile` refuses a password or a method that it lacks.
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"{path} holds at least {size:,} bytes of data; the limit is {MAX_BYTES:,}. Give a "
            "part of it."
        )


@contextlib.contextmanager
def damage_named(path: Path, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns a library's complaint about a file into one sentence."""
    faults: tuple[type[Exception], ...] = (*_DAMAGE, *errors)
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except faults as error:
        raise OSError(f"{path} is not a whole {kind} file: {str(error).rstrip('.')}.") from None


def check_archive(path: Path, archive: zipfile.ZipFile) -> None:
    """Checks the declared sizes, since `zipfile` never gives more of a member than those."""
    check_bytes(path, sum(entry.file_size for entry in archive.infolist()))


@dataclasses.dataclass(frozen=True)
class Source:
    """A file, and the name of what it holds once it is unpacked."""

    path: Path
    inner: PurePath
    encoding: str

    @classmethod
    def of(cls, path: Path, encoding: str) -> "Source":
        if path.suffix.lower() in _OPENERS:
            return cls(path, PurePath(path.stem), encoding)
        if path.suffix.lower() != ".zip":
            return cls(path, path, encoding)
        with damage_named(path, ".zip"), zipfile.ZipFile(path) as archive:
            check_archive(path, archive)
            files = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
        # macOS adds hidden files of its own.
        files = [name for name in files if not PurePath(name).name.startswith(".")]
        if len(files) != 1:
            raise ValueError(
                f"{path} must hold one file, and holds {listed(files) or 'none'}. Unpack it."
            )
        return cls(path, PurePath(files[0]), encoding)

    def _open(self) -> IO[bytes]:
        if self.path.suffix.lower() != ".zip":
            return _OPENERS.get(self.path.suffix.lower(), io.FileIO)(self.path)
        with zipfile.ZipFile(self.path) as archive:
            return archive.open(next(n for n in archive.namelist() if PurePath(n) == self.inner))

    def measure(self, by_lines: bool = True) -> int:
        """Counts the lines without keeping any, and stops at the first limit."""
        size = lines = 0
        most = max(_ANY_RATIO_BYTES, _MAX_RATIO * self.path.stat().st_size)
        with damage_named(self.path, self.path.suffix), self._open() as file:
            while block := file.read(MAX_LINE):
                ends = block.count(b"\n") or block.count(b"\r")
                size, lines = size + len(block), lines + ends
                check_bytes(self.path, size)
                check_size(lines - 1 if by_lines else 0, 1)
                if by_lines and not ends and len(block) == MAX_LINE:
                    raise ValueError(
                        f"{self.path} has a line past the limit of {MAX_LINE:,} bytes."
                    )
                if size > most:
                    raise ValueError(
                        f"{self.path} unpacks to over {most:,} bytes, which is the limit for a "
                        f"file of its size. If it holds under {MAX_BYTES:,}, unpack it first."
                    )
        if not size:
            raise ValueError("The file is empty.")
        return lines

    def lines(self, longest: int = -1) -> Iterator[str]:
        """Yields the lines with their own line ends, in pieces if they are over `longest`."""
        try:
            with io.TextIOWrapper(self._open(), self.encoding, newline="") as file:
                for number, line in enumerate(iter(lambda: file.readline(longest), "")):
                    if number < 200 and "\0" in line:  # UTF-16 and binary data can be valid UTF-8.
                        raise UnicodeError
                    yield line
        except UnicodeError:
            name = self.encoding.replace("utf-8-sig", "UTF-8")
            raise ValueError(
                f"{self.path} is not {name} text. If it is text, name its --encoding: files from "
                "Windows are often cp1252 or utf-16. If not, it has the wrong ending, or is in a "
                "format that pij does not read."
            ) from None
