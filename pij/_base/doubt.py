"""The warning that a result carries."""

import dataclasses
from collections.abc import Mapping

from pij._base.formatting import either

_IN_PYTHON = {
    "auxiliary": "auxiliary=True",
    "channel": "channel=",
    "gamma": "gamma=",
    "groups": "groups=",
    "split_gamma": "gamma= in pij.split",
    "steps": "steps=",
    "tolerance": "tolerance=",
}


@dataclasses.dataclass(frozen=True)
class Doubt:
    """A reason to doubt a result.

    Attributes:
        code: The name of this kind of warning, which does not change between releases.
        message: What was seen, and what to do about it.
    """

    code: str
    message: str
    _remedies: tuple[str, ...] = dataclasses.field(default=(), repr=False, compare=False)
    _seen: str | None = dataclasses.field(default=None, repr=False, compare=False)  # Not stored.

    def __str__(self) -> str:
        return f"warning [{self.code}]: {self.message}"


def with_remedies(code: str, seen: str, *remedies: str) -> Doubt:
    """A warning that ends in things to try. Each may name an option, as "more {steps}" does."""
    return Doubt(code, seen + _advice(remedies, _IN_PYTHON), remedies, seen)


def reworded(doubt: Doubt, spellings: Mapping[str, str]) -> Doubt:
    """The warning with its options spelt another way. A remedy with no spelling is left out."""
    if doubt._seen is None:
        return doubt
    return Doubt(doubt.code, doubt._seen + _advice(doubt._remedies, spellings))


def _advice(remedies: tuple[str, ...], spellings: Mapping[str, str]) -> str:
    lacking = [f"{{{option}}}" for option in _IN_PYTHON if option not in spellings]
    worded = [r.format_map(spellings) for r in remedies if not any(o in r for o in lacking)]
    return f" Try {either(worded)}." if worded else ""
