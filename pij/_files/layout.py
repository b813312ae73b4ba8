"""What the user has said about a file."""

import dataclasses
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True)
class Layout:
    """The commands' options for reading.

    Attributes:
        header: The line that names the columns; 0 if none does, and None to look for it.
        unnamed: "first" or "last": the column that a header which is one name short leaves out.
        sheet: Of a workbook, by name or number.
    """

    separator: str | None = None
    encoding: str = "utf-8-sig"
    header: int | None = None
    skip_lines: Sequence[int] = ()
    skip_bad_rows: bool = False
    unnamed: str | None = None
    sheet: str | None = None
