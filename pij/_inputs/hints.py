"""What the user has said about the columns, and how to ask them for more."""

import dataclasses
from collections.abc import Mapping, Sequence


@dataclasses.dataclass(frozen=True)
class Hints:
    """Overrides for the guesses. The advice is for Python, and a subclass can word it otherwise.

    Attributes:
        kinds: Column -> "categorical" or "continuous". Such a column is never left out.
        missing: The spellings of a missing cell. Unless all are numbers, they replace the usual
            ones.
        decimal: "." or ",".
    """

    kinds: Mapping[str, str] = dataclasses.field(default_factory=dict)
    missing: Sequence[str] | None = None
    decimal: str | None = None

    to_name_concepts = "and pass the others as rest="
    to_mark_decimals = "Give it as numbers."

    def to_read(self, name: str, kind: str) -> str:
        return f"pass kinds={{{name!r}: {kind!r}}}"

    def to_leave_out(self, name: str) -> str:
        return "drop that column"

    def to_miss(self, cell: str) -> str:
        return "make it NaN"

    def on_unusable_concept(self, name: str, account: str) -> None:
        """A frame makes every column a concept, so one that is of no use is merely left out."""
