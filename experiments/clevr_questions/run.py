"""The steps of the experiment, in order."""

import argparse
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

import pij
from experiments import command
from experiments.clevr_partitions import data
from experiments.clevr_partitions import run as first_step
from experiments.clevr_questions import figures, folds, paper, pools, scoring, table
from experiments.clevr_questions.asker import Asker
from experiments.clevr_questions.presets import PRESETS
from experiments.clevr_scenes import FOLDS
from experiments.store import FORMAT, Store, read_json, write_json
from pij._inputs.large import selected
from pij._partitions import knowledge
from pij.clevr import Question

NAMED, ASKED_AGAIN = "small yellow", "large sphere"
USUAL_PARTS = ("table1", "table6", "promote", "table5", "scan")
PARTS = (*USUAL_PARTS, "paper", "real")
_CHECKPOINTS = ("partitions", "auto-code")
_PARTS_WITH_SIZE = scoring.PARTS | {"size": ("size",), scoring.ELSE: ("shape",)}


def run(options: argparse.Namespace) -> str:
    """Takes the steps that are not yet stored, writes the results, and returns their table."""
    store, asker, known, auto = prepare(options)
    result: dict[str, Any] = {"format": FORMAT, "settings": store.settings} | _steps(
        store, asker, known, auto, options
    )
    text = table.markdown(result)
    (store.folder / "table.md").write_text(text, encoding="utf-8")
    if "scan" in result:
        figures.scan(result["scan"]).savefig(store.folder / "gamma.png", dpi=110)
    path = options.out / "result.json"
    earlier = read_json(path) if path.exists() else {}
    result["partitions"] = earlier.get("partitions") if "scenes" in earlier else earlier or None
    write_json(path, result)
    return text


def prepare(options: argparse.Namespace) -> tuple[Store, Asker, pij.Knowledge, pij.Knowledge]:
    """Makes any partitions and scenes that are missing. The last two are those of `_partitions`."""
    seeds = pij.start(options.seeds).seeds
    record = options.out / "settings.json"
    earlier = read_json(record) if record.exists() else {}
    if options.scenes is None:
        options.scenes = earlier.get("scenes")
    real = data.real_sources(options)
    preset = PRESETS[options.preset].limited_to(options.steps, options.scenes)
    scenes = sum(count for _, count in data.parts(real, data.preset(options)).values())
    scenes += preset.test_scenes + len(paper.XOR) * sum(preset.scarce)
    data.needs(options, scenes, copies=2).check(options.out)
    known, auto = _partitions(options, earlier.get("seeds", 1))
    digest = np.frombuffer(knowledge.fingerprint(known).encode(), np.uint8)
    own = argparse.Namespace(**vars(options) | {"out": options.out / "questions"})
    store = command.store(own, [digest, *data.identity(real, options.labels)])
    files = data.cached(options, options.out, data.real_parts(real, data.preset(options)))
    return store, Asker(pools.gather(options, preset, files, store), preset, seeds), known, auto


def _partitions(options: argparse.Namespace, seeds: int) -> list[pij.Knowledge]:
    """The first seed of the partitions, and of the auto-code that is not split."""
    networks = data.preset(options).networks
    paths = [options.out / "checkpoints" / name for name in _CHECKPOINTS]
    if not all((path / "pij.json").exists() for path in paths):
        own = "validation", "parts"
        shared = {name: value for name, value in vars(options).items() if name not in own}
        first_step.run(argparse.Namespace(**shared | {"seeds": seeds}))
    return [knowledge.select(pij.load(path, networks=networks), [0]) for path in paths]


