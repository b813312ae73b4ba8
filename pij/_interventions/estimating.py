"""Effects from labels alone.

A concept's own figure comes from a swap as early in the model as there is one, since that is most
like an edit. If that swap fails its checks, it comes from the outputs, within bounds.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import numpy as np

from pij._base.doubt import Doubt
from pij._base.formatting import first_few
from pij._interventions import findings, matching
from pij._interventions.checks import CheckedSwap, Checker
from pij._interventions.concepts import with_one
from pij._interventions.counterfactuals import (
    MOST_KEPT,
    NO_ANSWER,
    Counterfactuals,
    Effect,
    as_effect,
    grid_of,
    mean_intervals,
)
from pij._interventions.effects import LABELS
from pij._interventions.findings import Finding
from pij._interventions.matching import Change, Changes, DonorBounds, QuantileMap
from pij._interventions.study import Study
from pij._interventions.swaps import REFITS, SwapFitter
from pij._models import layers
from pij._models.model import INPUT
from pij._models.outputs import SCORE
from pij._stats.uncertainty import student

LEAST_ROWS = 2 * REFITS
_MUCH_UNSEEN, _MOST_UNSEEN = 0.1, 0.5  # Shares of the changes that warn, and that bar a verdict.
_QUANTILES = np.array([0, 5, 25, 50, 75, 95, 100]) / 100
_MOST_RUNS = 10  # Times the rows of a swap, for all the values of a concept.
_MUCH_MISSING = 0.1
_DISAGREEMENT = 0.1  # In flips, between a layer that settles the output and the whole effect.
_TOO_WIDE = 0.35  # An interval of the whole effect that is wider can check no layer.

ASSUMPTIONS = [
    "Given the other named concepts, a concept has nothing to do with what is unnamed. Whatever "
    "unnamed thing goes with it changes with it, and counts as its effect.",
    "The labels are right, and no other named concept is a consequence of the one that changes.",
]

Random = Callable[..., np.random.Generator]  # A generator for each purpose.


def estimate(
    study: Study, places: list[int], quantiles: QuantileMap, rows: int, random: Random
) -> dict[int, Finding]:
    found, drawn = {}, {}
    for place in places:
        labelled = np.count_nonzero(~np.isnan(study.values[~study.fitting, place]))
        if labelled < LEAST_ROWS or not matching.has_overlap(study, place):
            found[place] = _unidentified(study, place)
        else:
            drawn[place] = matching.draw(study, place, random("changes", place))
    is_cut = functools.cache(lambda layer: layers.is_cut(study.passes, layer, study.rows))

    def swap(layer: str, wanted: Mapping[int, Changes]) -> dict[int, CheckedSwap]:
        if not wanted or layer in study.layers.stateful:
            return {}
        fitter, results = SwapFitter(study, layer, random("refits")), {}
        for place, changes in wanted.items():
            study.passes.say(f"Swapping '{study.concepts[place].name}' in {_where(layer)}")
            checker = Checker(changes.first(rows), layer, is_cut(layer), random(layer, place))
            results[place] = checker.best(fitter.candidates(place))
        return results

    source = study.layers.source
    tried = {} if source is None else swap(source, drawn)
    for place, changes in drawn.items():
        result = tried.get(place) if source is not None and is_cut(source) else None
        found[place] = _overall(changes, result, quantiles, random("outputs", place))
    for layer in study.layers.asked if drawn else ():
        # Where one layer settles the output, a true swap there has the concept's whole effect.
        cut = is_cut(layer)
        worth = {p: c for p, c in drawn.items() if not (cut and _is_too_wide(found[p].effect))}
        results = tried if layer == source else swap(layer, worth)
        for place in drawn:
            _add_layer(found[place], layer, results.get(place), cut)
    for place, changes in drawn.items():
        name = study.concepts[place].name
        found[place].doubts += [*_doubts_of_layers(name, found[place]), *_doubts_of_labels(changes)]
    return found


def _is_too_wide(effect: Effect) -> bool:
    return effect.flips.high - effect.flips.low > _TOO_WIDE


def _where(layer: str) -> str:
    return "the input" if layer == INPUT else f"layer '{layer}'"


def _unidentified(study: Study, place: int) -> Finding:
    apart = matching.overlap_rows(study, place)
    name, labelled = study.concepts[place].name, np.count_nonzero(~np.isnan(study.values[:, place]))
    message = (
        f"'{name}' has a label in {labelled:,} rows, and varies apart from the other concepts in "
        f"about {apart:.0f}. That is too few to tell its effect from theirs. Add such rows, or "
        "give edits."
    ) + (" Both sides of test= need them." if study.test.any() else "")
    unknown = dict.fromkeys(study.layers.asked, NO_ANSWER)
    doubts = [Doubt("cannot_tell", message)]
    return Finding(LABELS, "nothing", NO_ANSWER, layers=unknown, doubts=doubts)


def _overall(
    changes: Changes,
    result: CheckedSwap | None,
    quantiles: QuantileMap,
    rng: np.random.Generator,
) -> Finding:
    """A concept's whole effect. `result` is the swap in the first layer, if all passes there."""
    study, before = changes.study, changes.study.answers[changes.rows]
    where, (least, most) = _where(study.layers.source or INPUT), DonorBounds(changes).ends().T
    if result is not None and result.swap and result.answers is not None:
        after = result.answers
        # The bounds narrow the interval. An end that would exclude the value stretches it instead.
        value, low, high = np.array(result.effect).T
        low = np.where(
            most < value, np.fmin(low, most), np.where(least > value, low, np.fmax(least, low))
        )
        high = np.where(least > value, np.fmax(high, least), np.clip(most, value, high))
        effect = as_effect(np.c_[value, low, high])
        table = _by_swap(changes.first(len(after)), result, effect, rng)
        finding = Finding(LABELS, f"a {result.check.swap} in {where}", effect, table)
        finding.swaps[None] = result.swap
    else:
        after = study.head.decide(quantiles(before[:, SCORE], changes.change))
        drawn = study.head.decide(quantiles(before[:, SCORE], changes.change, rng))
        value = study.head.distances(study.head.decide(before[:, SCORE]), drawn).mean(axis=1)
        effect = as_effect(np.c_[np.clip(value, least, most), least, most])
        table = _by_regression(changes, before, drawn, effect, rng)
        finding = Finding(LABELS, "the outputs of like rows", effect, table)
        why = "no early layer could be swapped"
        why = why if result is None else f"a swap in {where} failed: {result.check.failure}"
        message = (
            f"The figures of '{study.concepts[changes.place].name}' come from the outputs of rows "
            f"with like labels, because {why}. Each value assumes that a row keeps much of its "
            "rank among those. The intervals do not, so go by them, or give edits."
        )
        finding.doubts.append(Doubt("outputs_only", message))
    if result is not None:
        finding.checks[None] = result.check
    finding.supported = 1 - changes.seen.mean() <= _MOST_UNSEEN
    some = changes.first(len(after))
    values, answers = (some.change.source, some.change.target), (before[: len(after)], after)
    finding.examples = findings.largest(
        study, changes.place, study.rows[some.rows], values, answers
    )
    return finding


