"""Information-theoretic interpretability in JAX.

The examples throughout share these small images, which mix a shape and a brightness. The shape gets
a partition of its own, and the brightness is left to "else".

>>> import numpy as np
>>> import pij
>>> rng = np.random.default_rng(0)
>>> shape, bright = rng.integers(4, size=3000), rng.integers(2, size=3000)
>>> x = rng.normal(size=(4, 4, 5))[shape] + rng.normal(size=(2, 4, 5))[bright]
>>> x += 0.1 * rng.normal(size=x.shape)
>>> named = pij.learn(pij.start(1), "shape", x, shape, steps=300)
>>> known = pij.split(named, x, steps=700)
>>> reading = pij.interpret(known, x, bright, steps=200, gamma=[0.02, 0.1])
"""

from importlib import import_module
from types import ModuleType

from pij import channels, heads, information, networks
from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._base.version import __version__ as __version__
from pij._discovery.result import Discovery
from pij._engine.snapshots import resumable
from pij._inputs.multiple_choice import MultipleChoice
from pij._interventions.effects import Effects
from pij._partitions.knowledge import Knowledge, start
from pij._readings.example import Example
from pij._readings.reading import Reading
from pij._readings.reliance import Contrast, Reliance
from pij._readings.solution import Curve
from pij._removal.fix import Fix
from pij._steps.audit import Audit, audit
from pij._steps.contrast import contrast
from pij._steps.discover import discover
from pij._steps.encode_decode import decode, encode
from pij._steps.interpret import interpret, interpret_each
from pij._steps.intervene import intervene
from pij._steps.learn import give, learn
from pij._steps.measure import measure
from pij._steps.remove import remove
from pij._steps.retest import retest
from pij._steps.save_load import load, save
from pij._steps.split import promote, split
from pij._steps.text_edits import substitutions, templates
from pij._steps.vary import Variation, vary

__all__ = [
    "Audit",
    "Contrast",
    "Curve",
    "Discovery",
    "Doubt",
    "Effects",
    "Estimate",
    "Example",
    "Fix",
    "Knowledge",
    "MultipleChoice",
    "Reading",
    "Reliance",
    "Variation",
    "audit",
    "channels",
    "clevr",
    "contrast",
    "data",
    "decode",
    "discover",
    "encode",
    "give",
    "heads",
    "infoexplain",
    "information",
    "interpret",
    "interpret_each",
    "intervene",
    "learn",
    "load",
    "measure",
    "networks",
    "promote",
    "remove",
    "resumable",
    "retest",
    "save",
    "split",
    "start",
    "substitutions",
    "templates",
    "vary",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("clevr", "data", "infoexplain"):  # Their libraries would slow `import pij`.
        return import_module(f"pij.{name}")
    raise AttributeError(f"module 'pij' has no attribute {name!r}")
