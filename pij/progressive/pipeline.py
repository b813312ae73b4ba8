"""The stages of a reading, in order, for tasks whose inputs have been checked."""

from collections.abc import Sequence

import numpy as np

from pij.inputs.division import TEST
from pij.progressive import audit, auxiliary, ceiling, knowledge, probes, samples, sweep
from pij.progressive.knowledge import ELSE, Knowledge
from pij.progressive.problem import Problem
from pij.progressive.reader import Limited, Reader
from pij.progressive.reading import Reading
from pij.progressive.settings import Settings
from pij.progressive.summary import summarise


def read(known: Knowledge, problems: Sequence[Problem], settings: Settings) -> list[Reading]:
    """A reading for each problem. The targets are all classes, or all numbers of one width."""
    first, names = problems[0], known.names
    each = first.rows.per_example(first.examples)
    ports = settings.ports(known, classes=first.outputs * first.target.categorical)
    codes = samples.standardised(known, first.examples, first.training_examples)
    if settings.auxiliary:
        sources = auxiliary.retrain(known, problems, ports, codes, settings.head)
        rests = [samples.draw(source._partitions, first.examples)[ELSE] for source in sources]
        dependence = [
            probes.dependence(source, codes | {ELSE: rest}, each)
            for source, rest in zip(sources, rests, strict=True)
        ]
        codes[ELSE] = np.concatenate(rests)
        del rests
    else:
        sources = [known] * len(problems)
        dependence = [probes.dependence(known, codes, each)] * len(problems)
    reader = Reader.of(problems, ports, list(codes.values()), settings.head)
    del codes
    limited = Limited(reader, np.array([knowledge.stream("read", names, name) for name in names]))

    tops = ceiling.fit(problems, reader, "ceiling")
    without_else = raw = retention = None
    if ELSE in names:
        splits = sources if settings.auxiliary else [known]
        retention = [audit.kept(split, first.examples, each.of(TEST))[0] for split in splits]
        without_else = ceiling.fit(problems, reader, "no else", closed=len(names) - 1)
        raw = ceiling.fit_on_raw(problems, reader, known.partitions[ELSE], settings.head)
    sweeps = sweep.sweep(problems, limited, tops, settings)
    tolerance = settings.tolerance
    if tolerance is None:
        tolerance = 0.01 if first.target.categorical else 0.04
    return [
        summarise(
            known,
            problem,
            limited,
            sweeps[i],
            sweep.choose(problem, sweeps[i], tops[i], tolerance),
            ceiling=tops[i],
            without_else=without_else[i] if without_else else None,
            raw=raw[i] if raw else None,
            dependence=dependence[i],
            retention=retention[i % len(retention)] if retention else None,
            retrained=sources[i].partitions[ELSE] if settings.auxiliary else None,
            flags=settings.flags,
        )
        for i, problem in enumerate(problems)
    ]
