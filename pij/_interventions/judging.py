"""From each concept's counterfactuals to its verdict, direction, worst subgroup and proxy."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from pij._inputs.sheet import folded
from pij._interventions import coding, gaps, signed, subgroups
from pij._interventions.counterfactuals import Size
from pij._interventions.effects import COLUMN, LABELS
from pij._interventions.findings import Finding
from pij._interventions.live import Live
from pij._interventions.signed import Direction, Gap, Worst
from pij._models import frames
from pij._models.options import NUMBERS
from pij._models.outputs import CLASSES, DECIDED, SMALL
from pij._readings.reliance import CANNOT_TELL, UNUSED
from pij._stats import uncertainty

_PROXY_ROWS = 1000  # Of each group.
_PROXY_PARTS = 50


class Judged(NamedTuple):
    """The fields of `Effects` of these names."""

    verdicts: dict[str, str]
    directions: dict[str, Direction]
    worst: dict[str, Worst | None]
    proxies: dict[str, Gap]


def judge(live: Live, found: list[Finding], named: Mapping[str, subgroups.Named]) -> Judged:
    judged = Judged({}, {}, {}, {})
    features = functools.cache(lambda: subgroups.features(_columns(live, named)))
    for place, (concept, one) in enumerate(zip(live.labels.concepts, found, strict=True)):
        name, table, is_number = concept.name, one.table, concept.labels is None
        judged.verdicts[name], judged.worst[name] = CANNOT_TELL, None
        if one.evidence == LABELS and (gap := _proxy(live, place)):
            judged.proxies[name] = gap
        if table is None or len(table.values) < 2:
            continue
        judged.directions[name] = signed.direction(concept, table)
        if not one.supported:
            continue
        if subgroups.is_uneven(table).any():
            others = [feature for key, feature in features().items() if key != name]
            judged.worst[name] = subgroups.worst(table, others)
        small, large = (one.judged or table).size(is_number)
        large = large or judged.worst[name] is not None
        for keys, codes in () if large else named.values():
            each = (table.take(codes[table.rows] == code) for code in range(len(keys)))
            large = large or any(part.size(is_number).large for part in each)
        judged.verdicts[name] = signed.verdict(one.effect.flips, Size(small, large))
        if (
            one.evidence == COLUMN
            and judged.verdicts[name] == UNUSED
            and (gap := _proxy(live, place))
        ):
            judged.proxies[name] = gap
    return judged


def _columns(live: Live, named: Mapping[str, subgroups.Named]) -> dict[str, pd.Series]:
    """What a rule may speak of: the named subgroups, the concepts, and the other columns of x."""
    labels, x = live.labels, live.x
    columns = {
        name: pd.Series(np.array(keys, object)[codes]) for name, (keys, codes) in named.items()
    }
    for concept, values in zip(labels.concepts, labels.values.T, strict=True):
        cells = pd.Series(values)
        if concept.labels is not None:
            cells = cells.map(dict(enumerate(concept.labels)))
        columns[concept.name] = pd.to_datetime(cells, unit="D") if concept.dates else cells
    inputs = {} if live.model.options.image else coding.columns_of(x.x)
    owned = {label for one in labels.codings if one is not None for label in one.labels}
    if len(inputs) > gaps.MAX_PARTS and not frames.is_frame(x.x):
        return columns
    return {
        gaps.name_of(label): own for label, own in inputs.items() if label not in owned
    } | columns


def _proxy(live: Live, place: int) -> Gap | None:
    """The gap between the two groups that differ most, if it is significant and not negligible."""
    head, labels, x = live.head, live.labels, live.x.x
    if labels.concepts[place].labels is None or not (frames.is_frame(x) or isinstance(x, dict)):
        return None
    named = {folded(str(label)) for label in frames.columns(x)}
    if labels.codings[place] is None and folded(labels.concepts[place].name) in named:
        return None  # It is made from that column, which is no proxy.
    if not (live.has_columns(place) and 1 < len(named) <= _PROXY_PARTS):
        return None
    values, groups = labels.values[live.rows, place], labels.groups[live.rows]
    values = values if labels.test is None else np.where(labels.test[live.rows], values, np.nan)
    if len(codes := np.unique(values[~np.isnan(values)])) < 2:
        return None
    first = int(head.kind == CLASSES and len(head.names) == 2)
    outcomes = live.answers[:, DECIDED, first:].T
    means = [uncertainty.estimate(outcomes[:, values == c], groups[values == c]) for c in codes]
    tail = 0.025 / (len(codes) * len(outcomes))
    spread = outcomes.std(axis=1) if head.kind == NUMBERS else 0.5
    halves = np.array([uncertainty.margin(one.error, one.groups, spread, tail) for one in means])
    levels = np.array([one.mean for one in means])
    lows, highs = levels - halves, levels + halves
    least = head.negligible[first:] if head.kind == NUMBERS else SMALL * outcomes.mean(axis=1)
    margins = lows.max(axis=0) - highs.min(axis=0) - least
    if not margins[output := int(margins.argmax())] > 0:
        return None
    ends = sorted(codes[[highs[:, output].argmin(), lows[:, output].argmax()]].tolist())
    gap = live.gap(labels.concepts[place].name, ends, first + output, None, most=_PROXY_ROWS)
    return None if gap.total.low <= 0 <= gap.total.high else gap
