"""Reasons to doubt what a discovery concludes, each with what to do."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._base.formatting import first_few, quoted
from pij._discovery.concepts import BLEND, Concept
from pij._discovery.confirm import Study
from pij._discovery.result import WITHHELD, Found
from pij._discovery.training import Trainer
from pij._reliance.verdicts import LEVEL, SMALL_SHARE, SUFFICIENT

_MOST, _NEARLY_ALL = 0.5, 1 - SUFFICIENT  # Of a variance, or of the nats that are missing.


def _explained(y: np.ndarray, x: np.ndarray) -> float:
    """R² of least squares. A column of whole numbers counts as classes."""
    y, x = (one[:, None] == np.unique(one) if one.ndim == 1 else one for one in (y, x))
    y, x = y - y.mean(axis=0), x - x.mean(axis=0)
    return float(np.sum((x @ np.linalg.lstsq(x, y)[0]) ** 2) / (np.sum(y**2) + 1e-12))


def restated(
    study: Study, trainer: Trainer, concept: Concept, nats: Mapping[str, Estimate], has_words: bool
) -> str | None:
    """A column that all but settles the concept, or that shows in the rest in no other way.

    The second is what wrong labels look like, or a target's plain prediction. A concept that has a
    description, or that serves several tasks, says more than any one target does.
    """
    served = [task for task in study.given.targets if nats[task.name].low > 0]
    is_bare = len(served) == 1 and not has_words
    rows, own = study.rows[study.search], concept.values[study.search]
    for column in [*study.given.concepts, *(served if is_bare else [])]:
        if column.data.ndim == 1 and len(column.labels or ()) <= 100:
            known, y = ~column.missing[rows], column.data[rows, None].astype(float)
            y = y == np.arange(len(column.labels)) if column.labels else y - y[known].mean()
            y = np.where(known[:, None], y, 0).astype("f")
            settled, share = _explained(own[known], y[known]), _explained(y[known], own[known])
            if column.name in nats:
                is_same = min(settled, share) > _NEARLY_ALL
                may_be = share > _MOST and concept.kind == BLEND
            else:
                is_same, may_be = settled > _NEARLY_ALL, share > _MOST
            if is_same or (
                may_be and share > _NEARLY_ALL * _explained(y[known], trainer.predict(y)[known])
            ):
                return column.name
    return None


def of_concepts(
    study: Study, details: Mapping[str, Found], values: Mapping[str, np.ndarray]
) -> Iterator[Doubt]:
    for name, found in details.items():
        again = f"“{name}” is little more than “{found.restates}”"
        if found.restates in found.nats:
            advice = "Unless its examples say something new, it explains nothing."
            yield Doubt("restates_target", f"{again} itself, as the rest shows it. {advice}")
        elif found.restates:
            yield Doubt("restates_concept", f"{again}. Check that concept's labels.")
    for (one, a), (other, b) in itertools.combinations(values.items(), 2):
        if max(_explained(a, b), _explained(b, a)) > _MOST:
            cause = f"“{one}” and “{other}” mostly go together, and may be one factor"
            yield Doubt("inseparable", f"{cause}. Add rows in which they differ.")
    blends = [name for name, found in details.items() if found.kind == BLEND]
    if blends and [len(task.labels or ()) for task in study.given.targets] == [2]:
        cause = f"One yes-or-no target cannot tell whether {quoted(blends)} mixes several factors"
        yield Doubt("inseparable", f"{cause}. Give the model's scores, or more tasks.")
    if bare := [n for n, found in details.items() if found.description.sentence == WITHHELD]:
        advice = "Look at the examples, or give describe=, candidates= or phrases=."
        yield Doubt("undescribed", f"No short rule reproduces {quoted(bare)}. {advice}")


def of_twins(name: str, twins: list[str]) -> Doubt:
    cause = f"What describes “{name}” nearly always goes with {first_few(twins, 4)}"
    return Doubt("inseparable", f"{cause}. To tell which matters, add rows in which they differ.")


def of_search(
    missing: Mapping[str, Estimate],
    left: Mapping[str, Estimate],
    chance: float,
    counts: tuple[int, int],
) -> Iterator[Doubt]:
    """A search can show that something is there, and never that nothing is.

    `chance` is the p-value of `left`, and the `counts` are of concepts offered and confirmed.
    """
    offered, confirmed = counts
    more = [
        task
        for task, (value, low, _) in left.items()
        if chance <= LEVEL and low > 0 and value > max(SMALL_SHARE, _MOST * missing[task].value)
    ]
    if more:
        cause = f"Most of what the rest tells about {quoted(more)} made no small concept"
        yield Doubt("more_left", f"{cause}. Do not call the list complete.")
    if offered and not confirmed:
        cause = f"The held-out rows did not bear out the {offered} concept(s) of the search"
        yield Doubt("unconfirmed", f"{cause}. Give more rows.")
    open_ = [task for task, estimate in left.items() if estimate.high > SMALL_SHARE]
    if open_ and not (confirmed or more):
        cause = f"Part of {quoted(open_)} is unexplained, and may be noise or too faint to find"
        yield Doubt("unexplained", f"{cause}. Do not conclude that nothing else matters.")


def of_encoders(cut: int) -> Iterator[Doubt]:
    if cut:
        cause = f"The encoder read only the beginning of {cut:,} text(s), though all words count"
        yield Doubt("long_texts", f"{cause}. Give an encoder= that takes longer texts.")
