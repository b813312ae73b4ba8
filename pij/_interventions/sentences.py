"""Effects in plain sentences."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from pij._base import formatting
from pij._base.estimate import Estimate
from pij._interventions.counterfactuals import FEW_FLIPS
from pij._interventions.signed import Direction, Gap, Worst
from pij._models.options import NUMBERS
from pij._models.outputs import CLASSES
from pij._readings.reliance import by_verdict

_MOST_SAID = 2  # Concepts that get a sentence of their own in the finding.


class _Told(Protocol):
    """The fields of `Effects` that the sentences tell of."""

    @property
    def verdicts(self) -> Mapping[str, str]: ...
    @property
    def flips(self) -> Mapping[str, Estimate]: ...
    @property
    def directions(self) -> Mapping[str, Direction]: ...
    @property
    def worst(self) -> Mapping[str, Worst | None]: ...
    @property
    def proxies(self) -> Mapping[str, Gap]: ...
    @property
    def evidence(self) -> Mapping[str, str]: ...
    @property
    def outputs(self) -> str: ...
    @property
    def classes(self) -> Sequence[str]: ...


def change(direction: Direction) -> str:
    return " → ".join(formatting.cell(value, 30) for value in direction.values)


def outcome(kind: str, label: str, names: Sequence[str]) -> str:
    if kind == NUMBERS:
        return "mean output" if len(names) == 1 else f"mean of output {label}"
    if kind == CLASSES and label == "1" and len(names) == 2:
        return "share of positive decisions"
    return f"share of decisions for “{label}”"


def note(kind: str, names: Sequence[str], has_numbers: bool) -> str:
    if kind == NUMBERS:
        flips, of = "outputs that move by over 0.1 deviations", "mean output"
    else:
        flips, of = "decisions that change with the concept", "share of those decisions"
        of = outcome(kind, names[1], names) if kind == CLASSES and len(names) == 2 else of
    trimmed = ", leaving out a number's extremes" if has_numbers else ""
    return (
        f"Flips is the share of {flips}, and brackets are 95% intervals.\n"
        f"The difference is the largest change in the {of}{trimmed}."
    )


def finding(effects: _Told) -> str:
    used, unused, unsure = by_verdict(effects.verdicts, effects.flips)
    sentences = [_of_used(effects, name) for name in used[:_MOST_SAID]]
    if used[_MOST_SAID:]:
        sentences.append(f"The model also uses {formatting.quoted(used[_MOST_SAID:])}.")
    if unused:
        what = "outputs move" if effects.outputs == NUMBERS else "decisions flip"
        sentences.append(f"Under 5% of the model's {what} with {formatting.quoted(unused)}.")
    sentences += for_whom(effects, 1)
    if unsure:
        sentences += _of_unsure(effects, unsure)
    if "labels" in effects.evidence.values():
        sentences.append("Where there were no edits, that is estimated from labels.")
    return " ".join(sentences)


def _of_unsure(effects: _Told, names: Sequence[str]) -> list[str]:
    said = [f"The rows cannot tell whether the model uses {formatting.quoted(names)}."]
    if all(effects.flips[name].high < FEW_FLIPS for name in names):
        said.append("Under 5% flip, but a shift in a score or in a class's rate is not ruled out.")
    if any(effects.evidence[name] == "labels" for name in names):
        return [*said, "Give edits, or more rows."]
    return [*said, "Give more rows."]


def _of_used(effects: _Told, name: str) -> str:
    one, flips = effects.directions.get(name), effects.flips[name]
    if one is not None:
        start = f"Changing “{name}” from {one.values[0]} to {one.values[1]}"
        if one.difference.low > 0 or one.difference.high < 0:
            verb, size = _way(one.difference), _size(one.difference, effects.outputs)
            what = outcome(effects.outputs, one.label, effects.classes)
            return f"{start} {verb} the {what} by {size}."
        if flips.low <= 0.01 and (one.score.low > 0 or one.score.high < 0):
            size = _size(one.score, NUMBERS)
            return f"{start} {_way(one.score)} the logit of “{one.label}” by {size}."
    what = "moves" if effects.outputs == NUMBERS else "flips"
    return f"Changing “{name}” {what} {_share(flips)} of the model's outputs."


def for_whom(effects: _Told, most: int | None = None) -> list[str]:
    """A sentence for each worst subgroup, from the worst, and for each proxy."""
    found = [(name, one) for name, one in effects.worst.items() if one is not None]
    worst = [
        of_subgroup(name, one.rule, len(one.rows), one.flips, effects.outputs)
        + f", against {one.others.value:.0%} elsewhere."
        for name, one in sorted(found, key=lambda each: -each[1].flips.low)
    ]
    proxies = []
    for name, gap in effects.proxies.items():
        total, said = gap.total, outcome(effects.outputs, gap.label, effects.classes)
        column = max(gap.through, key=lambda column: gap.through[column].value * total.value)
        why = "no column of x" if effects.evidence[name] == "labels" else "unused"
        proxies.append(
            f"Though “{name}” is {why}, the {said} is {'higher' if total.value > 0 else 'lower'} "
            f"for {gap.values[1]} than for {gap.values[0]} by {_size(total, effects.outputs)}. The "
            f"largest part of that goes through “{column}”."
        )
    return worst[:most] + proxies[:most]


def of_subgroup(name: str, where: str, rows: int, flips: Estimate, kind: str) -> str:
    what = "outputs move" if kind == NUMBERS else "decisions flip"
    return f"Where {where} ({rows:,} rows), {_share(flips)} of the {what} with “{name}”"


def _way(estimate: Estimate) -> str:
    return "raises" if estimate.value > 0 else "lowers"


def _share(estimate: Estimate) -> str:
    digits = 1 if estimate.high < 0.1 else 0
    value, low, high = (f"{100 * each:.{digits}f}" for each in estimate)
    return f"{value}% ({low} to {high})"


def _size(estimate: Estimate, kind: str) -> str:
    """Without its sign."""
    value, *ends = (each if estimate.value > 0 else -each for each in estimate)
    low, high = sorted(ends)
    if kind == NUMBERS:
        form = "z,.0f" if value >= 1000 else "z.3g"
        return f"{value:{form}} ({low:{form}} to {high:{form}})"
    return f"{100 * value:z.1f} points ({100 * low:z.1f} to {100 * high:z.1f})"
