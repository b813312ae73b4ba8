"""The memory that pictures take when they are given as paths, and go through a ResNet-18."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import timm
from PIL import Image, ImageDraw

import pij
from benchmarks import measuring
from experiments.store import write_json


def _marked(images: list[Any], name: str, values: np.ndarray) -> list[Any]:
    for image, white in zip(images, values, strict=True):
        ImageDraw.Draw(image).rectangle((20, 20, 70, 70), fill="white" if white else "black")
    return images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    parser.add_argument("--pictures", type=int, default=10_000)
    options = parser.parse_args()
    model, rng = (
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
        np.random.default_rng(0),
    )
    white = rng.random(options.pictures) < 0.5
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{row}.jpg") for row in range(options.pictures)]
        for row, path in enumerate(paths):
            blots = Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8))
            _marked([blots.resize((224, 224))], "", white[row : row + 1])[0].save(path)
        with measuring.cost() as cost:
            effects = pij.intervene(model, paths, {"white": white}, edit=_marked)
    result = {"rows": effects.rows, "edited": len(effects._tables["white"].rows), "cost": cost}
    print(effects, result, sep="\n")
    write_json(options.out / "result.json", result | {"machine": measuring.machine()})


if __name__ == "__main__":
    main()
