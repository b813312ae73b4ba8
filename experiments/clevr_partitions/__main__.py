"""Learn position, colour and material from CLEVR's pixels, and split off the rest. It resumes."""

import sys
from collections.abc import Sequence

from experiments import clevr_scenes, command
from experiments.clevr_partitions import data
from experiments.clevr_partitions.run import run


def main(arguments: Sequence[str] | None = None) -> int:
    parser = command.parser("clevr_partitions", __doc__, clevr_scenes.DATA_HELP, seeds=1)
    data.add_options(parser)
    return command.execute(parser, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
