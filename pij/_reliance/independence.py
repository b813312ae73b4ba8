"""Which tests a concept gets, and the one p-value that they give."""

from collections.abc import Sequence

import numpy as np

from pij._counting.columns import Column
from pij._counting.outcome import Outcome
from pij._reliance import significance, vectors
from pij._reliance.entropy import normal_scores
from pij._reliance.gains import Gain
from pij._reliance.learners import MANY_VALUES, MODERATE, QUICK, Effort
from pij._reliance.overlap import Overlap, Residuals, curvature, overlap
from pij._reliance.significance import Test
from pij._reliance.study import Fit, Study, can_count
from pij._reliance.vectors import Concept

_PARTNERS = 3  # The most important columns, with each of which a concept's product is tested.


def tested(
    study: Study,
    concept: Concept,
    without: Fit,
    within: Fit,
    overlaps: Sequence[Overlap],
    level: float,
) -> tuple[float, float, float]:
    """The p-value of the best of three tests (Bonferroni), and the nats that the tests imply.

    The first is of the gain itself, which must exceed the error of the fit without the concept. It
    sees any large effect. The other two are far keener on a slight one. Where that fit is known to
    miss something, a null column could go with the miss, so the gain must bear them out.

    Returns:
        The p-value, and a lower and an upper bound on an effect that is slight.
    """
    groups, others = study.outcome.groups, study.every - {*concept.places}
    gain = Gain.of([(1.0, without.loss), (-1.0, within.loss)])
    # The entropy of residuals can fall by luck, even where the fit is plainly worse.
    by_gain = gain.p_value(groups) if within.score <= without.score + within.optimism else 1.0
    if by_gain < 1e-3 * level:
        return 3 * by_gain, 0.0, 0.0
    missed = without.missed or study.fit(study.every).missed
    borne_out = gain._replace(below=0.0).p_value(groups) if missed else 0.0
    categories = not any(study.columns[i].ruler for i in concept.places)
    if categories and can_count([study.columns[i] for i in others], study.outcome):
        tests, borne_out = _in_strata(study, concept), 0.0
    else:
        tests = _of_residuals(study, concept, without, overlaps, QUICK)
        if max(min(test.p_value for test in tests), borne_out) < min(level, by_gain):
            closer = [overlap(study, place, others, MODERATE) for place in concept.places]
            tests = _of_residuals(study, concept, without, closer, MODERATE)
    keenest = min(tests, key=lambda test: test.p_value)
    p_value = min(3 * min(by_gain, max(keenest.p_value, borne_out)), 1.0)
    return p_value, keenest.nats(level / 3), keenest.nats(0.975)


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
) -> list[Test]:
    """For a steady effect of the concept, and for one that bends or depends on another column."""
    others, outcome = study.every - {*concept.places}, study.outcome
    plain = _joined([one.residuals() for one in overlaps])
    numbers = [i for i in concept.places if study.columns[i].ruler and study.columns[i].size > 2]
    varied = (
        [] if concept.partial else [curvature(study, place, others, effort) for place in numbers]
    )
    importance = study.fit(study.every).importance
    for i in sorted(others, key=lambda i: -importance[i])[:_PARTNERS]:
        column = study.columns[i]
        if column.ruler or column.size <= MANY_VALUES:
            weights = normal_scores(column.levels)
            varied.append(Residuals(plain.left * weights, plain.disagreement * weights))
    rows = vectors.testable(outcome) if concept.fitted else np.arange(outcome.rows)
    target = study.residuals(without)
    disagreement = 0 * target if without.disagreement is None else without.disagreement
    # Both learners shrink the means of rare categories, so those are taken out as fixed effects.
    sizes = {i: study.columns[i].size for i in others if study.columns[i].ruler is None}
    largest = [i for i in sorted(sizes, key=sizes.__getitem__)[-1:] if sizes[i] > MANY_VALUES]
    cells = study.cells(largest).take(rows)
    return [
        significance.covariance(
            cells.centred(target[:, rows]),
            cells.centred(own.left[:, rows]),
            own.disagreement[:, rows] @ disagreement[:, rows].T,
            outcome.take(rows),
        )
        for own in ([plain, _joined(varied)] if varied else [plain])
    ]


def _joined(parts: Sequence[Residuals]) -> Residuals:
    return Residuals(*map(np.vstack, zip(*parts, strict=True)))
