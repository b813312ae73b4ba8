"""Reproduce the MNIST results of He and Toyoizumi. Run it again to resume."""

import argparse
import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

import pij
from experiments.mnist.presets import PRESETS
from experiments.mnist.run import run
from experiments.store import Store
from pij.data import mnist, mnist_from_tfds


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.mnist", description=__doc__)
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="has the IDX files in DIR/mnist (default: TFDS)"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to write to")
    parser.add_argument("--preset", choices=PRESETS, default="quick", help="default: quick")
    parser.add_argument("--seeds", type=int, default=5, help="how many seeds (default: 5)")
    parser.add_argument("--steps", type=int, help="limit each stage of training, for a quick trial")
    options = parser.parse_args(arguments)
    try:
        seeds, preset = pij.start(options.seeds).seeds, PRESETS[options.preset]
        if options.steps is not None:
            if options.steps < 1:
                raise ValueError(f"--steps must be 1 or more, not {options.steps}.")
            preset = preset.limited_to(options.steps)
        data = mnist_from_tfds() if options.data is None else mnist(options.data / "mnist")
        digest = hashlib.sha256()
        for array in data:
            digest.update(array.data)
        settings = {key: vars(options)[key] for key in ("preset", "seeds", "steps")}
        store = Store(options.out, settings | {"data": digest.hexdigest()})
        print(run(store, data, preset, seeds))
    except (ValueError, OSError, ImportError) as error:
        print(f"mnist: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("mnist: interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    print(f"Wrote result.json, table.md and the figures in {options.out}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
