"""Information-theoretic interpretability in JAX."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from pij import channels, heads, information, networks
from pij.checkpoint import load, save
from pij.doubt import Doubt
from pij.inputs.questions import MultipleChoice
from pij.progressive.audit import Audit, audit
from pij.progressive.coding import decode, encode
from pij.progressive.example import Example
from pij.progressive.give import give
from pij.progressive.interpret import interpret, interpret_each
from pij.progressive.knowledge import Knowledge, start
from pij.progressive.learn import learn
from pij.progressive.measure import measure
from pij.progressive.promote import promote
from pij.progressive.reading import Curve, Reading
from pij.progressive.retest import retest
from pij.progressive.split import split
from pij.progressive.vary import Variation, vary
from pij.snapshots import resumable

__version__ = version("pij")

__all__ = [
    "Audit",
    "Curve",
    "Doubt",
    "Example",
    "Knowledge",
    "MultipleChoice",
    "Reading",
    "Variation",
    "audit",
    "channels",
    "clevr",
    "data",
    "decode",
    "encode",
    "give",
    "heads",
    "infoexplain",
    "information",
    "interpret",
    "interpret_each",
    "learn",
    "load",
    "measure",
    "networks",
    "promote",
    "resumable",
    "retest",
    "save",
    "split",
    "start",
    "vary",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("clevr", "data", "infoexplain"):  # Their libraries would slow `import pij`.
        return import_module(f"pij.{name}")
    raise AttributeError(f"module 'pij' has no attribute {name!r}")
