"""The IDX format of MNIST: a type, a rank and a big-endian shape, then the values."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

MAX_BYTES = 1_000_000_000
_UNSIGNED_BYTES = b"\0\0\x08"


def read(path: Path, rank: int) -> np.ndarray:
    """An array of unsigned bytes from a file, which is gzipped if its name ends in .gz.

    Raises:
        OSError: If the file is not exactly one such array.
    """
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic, sizes = file.read(4), file.read(4 * rank)
            if len(sizes) < 4 * rank:
                raise EOFError
            if magic != _UNSIGNED_BYTES + bytes([rank]):
                raise OSError(f"{path} is not an IDX file of bytes with {rank} dimension(s).")
            shape = struct.unpack(f">{rank}I", sizes)
            size = math.prod(shape)
            if size > MAX_BYTES:
                raise OSError(f"{path} claims {size:,} values; the limit is {MAX_BYTES:,}.")
            values = file.read(size + 1)  # Asking for more makes gzip verify its checksum.
            if len(values) < size:
                raise EOFError
    except EOFError:
        raise OSError(f"{path} is cut off.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise OSError(
            f"{path} is damaged, or is already unpacked and should lose its .gz ({error})."
        ) from None
    if len(values) > size:
        raise OSError(f"{path} is longer than its header says.")
    return np.frombuffer(values, np.uint8).reshape(shape)
