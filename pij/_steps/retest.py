"""Scoring a finished reading on other data, with no more training."""

import dataclasses
from typing import Any

import numpy as np

from pij._inputs import examples as example_inputs
from pij._inputs import holdout as division
from pij._inputs import targets
from pij._inputs.examples import Examples, Rows
from pij._inputs.holdout import TEST, TRAIN, VALIDATION
from pij._inputs.multiple_choice import MultipleChoice
from pij._partitions.knowledge import ELSE
from pij._readings.reading import Reading
from pij._readings.task import Problem
from pij._solvers.network.scoring import summarise
from pij._steps import audit


def retest(reading: Reading, x: Any, y: Any, *, groups: Any = None, mask: Any = None) -> Reading:
    """The same networks on new rows, all of which are test rows.

    The nats, codes, scores and warnings are those of the new rows. `gamma`, `curve`, `leak` and
    `overlap` stay those of the rows that it was trained on, as does a warning `split_lost`.

    Args:
        reading: From `interpret`, or from `measure` on arrays.
        x: As before. After `measure` it maps the concepts' names and those of the rest to arrays,
            and a rest that was a plain array goes by "else".
        y: As before. Of a `MultipleChoice`, only the test questions are drawn.
        groups: A label for each row. Rows that share one count as one observation.
        mask: For sets of objects, which slots are real.
    """
    if not isinstance(reading, Reading):
        raise ValueError(f"pij.retest takes a Reading, not {type(reading).__name__}.")
    if reading.columns:
        raise ValueError("pij.retest is for arrays. For a table, mark the new rows with test=.")
    if (mask is None) != (reading._record.mask is None):
        made = "without" if reading._record.mask is None else "with"
        raise ValueError(f"This reading was made {made} mask=, so it is tested {made} it.")
    known = reading.known
    examples = example_inputs.read(x, known._fields, mask=mask)
    _check_unseen(reading, examples)
    count = examples.rows
    groups = (
        np.arange(count) if groups is None else example_inputs.read_column("groups", groups, count)
    )
    rows = Rows(np.full(count, TEST, np.int8), np.unique(groups, return_inverse=True)[1])
    problem = _problem(reading, examples, rows, y)
    solution, limited = reading._solution.on(known, problem)
    retention = None
    if ELSE in known.names:
        retention = audit.kept(solution.source, examples, np.arange(examples.size))[0]
    again = summarise(
        known,
        problem,
        limited,
        solution,
        curve=reading.curve,
        gamma=reading.gamma,
        retention=retention,
        history=reading._history,
    )
    again.warnings.extend(doubt for doubt in reading.warnings if doubt.code == "split_lost")
    return again


def _check_unseen(reading: Reading, examples: Examples) -> None:
    roles, _ = division.recall(reading._history, examples.values)
    used = len(np.unique(examples.owner[np.isin(roles, [TRAIN, VALIDATION])]))
    if used:
        raise ValueError(
            f"The reading or an earlier step trained on {used:,} of these rows. Leave them out."
        )


def _problem(reading: Reading, examples: Examples, rows: Rows, y: Any) -> Problem:
    record, seeds = reading._record, np.array(reading.seeds, np.int32)
    if reading.questions is None:
        if isinstance(y, MultipleChoice):
            raise ValueError("This reading's target was an array, and not a MultipleChoice.")
        problem = Problem(examples, rows, targets.read_like(record.target, y, examples.rows), seeds)
    else:
        options = reading.questions.shape[1]
        if not isinstance(y, MultipleChoice) or y.options != options:
            raise ValueError(f"This reading's target was a MultipleChoice of {options} options.")
        problem = Problem.of(examples, rows, y, seeds, None)
    outputs = reading._solution.head.outputs
    return dataclasses.replace(problem, most_outputs=outputs, earlier_guess=record.guess)