def _steps(
    store: Store,
    asker: Asker,
    known: pij.Knowledge,
    auto: pij.Knowledge,
    options: argparse.Namespace,
) -> dict[str, Any]:
    scenes = asker.pools.main
    first_preset = data.preset(options)

    @functools.cache
    def table1() -> dict[str, pij.Reading]:
        """If a later step needs these after a restart, their snapshots bring them back."""
        return asker.read(known, paper.AND)

    def from_table1() -> dict[str, Any]:
        for name, figure in figures.examples(table1()[NAMED], paper.AND[NAMED], scenes).items():
            figure.savefig(store.folder / f"{name}.png", dpi=100)
        asked = {words: paper.AND[words].about("shape", "size") for words in paper.AND}
        return {
            "table1_real": asker.on_real(table1()),
            "concepts": {
                words: scoring.concept(table1()[words], about, scenes)
                for words, about in asked.items()
                if about
            },
        }

    def promote() -> pij.Knowledge:
        rows = asker.pools.ordinary[np.nonzero(scenes.mask)[0]]
        rows &= scenes.clear | (not first_preset.clear_only)
        x = {name: selected(array, rows) for name, array in scenes.x.items()}
        reading = table1()[NAMED]
        return pij.promote(known, reading, "size", x, seed=asker.seeds[0], **asker.preset.promote)

    def ask(
        partitions: pij.Knowledge, questions: Mapping[str, Question], **parts: Any
    ) -> dict[str, Any]:
        return asker.scored(asker.read(partitions, questions), questions, **parts)

    def scan() -> dict[str, Any]:
        readings = asker.read(known, {NAMED: paper.AND[NAMED]}, gamma=paper.SCANNED_GAMMAS)
        return asker.scored(readings, paper.AND)[NAMED]

    ordinary, held_out = asker.pools.ordinary, scenes.held_out
    result: dict[str, Any] = {
        "scenes": {
            "training": int(np.sum(ordinary & ~held_out)),
            "real training": int(scenes.real.sum()),
            "rendered test": int(np.sum(ordinary & held_out)),
            "picked for XOR": int(np.sum(~ordinary)),
        }
    }
    parts = set(options.parts)
    if parts & {"table1", "promote", "real"}:
        result["table1"] = store.result("table1", lambda: asker.scored(table1(), paper.AND))
        result |= store.result("table1-in-detail", from_table1)
    if "promote" in parts:
        networks = [*first_preset.networks, *asker.preset.read["network"].values()]
        promoted = store.knowledge("promoted", promote, networks)
        figures.concept(promoted, "size", scenes).savefig(store.folder / "size.png", dpi=110)
        again = {ASKED_AGAIN: paper.AND[ASKED_AGAIN]}
        result["promoted"] = store.result(
            "asked-again", lambda: ask(promoted, again, parts=_PARTS_WITH_SIZE)
        )
    table1.cache_clear()
    papers = dataclasses.replace(asker.preset, read=PRESETS["paper"].read)
    steps = {
        "table6": lambda: ask(known, paper.XOR),
        "table5": lambda: {w: r.to_dict() for w, r in asker.read(auto, paper.AND).items()},
        "scan": scan,
        "paper": lambda: asker.scored(
            dataclasses.replace(asker, preset=papers.limited_to(options.steps, None)).read(
                known, paper.AND
            ),
            paper.AND,
        ),
    }
    result |= {name: store.result(name, step) for name, step in steps.items() if name in parts}
    first = result.pop("table1_real", None)
    if first:
        others = range(1, FOLDS if "real" in parts else 1)
        result["folds"] = [_fold(options, store, asker, fold) for fold in others]
        real_folds = [first, *(fold.pop("table1_real") for fold in result["folds"])]
        result["real"] = folds.pooled(real_folds)
    return result


def _fold(options: argparse.Namespace, main: Store, asker: Asker, fold: int) -> dict[str, Any]:
    """Table 1 on a fold's real scenes, and the chosen tables on the rendered ones again."""
    store = Store(options.out / "folds" / str(fold), main.settings)
    known, files = folds.retrain(options, store, fold)
    own = dataclasses.replace(asker, pools=pools.gather(options, asker.preset, files, main))

    def table1() -> dict[str, Any]:
        readings = own.read(known, paper.AND)
        return {"table1": own.scored(readings, paper.AND), "table1_real": own.on_real(readings)}

    found = store.result("table1", table1)
    if "table6" in options.parts:
        found["table6"] = store.result(
            "table6", lambda: own.scored(own.read(known, paper.XOR), paper.XOR)
        )
    return found
