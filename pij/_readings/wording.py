"""Sentences and tables for a reading's two questions: reliance, and the nats that are drawn."""

from collections.abc import Iterator, Mapping

import numpy as np

from pij._base import formatting
from pij._base.types import ELSE
from pij._readings.reliance import UNUSED, USED, Reliance, by_verdict, figure_cells

Cells = list[list[str]]
Reliances = Mapping[str, Reliance]

# Warnings that bear on only one of the two questions. All others bear on both.
ABOUT_RELIANCE = {"cannot_tell", "many_concepts"}
ABOUT_NATS = {"at_chance", "below_ceiling", "leak", "loose_bounds", "lost_distinction", "overlap"}
ABOUT_NATS |= {"seeds_disagree", "split_lost", "unsettled"}

NATS_NOTE = "These nats are how much of each the target must know, and not how much each matters."
POINT_ON_CURVE = "This is one point on a curve: a higher R² would take more nats."
RETRAINED = "It was read through a copy of “else” that was retrained for this task."
_NEARLY_ALL = 0.99
_NO_NATS = 0.005  # Less would be printed as 0.00.


def named(target: str | None, the: str = "the") -> str:
    return f"{the} target" if target is None else f"“{target}”"


def ranked(reliance: Reliances) -> dict[str, Reliance]:
    """The used, those in doubt and the unused, each with the largest first; and then "else"."""
    used, unused, unsure = _by_verdict(reliance)
    return {name: reliance[name] for name in [*used, *unsure, *unused, ELSE] if name in reliance}


def _by_verdict(reliance: Reliances) -> list[list[str]]:
    unique = {name: one.unique for name, one in reliance.items() if name != ELSE}
    return by_verdict({name: one.verdict for name, one in reliance.items()}, unique)


def reliance_cells(reliance: Reliances) -> Cells:
    each = ranked(reliance).items()
    lines = [[name, one.verdict, *figure_cells(one.unique)] for name, one in each]
    return [["", "verdict", "unique nats", "95% interval"], *lines]


def reliance_note(reliance: Reliances) -> str:
    note = "Unique nats are the information about the target that would be lost without that one."
    if vectors := [name for name, one in reliance.items() if one.lower_bound]:
        note += f"\nFor {formatting.quoted(vectors)} they are what was found. More may be there."
    return note


def other_cells(reliance: Reliances) -> Cells:
    """The figures that the verdicts do not rest on."""
    lines = [
        [name, *figure_cells(one.alone), *figure_cells(one.share), f"{one.rows:,}"]
        for name, one in ranked(reliance).items()
    ]
    return [["", "alone", "95% interval", "share", "95% interval", "rows apart"], *lines]


def nats_cells(nats: Mapping[str, np.ndarray], intervals: Mapping[str, np.ndarray]) -> Cells:
    """The mean over seeds, and their deviation if they differ."""
    lines = [[name, formatting.summary(each), span(intervals[name])] for name, each in nats.items()]
    return [["", "nats drawn", "95% interval"], *lines]


def span(intervals: np.ndarray) -> str:
    """The interval that takes in every seed's."""
    return f"{intervals.min():.3f} to {intervals.max():.3f}"


def on_nats(nats: Mapping[str, np.ndarray], target: str | None) -> str:
    means = {name: float(each.mean()) for name, each in nats.items()}
    drawn = sorted((name for name in means if means[name] >= _NO_NATS), key=lambda n: -means[n])
    said = "nothing from any partition"
    if drawn:
        said = formatting.joined([f"{means[name]:.2f} nats from “{name}”" for name in drawn])
        if others := [name for name in means if name not in drawn]:
            said += f", and nothing from {f'“{others[0]}”' if len(others) == 1 else 'the others'}"
    return f"{named(target, 'The')} draws {said}."


def on_reliance(reliance: Reliances, target: str | None) -> Iterator[str]:
    used, unused, unsure = _by_verdict(reliance)
    several = len(used + unused + unsure) > 1
    if used:
        nats = [f"{reliance[name].unique.value:.2g}" for name in used]
        nats[0] += " nats beyond the other concepts measured" if several else " nats"
        each = [f"“{name}” ({amount})" for name, amount in zip(used, nats, strict=True)]
        yield f"{named(target, 'The')} relies on {formatting.joined(each)}."
    else:
        beyond = " beyond the others" if several else ""
        yield f"No concept can be shown to matter to {named(target)}{beyond}."
    if unused:
        yield f"It has little or no use for {formatting.quoted(unused)}."
    if unsure:
        yield f"The rows cannot tell whether it uses {formatting.quoted(unsure)}."


def on_sufficiency(rest: Reliance, metric: str, alone: float) -> str:
    """Whether the concepts, which score `alone`, are enough.

    To be so they must leave next to nothing, as no search can exhaust a vector.
    """
    reach = f"alone they reach {formatting.METRICS[metric]} {alone:.2f}"
    value, low, high = rest.unique
    # Between two near-perfect fits of a number lie many nats that matter to no one.
    if metric == "r2" and alone > _NEARLY_ALL:
        return f"The concepts are enough: they leave under {1 - _NEARLY_ALL:.0%} of its variance."
    if rest.verdict == USED:
        return (
            f"The concepts are not enough: {reach}, and they miss about {value:.2g} nats that the "
            f"rest holds, and at least {low:.2g}."
        )
    if rest.verdict == UNUSED:
        return f"The concepts are enough: {reach}, and at most {high:.2g} nats can be missing."
    left = f"{1 - alone:.0%} of its variance" if np.isinf(high) else f"up to {high:.2g} nats"
    return (
        f"The concepts may or may not be enough: {reach}. Nothing significant was found in the "
        f"rest, but what is unexplained, {left}, could be hidden there or be noise."
    )
