"""Advice in terms of the commands' flags, where the library would name Python's arguments."""

import dataclasses
import shlex

from pij._base.doubt import reworded
from pij._inputs.fields import CATEGORICAL
from pij._inputs.hints import Hints
from pij._readings.reading import Reading

_FLAGS = {
    "auxiliary": "--auxiliary",
    "gamma": "--gamma",
    "groups": "--group",
    "steps": "--steps",
    "tolerance": "--tolerance",
}


def with_flags(reading: Reading) -> Reading:
    return dataclasses.replace(reading, warnings=[reworded(d, _FLAGS) for d in reading.warnings])


class FlagHints(Hints):
    to_name_concepts = "with --concepts"
    to_mark_decimals = "Pass --decimal . or --decimal ,"

    def to_read(self, name: str, kind: str) -> str:
        return f"pass {'--categorical' if kind == CATEGORICAL else '--numeric'} {shlex.quote(name)}"

    def to_leave_out(self, name: str) -> str:
        return f"pass --ignore {shlex.quote(name)}"

    def to_miss(self, cell: str) -> str:
        return f"pass --missing={shlex.quote(cell)}"

    def on_unusable_concept(self, name: str, account: str) -> None:
        raise ValueError(
            f"The concept '{name}' would be {account}. Take it out of --concepts, or name it in "
            "--numeric or --categorical."
        )
