"""A data set prepared by tensorflow-datasets, which is an extra."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from pij._base.extras import require

_Folder = str | os.PathLike[str] | None
_OR = "Or do without TFDS: "


@contextlib.contextmanager
def prepared(name: str, data_dir: _Folder, manual_dir: _Folder, instead: str) -> Iterator[Any]:
    """Yield its builder. A failure here or in the block says what to do `instead`."""
    with reading(name, instead):
        tfds = require("tensorflow_datasets", "tfds", _OR + instead)
        builder = tfds.builder(name, data_dir=data_dir)
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(manual_dir=manual_dir)
        )
        yield builder


@contextlib.contextmanager
def reading(name: str, instead: str) -> Iterator[None]:
    """A block in which TensorFlow keeps to the CPU, and a failure says what to do `instead`."""
    ours = "tensorflow" not in sys.modules
    tf = require("tensorflow", "tfds", _OR + instead)
    require("tensorflow_datasets", "tfds", _OR + instead)
    if ours:  # It would take the memory of every GPU that it sees. A user's own use is left alone.
        tf.config.set_visible_devices([], "GPU")
    try:
        with tf.device("CPU"):
            yield
    except Exception as error:  # TFDS, TensorFlow and requests have many ways to say so.
        raise OSError(
            f"TFDS could not fetch or read {name.upper()} ({type(error).__name__}: {error}). If "
            f"its folder is damaged, delete its '{name}' subfolder. {_OR}{instead}"
        ) from error
