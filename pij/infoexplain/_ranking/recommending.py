"""Recommends the most faithful explanation, if it significantly beats the controls.

The controls include the model randomisation test of Adebayo et al. (2018).
"""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.estimate import UNKNOWN, Estimate
from pij._stats.uncertainty import bootstrap_interval as _estimate
from pij.infoexplain._faithfulness.replacing import BASELINE, NEAR
from pij.infoexplain._faithfulness.testing import UNSIGNED, Bench, Tested
from pij.infoexplain._ranking.controls import UNTRAINED
from pij.infoexplain._ranking.shapes import Shaped, accounts_for

RANDOM_MODEL = "a lucky random model"
_NULL_QUANTILE = 0.99  # The quantile of the random models that is taken.
# An explanation must be significantly above the first. Above the second it is faithful, even if
# some control is too, as the input itself is for a model that only adds it up.
_LEAST, _ENOUGH = 0.1, 0.85
_SLIGHT = 0.02  # A difference in faithfulness.
_FEW = 30
_AGREES = 0.95


def _overall(tested: Tested) -> np.ndarray:
    return np.mean([*tested.scores.values()], axis=0)


def findings(
    bench: Bench,
    explanations: Mapping[str, Shaped],
    untrained: Mapping[str, Shaped],
    slopes: set[str],
    y: np.ndarray,
) -> tuple[dict[str, Any], list[Doubt]]:
    """The fields of a `Ranking` that are about faithfulness, and their warnings."""
    tested, bars, controls = dict[str, Tested](), {}, dict[str, Estimate]()
    unlike, shared = [], functools.cache(bench.controls)
    null_quantile = functools.cache(
        lambda *kind: float(np.quantile(bench.luck(*kind), _NULL_QUANTILE))
    )
    for name, shaped in explanations.items():
        entries = bench.entries(shaped.values, shaped.has_classes)
        if entries is None:
            unlike.append(name)
        elif (own := bench.test(entries, name in slopes)).scores:
            tested[name], unsigned = own, own.read_as == UNSIGNED
            rivals = {
                label: _estimate(_overall(one)) for label, one in shared(entries.shape[1]).items()
            }
            threshold = null_quantile(entries.shape[1], unsigned)
            label = f"{RANDOM_MODEL}, unsigned" if unsigned else RANDOM_MODEL
            rivals[label] = Estimate(threshold, threshold, threshold)
            if name in untrained and (fake := bench.entries(*untrained[name][:2])) is not None:
                rivals[UNTRAINED.format(name)] = _estimate(
                    _overall(bench.test(fake, name in slopes))
                )
            bars[name] = np.clip(max(one.high for one in rivals.values()), _LEAST, _ENOUGH)
            controls |= {k: max(v, controls.get(k, v)) for k, v in rivals.items()}
    scores = {n: _estimate(_overall(tested[n])) if n in tested else UNKNOWN for n in explanations}
    passed = sorted((n for n in tested if scores[n].low > bars[n]), key=lambda n: -scores[n].value)
    ties = [
        n
        for n in passed[1:]
        if _estimate(_overall(tested[passed[0]]) - _overall(tested[n])).low < _SLIGHT / 2
    ]
    by_way = {
        way: {n: _estimate(one.scores[way]) for n, one in tested.items() if way in one.scores}
        for way in (BASELINE, NEAR)
    }
    still = [name for name in explanations if name not in tested and name not in unlike]
    doubts = [*_untested(unlike, still), *_of_scores(tested, scores, passed), *_of_rows(bench, y)]
    fields = {
        "faithfulness": scores,
        "recommended": next(iter(passed), None),
        "recommended_ties": ties,
        "faithfulness_by": by_way,
        "faithfulness_controls": dict(sorted(controls.items(), key=lambda item: ":" in item[0])),
        "read_as": {name: one.read_as for name, one in tested.items()},
    }
    return fields, doubts


def _listed(names: list[str]) -> str:
    return formatting.first_few([*map(repr, names)], 6)


def _untested(unlike: list[str], still: list[str]) -> Iterator[Doubt]:
    if unlike:
        yield Doubt(
            "untested",
            f"The faithfulness of {_listed(unlike)} is unknown, as it has no number for each "
            "feature of x.",
        )
    if still:
        yield Doubt(
            "untested",
            f"The faithfulness of {_listed(still)} is unknown, as the model's output moved alike "
            "whatever was replaced. It needs two features or regions, and one that matters.",
        )


def _of_scores(
    tested: Mapping[str, Tested], scores: Mapping[str, Estimate], passed: list[str]
) -> Iterator[Doubt]:
    if tested and not passed:
        yield Doubt(
            "unfaithful",
            "No explanation is significantly more faithful than the controls, so none is "
            "recommended. Check target= and baseline=, and name any plain gradient in slopes=.",
        )
    if backwards := [name for name in tested if scores[name].high < -0.5]:
        yield Doubt(
            "reversed",
            f"The model does the opposite of what {_listed(backwards)} predicts. It may explain "
            "another class: say which, as target=.",
        )
    both = [name for name, one in tested.items() if len(one.scores) == 2]

    def leads(one: str, other: str, way: str) -> bool:
        return _estimate(tested[one].scores[way] - tested[other].scores[way]).low > _SLIGHT

    pairs = [
        f"'{one}' and '{other}'"
        for one, other in itertools.permutations(both, 2)
        if {one, other} & {*passed} and leads(one, other, BASELINE) and leads(other, one, NEAR)
    ]
    if pairs:
        yield Doubt(
            "ways_disagree",
            f"The order of {formatting.first_few(pairs, 4, '; ')} depends on how features are "
            "replaced. The first leads with the baseline, and the second with near rows.",
        )


def _of_rows(bench: Bench, y: np.ndarray) -> Iterator[Doubt]:
    own, decisions = bench.own, y[bench.rows.places]
    if bench.groups < _FEW:
        yield Doubt(
            "few_rows",
            f"Faithfulness rests on {bench.groups} rows or groups, so its intervals are rough.",
        )
    choices = [own.argmax(axis=1)]
    if own.shape[1] == 1:  # It may be cut anywhere, so it is cut where the counts would agree.
        first = np.sum(decisions == decisions[0])
        choices = [own[:, 0] > cut for cut in np.sort(own[:, 0])[[first - 1, len(own) - first - 1]]]
    if (share := max(accounts_for(one, decisions) for one in choices)) < _AGREES:
        yield Doubt(
            "other_model",
            f"The model's own choices account for the decisions in only {share:.0%} of the rows. "
            "Check that they are its decisions, and not the labels, and that x is as it takes it.",
        )
