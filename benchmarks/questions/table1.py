"""Table 1's question stage, and how long the baseline takes to reach the same targets."""

import functools
import time
from typing import Any

import numpy as np

import pij
from benchmarks import measuring
from benchmarks.questions import baseline, rivals, step
from experiments.clevr_questions import paper, scoring
from experiments.clevr_questions.asker import Asker
from pij._inputs import examples as example_inputs
from pij._inputs import intake
from pij._inputs.holdout import TEST, TRAIN, VALIDATION
from pij._inputs.multiple_choice import draw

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
            "target": _target(words),
            "nats_error": np.max(list(errors.values()), axis=0).tolist(),
            "met": np.all([reading.score >= _target(words), *close], axis=0).tolist(),
        }
    return {"table1_seconds": cost["seconds"], "table1_cost": cost, "table1_scores": scored}


def race(asker: Asker, known: pij.Knowledge, most_steps: int) -> dict[str, Any]:
    """The baselines' runs, each until it validates at its question's target accuracy.

    The fair one has every seed, and the plain one the first. Their codes come from pij, and the
    time of that encoding is part of pij's own, so it is given too.
    """
    scenes = asker.pools.main
    examples = intake.take(scenes.x, known._fields, mask=scenes.mask, test=scenes.held_out)
    rows = example_inputs.divide(examples, known._history)
    began = time.perf_counter()
    codes = {name: np.array(code[0]) for name, code in pij.encode(known, scenes.x).items()}
    encoding = time.perf_counter() - began
    codes["position"] -= codes["position"].mean(axis=0)
    codes["position"] /= codes["position"].std(axis=0)
    codes |= {name: codes[name].argmax(axis=-1) for name in ("colour", "material")}
    partitions = {name: examples.pad(code[None])[0] for name, code in codes.items()}
    fair, plain = {}, {}
    with rivals.spread() as spread:
        for words, question in paper.AND.items():
            asked = draw(asker.pools.choice(question), rows)
            problem = baseline.Problem(
                partitions, scenes.mask, asked.members, asked.answers, *step.SIZES
            )
            parts = [asked.rows.of(role) for role in (TRAIN, VALIDATION, TEST)]
            one = functools.partial(
                rivals.to_target, problem, parts, _target(words), most=most_steps
            )
            fair[words] = spread(functools.partial(one, fair=True), asker.seeds)
            plain[words] = map(functools.partial(one, fair=False), asker.seeds[:1])
        found = {"fair": {words: list(runs) for words, runs in fair.items()}}
    found["plain"] = {words: list(runs) for words, runs in plain.items()}
    return found | {"encoding_seconds": encoding, "workers": rivals.workers()}


def _target(words: str) -> float:
    return paper.TABLE_1[words][-1] / 100
