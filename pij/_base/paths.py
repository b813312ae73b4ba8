"""The folders that users name for pij to write in."""

import os
import re
from pathlib import Path

# `Path` turns "gs://a" into "gs:/a", so one slash is enough. One letter would be a Windows drive.
_ADDRESS = re.compile(r"[A-Za-z][\w+.:-]+:[/\\]")


def local_folder(path: str | os.PathLike[str]) -> Path:
    """The absolute path. An address such as gs://bucket is refused, and never made a folder."""
    text = os.fspath(path)
    if _ADDRESS.match(text):
        raise ValueError(
            f"'{text}' is an address, and pij reads and writes only folders on this machine. Use a "
            "local or mounted folder, and copy it. If this is a local one, give its absolute path."
        )
    return Path(os.path.expanduser(text)).resolve()
