"""Every kind of result, through the interface that they share."""

import dataclasses
import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from markupsafe import escape
from torch import nn

import pij
from pij._plots.result import Result

NAME = "<i>性别"
KINDS = ["Reading", "Contrast", "Effects", "Discovery", "Ranking", "Fix", "Audit"]
NO_INTERVAL = math.nan, math.nan


@pytest.fixture(scope="module")
def results():
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 600))
    concepts, x = {NAME: a, "b": b}, np.c_[a, b, rng.normal(size=600)].astype(np.float32)
    reading = pij.measure(concepts, a & b, seeds=[3, 5])
    weights = np.array([4.0, 0.0, 0.3])

    def model(x):
        return np.c_[np.zeros(len(x)), np.asarray(x) @ weights - 2]

    def edit(x, name, values):
        return np.where(np.arange(3) == [*concepts].index(name), values[:, None], x)

    explanations = {NAME: x * weights, "noise": rng.normal(size=x.shape)}
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)).eval()
    seeds = np.array([0.25, 0.75])
    return {
        "Reading": reading,
        "Contrast": pij.contrast(reading, pij.measure(concepts, b, seeds=1)),
        "Effects": pij.intervene(model, x, concepts, edit=edit),
        "Discovery": pij.discover({"a": a}, {NAME: a ^ b}, rest={"b": b}),
        "Ranking": pij.infoexplain.compare(explanations, a, x=x, model=model, seeds=[3, 5]),
        "Fix": pij.remove(network, x, concepts, NAME, y=b, edit=edit, steps=8),
        "Audit": pij.Audit((3, 5), {NAME: seeds}, {NAME: seeds / 2}, 1 - seeds / 10, None),
    }


def some_figures(r):
    """(quantity, name, within, seed) -> value, low and high, read from the result's own fields."""
    match type(r).__name__:
        case "Reading":
            return {
                ("unique", NAME, "", None): r.reliance[NAME].unique,
                ("alone", "b", "", None): r.reliance["b"].alone,
                ("share", "b", "", None): r.reliance["b"].share,
                ("nats", NAME, "", 5): (r.nats[NAME][1], *r.nats_interval[NAME][1]),
                ("score", "", "", 3): (r.score[0], *r.score_interval[0]),
                ("ceiling", "", "", 5): (r.ceiling[1], *NO_INTERVAL),
                ("chance", "", "", None): (r.chance, *NO_INTERVAL),
            }
        case "Contrast":
            return {("differences", name, "", None): one for name, one in r.items()}
        case "Effects":
            return {(q, n, "", None): getattr(r, q)[n] for q in ("flips", "nats") for n in r.flips}
        case "Fix":
            return {
                ("flips", NAME, "after", None): r.after.flips[NAME],
                ("worst_group", "", "before", None): r.worst_group["before"],
            }
        case "Discovery":
            ((name, found),) = r.details.items()
            return {
                ("missing", NAME, "", None): r.missing[NAME],
                ("left", NAME, "", None): r.left[NAME],
                ("nats", name, NAME, None): found.nats[NAME],
                ("agreement", name, "", None): found.description.agreement,
                ("removes", name, NAME, None): found.description.removes[NAME],
            }
        case "Ranking":
            noise, own = (r.scores[name]["tree"] for name in ("noise", "ability"))
            return {
                ("faithfulness", NAME, "", None): r.faithfulness[NAME],
                ("faithfulness_by", NAME, "baseline", None): r.faithfulness_by["baseline"][NAME],
                ("consistency", "noise", "tree", None): (noise.mean, *noise.interval),
                ("ability", "", "tree", None): (r.ability["tree"], *own.interval),
                ("test", "noise", "tree", 5): (noise.test[1], *NO_INTERVAL),
            }
    return {
        ("leak", NAME, "", 5): (0.75, *NO_INTERVAL),
        ("overlap", NAME, "", 3): (0.125, *NO_INTERVAL),
        ("retention", "", "", 3): (0.975, *NO_INTERVAL),
    }


