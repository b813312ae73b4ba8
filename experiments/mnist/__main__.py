"""Reproduce the MNIST results of He and Toyoizumi. Run it again to resume."""

import argparse
import sys
from collections.abc import Sequence

import pij
from experiments import command
from experiments.mnist.presets import PRESETS
from experiments.mnist.run import PARTS, run
from pij.data import mnist, mnist_from_tfds


def _run(options: argparse.Namespace) -> str:
    seeds, preset = pij.start(options.seeds).seeds, PRESETS[options.preset]
    if options.steps is not None:
        if options.steps < 1:
            raise ValueError(f"--steps must be 1 or more, not {options.steps}.")
        preset = preset.limited_to(options.steps)
    data = mnist_from_tfds() if options.data is None else mnist(options.data / "mnist")
    return run(command.store(options, data), data, preset, seeds, options.parts)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = command.parser("mnist", __doc__, "has the IDX files in DIR/mnist (default: TFDS)")
    parser.add_argument("--steps", type=int, help="limit each stage of training, for a quick trial")
    parser.add_argument(
        "--parts",
        nargs="*",
        choices=PARTS,
        default=PARTS,
        help="after parity and ink (default: all)",
    )
    return command.execute(parser, _run, arguments)


if __name__ == "__main__":
    sys.exit(main())
