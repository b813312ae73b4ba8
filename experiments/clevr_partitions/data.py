"""The scenes of a run: the options that choose them, and their crops in the run's folder."""

import argparse
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from experiments import clevr_scenes
from experiments.clevr_partitions import cache
from experiments.clevr_partitions.objects import RENDERED
from experiments.clevr_partitions.presets import PRESETS, Preset
from experiments.clevr_scenes import FIRST_TEST_SEED
from experiments.needs import Needs
from experiments.store import timed
from pij import clevr
from pij.clevr.cropping import CHANNELS

_LEAST_SCENES = 20
_OBJECTS_A_SCENE = 6.5
_BYTES_A_UNIT = 16  # A probe holds four copies of a code.

# Real scenes or the seeds of rendered ones, and how many to take.
Parts = Mapping[str, tuple[clevr.Source | Sequence[int], int]]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scenes", type=int, help="how many rendered scenes to train on")
    parser.add_argument("--steps", type=int, help="limit each stage of training, for a quick trial")
    parser.add_argument(
        "--labels", type=Path, metavar="DIR", help="your own label maps, named as the images are"
    )


def preset(options: argparse.Namespace) -> Preset:
    chosen = PRESETS[options.preset]
    if options.steps is not None:
        if options.steps < 1:
            raise ValueError(f"--steps must be 1 or more, not {options.steps}.")
        chosen = chosen.limited_to(options.steps)
    if options.scenes is None:
        return chosen
    if not _LEAST_SCENES <= options.scenes <= FIRST_TEST_SEED:
        raise ValueError(
            f"--scenes must be from {_LEAST_SCENES} to {FIRST_TEST_SEED:,}, not {options.scenes}."
        )
    test_scenes = min(chosen.test_scenes, options.scenes)
    return dataclasses.replace(chosen, scenes=options.scenes, test_scenes=test_scenes)


def real_sources(options: argparse.Namespace) -> list[clevr.Source]:
    real = clevr_scenes.real_sources(options.data)
    if options.labels and not (real and options.labels.is_dir()):
        raise ValueError("--labels must be a folder of label maps for the images in --data.")
    return real


def identity(real: list[clevr.Source], labels: Path | None) -> Iterator[np.ndarray]:
    """What a resumed run must share with the first, beyond its options."""
    yield np.array([len(source) for source in real])
    for path in sorted(labels.glob("*.png")) if labels else ():
        yield np.fromfile(path, np.uint8)


def real_parts(real: list[clevr.Source], chosen: Preset) -> dict[str, tuple[clevr.Source, int]]:
    return {source.name: (source, min(len(source), chosen.most_real)) for source in real}


def parts(real: list[clevr.Source], chosen: Preset) -> Parts:
    return real_parts(real, chosen) | {
        "rendered train": (range(chosen.scenes), chosen.scenes),
        "rendered test": (range(FIRST_TEST_SEED, 2 * FIRST_TEST_SEED), chosen.test_scenes),
    }


def needs(options: argparse.Namespace, scenes: int, copies: int = 1) -> Needs:
    """For the crops of so many scenes, of which the run holds some copies, and for their codes."""
    chosen, objects, usual = preset(options), _OBJECTS_A_SCENE * scenes, Needs()
    crops = objects * CHANNELS * chosen.crops["cells"] ** 2
    kept = sum(path.stat().st_size for path in options.out.glob("**/crops/*/*.npz"))
    codes = objects * options.seeds * chosen.split["channel"].width * _BYTES_A_UNIT
    on_disk = crops > cache.IN_MEMORY
    return Needs(
        memory=usual.memory + codes + copies * crops * (not on_disk),
        disk=usual.disk * options.seeds + max(crops - kept, 0),
        temporary=copies * crops * on_disk,
    )


def describe(wanted: Parts, labels: Path | None) -> dict[str, Any]:
    return {
        "sources": {
            name: {"scenes": count, "skipped": getattr(source, "skipped", 0)}
            for name, (source, count) in wanted.items()
        },
        "real masks": "given" if labels else "pij.clevr.segment",
    }


def cached(
    options: argparse.Namespace,
    folder: Path,
    wanted: Parts,
    fold: int = 0,
    weights: Path | None = None,
) -> list[Path]:
    """The files of a folder's cache for these scenes, which it makes if they are not there yet.

    `weights` are the segmenter's, if they are not the shipped ones.
    """
    sizes = preset(options).crops

    def cut(scene: Any, image: np.ndarray) -> tuple[np.ndarray, clevr.Crops]:
        given = options.labels and scene["split"] != RENDERED
        labels = _label_map(options.labels, scene) if given else clevr.segment(image, weights)
        return labels, clevr.crops(image, labels, **sizes)

    files = []
    for name, (source, count) in wanted.items():
        with timed(name):
            files += cache.fill(folder / "crops" / name.replace(" ", "-"), source, count, cut, fold)
    return files


def _label_map(folder: Path, scene: Any) -> np.ndarray:
    with Image.open(folder / scene["image_filename"]) as picture:
        return np.asarray(picture)