def by_label(result):
    frame = result.to_frame()
    assert [*frame] == ["quantity", "name", "within", "seed", "value", "low", "high"]
    found = {
        (*row[:3], None if row.seed is pd.NA else row.seed): row[4:]
        for row in frame.itertuples(index=False)
    }
    assert len(found) == len(frame)
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_every_result_offers_the_same(kind, results, tmp_path):
    doubt = pij.Doubt("few_rows", "Too <b>few.")
    result = dataclasses.replace(results[kind], warnings=[doubt])
    found = by_label(result)
    for label, expected in some_figures(result).items():
        np.testing.assert_array_equal(found[label], expected, str(label))

    plain = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert plain["format"] == 1 and plain["warnings"][0]["message"] == "Too <b>few."
    assert str(result).splitlines()[-1] == str(doubt) == "warning [few_rows]: Too <b>few."

    result.to_html(tmp_path / "new/report.html")
    page = (tmp_path / "new/report.html").read_text(encoding="utf-8")
    assert page.startswith("<!doctype html>") and result._repr_html_().strip() in page
    assert re.search("<p.*?>(.*?)</p>", page)[1] == escape(result.finding) and escape(NAME) in page
    assert "<i>" not in page and "Too &lt;b&gt;few." in page
    assert page.count('src="') == page.count('src="data:') == len(result.figures()) > 0

    pij.save(result, tmp_path / "saved")
    loaded = pij.load(tmp_path / "saved")
    assert loaded.to_dict() == result.to_dict() and loaded.finding == result.finding
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())


def test_no_kind_is_left_out(results):
    assert {kind.__name__ for kind in Result.__subclasses__()} == {*KINDS} == {*results}


def test_findings_and_verdicts_say_what_is_so(results):
    assert results["Reading"].verdicts == {NAME: "used", "b": "used"}
    assert results["Reading"].finding.startswith("The target relies on")
    assert dataclasses.replace(results["Reading"], target="y").finding.startswith("“y” relies on")
    assert results["Contrast"].finding == (
        f"The first target relies more on “{NAME}”. The second target relies more on “b”."
    )
    assert results["Audit"].finding.startswith("The partitions keep 95% of x's variance. In “else”")
    assert [*results["Ranking"].figures()] == ["tree", "faithfulness"]


def test_a_reading_without_reliance_does_not_say_that_nothing_matters(results):
    reading = dataclasses.replace(results["Reading"], reliance={})
    assert reading.verdicts == {} and "The accuracy is 1.00, where" in reading.finding
    assert "Unique" not in reading._repr_html_()


def test_stored_results_of_every_layout_give_a_frame_and_a_report(tmp_path):
    for kind in ("results", "effects", "discovery"):
        shutil.unpack_archive(Path(__file__).parents[1] / f"{kind}-format-1.zip", tmp_path / kind)
    patches = 0
    for manifest in tmp_path.glob("*/*/pij.json"):
        result = pij.load(manifest.parent)
        found = by_label(result)
        assert escape(result.finding) in result._repr_html_()
        for layer, one in getattr(result, "layers", {}).items():
            for name, held in one.held.items():
                np.testing.assert_array_equal(found["held", name, layer, None], held)
                for patch in one.positions.get(name, ()):
                    where, patches = f"{layer}, position {patch.position}", patches + 1
                    np.testing.assert_array_equal(found["flips", name, where, None], patch.flips)
    assert patches


def test_an_audit_warns_if_its_probes_were_cut_short(world):
    x = {"a": world.shape, "b": world.shape}
    twice = pij.give(pij.give(pij.start(1), "a", x), "b", x)
    short, enough = (pij.audit(twice, x, steps=steps) for steps in (5, 300))
    assert [doubt.code for doubt in short.warnings] == ["unsettled"] and not enough.warnings
    assert short.overlap["a"] < enough.overlap["a"] == pytest.approx(np.log(4), abs=0.05)


def test_templates_call_no_private_method():
    templates = [*Path(pij.__file__).parent.glob("_plots/templates/*.html")]
    assert templates and not [
        t.name for t in templates if re.search(r"\w\._\w", t.read_text("utf-8"))
    ]
