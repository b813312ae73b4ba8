"""Time `pij.clevr.masks`, and score it against label maps that were made another way."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import measuring
from pij import clevr

_REPEATS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has clevr/CLEVR_v1.0 and masks")
    parser.add_argument("--out", type=Path, required=True, help="folder for result.json")
    arguments = parser.parse_args()
    folder = arguments.data / "clevr"
    scenes = [scene for split in ("train", "val") for scene, _ in clevr.load(folder, split)]
    ious = []
    for scene in scenes:
        with Image.open(folder / "masks" / scene["image_filename"]) as reference:
            ious += clevr.match(np.asarray(reference), clevr.masks(scene)).iou.tolist()
    speeds = []
    for _ in range(_REPEATS):
        began = time.perf_counter()
        for scene in scenes:
            clevr.masks(scene)
        speeds.append(len(scenes) / (time.perf_counter() - began))
    report = {
        "machine": measuring.machine(),
        "scenes": len(scenes),
        "objects": len(ious),
        "mean_iou": float(np.mean(ious)),
        "least_iou": min(ious),
        "scenes_a_second": speeds,
    }
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "result.json").write_text(json.dumps(report, indent=2))
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
