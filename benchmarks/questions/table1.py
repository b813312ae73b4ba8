"""Table 1's question stage, and how long the baseline takes to reach the same targets."""

import itertools
import time
from typing import Any

import numpy as np

import pij
from benchmarks import measuring
from benchmarks.questions import baseline
from experiments.clevr_questions import paper, scoring
from experiments.clevr_questions.asker import Asker
from pij._inputs import examples as example_inputs
from pij._inputs.holdout import TEST, TRAIN, VALIDATION
from pij._inputs.multiple_choice import draw

_NEEDED, _UNNEEDED = 0.05, 0.01  # How far a partition's nats may be from their reference.
_WARM_UP = 400
_CHECK_EVERY = 200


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
    """For each question, one seed of the baseline, until it validates at the target accuracy.

    Its time is that of the training steps alone, on codes that pij has made for it.
    """
    scenes = asker.pools.main
    examples = example_inputs.as_examples(scenes.x, known._fields, mask=scenes.mask)
    rows = example_inputs.divide(examples, known._history, None, scenes.held_out)
    codes = {name: np.array(code[0]) for name, code in pij.encode(known, scenes.x).items()}
    codes["position"] -= codes["position"].mean(axis=0)
    codes["position"] /= codes["position"].std(axis=0)
    partitions = {name: examples.pad(code[None])[0] for name, code in codes.items()}
    found = {}
    for words, question in paper.AND.items():
        asked = draw(asker.pools.choice(question), rows)
        trainer = baseline.Trainer(partitions, scenes.mask, asked.members, asked.answers)
        losses = trainer.steps(asked.rows.of(TRAIN), 128, _WARM_UP)
        steps, seconds, reached = 0, 0.0, False
        while steps < most_steps and not reached:
            began, some = time.perf_counter(), min(_CHECK_EVERY, most_steps - steps)
            *_, last = itertools.islice(losses, some)
            last.item()  # Waits for a GPU.
            steps, seconds = steps + some, seconds + time.perf_counter() - began
            accuracy = trainer.accuracy(asked.rows.of(VALIDATION))
            reached = steps > _WARM_UP and accuracy >= _target(words)
        found[words] = {
            "steps": steps,
            "seconds": seconds,
            "reached": reached,
            "accuracy": trainer.accuracy(asked.rows.of(TEST)),
        }
    return found


def _target(words: str) -> float:
    return paper.TABLE_1[words][-1] / 100
