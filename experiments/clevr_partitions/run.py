"""The steps of the experiment, in order."""

import argparse
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import pij
from experiments import clevr_scenes, command
from experiments.clevr_partitions import data, figures, scoring, table
from experiments.clevr_partitions.objects import KINDS, RENDERED, Objects, load
from experiments.clevr_partitions.presets import Preset
from experiments.clevr_scenes import Pair
from experiments.store import FORMAT, Store, write_json
from pij.clevr.camera import WIDTH
from pij.clevr.cropping import OWN

_POSITION_NOISE = 0.002 * WIDTH
_PAPERS_FACTOR = 10_000
_SAMPLE = 2000
_SCAN_ROWS = 15_000


def learn(known: pij.Knowledge, name: str, objects: Objects, preset: Preset) -> pij.Knowledge:
    y, gamma = objects.rows[name], 0.0
    if name == "position":
        gamma = _POSITION_NOISE**2 / y[~objects.rows["held out"]][:, 0].var()
    division: dict[str, Any] = {"groups": objects.rows["group"], "test": objects.rows["held out"]}
    options = preset.learn[name] | division
    return pij.learn(known, name, objects.x, y, gamma=gamma, kinds=KINDS, **options)


def split(
    known: pij.Knowledge, objects: Objects, preset: Preset, gamma: float, **options: Any
) -> pij.Knowledge:
    rows = objects.clear if preset.clear_only else slice(None)
    if preset.papers_units:
        training = np.flatnonzero(~objects.rows["held out"])
        sample = objects.x["crop"][training[:: -(-len(training) // _SAMPLE)]] / np.float32(255)
        gamma *= sample[0, ..., :OWN].size / _PAPERS_FACTOR / float(sample.var(axis=0).sum())
    return pij.split(known, objects.take(rows), gamma=gamma, **preset.split | options)


def run(options: argparse.Namespace) -> str:
    """Takes the steps that are not yet stored, writes the results, and returns their table."""
    seeds, preset = pij.start(options.seeds).seeds, data.preset(options)
    real = data.real_sources(options)
    store = command.store(options, data.identity(real, options.labels))
    parts = data.parts(real, preset)
    objects = load(data.cached(options, options.out, parts))
    shown = clevr_scenes.chosen(real, held_out=True) if real else iter(parts["rendered test"][0])
    return _steps(store, objects, preset, seeds, data.describe(parts, options.labels), shown)


def _steps(
    store: Store,
    objects: Objects,
    preset: Preset,
    seeds: tuple[int, ...],
    about: dict[str, Any],
    shown: Iterator[Pair],
) -> str:
    keep = functools.partial(store.knowledge, networks=preset.networks)
    named = pij.start(seeds)
    for name in preset.learn:
        named = keep(name, functools.partial(learn, named, name, objects, preset))

    def variant(name: str, gamma: float, **options: Any) -> pij.Knowledge:
        return keep(name, lambda: split(named, objects, preset, gamma, **options))

    def shares(name: str, known: pij.Knowledge, few: bool = True) -> dict[str, Any]:
        rows = slice(None, None, -(-len(objects.rows["group"]) // _SCAN_ROWS) if few else 1)
        steps = -(-preset.probe_steps // (4 if few else 1))
        return store.result(f"{name}-shares", lambda: scoring.shares(known, objects, rows, steps))

    known = variant("partitions", preset.gamma)
    result = {"format": FORMAT, "settings": store.settings, **about, "gamma": preset.gamma}
    result["scores"] = store.result(
        "scores", lambda: scoring.perception(known, objects, preset.probe_steps)
    )
    result["shares"] = shares("partitions", known, few=False)
    auto = variant("auto-code", 0.0, conditional=False, steps=preset.auto_steps)
    result["auto-code shares"] = shares("auto-code", auto)
    scanned = {
        g: variant(f"gamma-{g:g}", g, steps=preset.scan_steps) for g in preset.scanned_gammas
    }
    result["scan"] = [{"gamma": g, "shares": shares(f"gamma-{g:g}", k)} for g, k in scanned.items()]
    write_json(store.folder / "result.json", result)

    examples = {source: objects.take(objects.tested(source)) for source in objects.counts}
    drawn = {
        "renders": figures.renders(shown),
        "reconstructions": figures.reconstructions(known, examples),
        "swaps": figures.swaps(known, examples),
        "gamma": figures.scan(scanned, examples[RENDERED], result["scan"]),
    }
    for name, figure in drawn.items():
        figure.savefig(store.folder / f"{name}.png", dpi=110)
    text = table.markdown(result)
    (store.folder / "table.md").write_text(text, encoding="utf-8")
    return text
