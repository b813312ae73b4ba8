"""Train the segmenter's weights, and score them on scenes that the training did not see."""

import argparse
import functools
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import pij
from experiments import command, tables
from experiments.clevr_scenes import (
    DATA_HELP,
    FIRST_TEST_SEED,
    Pair,
    chosen,
    describe,
    real_sources,
)
from experiments.store import FORMAT, write_json
from pij import clevr

_SCENES_AND_STEPS = {"quick": (2500, 20_000), "paper": (4000, 60_000)}
_TEST_SCENES = 1000
_HIDDEN_PIXELS = 500
MOST_REAL = 500


def score(pairs: Iterable[Pair], weights: Path | None) -> dict[str, Any]:
    """The mean IoU is over all true objects, the missed ones too."""
    found = [clevr.match(clevr.masks(s), clevr.segment(image, weights)) for s, image in pairs]
    iou = np.concatenate([one.iou for one in found])
    matched = sum(int(np.count_nonzero(one.label)) for one in found)
    return {
        "scenes": len(found),
        "objects": len(iou),
        "recall": matched / len(iou),
        "precision": matched / max(sum(one.predicted for one in found), 1),
        "mean_iou": float(iou.mean()),
    }


def lessons(count: int) -> Iterator[Pair]:
    """Rendered scenes, of which two in three have an object that is almost hidden."""
    plain = count // 3
    yield from clevr.rendered(plain)
    later = map(clevr.sample_scene, range(plain, FIRST_TEST_SEED))
    hard = (s for s in later if np.bincount(clevr.masks(s).ravel()).min() < _HIDDEN_PIXELS)
    for scene in itertools.islice(hard, count - plain):
        yield scene, clevr.render(scene, scene["image_index"])


def _run(options: argparse.Namespace) -> str:
    scenes, steps = _SCENES_AND_STEPS[options.preset]
    sources = real_sources(options.data)
    store = command.store(options, [np.array([len(source) for source in sources])])

    def real(held_out: bool) -> Iterator[Pair]:
        return itertools.islice(chosen(sources, held_out), MOST_REAL)

    def scores(weights: Path | None) -> dict[str, Any]:
        found = {"rendered": score(clevr.rendered(_TEST_SCENES, FIRST_TEST_SEED), weights)}
        return found | ({"real, held out": score(real(True), weights)} if sources else {})

    def train(seed: int) -> dict[str, Any]:
        path = store.folder / f"segmenter-{seed}.npz"
        clevr.train_segmenter(path, lessons(scenes), real(False), steps=steps, seed=seed)
        return scores(path)

    jobs = {f"seed-{s}": functools.partial(train, s) for s in pij.start(options.seeds).seeds}
    if options.shipped:
        jobs = {"shipped": functools.partial(scores, None)}
    results = {name: store.result(name, job) for name, job in jobs.items()}
    about = describe(sources)
    content = {"format": FORMAT, "settings": store.settings, "sources": about, "scores": results}
    write_json(store.folder / "result.json", content)
    text = tables.markdown(
        ["weights", "source", "scenes", "objects", "recall", "precision", "mean IoU"],
        (
            [
                name,
                source,
                *(f"{v:.4f}" if isinstance(v, float) else f"{v:,}" for v in row.values()),
            ]
            for name, rows in results.items()
            for source, row in rows.items()
        ),
    )
    (store.folder / "table.md").write_text(text, encoding="utf-8")
    return text


def main(arguments: Sequence[str] | None = None) -> int:
    parser = command.parser("clevr_segmenter", __doc__, DATA_HELP, seeds=1)
    parser.add_argument("--shipped", action="store_true", help="only score the shipped weights")
    return command.execute(parser, _run, arguments)


if __name__ == "__main__":
    sys.exit(main())
