"""Scoring and ranking explanations (Ganguly and Gupta, Sec. 3)."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import joblib
import numpy as np
from numpy.typing import ArrayLike
from sklearn.tree import DecisionTreeClassifier

from pij import information
from pij._base.doubt import Doubt
from pij._base.seeds import as_seeds
from pij._base.types import Data
from pij._inputs import containers
from pij._inputs.examples import as_column, as_test_mask, check_rows
from pij._inputs.holdout import MIN_ROWS
from pij._tables import intake
from pij.infoexplain._decoding import decisions as decision_inputs
from pij.infoexplain._decoding import learners
from pij.infoexplain._decoding.columns import Columns, check_kinds
from pij.infoexplain._ranking import controls as control
from pij.infoexplain._ranking import scores
from pij.infoexplain._ranking.ranking import ABILITY, Ranking
from pij.infoexplain._ranking.scores import Split, Trial
from pij.infoexplain._ranking.warnings import Findings, doubts

MAX_EXPLANATIONS = 100

Trials = dict[str, dict[str, list[Trial]]]  # Name -> decoder -> one for each seed.


class _Input(NamedTuple):
    """What a decoder reads, and the classes that it is to recover."""

    name: str
    table: np.ndarray
    y: np.ndarray


def compare(
    explanations: Mapping[str, Data],
    decisions: ArrayLike,
    *,
    x: Data | None = None,
    decoders: Any = "tree",
    seeds: int | Iterable[int] = 5,
    controls: bool = True,
    outputs: ArrayLike | None = None,
    untrained: Mapping[str, Data] | None = None,
    untrained_decisions: ArrayLike | None = None,
    regions: Any = None,
    groups: ArrayLike | None = None,
    test: ArrayLike | None = None,
    jobs: int = 1,
    kinds: Mapping[str, str] | None = None,
) -> Ranking:
    """Ranks explanations by how well a decoder recovers the model's decisions from them.

    An explanation's score, its consistency, is P(decoder(explanation) = decision) on held-out rows.

    Args:
        explanations: Name -> attributions [n, ...] from any framework, or concepts as a table or a
            mapping of named arrays. Their columns are understood as `pij.measure` understands them.
        decisions: The class that the model chose for each row.
        x: The model's inputs, in any of those forms. They give the ability score.
        decoders: One of `DECODERS` or a scikit-learn classifier, a list of those, or a mapping that
            names them.
        seeds: A count, or a list of seeds. Each holds out another 30% of the rows.
        controls: Whether to score the controls, and so check for leaks.
        outputs: The logits that were explained, for the output-only control. Without them it reads
            the decisions themselves.
        untrained: Name -> the same explanation of a randomly initialised model.
        untrained_decisions: That model's own decisions, to run the whole test on it too.
        regions: How to pool examples with several axes: the most blocks along each axis, or the
            region of each pixel. The default is 8 blocks, for examples of over 256 values.
        groups: A label for each row. Rows that share one are all trained on or all held out.
        test: A boolean mask of the test rows, for every seed.
        jobs: How many processes fit decoders.
        kinds: "categorical" or "continuous" for any column, or any explanation that is one.

    Returns:
        A `Ranking`.

    Example:
        >>> explanations = {"pixels": x, "noise": np.random.default_rng(1).normal(size=x.shape)}
        >>> pij.infoexplain.compare(explanations, bright, seeds=2).order
        {'tree': ['pixels', 'noise']}
    """
    _check_names(explanations, untrained)
    intake.check_aligned(
        decisions=decisions,
        explanations=explanations,
        x=x,
        outputs=outputs,
        untrained=untrained,
        untrained_decisions=untrained_decisions,
        groups=groups,
        test=test,
    )
    named = _read_decoders(decoders)
    if not (isinstance(jobs, numbers.Integral) and jobs > 0):
        raise ValueError(f"jobs must be a whole number above 0, not {jobs!r}.")
    classes, y = decision_inputs.number(decision_inputs.as_decisions(decisions))
    splits = _splits(as_seeds(seeds), len(y), groups, test)

    def read(label: str, values: Any) -> tuple[Columns, np.ndarray]:
        columns = Columns.of(label, values, regions=regions, like=like, kinds=kinds)
        seen.append(columns)
        table = columns.encode(values)
        check_rows(f"'{label}'", len(table), "'decisions'", len(y))
        return columns, table

    like = None
    seen: list[Columns] = []
    main = []
    if x is not None:
        columns, table = read("x", x)
        like = columns.parts[0].field.shape if len(columns.parts) == 1 else (table.shape[1],)
        main.append(_Input(ABILITY, table, y))
    tables = {name: read(name, explanations[name]) for name in explanations}
    main += [_Input(name, table, y) for name, (_, table) in tables.items()]

    given = [] if outputs is None else [_Input(control.OUTPUT_ONLY, read("outputs", outputs)[1], y)]
    own = _read_untrained_decisions(untrained_decisions, untrained, len(y))
    for name, values in (untrained or {}).items():
        table = read(control.UNTRAINED.format(name), values)[1]
        given.append(_Input(control.UNTRAINED.format(name), table, y))
        given += [] if own is None else [_Input(control.UNTRAINED_ALONE.format(name), table, own)]

    check_kinds(kinds, seen)

    def made() -> Iterator[_Input]:
        width = max(table.shape[1] for _, table in tables.values())
        yield _Input(control.RANDOM, control.random(len(y), width, splits[0].seed), y)
        if outputs is None:
            yield _Input(control.OUTPUT_ONLY, 1.0 * y[:, None], y)
        for name, (columns, table) in tables.items():
            if control.has_sum(columns):
                total, rest = control.sum_and_rest(columns, table, like)
                yield _Input(control.SUM_ONLY.format(name), total, y)
                yield _Input(control.SUM_REMOVED.format(name), rest, y)

    trials = _run(itertools.chain(main, made(), given) if controls else main, named, splits, jobs)
    small = {"": DecisionTreeClassifier(max_leaf_nodes=len(classes))}
    few_cuts = _run(main if controls else [], small, splits, jobs)
    ranking = _rank(list(explanations), trials, few_cuts, splits, y)
    guessed = [Doubt(d.code, f"In '{c.label}': {d.message}") for c in seen for d in c.doubts]
    return dataclasses.replace(ranking, warnings=ranking.warnings + guessed)


def _run(
    inputs: Iterable[_Input], decoders: dict[str, Any], splits: Sequence[Split], jobs: int
) -> Trials:
    names = []

    def tasks() -> Iterator[Any]:
        for name, table, y in inputs:
            names.append(name)
            for learner, rows in itertools.product(decoders.values(), splits):
                yield joblib.delayed(scores.trial)(learner, table, y, rows)

    done = iter(joblib.Parallel(n_jobs=jobs)(tasks()))
    return {name: {decoder: [next(done) for _ in splits] for decoder in decoders} for name in names}


def _rank(
    names: list[str], trials: Trials, few_cuts: Trials, splits: Sequence[Split], y: np.ndarray
) -> Ranking:
    def right(name: str, decoder: str) -> list[np.ndarray]:
        return [one.right for one in trials[name][decoder]]

    found = {
        name: {decoder: scores.summarise(some, splits) for decoder, some in by_decoder.items()}
        for name, by_decoder in trials.items()
    }
    means = {name: {d: score.mean for d, score in row.items()} for name, row in found.items()}
    decoders = list(trials[names[0]])
    order = {d: sorted(names, key=lambda name: -means[name][d]) for d in decoders}
    ties = {
        d: [
            (a, b)
            for a, b in itertools.combinations(order[d], 2)
            if not scores.beats(right(a, d), right(b, d), splits)
        ]
        for d in decoders
    }
    commonest = [one.commonest for one in trials[names[0]][decoders[0]]]
    ranking = Ranking(
        seeds=tuple(rows.seed for rows in splits),
        rows=len(y),
        chance=float(found[names[0]][decoders[0]].chance.mean()),
        entropy=float(information.entropy(np.bincount(y))),
        ability=means.pop(ABILITY, {}),
        consistency={name: means.pop(name) for name in names},
        controls=means,
        order=order,
        ties=ties,
        scores=found,
        warnings=[],
    )
    findings = Findings(
        ranking,
        [n for n in names if any(scores.beats(right(n, d), commonest, splits) for d in decoders)],
        {name: scores.summarise(row[""], splits) for name, row in few_cuts.items()},
        min(len(np.unique(rows.groups)) for rows in splits),
    )
    return dataclasses.replace(ranking, warnings=doubts(findings))


def _check_names(explanations: Any, untrained: Any) -> None:
    if not isinstance(explanations, Mapping) or not 0 < len(explanations) <= MAX_EXPLANATIONS:
        raise ValueError(
            f"explanations must map from 1 to {MAX_EXPLANATIONS} names to arrays, like "
            f"{{'ig': a}}. It is a {containers.type_of(explanations)}."
        )
    taken = {ABILITY, control.RANDOM, control.OUTPUT_ONLY}
    taken |= {form.format(name) for name in explanations for form in control.PER_EXPLANATION}
    for name in explanations:
        if not isinstance(name, str) or name in taken:
            raise ValueError(
                f"An explanation's name must be text that no control has, not {name!r}."
            )
    if untrained is not None and not (
        isinstance(untrained, Mapping) and {*untrained} <= {*explanations}
    ):
        raise ValueError(f"untrained must map some of {list(explanations)} to arrays.")


def _read_decoders(decoders: Any) -> dict[str, Any]:
    if not isinstance(decoders, Mapping):
        listed = decoders if isinstance(decoders, list | tuple) else [decoders]
        decoders = {one if isinstance(one, str) else type(one).__name__: one for one in listed}
        if len(decoders) < len(listed):
            raise ValueError("Two decoders have one name. Give a mapping from names to decoders.")
    if not decoders:
        raise ValueError("decoders is empty.")
    for learner in decoders.values():
        learners.check(learner)
    return {str(name): learner for name, learner in decoders.items()}


def _read_untrained_decisions(decisions: ArrayLike, untrained: Any, rows: int) -> np.ndarray | None:
    if decisions is None:
        return None
    if not untrained:
        raise ValueError("untrained_decisions needs that model's explanations, as untrained=.")
    name = "untrained_decisions"
    array = decision_inputs.as_decisions(decisions, name)
    check_rows(f"'{name}'", len(array), "'decisions'", rows)
    return decision_inputs.number(array, name)[1]


def _splits(seeds: Sequence[int], rows: int, groups: Any, test: Any) -> list[Split]:
    labels = np.arange(rows) if groups is None else as_column("groups", groups, rows, "decisions")
    index = np.unique(labels, return_inverse=True)[1]
    if index.max() + 1 < MIN_ROWS:
        raise ValueError(
            f"{index.max() + 1} rows or groups are too few to fit and test a decoder on. Give at "
            f"least {MIN_ROWS}, and hundreds for a usable result."
        )
    if test is not None:
        test = as_test_mask(test, rows, "decisions")
        if np.isin(index[test], index[~test]).any():
            raise ValueError(
                "test= divides a group. Put each group wholly in it or wholly out of it."
            )
    return [scores.split(seed, index, test) for seed in seeds]
