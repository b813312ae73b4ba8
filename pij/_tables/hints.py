"""What the user has said about the columns, and how to ask them for more."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence

from pij._inputs.fields import CATEGORICAL


@dataclasses.dataclass(frozen=True)
class Hints:
    """Overrides for the guesses.

    Attributes:
        kinds: Column -> "categorical" or "continuous". Such a column is never left out.
        missing: The spellings of a missing cell, in place of the usual ones.
        decimal: "." or ",".
        flags: Whether advice names the command's flags, or else Python's arguments.
    """

    kinds: Mapping[str, str] = dataclasses.field(default_factory=dict)
    missing: Sequence[str] | None = None
    decimal: str | None = None
    flags: bool = False

    def to_read(self, name: str, kind: str) -> str:
        if not self.flags:
            return f"pass kinds={{{name!r}: {kind!r}}}"
        return f"pass {'--categorical' if kind == CATEGORICAL else '--numeric'} {shlex.quote(name)}"

    def to_leave_out(self, name: str) -> str:
        return f"pass --ignore {shlex.quote(name)}" if self.flags else "drop that column"

    def to_miss(self, cell: str) -> str:
        return f"pass --missing={shlex.quote(cell)}" if self.flags else "make it NaN"
