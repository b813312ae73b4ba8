"""Which tests a concept gets, and the one p-value that they give."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pij._counting.cells import Cells
from pij._counting.columns import Column
from pij._counting.outcome import LEAST_VARIANCE, Outcome
from pij._reliance import significance, vectors
from pij._reliance.entropy import Loss, normal_scores
from pij._reliance.gains import Gain
from pij._reliance.learners import MANY_VALUES, MODERATE, NETWORK_ALONE, QUICK, TREES_ALONE, Effort
from pij._reliance.overlap import Overlap, Residuals, curvature, overlap
from pij._reliance.significance import Test
from pij._reliance.study import Fit, Study, can_count
from pij._reliance.vectors import Concept
from pij._reliance.verdicts import LEVEL

_PARTNERS = 3  # The most important columns, with each of which a concept's product is tested.
_DECISIVE = 1e-5  # A p-value of the gain below which no other test is made.


class Evidence(NamedTuple):
    """Against the hypothesis that a concept adds nothing.

    Attributes:
        keenest: Of the tests for a slight effect, whose size it bounds; empty if none was made.
        overlaps: Of each of the concept's columns.
    """

    p_value: float
    keenest: Test
    overlaps: list[Overlap]


def tested(study: Study, concept: Concept, without: Fit, within: Fit) -> Evidence:
    """The best of three tests, with a Bonferroni correction.

    The first is of the gain itself, which must exceed the error of the fit without the concept. It
    sees any large effect. The other two are far keener on a slight one. Where that fit is known to
    miss something, a null column could go with the miss, so the gain must bear them out.

    With few rows the fit's error is large, and so is the bias that is taken off the covariances. It
    is then enough for the gain to exceed what a null concept could mend, if a covariance is
    significant as it stands. That rules out a gain by the luck of training.
    """
    groups, others = study.outcome.groups, study.every - {*concept.places}
    gain = Gain.of([(1.0, without.loss), (-1.0, within.loss)])
    # The entropy of residuals can fall by luck, even where the fit is plainly worse.
    by_gain = gain.p_value(groups) if within.score <= without.score + within.optimism else 1.0
    effort = TREES_ALONE if by_gain < _DECISIVE else QUICK
    overlaps = [overlap(study, place, others, effort) for place in concept.places]
    if by_gain < _DECISIVE:
        return Evidence(3 * by_gain, Test(0.0, 0.0, study.outcome.rows), overlaps)
    missed = without.missed or study.fit(study.every).missed
    borne_out = gain._replace(below=0.0).p_value(groups) if missed else 0.0
    categories = not any(study.columns[i].ruler for i in concept.places)
    if categories and can_count([study.columns[i] for i in others], study.outcome):
        tests, borne_out = _in_strata(study, concept), 0.0
    else:
        tests, as_it_stands = _of_residuals(study, concept, without, overlaps, NETWORK_ALONE)
        if as_it_stands <= LEVEL and not concept.partial and not missed:
            beyond = _beyond_mending(study, without, within, overlaps)
            by_gain = min(by_gain, beyond.p_value(groups))
        by_covariance = max(min(test.p_value for test in tests), borne_out)
        undecided = 3 * by_gain > LEVEL / len(study.columns)
        if undecided and by_covariance < min(LEVEL / 3, by_gain):
            closer = [overlap(study, place, others, MODERATE) for place in concept.places]
            tests, _ = _of_residuals(study, concept, without, closer, MODERATE)
    keenest = min(tests, key=lambda test: test.p_value)
    p_value = min(3 * min(by_gain, max(keenest.p_value, borne_out)), 1.0)
    return Evidence(p_value, keenest, overlaps)


def _beyond_mending(study: Study, without: Fit, within: Fit, overlaps: Sequence[Overlap]) -> Gain:
    """The gain in score, whose `below` is the most that a null concept could gain.

    The error of the fit without the concept is a function of the others. So a null concept can mend
    it only in so far as it goes with them. For Gaussians, if they explain a share of its variance,
    it mends at most that share of the error's.
    """
    if study.outcome.classes:
        gain, error = Gain.of([(1.0, without.loss), (-1.0, within.loss)]), without.loss.below
    else:
        gain = Gain.of([(1.0, _log_variance(study, without)), (-1.0, _log_variance(study, within))])
        error = without.optimism
    explained = -math.expm1(-2 * sum(float(one.shared.mean) for one in overlaps))
    mended = -math.log(max(1 + explained * math.expm1(-2 * error), 1e-12)) / 2
    return gain._replace(below=mended + within.loss.above)


def _log_variance(study: Study, fit: Fit) -> Loss:
    """The score of a fit of numbers, with each row's part in it to first order."""
    squares = study.residuals(fit) ** 2 + LEAST_VARIANCE
    shares = squares / squares.mean(axis=1, keepdims=True) - 1
    return Loss(fit.score + shares.sum(axis=0) / 2, 0.0, 0.0)


