"""Learn position, colour and material from CLEVR's pixels, and split off the rest. It resumes."""

import argparse
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import pij
from experiments import clevr_scenes, command
from experiments.clevr_partitions import cache, objects
from experiments.clevr_partitions.presets import PRESETS, Preset
from experiments.clevr_partitions.run import run
from experiments.clevr_scenes import FIRST_TEST_SEED
from pij import clevr

_LEAST_SCENES = 20


def _preset(options: argparse.Namespace) -> Preset:
    preset = PRESETS[options.preset]
    if options.steps is not None:
        if options.steps < 1:
            raise ValueError(f"--steps must be 1 or more, not {options.steps}.")
        preset = preset.limited_to(options.steps)
    if options.scenes is None:
        return preset
    if not _LEAST_SCENES <= options.scenes <= FIRST_TEST_SEED:
        raise ValueError(
            f"--scenes must be from {_LEAST_SCENES} to {FIRST_TEST_SEED:,}, not {options.scenes}."
        )
    test_scenes = min(preset.test_scenes, options.scenes)
    return dataclasses.replace(preset, scenes=options.scenes, test_scenes=test_scenes)


def _label_map(folder: Path, scene: Any) -> np.ndarray:
    with Image.open(folder / scene["image_filename"]) as picture:
        return np.asarray(picture)


def _identity(real: list[clevr.Source], labels: Path | None) -> Iterator[np.ndarray]:
    """What a resumed run must share with the first, beyond its options."""
    yield np.array([len(source) for source in real])
    for path in sorted(labels.glob("*.png")) if labels else ():
        yield np.fromfile(path, np.uint8)


def _run(options: argparse.Namespace) -> str:
    seeds, preset = pij.start(options.seeds).seeds, _preset(options)
    real = clevr_scenes.real_sources(options.data)
    if options.labels and not (real and options.labels.is_dir()):
        raise ValueError("--labels must be a folder of label maps for the images in --data.")
    store = command.store(options, _identity(real, options.labels))

    def cut(scene: Any, image: np.ndarray) -> tuple[np.ndarray, clevr.Crops]:
        given = options.labels and scene["split"] != objects.RENDERED
        labels = _label_map(options.labels, scene) if given else clevr.segment(image)
        return labels, clevr.crops(image, labels, **preset.crops)

    tested = clevr.rendered(preset.test_scenes, FIRST_TEST_SEED)
    parts = {source.name: (source, min(len(source), preset.most_real)) for source in real}
    parts["rendered train"] = clevr.rendered(preset.scenes), preset.scenes
    parts["rendered test"] = tested, len(tested)
    files = []
    for name, (source, count) in parts.items():
        with store.step(name):
            files += cache.fill(store.folder / "crops" / name.replace(" ", "-"), source, count, cut)
    about = {
        "sources": {
            name: {"scenes": count, "skipped": source.skipped}
            for name, (source, count) in parts.items()
        },
        "real masks": "given" if options.labels else "pij.clevr.segment",
    }
    shown = clevr_scenes.chosen(real, held_out=True) if real else iter(tested)
    return run(store, objects.load(files), preset, seeds, about, shown)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = command.parser("clevr_partitions", __doc__, clevr_scenes.DATA_HELP, seeds=1)
    parser.add_argument("--scenes", type=int, help="how many rendered scenes to train on")
    parser.add_argument("--steps", type=int, help="limit each stage of training, for a quick trial")
    parser.add_argument(
        "--labels", type=Path, metavar="DIR", help="your own label maps, named as the images are"
    )
    return command.execute(parser, _run, arguments)


if __name__ == "__main__":
    sys.exit(main())
