"""Scoring a finished reading on other data, with no more training."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pij._base.types import ELSE, Data
from pij._inputs import containers, holdout, targets
from pij._inputs.examples import Examples, Rows
from pij._inputs.holdout import TEST, TRAIN, VALIDATION
from pij._inputs.multiple_choice import MultipleChoice
from pij._partitions import code_samples, knowledge
from pij._partitions.rest import retention, with_rest
from pij._readings.reading import Reading, predictor_of
from pij._readings.solution import Solution
from pij._readings.summary import summarise
from pij._readings.task import Task

_SIGNIFICANT = 1e-3  # The chance of refusing new rows that only happen to equal earlier ones.


def retest(
    reading: Reading,
    x: Data,
    y: ArrayLike | str | MultipleChoice,
    *,
    groups: ArrayLike | str | None = None,
    mask: ArrayLike | None = None,
) -> Reading:
    """The same codes and head on new rows, all of which are test rows.

    The reliance, nats, codes, scores and warnings are those of the new rows. `gamma`, `curve`,
    `leak` and `overlap` stay those of the rows that it was fitted to, as do the warnings
    `split_lost` and `unsettled`.

    Args:
        reading: From `interpret` or `measure`.
        x: As before. After `measure` it is a table or a mapping with the concepts and the columns
            of the rest, and a rest that was a plain array goes by "else".
        y: As before, or the name of a column of `x`. Of a `MultipleChoice`, only the test
            questions are drawn.
        groups: A label for each row, or the name of a column of `x`. Rows that share a label count
            as one observation.
        mask: For sets of objects, which slots are real.

    Returns:
        A `Reading` of the new rows.

    Example:
        >>> noisier = x[:1000] + 0.05 * np.random.default_rng(1).normal(size=(1000, 4, 5))
        >>> again = pij.retest(reading, noisier, bright[:1000])
        >>> again.test_size, again.score.round(1)
        (1000, array([1.]))
    """
    if not isinstance(reading, Reading):
        raise ValueError(f"pij.retest takes a Reading, not {type(reading).__name__}.")
    if reading.columns and not reading._has_schema:
        raise ValueError("This reading did not keep how its table was encoded. Measure it again.")
    known, record, predictor = reading.known, reading._record, predictor_of(reading)
    if (mask is None) != (record.layout.mask is None):
        made = "without" if record.layout.mask is None else "with"
        raise ValueError(f"This reading was made {made} mask=, so it is tested {made} it.")
    if isinstance(y, str):
        from pij._inputs import division  # Late, so that `import pij` loads no table code.

        (y,) = division.column_named(y, [x] if containers.has_columns(x) else []).cells.values()
        y = np.asarray(y)
    examples = knowledge.take(
        known, x, mask=mask, wanted=None, history=record.history, y=y, groups=groups
    )
    _check_unseen(reading, examples)
    task = _task(reading, examples, y)
    source = with_rest(known, record.rest, reading.seeds)
    codes = code_samples.draw(known._partitions, examples, enough=0)
    if record.rest is not None:
        codes[ELSE] = code_samples.draw(source._partitions, examples, enough=0)[ELSE]
    for name, views in record.views.items():
        views[0].check_units({name: codes[name][0, 0]})
    answers = predictor.answer(task, code_samples.standardise(codes, record.views))
    solution = Solution(
        answers, reading.gamma, reading.curve, record.dependence, predictor, record.rest
    )
    kept = retention(source, examples, np.arange(examples.size))[0] if ELSE in known.names else None
    probe_x = reading.raw_score is not None
    again = summarise(known, task, solution, record.views, record.history, kept, codes, probe_x)
    # These are about the training, which new rows cannot undo.
    found = {doubt.code for doubt in again.warnings}
    lasting = [d for d in reading.warnings if d.code in {"split_lost", "unsettled"} - found]
    return dataclasses.replace(
        again,
        warnings=again.warnings + lasting,
        target=reading.target,
        _has_schema=reading._has_schema,
    )


def _check_unseen(reading: Reading, examples: Examples) -> None:
    roles, _ = holdout.recall(reading._record.history, examples.values, examples.ids)
    used = np.isin(roles, [TRAIN, VALIDATION])
    if not used.any():
        return
    # Rows of a few round numbers recur by chance, about as often as they did among the first rows.
    counts = np.unique(
        np.frombuffer(reading._record.history[-1].ids, np.uint64), return_counts=True
    )[1]
    by_chance = counts[counts > 1].sum() / counts.sum()
    if special.bdtrc(used.sum() - 1, len(used), by_chance) < _SIGNIFICANT:
        rows = np.unique(examples.owner[used])
        raise ValueError(
            f"The reading or an earlier step trained on {len(rows):,} of these rows, first on row "
            f"{rows[0]:,}. Leave them out."
        )


def _task(reading: Reading, examples: Examples, y: ArrayLike | MultipleChoice) -> Task:
    record, count = reading._record, examples.rows
    groups = np.arange(count) if examples.groups is None else examples.groups
    rows = Rows(np.full(count, TEST, np.int8), groups)
    options = None if reading.questions is None else reading.questions.shape[1]
    if options != (y.options if isinstance(y, MultipleChoice) else None):
        was = "an array, and not a MultipleChoice"
        if options:
            was = f"a MultipleChoice of {options} options"
        raise ValueError(f"This reading's target was {was}.")
    target = y if isinstance(y, MultipleChoice) else targets.as_target_like(record.target, y, count)
    task = Task.of(examples, rows, target, reading.seeds)
    return dataclasses.replace(task, earlier_guess=record.guess)
