"""A small network trained on a table, and the ranking of its explanations."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from pij import infoexplain, learn, networks, start
from pij._base.sampling import spread_over
from pij._engine import runs
from pij._inputs import arrays, target_leakage
from pij._inputs.fields import CATEGORICAL, CONTINUOUS
from pij._inputs.table import Table
from pij.infoexplain import Ranking

_HIDDEN = (64, 64)
_TRAINING_VALUES = 50_000_000
# A ranking fits some 160 decoders, and gains little from more rows.
_RANKED_VALUES, _RANKED_ROWS = 250_000, (1000, 10_000)
MAX_ATTRIBUTIONS = 5000


class Explained(NamedTuple):
    """The ranking, and the network's accuracy on rows that it did not train on."""

    ranking: Ranking
    accuracy: float


def explain(table: Table, seeds: Sequence[int], steps: int | None, **options: Any) -> Explained:
    """The first seed trains the network. The other options are those of `compare`."""
    target, classes = table.target, len(table.target.labels or ())
    if not classes:
        raise ValueError(
            f"explain ranks explanations of a choice between classes, and '{target.name}' is "
            f"continuous ({target.account}). Use pij interpret, or if those are classes, "
            f"{table.sheet.hints.to_read(target.name, CATEGORICAL)}."
        )
    columns = list(table.features.values())
    inputs = arrays.matrix(columns, slice(1)).shape[1]
    width = inputs * (classes if classes > 2 else 1)
    if width > MAX_ATTRIBUTIONS:
        raise ValueError(
            f"{inputs:,} inputs and {classes} classes make {width:,} attributions for each row; "
            f"the limit is {MAX_ATTRIBUTIONS:,}. Leave columns out, or bring --attributions."
        )
    rows = spread_over(np.arange(table.rows), _TRAINING_VALUES // inputs)
    x = arrays.matrix(columns, rows)

    def held(some: np.ndarray) -> dict[str, Any]:
        given = {"groups": table.held.groups, "test": table.held.test}
        return {name: values[some] for name, values in given.items() if values is not None}

    learned = learn(
        start(seeds[:1]),
        "network",
        x,
        target.data[rows],
        network=networks.MLP(_HIDDEN),
        steps=steps,
        kinds={"x": CONTINUOUS, "target": CATEGORICAL},
        **held(rows),
    ).partitions["network"]
    ranked = spread_over(np.arange(len(rows)), int(np.clip(_RANKED_VALUES // width, *_RANKED_ROWS)))
    # In standard units, so that the baseline of zero is the mean row.
    (x,) = runs.take(learned.view, 0).standardise({"x": x[ranked]})
    module = networks.Features(learned.network, learned.space.width)
    initial = networks.initialise(module, jax.random.key(seeds[0]), x[:1])
    model, untrained = (
        functools.partial(module.apply, {"params": params})
        for params in (runs.take(learned.params, 0), initial)
    )
    ranking = infoexplain.rank(
        model, x, untrained=untrained, seeds=seeds, **held(rows[ranked]), **options
    )
    warnings = [*target_leakage.doubts(table), *ranking.warnings, *table.doubts]
    return Explained(dataclasses.replace(ranking, warnings=warnings), float(learned.score[0]))
