"""Ask multiple-choice questions of CLEVR's partitions, learning them if need be. It resumes."""

import sys
from collections.abc import Sequence

from experiments import clevr_scenes, command
from experiments.clevr_partitions import data
from experiments.clevr_questions.run import PARTS, USUAL_PARTS, run


def main(arguments: Sequence[str] | None = None) -> int:
    parser = command.parser("clevr_questions", __doc__, clevr_scenes.DATA_HELP)
    data.add_options(parser)
    parser.add_argument(
        "--validation",
        action="store_const",
        const=True,
        help="score on the scenes that are kept for choosing settings, and not on the fresh ones",
    )
    usual = f"default: {' '.join(USUAL_PARTS)}"
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=USUAL_PARTS, help=usual)
    return command.execute(parser, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
