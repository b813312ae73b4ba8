"""The warning that a result carries."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Doubt:
    """A reason to doubt a reading or a ranking.

    Attributes:
        code: A stable name for the kind of doubt.
        message: What was seen, and what to do about it.
    """

    code: str
    message: str
