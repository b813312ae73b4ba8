"""A data set prepared by tensorflow-datasets, which is an extra."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from pij._base.extras import require

_Folder = str | os.PathLike[str] | None


@contextlib.contextmanager
def prepared(name: str, data_dir: _Folder, manual_dir: _Folder, instead: str) -> Iterator[Any]:
    """Yield its builder. A failure here or in the block says what to do `instead`."""
    instead = f"Or do without TFDS: {instead}"
    tf = require("tensorflow", "tfds", instead)
    tfds = require("tensorflow_datasets", "tfds", instead)
    try:
        with tf.device("CPU"):
            builder = tfds.builder(name, data_dir=data_dir)
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(manual_dir=manual_dir)
            )
            yield builder
    except Exception as error:  # TFDS, TensorFlow and requests have many ways to say so.
        raise OSError(
            f"TFDS could not fetch or read {name.upper()} ({type(error).__name__}: {error}). If "
            f"its folder is damaged, delete its '{name}' subfolder. {instead}"
        ) from error
