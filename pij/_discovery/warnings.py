"""Reasons to doubt a discovery."""

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._base.formatting import first_few
from pij._discovery.concepts import BLEND
from pij._discovery.confirm import LEVEL, Study
from pij._discovery.embedding import Tools
from pij._discovery.result import WITHHELD, Found
from pij._discovery.training import Trainer

_NOTABLE = 0.02  # Nats.
_SLIGHT = 0.15  # Of `missing`. About so much is lost in cutting a number, or in misread rows.
_MOSTLY, _PARTLY, _ENTANGLED = 0.8, 0.3, 0.7  # Shares of a variance.


def _explained(y: np.ndarray, x: np.ndarray) -> float:
    """R² of least squares. A column of whole numbers counts as classes."""
    y, x = (one[:, None] == np.unique(one) if one.ndim == 1 else one for one in (y, x))
    y, x = y - y.mean(axis=0), x - x.mean(axis=0)
    return float(np.sum((x @ np.linalg.lstsq(x, y)[0]) ** 2) / (np.sum(y**2) + 1e-12))


def restated(
    study: Study, trainer: Trainer, values: np.ndarray, nats: Mapping[str, Estimate], is_vague: bool
) -> str | None:
    """A column that all but settles the concept, or that shows in the rest in no other way.

    The second is what wrong labels look like, or a target's plain prediction.
    """
    served = [task for task in study.given.targets if nats[task.name].low > 0]
    rows, own = study.rows[study.search], values[study.search]
    for column in [*study.given.concepts, *(served if len(served) == 1 else [])]:
        if column.data.ndim == 1 and len(column.labels or ()) <= 100:
            known, is_target = ~column.missing[rows], column.name in nats
            y = column.data[rows, None].astype(float)
            y = y == np.arange(len(column.labels)) if column.labels else y - y[known].mean()
            y = np.where(known[:, None], y, 0).astype("f")
            settled, share = _explained(own[known], y[known]), _explained(y[known], own[known])
            if settled > _MOSTLY and (share > _MOSTLY or not is_target):
                return column.name
            may = share > _PARTLY and (is_vague or not is_target)
            if may and share > 0.9 * _explained(y[known], trainer.predict(y)[known]):
                return column.name
    return None


def of_concept(name: str, found: Found, twins: list[str]) -> Iterator[Doubt]:
    again = f"'{name}' is little more than '{found.restates}'"
    if found.restates in found.nats:
        advice = "Unless its description or examples say something new, it explains nothing."
        yield Doubt("restates_target", f"{again} itself, as far as the rest shows it. {advice}")
    elif found.restates:
        advice = "It may be that concept with its labels corrected, or in finer detail."
        yield Doubt("restates_concept", f"{again}. {advice}")
    if twins:
        cause = f"What describes '{name}' nearly always goes with {first_few(twins, 4)}"
        yield Doubt("inseparable", f"{cause}, so these rows cannot tell which of them matters.")
    if found.kind == BLEND:
        cause = f"'{name}' has no gap between its values"
        yield Doubt("inseparable", f"{cause}. It may mix factors that have the same effect.")
    if found.description.sentence == WITHHELD:
        advice = "Look at its examples, or give candidates or other data to describe it by."
        yield Doubt("undescribed", f"No short rule reproduces '{name}' well. {advice}")


def of_search(concepts: Mapping[str, np.ndarray], offered: int, tools: Tools) -> Iterator[Doubt]:
    for (one, a), (other, b) in itertools.combinations(concepts.items(), 2):
        if max(_explained(a, b), _explained(b, a)) > _ENTANGLED:
            cause = f"'{one}' and '{other}' nearly always go together"
            yield Doubt("inseparable", f"{cause}, and may be one factor.")
    if dropped := offered - len(concepts):
        cause = f"The held-out rows did not bear out {dropped} concept(s), which were dropped"
        yield Doubt("unconfirmed", f"{cause}. More rows would tell whether they are real.")
    if cut := sum(encoder.cut for encoder in tools.loaded.values()):
        cause = f"The encoder read only the beginning of {cut:,} text(s)"
        yield Doubt("long_texts", f"{cause}. Their words count in full.")


def of_tasks(
    missing: Mapping[str, Estimate], left: Mapping[str, Estimate], chance: float
) -> Iterator[Doubt]:
    """A search can show that something is there, and never that nothing is."""
    more, open_ = [], []
    for task, (value, low, high) in left.items():
        slight = _SLIGHT * missing[task].value
        if chance <= LEVEL and low > 0 and value > max(_NOTABLE, slight):
            more.append(f"'{task}' ({value:.2g} nats)")
        if high > max(3 * _NOTABLE, slight):
            open_.append(
                f"'{task}' (up to {high:.2g} nats)" if math.isfinite(high) else f"'{task}'"
            )
    if more:
        cause = f"A probe still finds more about {first_few(more, 4)} than the concepts hold"
        yield Doubt("more_left", f"{cause}. It is too fine or scattered to make small concepts of.")
    elif open_:
        yield Doubt(
            "unexplained",
            f"Part of {first_few(open_, 4)} is still unexplained. That may be noise, or a factor "
            "that is not in the rest, or one that is too faint or too tangled there to be found.",
        )