def _values(changes: Changes) -> np.ndarray:
    concept = changes.study.concepts[changes.place]
    if concept.labels is None:
        return grid_of(changes.study.values[:, changes.place], _QUANTILES)
    return np.arange(1.0 * concept.width)


def _to(changes: Changes, value: float) -> Change:
    """The change of every row to one value."""
    study, target = changes.study, np.full(len(changes.rows), value)
    blocks = [block[changes.rows] for block in study.blocks]
    after = with_one(blocks, changes.place, study.concepts[changes.place].encode(target))
    return changes.change._replace(target=target, after=study.design.matrix(after))


def _kept(changes: Changes, values: np.ndarray, most: int) -> Changes:
    """As many of the changes as a table of their answers has room for."""
    room = MOST_KEPT // (len(values) * len(changes.study.head.names))
    return changes.first(max(min(most, room), LEAST_ROWS))


def _table(
    changes: Changes, after: np.ndarray, grid: np.ndarray, effect: Effect, slack: np.ndarray | None
) -> Counterfactuals:
    study, head, rows, values = changes.study, changes.study.head, changes.rows, _values(changes)
    own, after = study.answers[rows], after[: len(rows)]
    distances, moves = head.distances(own, after), head.moves(own, after) * changes.seen
    sampled = np.abs(np.diff(mean_intervals(distances, changes.groups)[:, [1, 0, 2]], axis=1))
    whole = np.abs(np.diff(np.array(effect)[:, [1, 0, 2]], axis=1))
    targets = (np.full(len(rows), value) for value in values)
    return Counterfactuals(
        *(head, values, study.rows[rows], study.given_groups[rows], own, grid, distances, moves),
        slack=slack,
        reach=(whole - sampled).clip(0),
        supported=matching.support(study, changes.place, rows, targets).T,
    )


