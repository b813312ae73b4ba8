"""The solver's settings for each layout of rows: single examples, sets, or questions."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn

from pij import heads, networks
from pij._engine.train_loop import Schedule
from pij._inputs.layout import Layout
from pij._solvers.settings import Settings

_SLOTS_A_STEP = 2560  # A row of sets holds many examples, so fewer rows give as good a gradient.
_LEAST_BATCH = 32


class Tuning(NamedTuple):
    """The choices for one layout.

    Attributes:
        head: The default head, for a count of outputs.
        clustered_rows: How many rows give the features that are clustered into first symbols.
        evidence_rows: How many rows score a merge of symbols.
        counts_objects: Whether a head that is sent nothing can still beat a constant guess.
        moves_borders: Whether the borders between symbols are searched for directly.
        shares_examples: Whether rows show the same examples, so that many cost little more than
            few.
    """

    head: Callable[[int], nn.Module]
    clustered_rows: int
    evidence_rows: int
    counts_objects: bool
    moves_borders: bool = False
    shares_examples: bool = False


_SINGLE = Tuning(lambda outputs: networks.MLP((128, 128), outputs), 4096, 4096, False)
_SETS = Tuning(heads.SetHead, 1024, 4096, True)
# Few of a question's objects bear on its answer, so it tells less, and its gradient is faint.
_QUESTIONS = Tuning(lambda _: heads.ChoiceHead(), 1024, 20_480, True, True, True)


def for_layout(layout: Layout) -> Tuning:
    if layout.single:
        return _SINGLE
    return _SETS if layout.questions is None else _QUESTIONS


def schedule(usual: Schedule, layout: Layout, settings: Settings) -> Schedule:
    """A stage's schedule, with the user's choices, and fewer rows a step for large sets."""
    fitting = max(_SLOTS_A_STEP // layout.slots, _LEAST_BATCH)
    return settings.applied_to(dataclasses.replace(usual, batch=min(usual.batch, fitting)))
