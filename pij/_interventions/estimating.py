"""Effects from labels alone.

A concept's own figure comes from a swap as early in the model as there is one, since that is most
like an edit. If that swap fails its checks, it comes from the outputs, within `bounds`.
"""

import collections
from collections.abc import Callable, Mapping

import numpy as np

from pij._base.doubt import Doubt
from pij._base.formatting import first_few
from pij._interventions import changes as changing
from pij._interventions import findings, layers, scores
from pij._interventions.bounds import Expected
from pij._interventions.changes import Changes
from pij._interventions.effects import LABELS
from pij._interventions.findings import Finding
from pij._interventions.scores import NO_ANSWER
from pij._interventions.study import Study
from pij._interventions.swaps import REFITS, Fitter
from pij._interventions.transport import Transport
from pij._interventions.trial import Result, Trial
from pij._models.model import INPUT

LEAST_ROWS = 2 * REFITS
_MUCH_UNSEEN = 0.1
_MUCH_MISSING = 0.1
_DISAGREEMENT = 0.1

ASSUMPTIONS = [
    "Given the other named concepts, a concept has nothing to do with what is unnamed. Whatever "
    "unnamed thing goes with it changes with it, and counts as its effect.",
    "The labels are right, and no other named concept is a consequence of the one that changes.",
]

Random = Callable[..., np.random.Generator]  # A generator for each purpose.


def estimate(
    study: Study, places: list[int], transport: Transport, rows: int, random: Random
) -> dict[int, Finding]:
    found, drawn = {}, {}
    for place in places:
        labelled = np.count_nonzero(~np.isnan(study.values[~study.fitting, place]))
        if labelled < LEAST_ROWS or not changing.varies_apart(study, place):
            found[place] = _untold(study, place)
        else:
            drawn[place] = changing.draw(study, place, random("changes", place))
    source, tried = study.layers.source, collections.defaultdict[int, dict[str, Result]](dict)
    cuts = {}
    for layer in dict.fromkeys([source, *study.layers.asked] if drawn else []):
        if layer is not None:
            fitter = Fitter(study, layer, random("refits"))
            cuts[layer] = layers.is_cut(study.passes, layer, study.rows)
            for place, changes in drawn.items():
                study.passes.say(f"Swapping '{study.concepts[place].name}' in {_where(layer)}")
                trial = Trial(changes.first(rows), layer, cuts[layer], random(layer, place))
                tried[place][layer] = trial.best(fitter.candidates(place))
    for place, changes in drawn.items():
        found[place] = _overall(changes, tried[place], cuts, transport, random("outputs", place))
        _add_layers(found[place], changes, tried[place], cuts)
        found[place].doubts += _doubts_of_labels(changes)
    return found


def _where(layer: str) -> str:
    return "the input" if layer == INPUT else f"layer '{layer}'"


def _untold(study: Study, place: int) -> Finding:
    apart = changing.rows_apart(study, place)
    name, labelled = study.concepts[place].name, np.count_nonzero(~np.isnan(study.values[:, place]))
    message = (
        f"'{name}' has a label in {labelled:,} rows, and varies apart from the other concepts in "
        f"about {apart:.0f}. That is too few to tell its effect from theirs. Add such rows, or "
        "give edits."
    )
    unknown = dict.fromkeys(study.layers.asked, NO_ANSWER)
    return Finding(
        LABELS, "nothing", NO_ANSWER, [], unknown, doubts=[Doubt("cannot_tell", message)]
    )


def _overall(
    changes: Changes,
    tried: Mapping[str, Result],
    cuts: Mapping[str, bool],
    transport: Transport,
    rng: np.random.Generator,
) -> Finding:
    study, source = changes.study, changes.study.layers.source
    result = tried[source] if source is not None and cuts[source] else None
    before = study.logits[changes.rows]
    if source is not None and result is not None and result.swap and result.logits is not None:
        after = result.logits
        finding = Finding(LABELS, f"a {result.check.swap} of {_where(source)}", result.effect)
        finding.swaps[None] = result.swap
    else:
        after = transport(before, changes.change)
        value = scores.moved(before, transport(before, changes.change, rng)).mean(axis=1)
        low, high = Expected(changes).ends().T
        effect = scores.effect(np.stack([np.clip(value, low, high), low, high], axis=1))
        finding = Finding(LABELS, "the outputs of like rows", effect)
        why = "no early layer could be swapped"
        if source is not None and result is not None:
            why = f"a swap in {_where(source)} failed: {result.check.failure}"
        message = (
            f"The figures of '{study.concepts[changes.place].name}' come from the outputs of rows "
            f"with like labels, because {why}. Each value assumes that a row keeps much of its "
            "rank among those. The intervals do not, so go by them, or give edits."
        )
        finding.doubts.append(Doubt("outputs_only", message))
    if result is not None:
        finding.checks[None] = result.check
    some = changes.first(len(after))
    values, logits = (some.change.source, some.change.target), (before[: len(after)], after)
    finding.examples = findings.largest(study, changes.place, study.rows[some.rows], values, logits)
    return finding


def _add_layers(
    finding: Finding, changes: Changes, tried: Mapping[str, Result], cuts: Mapping[str, bool]
) -> None:
    """Where one layer settles the output, a true swap there has the concept's whole effect."""
    failed = collections.defaultdict(list)
    overall = np.array(finding.effect)
    for layer in changes.study.layers.asked:
        result = tried[layer]
        own = np.array(result.effect)
        if result.swap and cuts[layer]:
            reach = overall[0, [0, 0] if None in finding.swaps else [1, 2]]
            if not reach[0] - _DISAGREEMENT <= own[0, 0] <= reach[1] + _DISAGREEMENT:
                result = result.refused(
                    f"it flips {own[0, 0]:.0%}, though all of the concept's effect passes there"
                )
            else:
                own[:, 1], own[:, 2] = np.fmin(own, overall)[:, 1], np.fmax(own, overall)[:, 2]
                result = result._replace(effect=scores.effect(own))
        finding.layers[layer], finding.checks[layer] = result.effect, result.check
        if result.swap:
            finding.swaps[layer] = result.swap
        else:
            failed[result.check.failure].append(repr(layer))
    if failed:
        causes = [f"In {first_few(names, 4)}, {why}." for why, names in failed.items()]
        name, count = changes.study.concepts[changes.place].name, sum(map(len, failed.values()))
        message = (
            f"The swap of '{name}' failed its checks in {count} layer(s), so its effect there is "
            f"unknown, and need not be small. {first_few(causes, 3, ' ')}"
        )
        finding.doubts.append(Doubt("swap_failed", message.removesuffix(".") + "."))


def _doubts_of_labels(changes: Changes) -> list[Doubt]:
    name, doubts = changes.study.concepts[changes.place].name, []
    if (unseen := 1 - changes.seen.mean()) > _MUCH_UNSEEN:
        message = (
            f"In {unseen:.0%} of the changes of '{name}', no held-out row has the new value beside "
            "the row's other labels. Those could not be checked, and rest on the effect being "
            "as it is elsewhere. Add rows with the rare combinations."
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