def _by_swap(
    changes: Changes, result: CheckedSwap, effect: Effect, rng: np.random.Generator
) -> Counterfactuals:
    """Runs the swap to each value. Of two values, the check has run the only other."""
    assert result.swap and result.answers is not None
    study, values = changes.study, _values(changes)
    if study.concepts[changes.place].labels and len(values) == 2:
        keeps = (changes.change.source[:, None] == values)[..., None, None]
        grid = np.where(keeps, study.answers[changes.rows, None], result.answers[:, None])
    else:
        changes = _kept(changes, values, _MOST_RUNS * len(changes.rows) // len(values))
        checker = Checker(changes, study.layers.source or INPUT, True, rng)
        grid = np.stack([checker.under(result.swap, _to(changes, v)) for v in values], axis=1)
    return _table(changes, result.answers, grid, effect, result.slack)


def _by_regression(
    changes: Changes, own: np.ndarray, drawn: np.ndarray, effect: Effect, rng: np.random.Generator
) -> Counterfactuals:
    """Regression adjustment of the outputs, which gives their means under each value.

    The slack has the spread of refits, and as much confounding again as the adjustment removed.
    """
    study, values = changes.study, _values(changes)
    kept = ~study.test & study.agrees
    outcomes = study.answers.reshape(len(study.answers), -1)
    weights = rng.exponential(size=(REFITS, study.groups.max() + 1))[:, study.groups[kept]]
    fit, *refits = study.design.fit(study.matrix[kept], outcomes[kept], list(weights))
    steps = np.stack([(_to(changes, v).after - changes.change.before).mean(axis=0) for v in values])
    crude = study.concepts[changes.place].encode(values) @ matching.unadjusted(
        study, changes.place, outcomes
    )
    spread = np.sqrt(np.mean([np.ptp(steps @ (one - fit), axis=0) ** 2 for one in refits], axis=0))
    slack = student(REFITS) * spread + np.ptp(crude - steps @ fit, axis=0)
    some = _kept(changes, values, len(changes.rows))
    level = outcomes[changes.rows].mean(axis=0) + steps @ fit
    shape = (len(some.rows), len(values), *own.shape[1:])
    table = _table(some, drawn, np.broadcast_to(level.reshape(shape[1:]), shape), effect, None)
    mean = np.broadcast_to(own.mean(axis=0), table.own.shape)
    return dataclasses.replace(table, own=mean, slack=slack.reshape(own.shape[1:]), by_row=False)


def _add_layer(finding: Finding, layer: str, result: CheckedSwap | None, cut: bool) -> None:
    finding.layers[layer] = NO_ANSWER
    if result is None:
        return
    if result.swap and cut:
        own, overall = np.array(result.effect), np.array(finding.effect)
        low, high = overall[0, [0, 0] if None in finding.swaps else [1, 2]]
        own[:, 1], own[:, 2] = np.fmin(own, overall)[:, 1], np.fmax(own, overall)[:, 2]
        result = result._replace(effect=as_effect(own))
        if not low - _DISAGREEMENT <= own[0, 0] <= high + _DISAGREEMENT:
            why = f"it flips {own[0, 0]:.0%}, though all of the concept's effect passes there"
            result = result.refused(why)
    finding.layers[layer], finding.checks[layer] = result.effect, result.check
    if result.swap:
        finding.swaps[layer] = result.swap


def _doubts_of_layers(name: str, finding: Finding) -> list[Doubt]:
    failed = [layer for layer in finding.layers if layer not in finding.swaps]
    if not failed:
        return []
    checked = [layer for layer in failed if layer in finding.checks]
    causes = [f"In '{layer}', {finding.checks[layer].failure}." for layer in checked[:1]]
    if len(checked) < len(failed):
        causes.append(
            "A layer is not tried if it also gives a state, as an LSTM does; or if all passes "
            "through it, and the whole effect is known too roughly to check a swap against."
        )
    message = (
        f"No swap of '{name}' could be trusted in {first_few([*map(repr, failed)], 3)}, so its "
        f"effect there is unknown, and need not be small. {' '.join(causes)}"
    )
    return [Doubt("swap_failed", message)]


def _doubts_of_labels(changes: Changes) -> list[Doubt]:
    name, doubts = changes.study.concepts[changes.place].name, []
    if (unseen := 1 - changes.seen.mean()) > _MUCH_UNSEEN:
        message = (
            f"In {unseen:.0%} of the changes of '{name}', no real row has such a value beside the "
            "row's other labels, or the input contradicts those. They could not be checked, and do "
            'not count towards "used". With over half there is no verdict. Add rows with the rare '
            "combinations, or give edits."
        )
        doubts.append(Doubt("extrapolated", message))
    if (missing := np.isnan(changes.study.values[:, changes.place]).mean()) > _MUCH_MISSING:
        message = (
            f"'{name}' has no label in {missing:.0%} of the rows. Its effect is of the others. To "
            "hold it while another concept changes, it was guessed there, as if those rows were "
            "like the labelled ones."
        )
        doubts.append(Doubt("missing_labels", message))
    return doubts
