"""The stages of a reading, in order, for tasks whose inputs have been checked."""

from collections.abc import Sequence

import numpy as np

from pij._inputs.examples import Rows, remember
from pij._inputs.holdout import TEST
from pij._partitions import code_samples as samples
from pij._partitions import knowledge, probes
from pij._partitions.knowledge import ELSE, Knowledge
from pij._readings.reading import Reading
from pij._readings.task import Problem
from pij._solvers.network import auxiliary, ceiling, sweep
from pij._solvers.network import scoring as summary
from pij._solvers.network.fitted import Solution, at_points
from pij._solvers.network.model import Limited, Reader
from pij._solvers.network.settings import Settings
from pij._steps import audit


def read(
    known: Knowledge, rows: Rows, problems: Sequence[Problem], settings: Settings
) -> list[Reading]:
    """A reading for each problem, given the division of the rows of x.

    The targets are all classes, all numbers of one width, or all questions of one size.
    """
    first, names = problems[0], known.names
    examples, each = first.examples, rows.per_example(first.examples)
    ports = settings.ports(known, classes=first.outputs * first.target.categorical)
    codes = samples.draw(known._partitions, examples)
    views = samples.fit_views(known, codes, first.training_examples)
    codes = samples.standardise(codes, views)
    if settings.auxiliary:
        sources = auxiliary.retrain(known, problems, ports, codes, settings)
        rests = [samples.draw(source._partitions, examples)[ELSE] for source in sources]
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

    schedule = settings.schedule(ceiling.SCHEDULE, first)
    tops = ceiling.fit(problems, reader, schedule, "ceiling")
    without_else = raw = retention = None
    if ELSE in names:
        splits = sources if settings.auxiliary else [known]
        retention = [audit.kept(split, examples, each.of(TEST))[0] for split in splits]
        without_else = ceiling.fit(problems, reader, schedule, "no else", closed=len(names) - 1)
        if settings.raw_check:
            raw = ceiling.fit_on_raw(problems, reader, schedule, known.partitions[ELSE])
    sweeps = sweep.sweep(problems, limited, tops, settings)
    tolerance = settings.tolerance
    if tolerance is None:
        tolerance = 0.01 if first.target.categorical else 0.04
    history = remember(known._history, examples, rows)

    def reading(i: int) -> Reading:
        problem, swept = problems[i], sweeps[i]
        choice = sweep.choose(problem, swept, tops[i], tolerance)
        solution = Solution(
            sources[i],
            views,
            reader.ports,
            reader.head,
            limited.streams,
            chosen=at_points(problem, limited, swept, choice),
            closed=at_points(problem, limited, swept, np.full_like(choice, -1)),
            ceiling=tops[i],
            without_else=without_else[i] if without_else else None,
            raw=raw[i] if raw else None,
            dependence=dependence[i],
        )
        return summary.summarise(
            known,
            problem,
            limited,
            solution,
            curve=summary.curve(known, problem, swept),
            gamma=swept.gamma[np.arange(len(choice)), choice],
            retention=retention[i % len(retention)] if retention else None,
            history=history,
            flags=settings.flags,
        )

    return [reading(i) for i in range(len(problems))]
