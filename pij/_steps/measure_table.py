"""`measure` for a table whose columns have been understood."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from pij._base.types import ELSE
from pij._inputs import arrays, target_leakage
from pij._inputs.column import Column
from pij._inputs.examples import TARGET
from pij._inputs.fields import CONTINUOUS
from pij._inputs.table import Table
from pij._partitions import bottleneck
from pij._partitions.knowledge import Knowledge
from pij._readings import distinctions
from pij._readings.reading import Reading
from pij._solvers.settings import MAX_PARTITIONS, Settings
from pij._steps.read import read_concepts
from pij.channels import Categorical
from pij.networks import MLP


def measure_table(table: Table, known: Knowledge, settings: Settings) -> Reading:
    named, unnamed = table.partitions, table.others
    if len(named) > MAX_PARTITIONS:
        raise ValueError(
            f"{len(named):,} columns would each be a partition; the limit is {MAX_PARTITIONS}. "
            f"Name the concepts among them {table.hints.to_name_concepts}."
        )
    # One array for all plain numbers, or embeddings saved as columns would each need compiling.
    numbers = [c for c in unnamed if c.labels is None and c.data.ndim == 1]
    apart = {f"{ELSE}: {c.name}": c for c in unnamed if c.labels is not None or c.data.ndim > 1}
    rest = {name: arrays.filled(column) for name, column in apart.items()}
    kinds = {name: c.kind for name, c in (named | apart | {TARGET: table.target}).items()}
    if numbers:
        rest[ELSE], kinds[ELSE] = arrays.matrix(numbers), CONTINUOUS
    concepts = {name: arrays.filled(column) for name, column in named.items()}
    trains = settings.solver == "network" or settings.for_networks() or rest
    if settings.solver != "counting" and (trains or any(c.data.ndim > 1 for c in named.values())):
        settings = _suited(settings, named, len(table.target.labels or ()))
    reading = read_concepts(
        concepts, table.y, rest or None, known, settings, kinds, table.groups, table.test
    )
    return dataclasses.replace(
        reading,
        warnings=[*target_leakage.doubts(table), *reading.warnings, *table.doubts],
        kinds={name: c.kind for name, c in (table.features | {TARGET: table.target}).items()},
        columns=table.accounts,
        notes=table.notes,
        used_rows=table.sheet.places,
        distinctions={
            name: [distinctions.describe(column, code) for code in reading.codes[name]]
            for name, column in named.items()
            if reading.codes[name].ndim == 2
        },
    )


def _suited(settings: Settings, named: dict[str, Column], classes: int) -> Settings:
    """A table has many partitions, and one that is a single number needs little machinery."""
    numbers = [name for name, c in named.items() if c.labels is None and c.data.ndim == 1]
    defaults = {"network": MLP((32,)), "channel": Categorical(bottleneck.symbols_for(classes, 16))}
    # Each partition adds to the cost of a step, so with many a round takes fewer steps.
    options: dict[str, Any] = {"round_steps": int(np.clip(2400 // len(named), 200, 800))}
    for option, default in defaults.items():
        given = getattr(settings, option)
        if given is None or isinstance(given, Mapping):
            options[option] = dict.fromkeys(numbers, default) | dict(given or {})
    return dataclasses.replace(settings, **options)