def _in_strata(study: Study, concept: Concept) -> list[Test]:
    """Rows that share a cell of the others are alike in all else, so these need no model."""
    outcome, levels = study.outcome, study.cells(concept.places)
    strata = study.cells(study.every - {*concept.places})
    if not outcome.classes:
        bins = Column.of_numbers(strata.centred(study.spread.vectors)[0]).binned(4)
        outcome = Outcome(*bins, outcome.groups)
    tests = significance.in_each_stratum, significance.across_strata
    return [test(levels, outcome, strata) for test in tests]


def _of_residuals(
    study: Study, concept: Concept, without: Fit, overlaps: Sequence[Overlap], effort: Effort
) -> tuple[list[Test], float]:
    """For a trend in the concept, and for an effect that may also bend or depend on another column.

    `effort` is that of the fit for a bend.

    Returns:
        The two tests, and the least of their p-values with no bias taken off.
    """
    others, outcome = study.every - {*concept.places}, study.outcome
    varied = [one.residuals() for one in overlaps]
    trend = _joined(
        [
            Residuals(one.trend @ own.left, one.trend @ own.disagreement)
            for one, own in zip(overlaps, varied, strict=True)
        ]
    )
    numbers = [i for i in concept.places if study.columns[i].ruler and study.columns[i].size > 2]
    if not concept.partial:
        varied += [curvature(study, place, others, effort) for place in numbers]
    importance = study.fit(study.every).importance
    for i in sorted(others, key=lambda i: -importance[i])[:_PARTNERS]:
        column = study.columns[i]
        if column.ruler or column.size <= MANY_VALUES:
            weights = normal_scores(column.levels)
            varied.append(Residuals(trend.left * weights, trend.disagreement * weights))
    rows = vectors.testable(outcome) if concept.fitted else np.arange(outcome.rows)
    target = study.residuals(without)
    disagreement = 0 * target if without.disagreement is None else without.disagreement
    if concept.fitted and without.counted and without.places == others and outcome.groups is None:
        strata = study.cells(others).take(rows).compact()
        exact = [
            significance.within_strata(target[:, rows], own.left[:, rows], strata)
            for own in (trend, _joined(varied))
        ]
        return exact, min(test.p_value for test in exact)
    # Both learners shrink the means of rare categories, so those are taken out as fixed effects.
    sizes = {i: study.columns[i].size for i in others if study.columns[i].ruler is None}
    largest = [i for i in sorted(sizes, key=sizes.__getitem__)[-1:] if sizes[i] > MANY_VALUES]
    cells = study.cells(largest)
    if concept.fitted and isinstance(without.left, Cells):
        # In half of a cell's rows neither residual averages zero, and their product would not.
        cells = cells.cross(without.left)
    cells = cells.take(rows)
    left, some = cells.centred(target[:, rows]), outcome.take(rows)
    tests, p_values = [], []
    for own in (trend, _joined(varied)):
        features = cells.centred(own.left[:, rows])
        bias = own.disagreement[:, rows] @ disagreement[:, rows].T
        tests.append(significance.covariance(left, features, bias, some))
        p_values.append(significance.covariance(left, features, 0 * bias, some).p_value)
    return tests, min(p_values)


def _joined(parts: Sequence[Residuals]) -> Residuals:
    return Residuals(*map(np.vstack, zip(*parts, strict=True)))
