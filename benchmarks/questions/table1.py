"""Table 1's question stage as `interpret` runs it, with its controls and its nats."""

from typing import Any

import numpy as np

import pij
from benchmarks import measuring
from experiments.clevr_questions import paper, scoring
from experiments.clevr_questions.asker import Asker

_NEEDED, _UNNEEDED = 0.05, 0.01  # How far a partition's nats may be from their reference.


def measure(asker: Asker, known: pij.Knowledge) -> dict[str, Any]:
    """From the crops to the readings, with the encoding, the controls and all compiling."""
    with measuring.cost() as cost:
        readings = asker.read(known, paper.AND)
    scored = {}
    for words, reading in readings.items():
        references = scoring.references(reading, paper.AND[words], asker.pools.main)
        errors = {name: np.abs(reading.nats[name] - nats) for name, nats in references.items()}
        close = [errors[n] <= (_NEEDED if nats else _UNNEEDED) for n, nats in references.items()]
        scored[words] = {
            "accuracy": reading.score.tolist(),
            "target": target(words),
            "nats_error": np.max(list(errors.values()), axis=0).tolist(),
            "met": np.all([reading.score >= target(words), *close], axis=0).tolist(),
        }
    return {"table1_seconds": cost["seconds"], "table1_cost": cost, "table1_scores": scored}


def target(words: str) -> float:
    return paper.TABLE_1[words][-1] / 100
