"""From explanations, as users bring them, to a ranking."""

import dataclasses
import itertools
import numbers
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pij._base.doubt import Doubt
from pij._base.seeds import as_seeds
from pij._inputs import containers, division, intake
from pij._inputs.examples import check_rows
from pij._inputs.holdout import MIN_ROWS
from pij.infoexplain._decoding import learners
from pij.infoexplain._decoding.columns import Columns, check_kinds
from pij.infoexplain._decoding.learners import as_decisions, numbered_classes
from pij.infoexplain._faithfulness import testing
from pij.infoexplain._faithfulness.inputs import Inputs
from pij.infoexplain._ranking import consistency, recommending, scores, shapes
from pij.infoexplain._ranking import controls as control
from pij.infoexplain._ranking.consistency import Input
from pij.infoexplain._ranking.ranking import ABILITY, Ranking
from pij.infoexplain._ranking.scores import Split

MAX_EXPLANATIONS = 100


def compare(
    explanations: Mapping[str, Any],
    decisions: ArrayLike,
    *,
    x: Any = None,
    decoders: Any = "tree",
    seeds: int | Iterable[int] = 5,
    controls: bool = True,
    outputs: ArrayLike | None = None,
    untrained: Mapping[str, Any] | None = None,
    untrained_decisions: ArrayLike | None = None,
    regions: Any = None,
    groups: ArrayLike | str | None = None,
    test: ArrayLike | str | None = None,
    jobs: int | None = None,
    kinds: Mapping[str, str] | None = None,
    model: Any = None,
    target: Any = None,
    baseline: Any = None,
    slopes: Collection[str] = (),
    sample: int | None = None,
    class_axis: int | None = None,
) -> Ranking:
    """Ranks explanations by what they foresee of the model, and what they tell of its decisions.

    An explanation's consistency is P(decoder(explanation) = decision) on held-out rows. With
    `model`, its faithfulness is the correlation, over random sets S of a row's features, between

        Σ attributions in S    and    f(x) - f(x with S replaced).

    Args:
        explanations: Name -> attributions [n, ...] from any framework, as SHAP and Captum give
            them too; or concepts as a table or a mapping of named arrays, whose columns are
            understood as `pij.measure` understands them.
        decisions: The class that the model chose for each row.
        x: The model's inputs, in any of those forms. They give the ability score. With `model`,
            they are as that takes them, and a tuple is its arguments.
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
        groups: A label for each row, or the name of a column of `x` or of an explanation. Rows that
            share a label are all trained on or all held out. No decoder reads that column, unless
            `model` takes it.
        test: A mask of the test rows for every seed, or the name of such a column.
        jobs: How many processes fit decoders. The default is one, or up to 8 for long work.
        kinds: "categorical" or "continuous" for any column, or any explanation that is one.
        model: Anything that `pij.intervene` takes. It is needed for faithfulness.
        target: The output that an explanation of one class is about: its number, one for each row,
            or "predicted". The default is the last of one or two.
        baseline: What stands for an absent feature: a number, one example, or an array like x. The
            default is the mean row.
        slopes: The names of explanations that are gradients, and so count for each unit of change.
        sample: How many rows faithfulness is tested on. The default is 256, and the model runs on
            up to 96 changes of each.
        class_axis: 1 or -1, for explanations of every class whose shape leaves that open.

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
        target=target,
    )
    named = _read_decoders(decoders)
    if not (jobs is None or (isinstance(jobs, numbers.Integral) and jobs > 0)):
        raise ValueError(f"jobs must be a whole number above 0, not {jobs!r}.")
    if class_axis not in (None, 1, -1):
        raise ValueError(f"class_axis must be 1 or -1, not {class_axis!r}.")
    slopes = {slopes} if isinstance(slopes, str) else {*slopes}
    request = testing.Request(model, target, baseline, slopes, sample)
    request.check(x, explanations)
    y = numbered_classes(as_decisions(decisions))[1]
    held = division.read(groups, test, [x, *explanations.values()])
    held.check_rows("'decisions'", len(y))
    x = held.without_columns(x) if model is None else x
    owners = np.arange(len(y)) if held.groups is None else held.groups
    splits = _splits(as_seeds(seeds), owners, held.test)
    explanations = {name: held.without_columns(one) for name, one in explanations.items()}

    def read(label: str, values: Any, has_classes: bool = False) -> tuple[Columns, np.ndarray]:
        columns = Columns.of(label, values, None, regions, has_classes, kinds)
        seen.append(columns)
        table = columns.encode(values)
        check_rows(f"'{label}'", len(table), "'decisions'", len(y))
        return columns, table

    like, inputs = None, None
    seen: list[Columns] = []
    main = []
    if model is not None:
        keys = [k for one in explanations.values() if containers.is_mapping(one) for k in one]
        inputs = Inputs.of(x, keys)
    if x is not None:
        several = shapes.is_several(x, len(y))
        columns, table = read("x", shapes.joined("x", x) if several else x)
        like = columns.parts[0].field.shape if len(columns.parts) == 1 else (table.shape[1],)
        like = like if inputs is None else inputs.shape
        main.append(Input(ABILITY, table, y, columns.rounding))
    shaped, fakes = (
        {name: shapes.shaped(name, one, like, y, class_axis) for name, one in some.items()}
        for some in (explanations, untrained or {})
    )
    tables = {name: read(name, *one[:2]) for name, one in shaped.items()}
    main += [Input(name, table, y, columns.rounding) for name, (columns, table) in tables.items()]

    given = [] if outputs is None else [Input(control.OUTPUT_ONLY, read("outputs", outputs)[1], y)]
    own = _read_untrained_decisions(untrained_decisions, untrained, len(y))
    for name, fake in fakes.items():
        table = read(control.UNTRAINED.format(name), *fake[:2])[1]
        given.append(Input(control.UNTRAINED.format(name), table, y))
        given += [] if own is None else [Input(control.UNTRAINED_ALONE.format(name), table, own)]

    check_kinds(kinds, seen)

    def made() -> Iterator[Input]:
        width = max(table.shape[1] for _, table in tables.values())
        yield Input(control.RANDOM, control.random(len(y), width, splits[0].seed), y)
        if outputs is None:
            yield Input(control.OUTPUT_ONLY, 1.0 * y[:, None], y)
        for name, (columns, table) in tables.items():
            if control.has_sum(columns):
                total, rest = control.sum_and_rest(columns, table, shaped[name].has_classes)
                yield Input(control.SUM_ONLY.format(name), total, y)
                yield Input(control.SUM_REMOVED.format(name), rest, y)

    recommend = None
    if inputs is not None:  # First, as it is quick, and finds more faults in the input.
        among = np.arange(len(y)) if test is None else np.flatnonzero(splits[0].test)
        bench = testing.Bench(request, inputs, regions, among, owners, splits[0].seed)
        recommend = recommending.findings(bench, shaped, fakes, slopes, y)
    fakes_too = itertools.chain(made(), given) if controls else None
    ranking = consistency.ranking(main, fakes_too, named, splits, jobs)
    more = [Doubt(d.code, f"In '{c.label}': {d.message}") for c in seen for d in c.doubts]
    more += [doubt for one in shaped.values() for doubt in one.doubts]
    fields, first = recommend or ({}, [])
    return dataclasses.replace(ranking, **fields, warnings=[*first, *ranking.warnings, *more])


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


def _read_untrained_decisions(decisions: Any, untrained: Any, rows: int) -> np.ndarray | None:
    if decisions is None:
        return None
    if not untrained:
        raise ValueError("untrained_decisions needs that model's explanations, as untrained=.")
    name = "untrained_decisions"
    array = as_decisions(decisions, name)
    check_rows(f"'{name}'", len(array), "'decisions'", rows)
    return numbered_classes(array, name)[1]


def _splits(seeds: Sequence[int], groups: np.ndarray, test: np.ndarray | None) -> list[Split]:
    if groups.max() + 1 < MIN_ROWS:
        raise ValueError(
            f"{groups.max() + 1} rows or groups are too few to fit and test a decoder on. Give at "
            f"least {MIN_ROWS}, and hundreds for a usable result."
        )
    return [scores.split(seed, groups, test) for seed in seeds]
