"""Information-theoretic interpretability in JAX."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from pij import channels, heads, information, networks
from pij._base.doubt import Doubt
from pij._engine.snapshots import resumable
from pij._inputs.multiple_choice import MultipleChoice
from pij._partitions.given import give
from pij._partitions.knowledge import Knowledge, start
from pij._partitions.learned import learn
from pij._partitions.rest import split
from pij._readings.reading import Curve, Reading
from pij._solvers.network.effects import Example
from pij._steps.audit import Audit, audit
from pij._steps.encode_decode import decode, encode
from pij._steps.interpret import interpret, interpret_each
from pij._steps.measure import measure
from pij._steps.promote import promote
from pij._steps.retest import retest
from pij._steps.vary import Variation, vary
from pij._storage import load, save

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
