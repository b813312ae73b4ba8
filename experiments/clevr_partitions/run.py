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
from pij._engine.parallel import side_by_side
from pij.clevr.cropping import OWN
from pij.clevr.scenes import WIDTH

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


def learn_all(
    store: Store, objects: Objects, preset: Preset, seeds: tuple[int, ...]
) -> pij.Knowledge:
    """The named partitions. None of them reads another, and they divide the rows alike."""

    def learned(name: str) -> pij.Knowledge:
        make = functools.partial(learn, pij.start(seeds), name, objects, preset)
        return store.knowledge(name, make, preset.networks)

    each = side_by_side(*(functools.partial(learned, name) for name in preset.learn))
    partitions = [known.partitions[name] for known, name in zip(each, preset.learn, strict=True)]
    return each[-1].replace(_partitions=tuple(partitions))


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
    parts = data.parts(real, preset)
    needs = data.needs(options, sum(count for _, count in parts.values()))
    store = command.store(options, data.identity(real, options.labels), needs)
    objects = load(data.cached(options, options.out, parts))
    rendered = pij.clevr.rendered(preset.test_scenes, clevr_scenes.FIRST_TEST_SEED)
    shown = clevr_scenes.chosen(real or [rendered], held_out=True)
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
    named = learn_all(store, objects, preset, seeds)

    def variant(name: str, gamma: float, **options: Any) -> pij.Knowledge:
        return keep(name, lambda: split(named, objects, preset, gamma, **options))

    def shares(name: str, known: pij.Knowledge, few: bool = True) -> dict[str, Any]:
        rows = slice(None, None, -(-len(objects.rows["group"]) // _SCAN_ROWS) if few else 1)
        steps = -(-preset.probe_steps // (4 if few else 1))
        return store.result(f"{name}-shares", lambda: scoring.shares(known, objects, rows, steps))

    def main() -> tuple[pij.Knowledge, dict[str, Any]]:
        known = variant("partitions", preset.gamma)
        perception = functools.partial(scoring.perception, known, objects, preset.probe_steps)
        scores, found = side_by_side(
            lambda: store.result("scores", perception), lambda: shares("partitions", known, False)
        )
        return known, {"scores": scores, "shares": found}

    def control() -> tuple[pij.Knowledge, dict[str, Any]]:
        auto = variant("auto-code", 0.0, conditional=False, steps=preset.auto_steps)
        return auto, {"auto-code shares": shares("auto-code", auto)}

    def point(gamma: float) -> tuple[pij.Knowledge, dict[str, Any]]:
        known = variant(f"gamma-{gamma:g}", gamma, steps=preset.scan_steps)
        return known, {"gamma": gamma, "shares": shares(f"gamma-{gamma:g}", known)}

    scan = [functools.partial(point, gamma) for gamma in preset.scanned_gammas]
    (known, found), (_, controlled), *points = side_by_side(main, control, *scan)
    scanned = {about_it["gamma"]: split_at for split_at, about_it in points}
    result = {"format": FORMAT, "settings": store.settings, **about, "gamma": preset.gamma}
    result |= found | controlled | {"scan": [about_it for _, about_it in points]}
    write_json(store.folder / "result.json", result)

    examples = {
        source: objects.take(figures.shown(objects.tested(source))) for source in objects.counts
    }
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
