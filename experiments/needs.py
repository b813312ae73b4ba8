"""What a run will ask of the machine, checked before it starts work."""

import dataclasses
import shutil
import tempfile
from pathlib import Path

from pij._base.extras import require

_GIGABYTE = 1e9


@dataclasses.dataclass(frozen=True)
class Needs:
    """Estimates, in bytes. The defaults cover the programs, the weights and the figures.

    Attributes:
        disk: Still to be written in the run's folder.
        temporary: In the folder for temporary files, while it runs.
    """

    memory: float = 2 * _GIGABYTE
    disk: float = 0.2 * _GIGABYTE
    temporary: float = 0.0

    def check(self, folder: Path) -> None:
        """Raises an `OSError` that names what is short."""
        memory = require("psutil", "experiments").virtual_memory().total
        _enough("memory", self.memory, memory, "Use fewer scenes or seeds.")
        there = next(
            path for path in (folder.absolute(), *folder.absolute().parents) if path.exists()
        )
        spare = Path(tempfile.gettempdir())
        shared = there.stat().st_dev == spare.stat().st_dev
        disk = self.disk + (self.temporary if shared else 0)
        _enough(f"space in {there}", disk, shutil.disk_usage(there).free, "Choose another --out.")
        free = shutil.disk_usage(spare).free
        _enough(f"space in {spare}", self.temporary, free, "Name another folder in TMPDIR.")


def _enough(what: str, needed: float, found: float, advice: str) -> None:
    if needed > found:
        raise OSError(
            f"This run needs about {needed / _GIGABYTE:,.1f} GB of {what}, and there are "
            f"{found / _GIGABYTE:,.1f}. {advice}"
        )
