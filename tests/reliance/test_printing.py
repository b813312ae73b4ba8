"""A reading prints one table, which answers its verb's question."""

import dataclasses
import math

import numpy as np
import pytest

import pij
from pij._base.estimate import UNKNOWN, Estimate
from pij._readings.reliance import figure_cells

_rng = np.random.default_rng(0)
DIGIT, OTHER, SIZE = _rng.integers(4, size=(3, 4000))
CONCEPTS = {"size": SIZE, "colour": np.where(_rng.random(4000) < 0.8, DIGIT, OTHER), "digit": DIGIT}


@pytest.fixture(scope="module")
def measured():
    return pij.measure(CONCEPTS, DIGIT % 2)


def test_measure_prints_its_finding_and_then_the_verdicts(measured):
    said, table = str(measured).split("\n\n")
    assert said.replace("\n", " ") == measured.finding
    header, first, *others, note = table.splitlines()
    assert header.split() == ["verdict", "unique", "nats", "95%", "interval"]
    value, low, high = (f"{x:.3f}" for x in measured.reliance["digit"].unique)
    assert first.split() == ["digit", "used", value, low, "to", high]
    assert [line.split()[1] for line in others] == ["unused"] * 2 and "lost without" in note


def test_a_warning_is_shown_beside_the_figures_that_it_bears_on(measured):
    assert [doubt.code for doubt in measured.warnings] == ["overlap"]
    assert "overlap" not in str(measured) and "warning [overlap]" in measured.details()
    answer, aside = measured._repr_html_().split("<details>")
    assert "Warning" not in answer and "Warning (overlap)" in aside
    assert answer.count("<img") == 1 and "drawn" not in answer
    assert next(iter(measured.figures())) == "reliance"
    copies = pij.measure({"a": DIGIT, "copy": 3 - DIGIT}, DIGIT % 2)
    assert "warning [cannot_tell]" in str(copies)


def test_rows_that_were_left_out_are_still_printed():
    y = np.where(np.arange(4000) < 7, np.nan, DIGIT % 2)
    reading = pij.measure(CONCEPTS, y)
    assert reading.notes and all(note in str(reading) for note in reading.notes)


def test_the_question_lasts_through_saving_and_retesting(measured, tmp_path):
    pij.save(measured, tmp_path)
    assert str(pij.load(tmp_path)) == str(measured)
    assert "unique nats" in str(pij.retest(measured, CONCEPTS, DIGIT % 2))


def test_without_reliance_it_prints_the_nats_drawn(measured):
    lines = str(dataclasses.replace(measured, reliance={})).splitlines()
    assert lines[0] == "The target draws 0.69 nats from “digit”, and nothing from the others."
    assert lines[3].split()[:2] == ["nats", "drawn"] and lines[-1].startswith("warning [overlap]")


@pytest.mark.parametrize(
    ("estimate", "cells"),
    [
        (Estimate(5.36, 5.276, math.inf), ["5.360", "5.276 or more"]),
        (Estimate(-1, -math.inf, -0.0001), ["-1.000", "0.000 or less"]),
        (Estimate(0, -math.inf, math.inf), ["0.000", "any"]),
        (UNKNOWN, ["unknown", ""]),
    ],
)
def test_an_interval_with_no_end_is_put_in_words(estimate, cells):
    assert figure_cells(estimate) == cells
