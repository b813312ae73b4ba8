"""Reasons to doubt a discovery."""

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._base.formatting import first_few
from pij._counting.cells import Cells
from pij._discovery.candidates import BLEND
from pij._discovery.confirm import Left
from pij._discovery.describing import FAITHFUL
from pij._discovery.result import Found
from pij._discovery.shaping import shared
from pij._reliance.verdicts import LEVEL

_NOTABLE = 0.02  # Nats.
_SLIGHT = 0.15  # Of `missing`. About so much is lost in cutting a number, or in misread rows.
_ENTANGLED = 0.6  # Of the entropy.


def of_concept(name: str, found: Found, twins: list[str], is_target: bool) -> Iterator[Doubt]:
    if found.restates and is_target:
        yield Doubt(
            "restates_target",
            f"'{name}' is little more than '{found.restates}' itself, as far as the rest shows it. "
            "Unless its description or examples say something new, it explains nothing.",
        )
    elif found.restates:
        yield Doubt(
            "restates_concept",
            f"'{name}' is little more than the concept '{found.restates}'. It may be that concept "
            "with its labels corrected, or in finer detail.",
        )
    if twins:
        yield Doubt(
            "inseparable",
            f"What describes '{name}' nearly always goes with {first_few(twins, 4)}, so these rows "
            "cannot tell which of them matters.",
        )
    if found.kind == BLEND:
        yield Doubt(
            "inseparable",
            f"'{name}' is cut from a direction that has no gap. It may mix several factors, which "
            "these rows and tasks cannot tell apart. A task that needs only one of them could.",
        )
    if not found.description.agreement.value >= FAITHFUL:
        yield Doubt(
            "undescribed",
            f"No short rule reproduces '{name}' well. Look at its examples, or give candidate "
            "labels or other data to describe it by.",
        )


def of_pairs(concepts: Mapping[str, np.ndarray]) -> Iterator[Doubt]:
    for (one, values), (other, others) in itertools.combinations(concepts.items(), 2):
        if max(shared(values, Cells.of(others))) > _ENTANGLED:
            yield Doubt(
                "inseparable",
                f"'{one}' and '{other}' nearly always go together, and may be one factor.",
            )


def of_search(dropped: int, cut: int) -> Iterator[Doubt]:
    if dropped:
        yield Doubt(
            "unconfirmed",
            f"The held-out rows did not bear out {dropped} concept(s) of the search, which were "
            "dropped. More rows would tell whether they are real.",
        )
    if cut:
        yield Doubt(
            "long_texts",
            f"The encoder read only the beginning of {cut:,} text(s). Their words count in full.",
        )


def of_tasks(missing: Mapping[str, Estimate], left: Mapping[str, Left]) -> Iterator[Doubt]:
    """A search can show that something is there, and never that nothing is."""
    more = {
        f"'{task}' ({nats.value:.2g} nats)"
        for task, (nats, chance) in left.items()
        if chance * len(left) <= LEVEL and nats.value > max(_NOTABLE, _SLIGHT * missing[task].value)
    }
    if more:
        yield Doubt(
            "more_left",
            f"A probe still finds more about {first_few(sorted(more), 4)} than the concepts hold. "
            "It is too fine or too scattered to make small concepts of.",
        )
        return
    open_ = [
        f"'{task}' (up to {nats.high:.2g} nats)" if math.isfinite(nats.high) else f"'{task}'"
        for task, (nats, _) in left.items()
        if nats.high > max(3 * _NOTABLE, _SLIGHT * missing[task].value)
    ]
    if open_:
        yield Doubt(
            "unexplained",
            f"Part of {first_few(open_, 4)} is still unexplained. That may be noise, or a factor "
            "that is not in the rest, or one that is too faint or too tangled there to be found.",
        )
