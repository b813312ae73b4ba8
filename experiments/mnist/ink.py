"""What the codes say about digits and ink, on the test rows (Figs. 3 and 4)."""

import warnings
from typing import Any

import numpy as np
from scipy.stats import spearmanr

import pij
from pij._steps.vary import SCAN_UNITS, survey_units
from pij.data import Mnist

_BINS = 24


def of(data: Mnist) -> np.ndarray:
    return data.images.sum(axis=(1, 2))


def digit_means(data: Mnist) -> np.ndarray:
    """The true mean ink of each digit."""
    digits = data.digits[data.test]
    return np.bincount(digits, of(data)[data.test]) / np.bincount(digits)


def codes_by_digit(reading: pij.Reading, data: Mnist) -> dict[str, Any]:
    """For each seed, what each true digit sends through the digit's bottleneck."""
    digits = data.digits[data.test]
    shares, medians = [], []
    for code in reading.codes["digit"][:, data.test]:
        if code.ndim == 1:
            edges = np.arange(code.max() + 2) - 0.5
        else:  # A Gaussian unit, whose sign means nothing.
            code = code[:, 0] * np.sign(np.cov(code[:, 0], of(data)[data.test])[0, 1])
            edges = np.histogram_bin_edges(code, _BINS)
        each = [code[digits == digit] for digit in range(10)]
        shares.append([(np.histogram(one, edges)[0] / len(one)).tolist() for one in each])
        medians.append([float(np.median(one)) for one in each])
    return {"shares": shares, "medians": medians}


def rank_correlation(medians: list[float], means: np.ndarray) -> float:
    """Spearman's. Digits that share a code share a rank, so a coarse code scores less."""
    return float(spearmanr(medians, means).statistic) if np.ptp(medians) else 0.0


def left_in_else(
    known: pij.Knowledge, reading: pij.Reading, data: Mnist, steps: int | None
) -> dict[str, Any]:
    """For each seed: how "else" correlates with the ink code, and what a probe finds in it."""
    codes = pij.encode(known, data.images)
    survey = survey_units(known, {name: code[:, data.test] for name, code in codes.items()})
    within_digit = of(data) - digit_means(data)[data.digits]
    correlations, explained = [], []
    for i, (seed, rest) in enumerate(zip(known.seeds, codes["else"], strict=True)):
        concept = reading.codes["else"][i, data.test].reshape(data.test.sum(), -1)[:, 0]
        units = rest[data.test][:, survey.order[i]]
        found = np.corrcoef(concept, units.T)[0, 1:] if np.ptp(concept) else 0 * units[0]
        correlations.append(np.abs(found).tolist())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*no better than chance")  # That is the aim.
            probe = pij.learn(
                pij.start([seed]), "ink", rest, within_digit, steps=steps or 4000, test=data.test
            )
        explained.append(probe.partitions["ink"].score.item())
    strongest = survey.order[:, :SCAN_UNITS]
    ink = np.take_along_axis(survey.means.sum(axis=(-2, -1)), strongest[..., None], axis=1)
    return {
        "probe_r2": explained,
        "correlations": correlations,
        "units": strongest.tolist(),
        "ink_against_code": ink.tolist(),
    }
